"""Tables as people and spreadsheets save them: CSV and its kin, JSON, Excel and Parquet."""

from __future__ import annotations

import collections
import dataclasses
import difflib
import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import delimited
from .cells import cell_of, decimal_mark, is_gap, mostly_numbers, name_key, number
from .errors import InputError
from .extras import required
from .headers import ROWS_LOOKED_AT, find_heading
from .text import numbered_lines, read_bytes, read_text

MAX_CELLS, MAX_COLUMNS = 100_000_000, 20_000
SHEET_SUFFIXES = frozenset((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"))
PARQUET_SUFFIXES = frozenset((".parquet", ".pq"))
JSON_SUFFIXES = frozenset((".json", ".jsonl", ".ndjson"))
TABLE_SUFFIXES = SHEET_SUFFIXES | PARQUET_SUFFIXES | JSON_SUFFIXES | {".csv", ".tsv", ".tab", ".psv"}
_TOTALS = ("total", "totals", "grandtotal", "sum", "合计", "总计")
_SAMPLE_ROWS, _REPEATS_NAMED, _MOST_NESTING = 500, 3, 8

Tell = Callable[[str], None]
Rows = list[tuple[int, list[str]]]
Floats = np.ndarray[Any, np.dtype[np.float64]]


class Origin(NamedTuple):
    file: str
    line: int  # or the row of a sheet or of Parquet, from 1; 0 for a whole file

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


@dataclasses.dataclass
class Table:
    """Cells are stripped strings. Without a header, the columns are named "column 1" and so on."""

    name: str
    columns: list[str]
    cells: list[Sequence[str]]  # by column
    origins: list[Origin]  # by row
    has_header: bool = True
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.origins)

    def position(self, name: str) -> int | None:
        if name in self._positions:
            return self._positions[name]
        return self._loose_positions.get(name_key(name))

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.columns)}

    @functools.cached_property
    def _loose_positions(self) -> dict[str, int]:
        return {name_key(name): n for n, name in reversed(list(enumerate(self.columns)))}

    def column(self, wanted: str) -> int:
        """By its name, in any case and spacing, or by its number: from 1, or from -1 for the last."""
        if (found := self.position(wanted)) is not None:
            return found
        if re.fullmatch(r"-?\d{1,9}", wanted.strip()) and 0 < abs(int(wanted)) <= len(self.columns):
            return int(wanted) - 1 if int(wanted) > 0 else len(self.columns) + int(wanted)
        if not self.has_header:
            raise InputError(
                f"{self.name} has no header, so no column {wanted!r}; give a number from 1 to {len(self.columns)}"
            )
        close = difflib.get_close_matches(wanted, self.columns, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(self.columns)}"
        raise InputError(f"{self.name} has no column {wanted!r}; {hint}")

    def sample(self, column: int) -> list[str]:
        """Some of the column's values, from all over it, without gaps."""
        values = [cell for cell in self.cells[column][:: len(self) // _SAMPLE_ROWS + 1] if not is_gap(cell)]
        if len(values) < _SAMPLE_ROWS // 10:
            return list(itertools.islice(itertools.filterfalse(is_gap, self.cells[column]), _SAMPLE_ROWS))
        return values

    def holds_numbers(self, column: int) -> bool:
        return mostly_numbers(self.sample(column))

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark(cell for n in range(len(self.columns)) if self.holds_numbers(n) for cell in self.sample(n))

    def _mark_for(self, column: int, distinct: Iterable[str], usual: str | None) -> str:
        marked = [cell for cell in distinct if "," in cell or "." in cell]
        if mark := decimal_mark(marked):
            return mark
        unclear = next((cell for cell in marked if number(cell) != number(cell, ",")), None)
        if unclear is None:
            return "."
        if mark := self._decimal_mark or usual:
            return mark
        if self.separator == "," or (self.separator != ";" and "," not in unclear):
            return "."
        where = f"{self.origins[self.cells[column].index(unclear)]}: {unclear!r} in the column {self.columns[column]!r}"
        if number(unclear) is None or number(unclear, ",") is None:
            raise InputError(f"{where} has one decimal mark, and other values have the other; use the same throughout")
        raise InputError(
            f"{where} could be {number(unclear):g} or {number(unclear, ','):g}; save the file without thousands "
            "separators, or with another number of decimals"
        )

    def numbers(self, column: int, usual_mark: str | None = None) -> Floats:
        """NaN for a gap, and infinity for a cell that is no number. `usual_mark` settles what the table does not."""
        distinct = dict.fromkeys(self.cells[column], np.nan)
        mark = self._mark_for(column, distinct, usual_mark)
        for cell in distinct:
            if not is_gap(cell):
                value = number(cell, mark)
                distinct[cell] = np.inf if value is None else value
        return np.fromiter(map(distinct.__getitem__, self.cells[column]), np.float64, len(self))


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name if len(name) <= 40 else name[:37] + "...") for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _check_size(rows: int, columns: int, path: Path) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns, which is the limit")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells, which is the limit")


