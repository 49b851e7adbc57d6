"""The table task."""

from __future__ import annotations

import abc
import collections
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ... import nn
from ..._compiler.compiled import compile
from ..._core.tensor import Tensor
from ..._formats.cells import is_gap, is_number, label, name_key, unified
from ..._formats.errors import InputError
from ..._formats.tables import Table, Tell, listed, row_table
from ..._ops.creation import tensor, zeros
from .. import networks, sources
from ..classifying import Classification, check_classes, class_numbers, tell_of_rare_classes
from ..column_roles import is_id
from ..splitting import split_around
from ..task import (
    MISTAKES_SHOWN,
    Array,
    Examples,
    Item,
    Job,
    Mistake,
    Recipe,
    Record,
    Request,
    Score,
    Task,
    clipped,
    stored_strings,
)
from .encoding import Encoding, input_places, scalar_columns, unreadable
from .network import TableNetwork, steps_for

_NETWORK = "mlp"
_MOST_NUMBERED_CLASSES = 20
_CLASS_NAMES = ("class", "label", "category", "标签", "类别", "分类")
_MOST_KEPT = 1 << 27  # features. A larger table is spread out a batch at a time.
_MOST_STEPS = 512
_FEW_ROWS = 200
_LARGEST = 1e100  # its square must not overflow


class _Read(NamedTuple):
    values: Array  # of one row, as `Encoding.values` gives them


class _Rows(Examples):
    def __init__(self, encoding: Encoding, table: Table, rows: Array, values: Array, targets: Array) -> None:
        self.encoding, self.table, self.rows = encoding, table, rows
        self.values, self.targets = values[rows], targets[rows]
        self.kept = encoding.features(self.values) if len(rows) * encoding.width <= _MOST_KEPT else None

    def __len__(self) -> int:
        return len(self.rows)

    def features(self, indices: Array) -> Array:
        return self.encoding.features(self.values[indices]) if self.kept is None else self.kept[indices]

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        return tensor(self.features(indices)), tensor(self.targets[indices])

    def show(self, index: int) -> str:
        row, table = self.rows[index], self.table
        cells = ", ".join(f"{name}: {cells[row][:24]}" for name, cells in zip(table.columns[:6], table.cells))
        return f"Line {table.origins[row].line}: {cells}{', ...' if len(table.columns) > 6 else ''}"


def _is_classes(table: Table, target: int) -> bool:
    if not table.holds_numbers(target):
        return True
    values = table.numbers(target)
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= 2:
        return True
    is_named_so = name_key(table.columns[target]) in _CLASS_NAMES
    most = len(table) / 3 if is_named_so else min(_MOST_NUMBERED_CLASSES, len(table) / 5)
    return len(distinct) <= most and bool((distinct == distinct.round()).all())


def _in_order(classes: set[str]) -> list[str]:
    return sorted(classes, key=lambda name: (not name.isdecimal(), len(name) * name.isdecimal(), name))


def _left_out(faults: dict[int, str], count: int, source: str, skip: Tell) -> Array:
    """Names the faulty rows, and returns the others."""
    for row in sorted(faults):
        skip(faults[row])
    if len(faults) == count:
        raise InputError(f"{source} has no row that can be used")
    return np.setdiff1d(np.arange(count), list(faults))


def _recipe(rows: int) -> Recipe:
    """A small table has too few validation rows to stop by, so it is trained to the end."""
    batch_size = min(max(1 << round(math.log2(rows) / 2 + 0.7), 16), 512)
    steps = min(max(25 * math.sqrt(rows), 400), 20_000)
    epochs = clipped(steps * batch_size / rows, 8, 60)
    return Recipe(epochs, batch_size, 3e-3, 0.05, patience=0 if rows < 5000 else 8)


