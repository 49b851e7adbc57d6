"""Finding where a table's data starts, below any titles, and what its columns are called."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from .cells import is_gap, is_number, moment, mostly_numbers, name_key

# What people call the column to predict, the likeliest first.
TARGET_NAMES = ("target", "label", "labels", "class", "y", "标签", "目标", "类别", "分类", "outcome", "sentiment",
                "species", "diagnosis", "survived", "churn", "tgt")  # fmt: skip
TEXT_NAMES = ("text", "sentence", "review", "文本", "内容", "评论")
_USUAL_NAMES = frozenset((*TARGET_NAMES, *TEXT_NAMES, "id", "category", "source", "src", "input", "output", "question",
                          "answer", "english", "en"))  # fmt: skip
_UNIT = re.compile(
    r"[(\[\uff08].*[)\]\uff09]|[^ ]{0,6}[%°℃$€£¥²³/][^ ]{0,6}|[kcmnµμ]?[mgls]|[kmg]?(wh?|pa|hz|v)|ft|lbs?|min|h|ppm"
    r"|usd|eur|gbp|cny|(year|day|hour|second|unit)s?|int|float|string|continuous|discrete|万?元|厘?米|千?克|公斤|岁|-",
    re.IGNORECASE,
)
_TITLE_ROWS, _SAMPLE_ROWS = 30, 500
ROWS_LOOKED_AT = _TITLE_ROWS + _SAMPLE_ROWS

Row = list[str]


class Heading(NamedTuple):
    start: int  # the rows above are titles
    end: int  # the data's first row
    names: Row  # empty if there is no header


def _filled(cells: Row) -> int:
    return len(cells) - cells.count("")


def _values(body: Sequence[Row], column: int) -> list[str]:
    return [row[column] for row in body if column < len(row) and not is_gap(row[column])]


def _is_measure(cell: str) -> bool:
    return is_number(cell) or bool(moment(cell, True) or moment(cell, False))


def _are_measures(values: list[str]) -> bool:
    """Whether they are numbers or dates, among which a name stands out."""
    return mostly_numbers(values) or sum(map(_is_measure, values[:20])) >= max(0.8 * len(values[:20]), 3)


def _is_header(first: Row, body: Sequence[Row], known: frozenset[str]) -> bool:
    """Whether a row is unlike those below it, in the way that names are unlike values."""
    numbered = [str(n) for n in range(len(first) - 1)]
    if len(first) > 3 and first[:-1] in (numbered, ["", *numbered[:-1]]):
        return True  # as pandas numbers columns
    for_it = against = False
    for n, name in enumerate(first):
        values = _values(body, n)
        if is_gap(name):
            continue
        if name in values:
            against = against or values.count(name) > 1
        elif name_key(name) in known:
            return True
        elif _are_measures(values):
            if not _is_measure(name) and (mostly_numbers(values) or not re.search(r"\d", name)):
                return True
            against = True
        elif name.count(" ") > 3 and 2 * sum(cell.count(" ") > 3 for cell in values) > len(values):
            against = True  # a sentence among sentences
        elif re.fullmatch(r"[^\W\d][\w ()/-]{0,40}", name):
            words = sum(re.fullmatch(r"[^\W\d]+( [^\W\d]+){0,2}", cell) is not None for cell in values)
            for_it = for_it or len(set(values)) * 5 <= len(values) or (" " not in name and words * 10 < len(values))
        else:
            against = against or is_number(name)
    return for_it and not against


def _count_known(cells: Row, known: frozenset[str], longer_than: int = 2) -> int:
    return len({name_key(cell) for cell in cells if len(cell) > longer_than} & known)


def _recurs(cells: Row, below: Sequence[Row]) -> bool:
    return any(cell == other and not is_gap(cell) for row in below for cell, other in zip(cells, row))


def _is_cut_title(cells: Row, below: Sequence[Row], known: frozenset[str]) -> bool:
    """Whether a row is a title with a separator in it: nothing in it recurs, and a header follows."""
    if len(below) < 3 or _recurs(cells, below) or any(map(is_number, below[0])):
        return False
    return _is_header(below[0], below[1:], known)


def _is_more_header(cells: Row, below: Sequence[Row]) -> bool:
    """Whether the row under a header has words above the numbers, and nothing that the data has."""
    if len(below) < 3 or any(map(_is_measure, cells)) or _recurs(cells, below):
        return False
    return any(not is_gap(cell) and mostly_numbers(_values(below, n)) for n, cell in enumerate(cells))


def _of_two_rows(start: int, upper: Row, lower: Row, known: frozenset[str]) -> Heading:
    """They are names above units, or else a title or the headings of groups above names."""
    lead = _count_known(upper, known, 0) - _count_known(lower, known, 0)
    are_units = 2 * sum(_UNIT.fullmatch(cell) is not None for cell in lower) > _filled(lower)
    if are_units or (len(set(filter(None, upper))) + (lead > 0) > _filled(lower) and all(upper[1:])):
        return Heading(start, start + 2, upper)
    if all(lower):
        return Heading(start + 1, start + 2, lower)
    return Heading(start, start + 2, [b or a for a, b in itertools.zip_longest(upper, lower, fillvalue="")])


def find_heading(rows: Sequence[Row], width: int, used: int, expected: Sequence[str]) -> Heading:
    """Most rows have `width` cells, and `used` columns hold anything. `expected` names help to tell a header."""
    known = _USUAL_NAMES | set(map(name_key, expected))
    for start, cells in enumerate(rows[:_TITLE_ROWS]):
        if cells[0].startswith("#") and _filled(cells) < used:
            continue
        following = rows[start + 1 : start + 2]
        if following and _count_known(following[0], known) > max(_count_known(cells, known), 1):
            continue  # headings for groups of columns, above the real ones
        if 2 * _filled(cells) > used or (used == 2 and not cells[0] and _filled(cells) == 1):
            below = [each for each in rows[start + 1 :] if each != cells]
            if _filled(cells) >= used or len(cells) in (width, width - 1):
                if _is_header(cells if len(cells) >= width or _filled(cells) >= used else ["", *cells], below, known):
                    if following and len(following[0]) == width and _is_more_header(following[0], below[1:]):
                        return _of_two_rows(start, cells, following[0], known)
                    return Heading(start, start + 1, cells)
                if _is_cut_title(cells, below, known):
                    return Heading(start + 1, start + 2, rows[start + 1])
                break
    titles = itertools.takewhile(lambda cells: used > 1 and _filled(cells) == 1 and not is_number(max(cells)), rows)
    start = min(len(list(titles)), len(rows) - 1)
    return Heading(start, start, [])
