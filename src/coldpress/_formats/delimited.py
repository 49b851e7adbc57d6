"""Cutting CSV and its kin into cells.

The standard library's reader lets one bare quote mark swallow the lines after it. Here a field is quoted only if its
closing mark stands before a separator or a line end, and any other mark is text.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator

from .cells import is_number

SPACES = " "  # as a separator, any run of them
_SEPARATORS = "\t;|,"  # of two that fit equally, the earlier is the less likely to be part of a value
_DECLARED = re.compile(r'"?sep=(.)"?[\t;,]*\n', re.IGNORECASE)
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 300, 1 << 22


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end


def split_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, after the number of its first line. Cells are stripped."""
    mark = re.escape(separator)
    # Tab-separated files often hold bare marks, and hardly ever a tab within a value.
    inside = r'[^"\t]' if separator == "\t" else '[^"]'
    field = re.compile(rf'(?: *+=?"((?:{inside}++|"")*+)" *+|([^{mark}\n]*+))({mark}|\n|\Z)')
    declared = _DECLARED.match(text)
    position, line = (declared.end(), 2) if declared else (0, 1)
    while position < len(text):
        start, end = position, _line_end(text, position)
        physical, position = text[start:end], end + 1
        if separator == SPACES:
            cells = physical.split()
        elif '"' not in physical:
            cells = [cell.strip() for cell in physical.split(separator)]
        else:
            cells, position, ending = [], start, separator
            while ending == separator:
                found = field.match(text, position)
                assert found is not None  # a bare field matches anything
                quoted, bare, ending = found.groups()
                cells.append((bare if quoted is None else quoted.replace('""', '"')).strip())
                position = found.end()
        if any(cells):
            yield line, cells
        line += text.count("\n", start, position)


def _fit(text: str, separator: str) -> float:
    """The share of the first rows that have the commonest number of cells, if that is two or more."""
    rows = [cells for _, cells in itertools.islice(split_rows(text, separator), _SAMPLE_ROWS)]
    if separator == SPACES and sum(map(is_number, itertools.chain(*rows))) < 0.6 * sum(map(len, rows)):
        return 0.0
    widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths.values(), default=0) / max(len(rows), 1)


def find_separator(text: str, at_least: float) -> str | None:
    """The separator that gives the most rows of one width, if they are `at_least` that share of the rows."""
    if declared := _DECLARED.match(text):
        return declared[1]
    sample = text[:_SAMPLE_CHARACTERS]
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS if separator in sample}
    if max(fits.values(), default=0) < at_least:
        fits = {SPACES: _fit(sample, SPACES)}
    best = max(fits, key=lambda each: fits[each] + 0.1 * (each == "\t"))
    return best if fits[best] >= at_least else None
