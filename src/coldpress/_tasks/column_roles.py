"""Which column of a table is to be predicted, and so which task the table is for."""

from __future__ import annotations

import itertools
import os
import re
from typing import NamedTuple

from .._formats.cells import is_gap, label, moment
from .._formats.errors import InputError
from .._formats.headers import TARGET_NAMES, TEXT_NAMES
from .._formats.images import PICTURE_SUFFIXES
from .._formats.tables import Listed, Table, listed

_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|uuid|guid)|(row.?)?index|no\.?|#|row|row ?(number|names?)|unnamed: ?\d+)"
    r"|.*[a-z]I[dD]|.*(编号|序号)"
)
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\d_\u3040-\u9fff]+")
_LABEL_NAMES = (*TARGET_NAMES, "category", "intent", "topic", "polarity", "rating", "stars", "score", "情感")
_ASIDE = re.compile(r"(?i)notes?|remarks?|comments?|备注")


class Roles(NamedTuple):
    kind: str
    inputs: list[int]
    target: int
    why: str  # the target was chosen


def is_id(table: Table, column: int) -> bool:
    """Whether the column only names the rows: it is called so and seldom repeats, or it counts them."""
    cells = table.cells[column]
    if _ID_NAME.fullmatch(table.columns[column]):
        return len(set(cells)) > len(cells) / 2
    if column > 0 or len(cells) < 10 or not table.columns[0].startswith("column "):
        return False
    steps = sum(a.isdecimal() and len(a) < 19 and b == str(int(a) + 1) for a, b in itertools.pairwise(cells))
    return steps > 0.8 * len(cells)


def _words(table: Table, column: int) -> float:
    sample = table.sample(column)
    return sum(len(_WORD.findall(cell[:2000])) for cell in sample) / max(len(sample), 1)


def is_label(table: Table, column: int) -> bool:
    """Whether the column holds a small set of values, each many times."""
    distinct = {(label(cell) or "").casefold() for cell in set(table.cells[column])} - {""}
    if len(distinct) > 50 and all(moment(cell, True) for cell in table.sample(column)[:20]):
        return False
    return len(distinct) <= max(min(len(table) / 2, max(200, len(table) / 50)), 2)


def names_pictures(table: Table, column: int) -> bool:
    sample = table.sample(column)
    return 2 * sum(os.path.splitext(cell)[1].lower() in PICTURE_SUFFIXES for cell in sample) > len(sample)


def _is_prose(table: Table, column: int) -> bool:
    sample = table.sample(column)
    return _words(table, column) >= 3 and len(set(sample)) > min(len(sample) / 3, 30)


def _named(table: Table, names: tuple[str, ...], among: list[int]) -> int | None:
    return next((n for name in names if (n := table.position(name)) in among), None)


def _target(table: Table, useful: list[int], task: str | None) -> tuple[int, str]:
    prose = [n for n in useful if _is_prose(table, n)] if len(useful) <= 12 else []
    by_name = _named(table, TARGET_NAMES, useful)
    if by_name is None and prose and task in (None, "text"):
        labels = [n for n in useful if n not in prose and is_label(table, n)]
        if len(useful) - len(prose) <= 2 or task == "text":
            by_name = _named(table, _LABEL_NAMES, labels)
        if by_name is None and labels and useful[-1] in prose:
            return labels[0], "the first that has few values"
    if by_name is not None:
        return by_name, "chosen by its name"
    may_lead = len(useful) == 2 and task != "pairs" and not table.holds_numbers(useful[1])
    if may_lead and is_label(table, useful[0]) and not is_label(table, useful[1]):
        return useful[0], "the one that has few values"
    fit = [n for n in useful if table.holds_numbers(n) or is_label(table, n)]
    fit = [n for n in fit if not _ASIDE.fullmatch(table.columns[n])]
    if len(fit) > 1 and fit[-1] != useful[-1] and task != "pairs":
        return fit[-1], "the last that holds classes or numbers"
    return useful[-1], "the last"


def _lists(table: Table) -> list[int]:
    return [n for n, cells in enumerate(table.cells) if any(isinstance(cell, Listed) for cell in cells[:20])]


def roles(table: Table, target: str | None, task: str | None) -> Roles:
    """`task`, if given, is table, text, pairs or tags."""
    if not len(table):
        raise InputError(f"{table.name} has no rows of data")
    chosen = None if target is None else table.column(target)
    filled = [n for n, cells in enumerate(table.cells) if not all(map(is_gap, cells))]
    useful = [n for n in filled if n == chosen or not is_id(table, n)]
    meant = _named(table, TARGET_NAMES, list(range(len(table.columns)))) if chosen is None else chosen
    if meant is not None and meant not in filled:
        raise InputError(f"the column {table.columns[meant]!r} of {table.name} is empty; name another with --target")
    if len(useful) < 2:
        only = f"only the column {listed([table.columns[n] for n in useful])}" if useful else "no column"
        raise InputError(
            f"{table.name} has {only} to use; training needs one to predict and one or more to predict it from "
            "(to learn to continue a text, give --task plain)"
        )
    if task in (None, "tags") and len(lists := _lists(table)) > 1:
        tokens = _named(table, ("tokens", "words"), lists)
        tokens = next(n for n in lists if n != chosen) if tokens is None else tokens
        tags = [n for n in lists if n != tokens][-1]
        return Roles("tags", [tokens], tags if chosen is None else chosen, "the last list")
    if task == "tags":
        raise InputError(f"{table.name} has no two columns of lists, for the tokens and their tags")
    chosen, why = _target(table, useful, task) if chosen is None else (chosen, "as asked")
    others = [n for n in useful if n != chosen]
    if task == "table":
        return Roles("table", others, chosen, why)
    strings = [n for n in others if not table.holds_numbers(n)]
    prose = [n for n in strings if _is_prose(table, n)]
    if task is None and len(others) == 1 and names_pictures(table, others[0]):
        raise InputError(
            f"the column {table.columns[others[0]]!r} of {table.name} names pictures, such as "
            f"{table.sample(others[0])[0]!r}, which are not in its folder or below it"
        )
    if task is None:
        rest = len(others) - len(prose)
        if _named(table, TEXT_NAMES, prose) is not None and is_label(table, chosen):
            is_text = True
        elif prose and (not rest or (rest <= 4 and max(_words(table, n) for n in prose) >= 7)):
            is_text = is_label(table, chosen) or not table.holds_numbers(chosen) or not rest
        else:
            is_text = len(others) == 1 and (not is_label(table, others[0]) or _words(table, others[0]) >= 3)
            is_text = is_text and (bool(strings) or not (is_label(table, chosen) or table.holds_numbers(chosen)))
        if not is_text:
            return Roles("table", others, chosen, why)
        task = "text" if is_label(table, chosen) else "pairs"
        if task == "pairs" and table.holds_numbers(chosen) and not all(map(str.isdecimal, table.sample(chosen))):
            raise InputError(
                f"the column {table.columns[chosen]!r} of {table.name} holds many different numbers, and text can only "
                "be given classes; round them to a few values, or name another column with --target"
            )
    return Roles(task, prose or [max(strings or others, key=lambda n: _words(table, n))], chosen, why)