class TableTask(Task):
    name = "table"
    scoring_batch = 512
    target: str
    file_columns: list[str]  # all that the training file had, for a later file with no header
    encoding: Encoding
    sizes: dict[str, Any]  # the default network's

    @property
    @abc.abstractmethod
    def outputs(self) -> int: ...

    @abc.abstractmethod
    def _read_target(self, table: Table, place: int) -> tuple[Array, dict[int, str]]:
        """Its values, and by row, what is wrong with any."""

    @abc.abstractmethod
    def _described(self, values: Array, column: str) -> str:
        """What the target holds, if it can be learned."""

    @abc.abstractmethod
    def _fit_target(self, values: Array, splits: Sequence[Array], request: Request) -> None: ...

    @abc.abstractmethod
    def _targets(self, values: Array, table: Table) -> tuple[Array, dict[int, str]]:
        """As the loss takes them, and by row, what is wrong with any."""

    @abc.abstractmethod
    def _restore_target(self, config: Record) -> None: ...

    @classmethod
    def prepare(cls, request: Request, found: sources.LabelledTable) -> Job:
        table, target = found.table, found.target
        if request.pretrained is not None:
            raise InputError("--pretrained is for pictures and text; a table has no pretrained model")
        if request.model not in (None, _NETWORK) and not networks.is_own(request.model):
            raise InputError(f"there is no model named {request.model!r} for a table; give {_NETWORK} or file.py:name")
        forced = (request.task or "").partition("-")[2]
        is_classes = forced == "classes" if forced else _is_classes(table, target)
        if not (is_classes or table.holds_numbers(target)):
            raise InputError(f"the column {table.columns[target]!r} of {table.name} does not hold numbers")
        task = TableClasses() if is_classes else TableNumbers()
        task.target, task.file_columns = table.columns[target], table.columns
        train, validation, test = task._fit(request, found)
        model: nn.Module
        if request.model in (None, _NETWORK):
            task.network, model = _NETWORK, task._first_network(train)
        else:
            task.network, task.sizes = networks.OWN, {}
            model = networks.own_network(str(request.model), task)
        if len(validation) >= _FEW_ROWS:  # with fewer, one row decides the loss, and the latest weights are safer
            task.goal = "loss"
        return Job(task, model, train, validation, test, _recipe(len(train)))

    def _fit(self, request: Request, found: sources.LabelledTable) -> list[_Rows]:
        table, is_classes = found.table, isinstance(self, Classification)
        places = input_places(table, found.target, request.say)
        truths, faults = self._read_target(table, found.target)
        scalars = {}
        for place, column in scalar_columns(table, places, request.say).items():
            scalars[place] = column, column.values(table, place)
            faults = unreadable(table, place, scalars[place][1], column.kind) | faults
        usable = _left_out(faults, len(table), table.name, request.skip)
        described = self._described(truths[usable], f"the column {self.target!r} of {table.name}")
        keys = _repeat_keys(table, places, {place: values for place, (_, values) in scalars.items()}, usable)
        parts, labels = [found.parts[row] for row in usable], truths[usable] if is_classes else None
        splits = [usable[part] for part in split_around(parts, request.seed, labels, keys)]
        self._fit_target(truths, splits, request)
        self.encoding, values = Encoding.fitted(table, places, scalars, splits[0], request.say)
        kinds = [column.kind for column in self.encoding.columns]
        plurals = {"number": "numbers", "category": "categories", "date": "dates"}
        counts = ", ".join(f"{kinds.count(kind):,} of {plural}" for kind, plural in plurals.items() if kind in kinds)
        may_be_either = is_classes and request.task in (None, "table") and table.holds_numbers(found.target)
        hint = " (--task table-numbers takes them as amounts)" if may_be_either and self.outputs > 2 else ""
        request.say(f"{self.target!r} holds {described}{hint}. Columns to predict from: {counts}")
        targets = self._targets(truths, table)[0]
        return [_Rows(self.encoding, table, rows, values, targets) for rows in splits]

    def _first_network(self, train: _Rows) -> TableNetwork:
        rows, scalars = len(train), self.encoding.scalar_features()
        wanted = round(rows**0.36) if rows >= 500 or self.outputs > 1 else 3  # steps learn a few noisy amounts by heart
        count = min(wanted, 48, _MOST_STEPS // max(len(scalars), 1))
        sample = train.features(np.arange(0, rows, max(rows * self.encoding.width >> 24, 1)))
        steps = steps_for(sample, scalars, count if count > 2 else 0)
        members, width = (8, 64) if rows < 5000 else (4, 128)
        self.sizes = {
            "steps": len(steps),
            "members": members,
            "width": width,
            "dropout": 0.15 if rows < 20_000 else 0.05,
        }
        model = self.build_model()
        model.set_steps(steps)
        return model

    def settings(self) -> Record:
        columns = {"target": self.target, "file_columns": self.file_columns, "columns": self.encoding.stored()}
        return {**columns, "sizes": self.sizes}

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        task: Any = TableClasses() if "classes" in config else TableNumbers()
        task.network, task.target, task.sizes = config["model"], str(config["target"]), dict(config["sizes"])
        task.file_columns = list(map(str, config["file_columns"]))
        task.encoding = Encoding.restored(config["columns"])
        task._restore_target(config)
        return task

    def build_model(self) -> TableNetwork:
        return TableNetwork(self.encoding.width, self.outputs, **self.sizes)

    def network_offers(self) -> dict[str, Any]:
        return {"in_features": self.encoding.width, "outputs": self.outputs}

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        return (zeros(2, self.encoding.width),), {"features": {0: "batch"}}

    def _places(self, table: Table, names: Sequence[str]) -> list[int]:
        if table.has_header:
            if missing := [name for name in names if table.position(name) is None]:
                raise InputError(f"{table.name} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}")
            return [table.column(name) for name in names]
        inputs = [column.name for column in self.encoding.columns]
        for layout in (self.file_columns, [name for name in self.file_columns if name != self.target], inputs):
            if len(layout) == len(table.columns) and set(names) <= set(layout):
                return [layout.index(name) for name in names]
        raise InputError(
            f"{table.name} has no header and {len(table.columns)} columns, where training had "
            f"{len(self.file_columns)}: {listed(self.file_columns)}"
        )

    def labelled(self, request: Request) -> Examples:
        table = sources.read_rows(request, self.file_columns)
        names = [column.name for column in self.encoding.columns]
        if request.target is None:
            *places, target = self._places(table, [*names, self.target])
        else:
            places, target = self._places(table, names), table.column(request.target)
        values, faults = self.encoding.values(table, places)
        truths, missing = self._read_target(table, target)
        targets, unknown = self._targets(truths, table)
        rows = _left_out(faults | unknown | missing, len(table), table.name, request.skip)
        return _Rows(self.encoding, table, rows, values, targets)

    def items(self, argument: str) -> Iterator[Item | InputError]:
        corrupt: list[str] = []
        try:
            request = Request(Path(argument), say=lambda _: None, skip=corrupt.append)
            table = sources.read_rows(request, self.file_columns)
            if not len(table) and not corrupt:
                raise InputError(f"{argument} has no rows of data")
            values, faults = self.encoding.values(table, self._places(table, [c.name for c in self.encoding.columns]))
        except InputError as error:
            yield error
            return
        yield from map(InputError, corrupt)
        ids = [cells for place, cells in enumerate(table.cells) if table.has_header and is_id(table, place)]
        for row, origin in enumerate(table.origins):
            named = {"file": origin.file, "line": origin.line, **({"id": str(ids[0][row])} if ids else {})}
            yield InputError(faults[row]) if row in faults else Item(named, _Read(values[row]))

    def inputs(self, raws: Sequence[Any]) -> tuple[Tensor, ...]:
        """A raw input is a dict of cells by their columns' names, a list of them, or a row that `items` has read."""
        rows = [raw.values if isinstance(raw, _Read) else self._values_of(raw) for raw in raws]
        return (tensor(self.encoding.features(np.stack(rows))),)

    def several(self, given: Any) -> Iterable[Any]:
        if hasattr(given, "to_dict"):  # pandas
            return given.to_dict("records") if hasattr(given, "columns") else [given]
        inputs = list(given.tolist() if hasattr(given, "tolist") else super().several(given))
        return [inputs] if any(isinstance(each, numbers.Number) for each in inputs) else inputs

    def _values_of(self, raw: Any) -> Array:
        raw = raw.to_dict() if hasattr(raw, "to_dict") else raw.tolist() if hasattr(raw, "tolist") else raw
        if not isinstance(raw, Mapping | list | tuple):
            raise InputError(f"expected a file, or a row as a dict or a list, not {raw!r:.60}")
        table = row_table(raw if isinstance(raw, Mapping) else list(raw))
        values, faults = self.encoding.values(table, self._places(table, [each.name for each in self.encoding.columns]))
        if faults:
            raise InputError(faults[0])
        return values[0]


def _repeat_keys(table: Table, places: Sequence[int], scalars: dict[int, Array], rows: Array) -> list[Any] | None:
    """Equal for rows with the same inputs. None if most rows repeat, as they will where all columns have few values."""
    columns = [np.nan_to_num(scalars[n], nan=np.inf).tolist() if n in scalars else table.cells[n] for n in places]
    hashes = list(map(hash, zip(*columns))) if columns else [0] * len(table)
    keys = [hashes[row] for row in rows]
    return keys if len(set(keys)) > len(keys) / 3 else None


def _members(model: nn.Module, features: Tensor) -> Tensor:
    return model.members(features) if isinstance(model, TableNetwork) else model(features).unsqueeze(0)


class TableClasses(TableTask, Classification):
    smoothing = 0.05

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def _read_target(self, table: Table, place: int) -> tuple[Array, dict[int, str]]:
        are_numbers = table.holds_numbers(place)
        names = {cell: "" if are_numbers and is_gap(cell) else label(cell) or "" for cell in set(table.cells[place])}
        labels = unified([names[cell] for cell in table.cells[place]])
        counts, faults = collections.Counter(labels), {}
        for row, name in enumerate(labels):
            if not name:
                faults[row] = f"{table.origins[row]} has no {self.target!r}"
            elif are_numbers and counts[name] == 1 and not is_number(name):
                faults[row] = f"{table.origins[row]}: {name[:40]!r} in the column {self.target!r} is not a number"
        return np.array(labels, object), faults

    def _described(self, values: Array, column: str) -> str:
        classes = _in_order(set(values))
        if len(classes) > max(len(values) / 2, 10):
            raise InputError(
                f"{column} has {len(classes):,} different values in {len(values):,} rows, too many to be classes; "
                "name another with --target, or give --task pairs to learn to write it as text"
            )
        check_classes(classes, column)
        return f"{len(classes):,} classes: {listed(classes)}"

    def _fit_target(self, values: Array, splits: Sequence[Array], request: Request) -> None:
        self.classes = _in_order(set(values[np.concatenate(splits)]))
        tell_of_rare_classes(request.say, *(values[rows] for rows in splits))

    def _targets(self, values: Array, table: Table) -> tuple[Array, dict[int, str]]:
        targets = np.array(class_numbers(self.classes, values), np.int64)
        rows = np.flatnonzero(targets < 0).tolist()
        return targets, {row: f"{table.origins[row]} has the unknown class {values[row]!r}" for row in rows}

    def settings(self) -> Record:
        return {"classes": self.classes, **super().settings()}

    def _restore_target(self, config: Record) -> None:
        self.classes = stored_strings(config, "classes")

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        logits = _members(model, batch[0])
        labels = batch[1].expand(len(logits), -1).flatten()
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels, label_smoothing=self.smoothing)


