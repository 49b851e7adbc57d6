"""Turning a table's columns into the numbers that a network takes."""

from __future__ import annotations

import abc
import collections
import dataclasses
import datetime
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..._formats.cells import decimal_mark, is_gap, label, label_key, moment
from ..._formats.errors import InputError
from ..._formats.tables import Table, Tell, listed
from ..column_roles import is_id
from ..task import Array, Record

MAX_CATEGORIES = 1000  # of one column; rarer ones count as unseen
MAX_FEATURES = 50_000
_LINEAR_UP_TO = 4.0  # deviations. Beyond that, a value grows as its logarithm, so that no outlier rules a batch.
_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(days=1)


def _centre_and_scale(values: Array) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    if not len(known):
        return 0.0, 1.0
    unit = float(np.abs(known).max()) or 1.0  # squares must not overflow
    known = known / unit
    tame = np.clip(known, *np.quantile(known, [0.005, 0.995]))
    # A column that is nearly always the same would otherwise be blown up.
    scale = max(tame.std(), np.ptp(tame) / 8) or np.ptp(known) / 4
    return float(tame.mean() * unit), float(scale * unit) or 1.0


@dataclasses.dataclass
class Column(abc.ABC):
    kind: ClassVar[str]
    name: str

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @abc.abstractmethod
    def values(self, table: Table, place: int) -> Array:
        """One number for each row: NaN for a gap, and infinity for a cell that cannot be read."""

    @abc.abstractmethod
    def write(self, values: Array, out: Array) -> None:
        """Into `out`, which holds zeros and is `width` wide."""


@dataclasses.dataclass
class Numbers(Column):
    kind = "number"
    centre: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    mark: str | None = None  # the decimal mark, for a later file too short to show its own

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def values(self, table: Table, place: int) -> Array:
        return table.numbers(place, self.mark)

    def fit(self, values: Array) -> None:
        self.centre, self.scale = _centre_and_scale(values)
        self.has_gaps = bool(np.isnan(values).any())

    def write(self, values: Array, out: Array) -> None:
        with np.errstate(over="ignore"):
            standard = np.nan_to_num((values - self.centre) / self.scale)
        linear = np.clip(standard, -_LINEAR_UP_TO, _LINEAR_UP_TO)
        out[:, 0] = linear + np.sign(standard) * np.log1p(np.abs(standard - linear))
        if self.has_gaps:
            out[:, 1] = np.isnan(values)


@dataclasses.dataclass
class Dates(Numbers):
    """Days since 1970, and where in the year, the week and the day."""

    kind = "date"
    day_first: bool = False

    @property
    def width(self) -> int:
        return super().width + 13

    def values(self, table: Table, place: int) -> Array:
        cells = table.cells[place]
        shown = _day_first(set(cells))
        days = dict.fromkeys(cells, np.nan)
        for cell in days:
            if not is_gap(cell):
                found = moment(cell, self.day_first if shown is None else shown)
                days[cell] = np.inf if found is None else (found - _EPOCH) / _DAY
        return np.fromiter(map(days.__getitem__, cells), np.float64, len(cells))

    def write(self, values: Array, out: Array) -> None:
        super().write(values, out)
        rows = np.flatnonzero(np.isfinite(values))
        angles = 2 * np.pi * values[rows, None] / np.array([365.2425, 1, 0.5])
        out[rows, -13:-7] = np.hstack([np.sin(angles), np.cos(angles)])
        out[rows, np.floor(values[rows]).astype(np.int64) % 7 - 7] = 1


def _day_first(cells: set[str]) -> bool | None:
    """None if the cells read as well one way as the other."""
    lead = sum((moment(cell, True) is not None) - (moment(cell, False) is not None) for cell in cells)
    return None if lead == 0 else lead > 0


def _category(cell: str) -> str:
    return label_key(label(cell) or "")


@dataclasses.dataclass
class Categories(Column):
    """One of each is set. A gap is a category too, and for one that training never saw, none is set."""

    kind = "category"
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def values(self, table: Table, place: int) -> Array:
        known = {label_key(name): n for n, name in enumerate(self.categories)}
        codes = {cell: known.get(_category(cell), np.nan) for cell in set(table.cells[place])}
        return np.fromiter(map(codes.__getitem__, table.cells[place]), np.float64, len(table))

    def write(self, values: Array, out: Array) -> None:
        rows = np.flatnonzero(np.isfinite(values))
        out[rows, values[rows].astype(np.int64)] = 1


def _categories(table: Table, place: int, rows: Array) -> Categories | None:
    counts: collections.Counter[str] = collections.Counter()
    for cell, count in collections.Counter(map(table.cells[place].__getitem__, rows.tolist())).items():
        counts[_category(cell)] += count
    least = 1 if len(counts) <= 12 else 3
    kept = sorted(name for name, count in counts.most_common(MAX_CATEGORIES) if count >= least)
    covered = sum(counts[name] for name in kept if name) / max(len(rows) - counts[""], 1)
    return Categories(table.columns[place], kept) if covered >= 0.1 else None


