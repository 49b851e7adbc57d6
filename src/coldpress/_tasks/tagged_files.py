"""Files of tagged tokens: CoNLL's columns, CoNLL-U, and lines of word/TAG."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._formats import delimited
from .._formats.cells import is_number
from .._formats.errors import InputError
from .._formats.tables import Origin, Tell
from .._formats.text import numbered_lines

_SAMPLE = 1 << 17
_SLASHED = re.compile(r"\S+/[A-Za-z$.,:;'`()#*][A-Za-z0-9_$.,:;'`()#*+|\]-]{0,19}")
_NO_TOKEN = re.compile(r"-DOCSTART-|# *\w[\w. ]* =|# (?:new|\S+ \S+ \S+ \S+ )")  # "#" may also be a token
_CONLLU_WIDTH = 10
_HEADINGS = frozenset(("tag", "tags", "label", "labels", "pos", "ner", "upos", "标记", "标签", "词性"))


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    origin: Origin


def _blocks(text: str) -> Iterator[list[tuple[int, list[str]]]]:
    block: list[tuple[int, list[str]]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip()):
            if block:
                yield block
            block = []
        elif not _NO_TOKEN.match(line):
            block.append((number, [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()))
    if block:
        yield block


def _with_tabs(text: str) -> str:
    """Undoes what a spreadsheet does to such a file: commas, semicolons and quote marks. Lines keep their numbers."""
    sample = text[:_SAMPLE]
    separator = delimited.find_separator(sample, 0.85)
    is_quoted = separator == "\t" and all(line[0] == '"' for _, line in numbered_lines(sample))
    if separator not in (",", ";") and not is_quoted:
        return text
    rows = {number: "\t".join(cells) for number, cells in delimited.split_rows(text, str(separator))}
    return "\n".join(rows.get(number, "") for number in range(1, max(rows, default=0) + 1))


def has_slashes(text: str) -> bool:
    words = text[:_SAMPLE].split()
    return sum(_SLASHED.fullmatch(word) is not None for word in words) > 0.9 * len(words) and (
        len({word.rpartition("/")[2] for word in words}) <= max(len(words) / 4, 12)
    )


def has_columns(text: str) -> bool:
    """Whether it has a short token and its tags on each line, and blank lines between sentences."""
    sample = _with_tabs(text[:_SAMPLE])
    blocks, is_like_a_table = list(_blocks(sample)), sample != text[:_SAMPLE]  # whose rows may come in groups too
    rows = [cells for block in blocks for _, cells in block]
    if len(blocks) < (10 if is_like_a_table else 3) or not 2 <= len(rows) / len(blocks) <= 200:
        return False
    width, count = collections.Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or (is_like_a_table and width > 3) or count < 0.9 * len(rows):
        return False
    place = _token_column(blocks)
    tokens = [cells[place] for cells in rows if len(cells) == width]
    short = sum(len(token.encode()) <= 18 and " " not in token and not is_number(token) for token in tokens)
    tags = {cells[3 if width == _CONLLU_WIDTH else -1] for cells in rows if len(cells) == width}
    return short > 0.7 * len(tokens) and len(tags) <= max(len(rows) / 4, 12)


def _token_column(blocks: list[list[tuple[int, list[str]]]]) -> int:
    """The first, unless that counts the tokens of each sentence."""
    starts = [block[0][1] for block in blocks[:100]]
    return int(all(len(cells) > 2 and re.fullmatch(r"[01]|1-\d+", cells[0]) for cells in starts))


def _starts_with_a_heading(blocks: list[list[tuple[int, list[str]]]]) -> bool:
    """POS may be a tag too, but then it comes again."""
    word = blocks[0][0][1][-1]
    return word.lower() in _HEADINGS and sum(cells[-1] == word for block in blocks for _, cells in block) == 1


def read_columns(text: str, file: str, column: str | None, skip: Tell) -> Iterator[Sentence]:
    """`column` numbers that of the tags. By default it is the last, or CoNLL-U's universal part of speech."""
    blocks = list(_blocks(_with_tabs(text)))
    if not blocks:
        return
    width = collections.Counter(len(cells) for block in blocks for _, cells in block).most_common(1)[0][0]
    token = _token_column(blocks)
    is_conllu = token == 1 and width == _CONLLU_WIDTH
    names = {str(n + 1): n for n in range(token + 1, width)} | {"-1": width - 1}
    names |= {"upos": 3, "xpos": 4, "deprel": 7} if is_conllu else {}
    if width < 2:
        raise InputError(f"{file} has no tags; write a token and its tag on each line, or lines of word/TAG")
    if column is not None and column.strip().lower() not in names:
        raise InputError(f"{file} has no column {column!r} of tags; give one of {', '.join(names)}")
    tag = names[column.strip().lower()] if column is not None else 3 if is_conllu else width - 1
    if _starts_with_a_heading(blocks):
        del blocks[0][0]
    for block in blocks:
        if odd := next(((line, cells) for line, cells in block if len(cells) != width), None):
            skip(f"{Origin(file, odd[0])} has {len(odd[1])} of {width} columns, so its sentence is left out")
            continue
        rows = [cells for _, cells in block if not is_conllu or cells[0].isdigit()]  # 1-2 and 1.1 are no words
        if rows:
            yield Sentence([cells[token] for cells in rows], [cells[tag] for cells in rows], Origin(file, block[0][0]))


def read_slashes(text: str, file: str, skip: Tell) -> Iterator[Sentence]:
    shared: dict[str, str] = {}
    for number, line in numbered_lines(text):
        words = [word.rpartition("/") for word in line.split()]
        if odd := next((word for word in words if not (word[0] and word[2])), None):
            skip(f"{Origin(file, number)}: {''.join(odd)[:40]!r} is not of the form word/TAG")
        else:
            tokens, tags = ([shared.setdefault(word[n], word[n]) for word in words] for n in (0, 2))
            yield Sentence(tokens, tags, Origin(file, number))
