"""Saving and loading nested state. A leaf's key in the checkpoint is its path, as JSON."""

from __future__ import annotations

import collections
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, MutableMapping
from pathlib import Path
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.joining import cat
from ..._ranks import groups
from ..._ranks.errors import DistError
from ..._ranks.groups import ProcessGroup
from ..._ranks.objects import from_all
from ...nn import Module
from ...optim import Optimizer
from ._folder import INDEX, CheckpointException, Reader, commit, write_part
from .state_dict import ParameterState, own_state_of, unwrapped
from .stateful import Stateful

_Path = tuple[Any, ...]


@dataclasses.dataclass
class FileSystemWriter:
    """Another way to give `checkpoint_id`. Unless it may `overwrite`, finding a checkpoint there is an error."""

    path: str | os.PathLike[str]
    overwrite: bool = True


@dataclasses.dataclass
class FileSystemReader:
    """Another way to give `checkpoint_id`."""

    path: str | os.PathLike[str]


def exists(checkpoint_id: str | os.PathLike[str]) -> bool:
    """Whether the folder holds a checkpoint that was saved to its end."""
    return Path(checkpoint_id, INDEX).is_file()


def _state_of(item: Stateful) -> dict[str, Any]:
    if isinstance(item, Optimizer):
        return own_state_of(item)
    return (unwrapped(item) if isinstance(item, Module) else item).state_dict()


def _give_back(item: Any, state: dict[str, Any]) -> None:
    if isinstance(item, Optimizer):
        state["state"] = {key: dict(x) if isinstance(x, dict) else x for key, x in state["state"].items() if x != {}}
    (unwrapped(item) if isinstance(item, Module) else item).load_state_dict(state)


def _children(item: Any) -> list[tuple[Any, Any]] | None:
    """None for a leaf. A list of plain values is one, so that its length may change."""
    if isinstance(item, MutableMapping) and all(type(key) in (str, int) for key in item):
        return list(item.items())
    if isinstance(item, list) and any(isinstance(x, (Tensor, MutableMapping, Stateful)) or _children(x) for x in item):
        return list(enumerate(item))
    return None


def _key(path: _Path) -> str:
    return json.dumps(path)


def _shown(key: str) -> str:
    return ".".join(map(str, json.loads(key)))


def _leaves(item: Any, path: _Path) -> Iterator[tuple[str, Any]]:
    item = _state_of(item) if isinstance(item, Stateful) else item
    if (children := _children(item)) is None:
        if isinstance(item, tuple) and any(getattr(x, "_shard", None) for x in item):
            raise ValueError(f"{_shown(_key(path))} holds sharded tensors in a tuple; use a list or a dict")
        yield _key(path), item
    for name, child in children or ():
        yield from _leaves(child, (*path, name))


class _Together:
    """The stages of a save or a load. If one fails on any rank, all raise."""

    def __init__(self, verb: str, state: Any, folder: Any, storage: Any, group: Any, alone: bool) -> None:
        if not isinstance(state, MutableMapping) or _children(state) is None:
            raise TypeError(f"{verb}: state_dict must be a dict whose keys are strings, not {type(state).__name__}")
        if folder is None and storage is None:
            raise TypeError(f"{verb}: give the folder as checkpoint_id")
        self.verb, self.folder = verb, Path(storage.path if folder is None else folder)
        self.group: ProcessGroup | None = (
            None if alone or not groups.is_initialized() else groups.own_group(verb, group)
        )
        self.rank = self.group.rank() if self.group else 0

    def each(self, stage: Callable[[], Any]) -> list[Any]:
        """Every rank's result."""
        result, problem, cause = None, None, None
        try:
            result = stage()
        except DistError:
            raise
        except Exception as error:
            problem, cause = str(error) or type(error).__name__, error
        own = (result, problem)
        outcomes = from_all(self.group, f"checkpoint.{self.verb}", own) if self.group else [own]
        for rank, (_, problem) in enumerate(outcomes):
            if problem is not None:
                who = f"rank {rank} cannot" if len(outcomes) > 1 else "cannot"
                raise CheckpointException(f"{who} {self.verb} the checkpoint {self.folder}: {problem}") from cause
        return [result for result, _ in outcomes]


def _claim(item: Any) -> tuple[Any, ...]:
    """The whole shape, or None if it is no tensor; and the rows that this rank holds, or None if it has all."""
    if not isinstance(item, Tensor):
        return None, None
    return tuple((item._shard or item).shape), item._shard and item._shard.rows()


def _writers(claims: list[dict[str, tuple[Any, ...]]]) -> dict[tuple[str, Any], int]:
    """For each key and stretch of rows, the first rank that holds it."""
    writers: dict[tuple[str, Any], int] = {}
    shapes: dict[str, Any] = {}
    rows_held: collections.Counter[str] = collections.Counter()
    for rank, claimed in enumerate(claims):
        for key, (shape, rows) in claimed.items():
            if shapes.setdefault(key, shape) != shape:
                raise ValueError(f"{_shown(key)} has the shape {shapes[key]} on one rank, and {shape} on rank {rank}")
            if writers.setdefault((key, rows), rank) == rank and shape is not None:
                rows_held[key] += (*shape, 1)[0] if rows is None else len(rows)
    for key, count in rows_held.items():
        if count != (*shapes[key], 1)[0]:
            raise ValueError(f"{_shown(key)} is sharded, so all the ranks that share it must save it")
    return writers