def _dates(table: Table, place: int, say: Tell) -> Dates | None:
    sample = table.sample(place)
    if sum(bool(moment(cell, True) or moment(cell, False)) for cell in sample) < 0.8 * len(sample):
        return None
    cells = set(table.cells[place])
    day_first = _day_first(cells)
    if day_first is None and (unclear := [cell for cell in cells if moment(cell, True) != moment(cell, False)]):
        day_first = "." in min(unclear)
        say(
            f"The dates in {table.columns[place]!r} do not show whether the day or the month comes first; taking "
            f"{min(unclear)} as {moment(min(unclear), day_first):%Y-%m-%d}. Write them in that form to be sure"
        )
    return Dates(table.columns[place], day_first=bool(day_first))


def scalar_columns(table: Table, places: Sequence[int], say: Tell) -> dict[int, Numbers]:
    """Those that hold numbers or dates, still to be fitted."""
    found: dict[int, Numbers] = {}
    for place in places:
        if table.holds_numbers(place):
            found[place] = Numbers(table.columns[place], mark=decimal_mark(table.sample(place)))
        elif dates := _dates(table, place, say):
            found[place] = dates
    return found


def input_places(table: Table, target: int, say: Tell) -> list[int]:
    others = [place for place in range(len(table.columns)) if place != target]
    if ids := [place for place in others if is_id(table, place)]:
        say(f"Not used, since they only name the rows: {listed([table.columns[place] for place in ids])}")
    return [place for place in others if place not in ids and table.sample(place)]


def unreadable(table: Table, place: int, values: Array, kind: str) -> dict[int, str]:
    """By row, what is wrong."""
    cells, name = table.cells[place], table.columns[place]
    return {
        row: f"{table.origins[row]}: {cells[row][:40]!r} in the column {name!r} is not a {kind}"
        for row in np.flatnonzero(np.isinf(values)).tolist()
    }


class Encoding:
    """Rows are kept as one number for each column, and spread out only a batch at a time."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        self.starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
        self.width: int = self.starts[-1]

    @classmethod
    def fitted(
        cls, table: Table, places: Sequence[int], scalars: dict[int, tuple[Numbers, Array]], rows: Array, say: Tell
    ) -> tuple[Encoding, Array]:
        """Fitted to `rows`, and with all the table's values. `scalars` has the columns that have been read."""
        kept: list[tuple[Column, Array]] = []
        constant, various = [], []
        for place in places:
            column: Column | None
            if place in scalars:
                column, values = scalars[place]
                column.fit(values[rows])
            elif (column := _categories(table, place, rows)) is not None:
                values = column.values(table, place)
            else:
                various.append(table.columns[place])
                continue
            if len(np.unique(values[rows])) > 1:
                kept.append((column, values))
            else:
                constant.append(column.name)
        for names, why in ((constant, "they never change"), (various, "they hold text that seldom repeats")):
            if names:
                say(f"Not used, since {why}: {listed(names)}")
        if not kept:
            raise InputError(f"{table.name} has no column left to predict from")
        encoding = cls([column for column, _ in kept])
        if encoding.width > MAX_FEATURES:
            raise InputError(f"{table.name} makes {encoding.width:,} features, and the limit is {MAX_FEATURES:,}")
        return encoding, np.stack([values for _, values in kept], 1)

    def stored(self) -> list[Record]:
        return [{"kind": column.kind, **dataclasses.asdict(column)} for column in self.columns]

    @classmethod
    def restored(cls, records: list[Record]) -> Encoding:
        kinds: dict[str, Any] = {each.kind: each for each in (Numbers, Dates, Categories)}
        columns = [kinds[each["kind"]](**{key: each[key] for key in each if key != "kind"}) for each in records]
        for column in columns:
            if isinstance(column, Numbers) and not (math.isfinite(column.centre) and 0 < column.scale < math.inf):
                raise ValueError(f"the scale of the column {column.name!r} is not a positive number")
        return cls(columns)

    def values(self, table: Table, places: Sequence[int]) -> tuple[Array, dict[int, str]]:
        """A row of numbers for each of the table's, and by row, what is wrong with any."""
        found, faults = np.empty((len(table), len(self.columns))), {}
        for n, (column, place) in enumerate(zip(self.columns, places)):
            found[:, n] = column.values(table, place)
            faults.update(unreadable(table, place, found[:, n], column.kind))
        return found, faults

    def features(self, values: Array) -> Array:
        out = np.zeros((len(values), self.width), np.float32)
        for n, column in enumerate(self.columns):
            column.write(values[:, n], out[:, self.starts[n] : self.starts[n + 1]])
        return out

    def scalar_features(self) -> list[int]:
        return [start for start, column in zip(self.starts, self.columns) if isinstance(column, Numbers)]
