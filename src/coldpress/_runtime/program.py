"""A program: kernel launches over a table of slots, run by one native call.

An eager op is a program of a step or a few, and a compiled plan is a long one. A slot holds a pointer or a number
that the caller gives at each run. Temporary buffers share one arena, placed by their lifetimes.
"""

from __future__ import annotations

import array
import bisect
import heapq
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._base import settings, target
from .._base.dtypes import DType
from .._base.layout import packed_strides
from .._base.sizes import round_up
from .._kernel import ir
from .._kernel.interpreter import interpret
from .._kernel.kernel import Kernel, View, Word, double_bits, flatten
from . import loader, memory, native, pool

# Work is counted in simple operations on one element. Sharing it costs about a microsecond on two Zen 3 cores.
WORK_PER_THREAD = 16 << 10
Complaint = Callable[[int, int], Exception]


@dataclass(eq=False, slots=True)
class Temporary:
    """A region of the arena, which is in use from the first step that names it to the last."""

    size: int
    first: int = -1
    last: int = -1
    offset: int = 0


@dataclass(slots=True)
class Step:
    kernel: Kernel
    signature: Any
    constants: tuple[tuple[str, Any], ...]
    words: list[Word]
    tasks: int
    work: int
    serial: bool
    in_bulk: bool
    complaint: Complaint | None
    origin: Any

    def trace(self, processor: target.Target) -> ir.Function:
        return self.kernel.trace(self.signature, dict(self.constants), processor)


class Builder:
    """Collects the steps of one program. Slots are numbered from 0, in the order of `Program.run`'s arguments."""

    def __init__(self) -> None:
        self.target = target.current()
        self.threads = native.get_num_threads()
        self.origin: Any = None  # what the next steps are part of, for error messages
        self.steps: list[Step] = []

    def temporary(self, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        region = Temporary(math.prod(shape) * dtype.itemsize)
        return View(region, 0, dtype, tuple(shape), packed_strides(shape, order))

    def launch(
        self,
        kernel: Kernel,
        *arguments: Any,
        grid: Sequence[int] = (),
        work: int = 0,
        serial: bool = False,
        in_bulk: bool = False,
        complaint: Complaint | None = None,
        **constants: Any,
    ) -> None:
        """Add a step with one task for each point of `grid`. `complaint` makes the error for a failed check."""
        if tasks := math.prod(grid):
            words: list[Word] = []
            signature = flatten((grid, *arguments), words)
            fixed = tuple(sorted(constants.items()))
            self.steps.append(
                Step(kernel, signature, fixed, words, tasks, work, serial, in_bulk, complaint, self.origin)
            )

    def finish(self, slot_count: int) -> Program:
        return Program(self.steps, slot_count, self.target)


def place_temporaries(steps: Sequence[Step], start: int) -> int:
    """Give each temporary the lowest offset that is free for its lifetime. Returns the arena's size."""
    temporaries: list[Temporary] = []
    for number, step in enumerate(steps):
        for region, _, _ in step.words:
            if type(region) is Temporary:
                if region.first < 0:
                    region.first = number
                    temporaries.append(region)
                region.last = number
    gaps: list[tuple[int, int]] = [(start, 1 << 63)]  # the free stretches, in order
    expiries: list[tuple[int, int, int]] = []  # a heap of the used ones, by their last step
    total = start
    for region in temporaries:
        while expiries and expiries[0][0] < region.first:
            _release(gaps, *heapq.heappop(expiries)[1:])
        size = round_up(max(region.size, 1), memory.ALIGNMENT)
        index = next((index for index, (low, high) in enumerate(gaps) if high - low >= size), None)
        if index is None:
            raise memory.OutOfMemoryError("can't allocate memory: the working memory of an op overflows 64 bits")
        region.offset, high = gaps[index]
        end = region.offset + size
        gaps[index : index + 1] = [(end, high)] * (end < high)
        heapq.heappush(expiries, (region.last, region.offset, end))
        total = max(total, region.offset + region.size)
    return total


def _release(gaps: list[tuple[int, int]], low: int, high: int) -> None:
    first = stop = bisect.bisect(gaps, (low, high))
    if first and gaps[first - 1][1] == low:
        first, low = first - 1, gaps[first - 1][0]
    if stop < len(gaps) and gaps[stop][0] == high:
        stop, high = stop + 1, gaps[stop][1]
    gaps[first:stop] = [(low, high)]


def _encoded(word: Word) -> tuple[int, int]:
    slot, constant, _ = word
    if type(slot) is Temporary:
        return pool.ARENA_SLOT, slot.offset + constant
    return (pool.ZERO_SLOT if slot is None else pool.FIRST_SLOT + slot), constant


class Program:
    """`call(address, arena, *slots)` runs it and returns a false value, or a fault for `error` to explain."""

    __slots__ = ("_kernels", "_target", "_words", "address", "arena_bytes", "call", "steps")

    def __init__(self, steps: list[Step], slot_count: int, processor: target.Target) -> None:
        self.steps, self._target = steps, processor
        self.call: Callable[..., Any]
        if settings.interpreting():
            self.address, self.arena_bytes, self.call = 0, place_temporaries(steps, 0), self._interpret
            return
        native.start()
        self._kernels = [loader.load(step.kernel, step.signature, step.constants, processor) for step in steps]
        self.arena_bytes = place_temporaries(steps, max((kernel.scratch_bytes for kernel in self._kernels), default=0))
        most_arguments = max((len(step.words) for step in steps), default=0)
        releases_gil = sum(step.work for step in steps) >= WORK_PER_THREAD
        self._words = array.array("q", (len(steps), pool.FIRST_SLOT + slot_count, most_arguments, releases_gil))
        for step, kernel in zip(steps, self._kernels):
            threads = 1 if step.serial else min(step.tasks, step.work // WORK_PER_THREAD, pool.MAX_THREADS)
            self._words.extend(
                (kernel.address, step.tasks, threads, step.in_bulk, kernel.scratch_bytes, len(step.words))
            )
            self._words.extend(itertools.chain.from_iterable(map(_encoded, step.words)))
        self.address, self.call = self._words.buffer_info()[0], native.run

    def run(self, slots: Sequence[Any]) -> None:
        # Each run has its own arena, so threads can share a program.
        _owner, arena = memory.allocate(self.arena_bytes) if self.arena_bytes else (None, 0)
        if fault := self.call(self.address, arena, *slots):
            raise self.error(fault)

    def error(self, fault: bytes) -> Exception:
        number, culprit, limit = struct.unpack("3q", fault)
        step = self.steps[number]
        if step.complaint is None:
            return RuntimeError(f"{step.kernel.name}: a check failed, with values {culprit} and {limit}")
        error = step.complaint(culprit, limit)
        return error if step.origin is None else type(error)(f"{error}\n  recorded at {step.origin}")

    def _interpret(self, _: int, *slots: Any) -> bytes | None:
        table = [0, *(double_bits(slot) if type(slot) is float else int(slot) for slot in slots)]
        for number, step in enumerate(self.steps):
            words = [table[slot] + constant for slot, constant in map(_encoded, step.words)]
            extents = {index: extent for index, (_, _, extent) in enumerate(step.words) if extent is not None}
            if fault := interpret(step.trace(self._target), words, extents, step.tasks):
                return struct.pack("3q", number, *fault)
        return None
