"""Stages that choose, order and group items."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from .._core.interop import copy_of_array
from .._core.random import scramble
from .._core.tensor import Tensor
from ..utils.data._utils.collate import collate, default_collate_fn_map
from ._stage import Cursor, Failure, Flow, Item, Run, Stage, State, Ticket

Collate = Callable[[list[Any]], Any]


@dataclasses.dataclass
class Shuffle(Stage):
    upstream: Stage
    size: int
    seed: int

    def describe(self) -> str:
        return f"shuffle({self.size}, {self.seed})"

    def flow(self, cursor: Cursor) -> Flow:
        held, key = cursor.restore(list), cursor.run.key(len(self.chain()), self.seed)
        while True:
            while len(held) < self.size and cursor.pull():
                pass
            if not held:
                return
            chosen = scramble(key + cursor.count) % len(held)
            held[chosen], held[-1] = held[-1], held[chosen]
            cursor.count += 1
            yield held.pop()


@dataclasses.dataclass
class Shard(Stage):
    upstream: Stage
    count: int
    index: int

    def describe(self) -> str:
        return f"shard({self.count}, {self.index})"

    def length(self) -> int | None:
        length = self.upstream.length()
        return None if length is None else len(range(self.index, length, self.count))

    def flow(self, cursor: Cursor) -> Flow:
        for item in cursor.upstream.items:
            cursor.count += 1
            if (cursor.count - 1) % self.count == self.index or (type(item[1]) is Failure and not item[1].may_skip):
                yield item


@dataclasses.dataclass
class Take(Stage):
    upstream: Stage
    count: int

    def describe(self) -> str:
        return f"take({self.count})"

    def length(self) -> int | None:
        if isinstance(self.upstream, Repeat) and self.upstream.count is None and self.upstream.upstream.length():
            return self.count
        length = self.upstream.length()
        return None if length is None else min(length, self.count)

    def flow(self, cursor: Cursor) -> Flow:
        for item in itertools.islice(cursor.upstream.items, self.count - cursor.count):
            cursor.count += 1
            yield item


@dataclasses.dataclass
class Repeat(Stage):
    """A ticket is the turn and the ticket from upstream."""

    upstream: Stage
    count: int | None

    def describe(self) -> str:
        return f"repeat({self.count})"

    def length(self) -> int | None:
        length = self.upstream.length()
        return None if length is None or self.count is None else length * self.count

    def start(self, run: Run, state: State | None) -> Cursor:
        turn = run.within(state["count"] if state else 0)
        return Cursor(self, run, state, self.upstream.start(turn, state and state["upstream"]))

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        turns = collections.defaultdict(list)
        for turn, ticket in tickets:
            turns[turn].append(ticket)
        values = {turn: self.upstream.fetch(inner, run.within(turn)) for turn, inner in turns.items()}
        return (next(values[turn]) for turn, _ in tickets)

    def flow(self, cursor: Cursor) -> Flow:
        first = cursor.count  # which may have been saved at its end
        while self.count is None or cursor.count < self.count:
            is_empty = True
            for ticket, value in cursor.upstream.items:
                is_empty = False
                yield (cursor.count, ticket), value
            if is_empty and cursor.count > first and self.count is None:
                return
            cursor.upstream.close()
            following = self.upstream.start(cursor.run.within(cursor.count + 1), None)
            cursor.upstream, cursor.count = following, cursor.count + 1


@dataclasses.dataclass
class SkipErrors(Stage):
    upstream: Stage
    report: Callable[[BaseException], None]

    def describe(self) -> str:
        return "skip_errors"

    def length(self) -> None:
        return None

    def flow(self, cursor: Cursor) -> Flow:
        for ticket, value in cursor.upstream.items:
            if type(value) is Failure and value.may_skip:
                self.report(value.error)
            else:
                yield ticket, value


def _collators() -> dict[Any, Any]:
    return {**default_collate_fn_map, PurePath: lambda paths, **_: list(paths)}


def stacked(batch: list[Any]) -> Any:
    """`default_collate`, but paths are kept in a list."""
    return collate(batch, collate_fn_map=_collators())


def padding(value: float) -> Collate:
    """`stacked`, but arrays, tensors and lists of numbers are first padded to the largest of each."""

    def padded(batch: Sequence[Any], **_: Any) -> Tensor:
        arrays = [each.detach().numpy() if isinstance(each, Tensor) else np.asarray(each) for each in batch]
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError("items of different numbers of dimensions cannot be padded to one shape")
        dtype = np.result_type(*{array.dtype for array in [each for each in arrays if each.size] or arrays})
        dtype = np.dtype(np.float32) if isinstance(batch[0], list) and dtype.kind == "f" else dtype
        out = np.full((len(arrays), *map(max, zip(*(array.shape for array in arrays)))), value, dtype)
        for row, array in enumerate(arrays):
            out[row, ...][tuple(slice(side) for side in array.shape)] = array
        return copy_of_array(out)

    def lists(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
        firsts = [each[0] for each in batch if each]
        if all(isinstance(first, numbers.Number) for first in firsts):
            return padded(batch)
        if all(isinstance(first, str) for first in firsts):
            return list(batch)
        return collate([tuple(each) for each in batch], collate_fn_map=collate_fn_map)

    functions = {**_collators(), Tensor: padded, np.ndarray: padded, list: lists}
    return lambda batch: collate(batch, collate_fn_map=functions)


@dataclasses.dataclass
class Batch(Stage):
    """A ticket is a list of them. A failure goes on alone, so that skipping it loses nothing else."""

    upstream: Stage
    size: int
    drop_last: bool
    collate: Collate

    def describe(self) -> str:
        return f"batch({self.size}, {self.drop_last})"

    def length(self) -> int | None:
        length = self.upstream.length()
        return None if length is None else (length + (self.size - 1) * (not self.drop_last)) // self.size

    def _collated(self, values: list[Any]) -> Any:
        if failure := next((value for value in values if type(value) is Failure), None):
            return failure
        try:
            return self.collate(values)
        except Exception as error:
            return Failure(error, may_skip=False)

    def _taken(self, group: list[Item]) -> Item:
        item = [ticket for ticket, _ in group], self._collated([value for _, value in group])
        group.clear()
        return item

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        values = self.upstream.fetch([each for group in tickets for each in group], run)
        return (self._collated(list(itertools.islice(values, len(group)))) for group in tickets)

    def flow(self, cursor: Cursor) -> Flow:
        held = cursor.restore(list)
        while len(held) == self.size or cursor.pull():
            if type(held[-1][1]) is Failure:
                yield self._taken([held.pop()])
            elif len(held) == self.size:
                yield self._taken(held)
        if held and not self.drop_last:
            yield self._taken(held)


def first_length(item: Any) -> int:
    """Of the item, or of the first part of a tuple or a dict."""
    while isinstance(item, (tuple, Mapping)):
        item = next(iter(item.values() if isinstance(item, Mapping) else item))
    return len(item)


@dataclasses.dataclass
class Bucket(Batch):
    boundaries: tuple[int, ...] | None
    measure: Callable[[Any], int]

    def describe(self) -> str:
        return f"bucket({self.size}, {self.drop_last}, {self.boundaries})"

    def length(self) -> None:
        return None

    def _bucket(self, value: Any) -> int:
        length = self.measure(value)
        if self.boundaries is None:
            return math.ceil(3 * math.log2(max(length, 4)))  # each about a quarter longer than the last
        return bisect.bisect_right(self.boundaries, length)

    def flow(self, cursor: Cursor) -> Flow:
        waiting, buckets = cursor.restore(), collections.defaultdict[int, list[Item]](list)
        cursor.held = _Chained(buckets, waiting)
        while waiting or cursor.pull():
            if type(waiting[0][1]) is Failure:
                yield self._taken([waiting.popleft()])
                continue
            group = buckets[self._bucket(waiting[0][1])]
            group.append(waiting.popleft())
            if len(group) == self.size:
                yield self._taken(group)
        for _, group in sorted(buckets.items()):
            if group and not self.drop_last:
                yield self._taken(group)


@dataclasses.dataclass
class _Chained:
    """All that a bucket stage holds."""

    buckets: dict[int, list[Item]]
    waiting: collections.deque[Item]

    def append(self, item: Item) -> None:
        self.waiting.append(item)

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain(*self.buckets.values(), self.waiting)
