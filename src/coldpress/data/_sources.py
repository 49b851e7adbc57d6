"""The first stage of a pipeline: something to index, or streams to read."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.random import scramble
from ._stage import Cursor, Failure, Flow, Run, Stage, Ticket

# Gives a value for each record in turn. For one whose number is not wanted, it may do less work and give anything.
Reader = Callable[[Callable[[int], bool]], Generator[Any, None, None]]
_MOST_LISTED = 4096


def _permutation(count: int, key: int) -> Callable[[int], int]:
    """A random order of `range(count)`. A long one is a Feistel network, walked until it lands in range."""
    if count <= _MOST_LISTED:
        return np.random.default_rng(key).permutation(count).tolist().__getitem__
    half = ((count - 1).bit_length() + 1) // 2
    mask, keys = (1 << half) - 1, [scramble(key + n) for n in range(1, 5)]

    def place(index: int) -> int:
        while True:
            left, right = index >> half, index & mask
            for each in keys:
                left, right = right, left ^ scramble(each ^ right) & mask
            if (index := left << half | right) < count:
                return index

    return place


@dataclasses.dataclass
class Indexed(Stage):
    """Each of `orders` is ("shuffle", seed) or ("shard", count, index). A ticket is an index."""

    upstream = None
    source: Any
    orders: tuple[tuple[Any, ...], ...] = ()

    def describe(self) -> str:
        return " ".join([f"{len(self.source)} items", *(f"{name}{tuple(rest)}" for name, *rest in self.orders)])

    def ordered(self, *order: Any) -> Indexed:
        return dataclasses.replace(self, orders=(*self.orders, order))

    def _places(self, run: Run) -> tuple[int, list[Callable[[int], int]]]:
        count, steps = len(self.source), []
        for depth, (name, *arguments) in enumerate(self.orders):
            if name == "shuffle":
                steps.append(_permutation(count, run.key(-1, depth, *arguments)))
            else:
                kept = range(arguments[1], count, arguments[0])
                count = len(kept)
                steps.append(kept.__getitem__)
        return count, steps[::-1]

    def length(self) -> int:
        return self._places(Run(0, ()))[0]

    def reordered(self, order: Callable[[Stage], Stage | None]) -> Stage | None:
        return order(self)

    def _value(self, index: int) -> Any:
        try:
            return self.source[index]
        except Exception as error:
            error.add_note(f"The pipeline was reading item {index}.")
            return Failure(error)

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        return map(self._value, tickets)

    def flow(self, cursor: Cursor) -> Flow:
        count, steps = self._places(cursor.run)
        while cursor.count < count:
            index = cursor.count
            for step in steps:
                index = step(index)
            value = self._value(index)
            cursor.count += 1
            yield index, value


class _Reading:
    """One pass over a stream, which keeps the records that have been wished for as it goes by."""

    def __init__(self, reader: Reader) -> None:
        self.wished: set[int] = set()
        self.kept: dict[int, Any] = {}
        self.position = self.first_wanted = 0
        self.is_flowing = False  # whether a cursor will go on from the last wish
        self.values = self._guarded(reader)

    def _guarded(self, reader: Reader) -> Generator[Any, None, None]:
        try:
            yield from reader(lambda number: number >= self.first_wanted or number in self.wished)
        except Exception as error:
            yield Failure(error, may_skip=False)

    def skip_to(self, number: int) -> None:
        self.first_wanted = number
        for value in itertools.islice(self.values, max(number - self.position, 0)):
            if self.position in self.wished:
                self.kept[self.position] = value
            self.position += 1
        if self.position < number:
            raise ValueError("the data is shorter than it was when the pipeline's state was saved")

    def take(self, number: int) -> Any:
        self.skip_to(max(self.wished) + 1 if number not in self.kept else 0)
        self.wished.discard(number)
        value = self.kept.pop(number)
        if not self.wished and not self.is_flowing:
            self.close()
        return value

    def close(self) -> None:
        self.values.close()


@dataclasses.dataclass
class Streams(Stage):
    """One after another, shuffled if there is a seed. A ticket is the stream's number and the record's."""

    upstream = None
    name: str
    readers: Sequence[Reader]
    seed: int | None = None
    details: str = ""  # of the streams' contents

    def describe(self) -> str:
        return self.name + ("" if self.seed is None else f" shuffle({self.seed})")

    def identity(self) -> str:
        return f"{self.describe()} {self.details}"

    def length(self) -> int | None:
        return None

    def reordered(self, order: Callable[[Stage], Stage | None]) -> Stage | None:
        return order(self)

    def _order(self, run: Run) -> list[int]:
        count = len(self.readers)
        return list(
            range(count) if self.seed is None else map(_permutation(count, run.key(-2, self.seed)), range(count))
        )

    def _reading(self, stream: int, run: Run) -> _Reading:
        key = id(self), run.epoch, stream
        return run.readings.get(key) or run.readings.setdefault(key, _Reading(self.readers[stream]))

    def start(self, run: Run, state: dict[str, Any] | None) -> Cursor:
        cursor = Cursor(self, run, state)
        done, _ = cursor.count = tuple(cursor.count or (0, 0))  # whole streams, and records of the next
        if done < len(self.readers):
            self._reading(self._order(run)[done], run).is_flowing = True
        return cursor

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        wishes = [(self._reading(stream, run), number) for stream, number in tickets]
        for reading, number in wishes:
            reading.wished.add(number)
        return (reading.take(number) for reading, number in wishes)

    def flow(self, cursor: Cursor) -> Flow:
        done, first = cursor.count
        for stream in self._order(cursor.run)[done:]:
            reading = self._reading(stream, cursor.run)
            reading.is_flowing = True
            reading.skip_to(first)
            for number, value in enumerate(reading.values, first):
                cursor.count, reading.position = (done, number + 1), number + 1
                yield (stream, number), value
            del cursor.run.readings[id(self), cursor.run.epoch, stream]
            done, first = cursor.count = done + 1, 0


def iterated(source: Any) -> Streams:
    """An iterable, or a function that makes one."""
    is_spent = False

    def read(wanted: Callable[[int], bool]) -> Generator[Any, None, None]:
        nonlocal is_spent
        if is_spent:
            raise RuntimeError("an iterator can be read only once; give the pipeline the function that makes it")
        is_spent = isinstance(source, Iterator)
        # Not `yield from`, which would close the caller's generator or file.
        for value in source if hasattr(source, "__iter__") else source():  # noqa: UP028
            yield value

    return Streams("an iterable", [read])