def _names(header: list[str]) -> list[str]:
    """Those that repeat are numbered."""
    plain, counts = [" ".join(name.split()) for name in header], collections.Counter[str]()
    names, taken = [], set(plain)
    for name in plain:
        counts[name] += 1
        while counts[name] > 1 and f"{name} ({counts[name]})" in taken:
            counts[name] += 1
        names.append(name if counts[name] == 1 or not name else f"{name} ({counts[name]})")
    return names


def _is_total(rows: Rows) -> bool:
    """Whether the last row is a spreadsheet's sum of the others."""
    place, word = next((n, cell) for n, cell in enumerate(rows[-1][1]) if cell)
    return name_key(word).rstrip(":") in _TOTALS and not any(
        cells[place : place + 1] == [word] for _, cells in rows[:-1]
    )


def _from_rows(rows: Rows, path: Path, skip: Tell, say: Tell, expected: Sequence[str]) -> Table:
    if not rows:
        raise InputError(f"{path} is empty")
    width = collections.Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    _check_size(len(rows), width, path)
    regular = [cells for _, cells in rows if len(cells) == width]
    used = [n for n in range(width) if any(cells[n] for cells in regular)]
    start, end, header = find_heading([cells for _, cells in rows[:ROWS_LOOKED_AT]], width, len(used), expected)
    for line, cells in rows[:start]:
        say(f"Passed over {Origin(str(path), line)} as a title: {listed([' '.join(filter(None, cells))])}")
    for line, cells in rows[start + 1 : end]:
        say(f"Took {Origin(str(path), line)} as more of the header: {listed([' '.join(filter(None, cells))])}")
    has_header, headings, repeats = bool(header), [cells for _, cells in rows[start:end]], 0
    if has_header and len(header) == used[-1]:
        header = ["", *header]  # R gives the rows' names no heading
    if len(rows) > end + 1 and _is_total(rows):
        say(f"Passed over {Origin(str(path), rows.pop()[0])} as a total")
    body, origins, name = [], [], str(path)
    for line, cells in rows[end:]:
        if len(cells) <= used[-1] or any(cells[width:]):
            skip(f"{Origin(name, line)} has {len(cells)} cell{'s' * (len(cells) > 1)}, where the others have {width}")
        elif cells in headings:
            if (repeats := repeats + 1) <= _REPEATS_NAMED:
                say(f"Passed over {Origin(name, line)}, which repeats the header")
        else:
            body.append(cells)
            origins.append(Origin(name, line))
    if repeats > _REPEATS_NAMED:
        say(f"Passed over {repeats:,} such lines in all")
    columns = list(zip(*body)) or [()] * width
    names = _names(header + [""] * width)
    kept = [n for n in used if names[n] or any(columns[n])]
    named = [names[n] or f"column {place}" for place, n in enumerate(kept, 1)]
    return Table(name, named, [columns[n] for n in kept], origins, has_header)