class TableNumbers(TableTask):
    """The network answers in deviations from the training rows' mean."""

    centre: float
    scale: float

    @property
    def outputs(self) -> int:
        return 1

    def _read_target(self, table: Table, place: int) -> tuple[Array, dict[int, str]]:
        values = table.numbers(place)
        gaps = {
            row: f"{table.origins[row]} has no {self.target!r}" for row in np.flatnonzero(np.isnan(values)).tolist()
        }
        return values, gaps | unreadable(table, place, values, "number")

    def _described(self, values: Array, column: str) -> str:
        if np.abs(values).max() > _LARGEST:
            raise InputError(f"{column} holds {max(values, key=abs):g}; numbers to predict must be below {_LARGEST:g}")
        return f"numbers from {values.min():g} to {values.max():g}"

    def _fit_target(self, values: Array, splits: Sequence[Array], request: Request) -> None:
        self.centre, self.scale = float(values[splits[0]].mean()), float(values[splits[0]].std())
        if not self.scale or not np.ptp(values[splits[0]]):
            raise InputError(f"the column {self.target!r} of {request.data} is {self.centre:g} in every training row")

    def _targets(self, values: Array, table: Table) -> tuple[Array, dict[int, str]]:
        """A held-out value may lie any number of deviations away."""
        standard = np.clip(values, -_LARGEST, _LARGEST) - self.centre
        return np.clip(standard / self.scale, -1e30, 1e30).astype(np.float32), {}

    def settings(self) -> Record:
        return {"target_centre": self.centre, "target_scale": self.scale, **super().settings()}

    def _restore_target(self, config: Record) -> None:
        self.centre, self.scale = float(config["target_centre"]), float(config["target_scale"])

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        return (_members(model, batch[0]).squeeze(2) - batch[1]).square().mean()

    @functools.cached_property
    def _forward(self) -> Callable[..., Tensor]:
        return compile(lambda model, features: model(features).squeeze(1))

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        standard = np.empty((len(examples), 2))
        for indices, (features, targets) in examples.in_order(self.scoring_batch):
            standard[indices] = np.stack(
                [targets.numpy(force=True), self._forward(model, features).numpy(force=True)], 1
            )
        errors = np.abs(standard[:, 0] - standard[:, 1])
        loss, spread = float(np.square(errors).mean()), float(standard[:, 0].var())
        metrics = {"loss": loss, "rmse": math.sqrt(loss) * self.scale, "mae": float(errors.mean()) * self.scale}
        score = Score({**metrics, "r2": 1 - loss / spread if spread else 0.0})
        if thorough:
            score.points = points = standard * self.scale + self.centre
            worst = np.argsort(-errors, kind="stable")[:MISTAKES_SHOWN].tolist()
            score.mistakes = [Mistake(examples.show(n), f"{points[n, 0]:.6g}", f"{points[n, 1]:.6g}") for n in worst]
        return score

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        answers = self._forward(model, *self.inputs(raws)).tolist()
        return [{"value": answer * self.scale + self.centre} for answer in answers]