def save(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Write nested dicts of tensors, plain data, and objects with a `state_dict` to a folder that all ranks can reach.

    Every rank must call it. Each writes its own shards, and anything else is taken from the first rank that has its
    key. A checkpoint that is in the folder stays whole until the new one is.
    """
    job = _Together("save", state_dict, checkpoint_id, storage_writer, process_group, no_dist)
    items: dict[str, Any] = {}

    def plan() -> tuple[str, dict[str, Any]]:
        if storage_writer is not None and not storage_writer.overwrite and exists(job.folder):
            raise ValueError("one is there already")
        job.folder.mkdir(parents=True, exist_ok=True)
        items.update(_leaves(state_dict, ()))
        return os.urandom(8).hex(), {key: _claim(item) for key, item in items.items()}

    def write() -> Any:
        writers = _writers([claims for _, claims in plans])
        own = {key: item for key, item in items.items() if writers[key, _claim(item)[1]] == job.rank}
        return write_part(job.folder, plans[0][0], job.rank, own)

    plans = job.each(plan)
    parts = job.each(write)
    job.each(lambda: None if job.rank else commit(job.folder, parts))


class _Loading:
    """Everything is read, and checked, before anything is changed."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.changes = reader, list[Callable[[], Any]]()
        self.below: dict[_Path, dict[Any, None]] = collections.defaultdict(dict)
        for path in (tuple(json.loads(key)) for key in reader.entries):
            for length, name in enumerate(path):
                self.below[path[:length]][name] = None

    def _tensor(self, key: str, shard: Any) -> Tensor:
        shape = self.reader.entries[key].shape or ()
        parts = self.reader.rows(key, shard.rows() if shard else range((*shape, 1)[0]))
        joined = parts[0] if len(parts) == 1 else cat(parts)
        return shard.marked(joined) if shard else joined.reshape(shape)

    def _new(self, path: _Path, parameter: Tensor | None) -> Any:
        """All that was saved under `path`. What is shaped like a sharded `parameter` is cut as that is."""
        if (key := _key(path)) not in self.reader.entries:
            return {name: self._new((*path, name), parameter) for name in self.below[path]}
        if (shape := self.reader.entries[key].shape) is None:
            return self.reader.value(key)
        shard = None if parameter is None or path[-1] == "step" else parameter._shard
        return self._tensor(key, shard if shard and shard.shape == shape else None)

    def visit(self, parent: Any, path: _Path) -> None:
        item, key = parent[path[-1]], _key(path)
        entry = self.reader.entries.get(key)
        if isinstance(item, Stateful):
            holder = {path[-1]: _state_of(item)}
            self.visit(holder, path)
            self.changes.append(lambda: _give_back(item, holder[path[-1]]))
        elif isinstance(item, Tensor):
            if entry is None or entry.shape != _claim(item)[0]:
                saved = "is not in it" if entry is None else f"was saved with shape {entry.shape}"
                raise ValueError(f"{_shown(key)}, of shape {_claim(item)[0]}, {saved}")
            found = self._tensor(key, item._shard)
            self.changes.append(lambda: item.detach().copy_(found))
        elif entry is None and (children := _children(item)) is not None:
            if isinstance(item, ParameterState) or not children:
                filled = self._new(path, getattr(item, "parameter", None))
                self.changes += [item.clear, lambda: item.update(filled)]
                return
            for name, _ in children:
                self.visit(item, (*path, name))
            for name in self.below[path] if path[-2:-1] == ("param_groups",) else ():
                if name not in item:  # such as the first rate, which a scheduler adds
                    self._replace(item, (*path, name))
        elif entry is None and path not in self.below:
            raise ValueError(f"{_shown(key)} is not in it")
        else:
            self._replace(parent, path)

    def _replace(self, parent: Any, path: _Path) -> None:
        value = self._new(path, None)
        self.changes.append(lambda: parent.__setitem__(path[-1], value))


def load(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: FileSystemReader | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Fill `state_dict` in place from what `save` wrote, on any number of ranks and however it was sharded.

    Every rank must call it, and reads only its own shards. An empty dict is filled with all that was saved under its
    key, as whole tensors. No code is run from the files, and if they are damaged or do not fit, nothing changes.
    """
    job = _Together("load", state_dict, checkpoint_id, storage_reader, process_group, no_dist)
    changes: list[Callable[[], Any]] = []

    def read() -> None:
        with Reader(job.folder) as reader:
            loading = _Loading(reader)
            for name in state_dict:
                loading.visit(state_dict, (name,))
            for name in () if state_dict else list(loading.below[()]):
                loading._replace(state_dict, (name,))
        changes.extend(loading.changes)

    def change() -> None:
        while changes:
            changes.pop()()

    job.each(read)
    changes.reverse()
    job.each(change)