def _delimited_rows(text: str, separator: str, path: Path) -> Rows:
    rows: Rows = []
    shared: dict[str, str] = {}  # most tables repeat a few values, which then cost a pointer each
    count = 0
    for line, cells in delimited.split_rows(text, separator):
        rows.append((line, list(map(shared.setdefault, cells, cells))))
        _check_size(count := count + len(cells), 1, path)
        if len(shared) > 1 << 16:
            shared.clear()
    return rows


def _sheet_rows(path: Path, say: Tell) -> Rows:
    calamine = required("python_calamine", "tables")
    content = io.BytesIO(read_bytes(path))
    try:
        book = calamine.CalamineWorkbook.from_filelike(content)
        shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        sheet = max(map(book.get_sheet_by_name, shown), key=lambda each: each.height * each.width)
    except (calamine.CalamineError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet: {error}") from None
    _check_size(sheet.height, sheet.width, path)
    if len(shown) > 1:
        say(f"Reading the sheet {sheet.name!r}, the largest of {len(shown)} in {path}")
    rows = ([cell_of(value) for value in row] for row in sheet.to_python())
    return [(line, cells) for line, cells in enumerate(rows, (sheet.start or (0, 0))[0] + 1) if any(cells)]


def _parquet(path: Path) -> Table:
    arrow, parquet = required("pyarrow", "tables"), required("pyarrow.parquet", "tables")
    try:
        file = parquet.ParquetFile(arrow.BufferReader(read_bytes(path)))
        _check_size(file.metadata.num_rows, file.metadata.num_columns, path)
        content = file.read(use_threads=False)
        named = zip(_names(content.column_names), content.columns)
        columns = {name: column.to_pylist() for name, column in named if not name.startswith("__index_level_")}
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    return _from_typed(columns, [Origin(str(path), row) for row in range(1, content.num_rows + 1)], path)


class Listed(str):
    """A cell that was a list, such as a sentence's tokens."""

    parts: list[str]


def _flat(value: Any) -> str:
    if not isinstance(value, list):
        return cell_of(value)
    parts = [cell_of(each) for each in value]
    cell = Listed(" ".join(parts))
    cell.parts = parts
    return cell


def _by_key(records: Sequence[Any], path: Path) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for record in records if record for key in record)
    _check_size(len(records), len(keys), path)
    return {key: [record.get(key) if record else None for record in records] for key in keys}


def _are_vectors(values: Sequence[Any]) -> bool:
    """As against a sentence's tags, which may be numbers too, but are whole and of any length."""
    if not all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
        return False
    kinds = {type(part) for each in values for part in each}
    return float in kinds and kinds <= {float, int, type(None)}


def _spread(name: str, values: list[Any], path: Path, depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """A column of records or of vectors becomes a column for each of their parts."""
    present = [each for each in values if each is not None]
    if present and depth < _MOST_NESTING and all(isinstance(each, dict) for each in present):
        for key, inner in _by_key(values, path).items():
            yield from _spread(f"{name}.{key}", inner, path, depth + 1)
    elif present and _are_vectors(present):
        _check_size(len(values), len(present[0]), path)
        for n in range(len(present[0])):
            yield f"{name}.{n}", [each and each[n] for each in values]
    elif present and isinstance(present[0], bytes) and b"\0" in present[0]:
        raise InputError(f"the column {name!r} of {path} holds whole files; save pictures in a folder for each class")
    else:
        yield name, values


def _from_typed(columns: dict[str, list[Any]], origins: list[Origin], path: Path) -> Table:
    spread = [column for name, values in columns.items() for column in _spread(name, values, path)]
    _check_size(len(origins), len(spread), path)
    cells: list[Sequence[str]] = [list(map(_flat, values)) for _, values in spread]
    return Table(str(path), _names([name for name, _ in spread]), cells, origins)


def _json_values(text: str, path: Path, skip: Tell) -> Iterator[tuple[int, Any]]:
    """The values on the lines of JSONL, or the members of one JSON array, each after its line."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        lines = numbered_lines(text)
        if sum(line[0] + line.rstrip(",")[-1:] in ("{}", "[]") for _, line in lines) * 2 < len(lines):
            raise InputError(f"{path} is not valid JSON: {error}") from None
        for place, line in lines:
            try:
                if line not in ("[", "]"):
                    yield place, json.loads(line.removesuffix(","))
            except (ValueError, RecursionError) as fault:
                skip(f"{Origin(str(path), place)} is not valid JSON: {getattr(fault, 'msg', fault)}")
        return
    if isinstance(whole, dict):  # one record, or the records under some key
        lists = [each for each in whole.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        yield from enumerate(lists[0] if len(lists) == 1 else [whole], 1)
    elif isinstance(whole, list):
        decoder, position, place = json.JSONDecoder(), 0, 1
        for between in itertools.islice(itertools.chain([r"\s*\[\s*"], itertools.repeat(r"\s*,\s*")), len(whole)):
            start = re.compile(between).match(text, position).end()  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            yield place + text.count("\n", position, start), value
            position, place = end, place + text.count("\n", position, end)


def _json(text: str, path: Path, skip: Tell, say: Tell, expected: Sequence[str]) -> Table:
    values = list(_json_values(text, path, skip))
    if values and all(isinstance(value, list) for _, value in values):
        rows = ((line, list(map(_flat, row))) for line, row in values)
        return _from_rows([(line, cells) for line, cells in rows if any(cells)], path, skip, say, expected)
    records, origins = [], []
    for line, value in values:
        if isinstance(value, dict):
            records.append(value)
            origins.append(Origin(str(path), line))
        else:
            skip(f"{Origin(str(path), line)} is not a JSON object")
    return _from_typed(_by_key(records, path), origins, path)


def looks_like_json(text: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"', text) is not None


def read_table(
    path: Path, skip: Tell, say: Tell = lambda _: None, expected: Sequence[str] = (), text: str | None = None
) -> Table:
    """`skip` is told of each corrupt row, and `say` of what is no data, such as a title.

    `expected` names help to tell a header. `text` is the file's, if it has been read already.
    """
    suffix = suffix_of(path)
    if suffix in PARQUET_SUFFIXES:
        return _parquet(path)
    if suffix in SHEET_SUFFIXES:
        return _from_rows(_sheet_rows(path, say), path, skip, say, expected)
    text = read_text(path) if text is None else text
    if suffix in JSON_SUFFIXES or looks_like_json(text):
        return _json(text, path, skip, say, expected)
    separator = delimited.find_separator(text, 0.4) or "\t"
    table = _from_rows(_delimited_rows(text, separator, path), path, skip, say, expected)
    table.separator = separator
    return table


def row_table(row: Mapping[Any, Any] | list[Any]) -> Table:
    """Of one row that a program gave, with its columns' names or without."""
    named = row if isinstance(row, Mapping) else {f"column {n}": each for n, each in enumerate(row, 1)}
    plain = {str(name): [each.tolist() if hasattr(each, "tolist") else each] for name, each in named.items()}
    table = _from_typed(plain, [Origin("the row", 0)], Path("the row"))
    return dataclasses.replace(table, has_header=named is row)


def joined(tables: Sequence[Table], name: str) -> Table:
    """The rows of all, whose columns may come in any order."""
    first = max(tables, key=lambda table: table.has_header)
    if len(tables) == 1:
        return first
    cells: list[list[str]] = [[] for _ in first.columns]
    for table in tables:
        places = [table.position(each) if table.has_header else n for n, each in enumerate(first.columns)]
        if None in places or len(table.columns) != len(first.columns):
            raise InputError(
                f"{table.name} has the columns {listed(table.columns)}, but {first.name} has {listed(first.columns)}; "
                "give one file, or a folder of files with the same columns"
            )
        for column, place in zip(cells, places):
            column.extend(table.cells[place or 0])
    origins = [origin for table in tables for origin in table.origins]
    return Table(name, first.columns, list(cells), origins, first.has_header, first.separator)
