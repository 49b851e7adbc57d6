"""A program: kernel launches over a table of slots, run by one native call.

An op is a program of a step or a few, and a compiled plan links many. A slot holds a pointer or a number
that the caller gives at each run. Temporary buffers share one arena, placed by their lifetimes.
"""

from __future__ import annotations

import array
import bisect
import heapq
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
Machine = tuple[target.Target, int]  # another than this one, and how many threads it is likely to have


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
    turns: int = 1

    def error(self, culprit: int, limit: int) -> Exception:
        if self.complaint is None:
            return RuntimeError(f"{self.kernel.name}: a check failed, with values {culprit} and {limit}")
        return self.complaint(culprit, limit)

    def trace(self, processor: target.Target) -> ir.Function:
        return self.kernel.trace(self.signature, dict(self.constants), processor)


class Builder:
    """Collects the steps of one program. Slots are numbered from 0, in the order of `Program.run`'s arguments."""

    gpu: Any = None
    back_ends: tuple[str, ...] = ("cpu",)  # whose kernels to try, before the portable ones

    def __init__(self, steady: Sequence[int] = (), kept_slot: int = 0, machine: Machine | None = None) -> None:
        """What is derived from `steady` slots is made by a program of its own, in a region at `kept_slot`."""
        self.target, self.threads = machine or (target.current(), native.get_num_threads())
        self._machine, self.runs_here = machine, machine is None
        self.steps: list[Step] = []
        self._steady, self.preparation = steady, _Preparation(kept_slot, machine) if steady else None

    def temporary(self, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        region = Temporary(math.prod(shape) * dtype.itemsize)
        return View(region, 0, dtype, tuple(shape), packed_strides(shape, order))

    def deriving(self, source: View) -> Builder:
        """The builder for steps that read only `source`: this one, unless they need run only when that changes."""
        return self.preparation if self.preparation is not None and source.slot in self._steady else self

    def passing(self) -> Builder:
        """For what only this builder's own steps will read."""
        return self

    def launch(
        self,
        kernel: Kernel,
        *arguments: Any,
        grid: Sequence[int] = (),
        work: int = 0,
        serial: bool = False,
        in_bulk: bool = False,
        complaint: Complaint | None = None,
        turns: int = 1,
        **constants: Any,
    ) -> None:
        """Add a step with one task for each point of `grid`. `complaint` makes the error for a failed check.

        With `turns`, a kernel that has no checks runs that many times, and its last argument counts them.
        """
        if tasks := math.prod(grid):
            words: list[Word] = []
            signature = flatten((grid, *arguments), words)
            fixed = tuple(sorted(constants.items()))
            self.steps.append(Step(kernel, signature, fixed, words, tasks, work, serial, in_bulk, complaint, turns))

    def finish(self, slot_count: int) -> Program:
        if self.preparation is None or not self.preparation.steps:
            return Program(self.steps, slot_count, self.target)
        program = Program(self.steps, slot_count + 1, self.target)
        program.preparation, program.kept_bytes = self.preparation.finish(slot_count + 1), self.preparation.size
        return program


class _Preparation(Builder):
    """Its temporaries are kept."""

    def __init__(self, slot: int, machine: Machine | None) -> None:
        super().__init__(machine=machine)
        self.slot, self.size = slot, 0

    def passing(self) -> Builder:
        builder = Builder(machine=self._machine)
        builder.steps = self.steps
        return builder

    def temporary(self, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        start, self.size = self.size, round_up(self.size + math.prod(shape) * dtype.itemsize, memory.ALIGNMENT)
        return View(self.slot, start, dtype, tuple(shape), packed_strides(shape, order))


def in_order_of_use(steps: Sequence[Step]) -> list[Temporary]:
    """The steps' temporaries, whose lifetimes it sets."""
    temporaries: list[Temporary] = []
    for number, step in enumerate(steps):
        for region, _, _ in step.words:
            if type(region) is Temporary:
                if region.first < 0:
                    region.first = number
                    temporaries.append(region)
                region.last = number
    return temporaries


def place(temporaries: Sequence[Temporary], start: int) -> int:
    """Give each, in order of first use, the lowest offset that is free for its lifetime. Returns the arena's size."""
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


def slot_and_offset(word: Sequence[Any]) -> tuple[int, int]:
    """Where a `Word` or a `Place` is in the native table of slots, once the temporaries have been placed."""
    slot, constant = word[:2]
    if type(slot) is Temporary:
        return pool.ARENA_SLOT, slot.offset + constant
    return (pool.ZERO_SLOT if slot is None else pool.FIRST_SLOT + slot), constant


class Program:
    """`call(address, arena, *slots)` runs it and returns a false value, or a fault for `error` to explain."""

    __slots__ = (
        *("_slots_read", "_target", "address", "arena_bytes", "call", "is_native", "kept_bytes", "kernels"),
        *("preparation", "scratch_bytes", "slot_words", "step_starts", "steps", "words", "work"),
    )
    gpu = None

    def __init__(self, steps: list[Step], slot_count: int, processor: target.Target) -> None:
        self.steps, self._target, self.is_native = steps, processor, not settings.interpreting()
        self.preparation: Program | None = None  # fills `kept_bytes` at the last slot
        self.kept_bytes = self.scratch_bytes = 0
        self.work = sum(step.work * step.turns for step in steps)
        self._slots_read = frozenset(word[0] for step in steps for word in step.words if type(word[0]) is int)
        self.call: Callable[..., Any]
        if not self.is_native:
            self.address, self.arena_bytes, self.call = 0, place(in_order_of_use(steps), 0), self._interpret
            return
        native.start()
        memory.tidy_heap()
        self.kernels = [loader.load(step.kernel, step.signature, step.constants, processor) for step in steps]
        self.scratch_bytes = max((kernel.scratch_bytes for kernel in self.kernels), default=0)
        self.arena_bytes = place(in_order_of_use(steps), self.scratch_bytes)
        most_arguments = max((len(step.words) for step in steps), default=0)
        words = [len(steps), pool.FIRST_SLOT + slot_count, most_arguments, self.work >= WORK_PER_THREAD]
        # For linking, counted from the header's end: where each step starts, and each word that names a slot.
        self.step_starts, self.slot_words = list[int](), array.array("q")
        for step, kernel in zip(steps, self.kernels):
            threads = 1 if step.serial else min(step.tasks, step.work // WORK_PER_THREAD, pool.MAX_THREADS)
            self.step_starts.append(len(words) - pool.HEADER_WORDS)
            words += (kernel.address, step.tasks, threads, step.in_bulk, kernel.scratch_bytes)
            words += (step.turns, len(step.words))
            for word in step.words:
                if word[0] is None:
                    words += (pool.ZERO_SLOT, word[1])
                else:
                    self.slot_words.append(len(words) - pool.HEADER_WORDS)
                    words += slot_and_offset(word)
            step.words, step.signature, step.constants = [], kernel.signature, kernel.constants  # to save memory
        self.words = array.array("q", words)
        self.address, self.call = self.words.buffer_info()[0], native.run

    def reads(self, slot: int) -> bool:
        return slot in self._slots_read

    def run(self, slots: Sequence[Any]) -> None:
        # Each run has its own arena, so threads can share a program.
        _owner, arena = memory.allocate(self.arena_bytes) if self.arena_bytes else (None, 0)
        if fault := self.call(self.address, arena, *slots):
            raise self.error(fault)

    def error(self, fault: bytes) -> Exception:
        number, culprit, limit = struct.unpack("3q", fault)
        return self.steps[number].error(culprit, limit)

    def _interpret(self, _: int, *slots: Any) -> bytes | None:
        table = [0, *(double_bits(slot) if type(slot) is float else int(slot) for slot in slots)]
        for number, step in enumerate(self.steps):
            words = [table[slot] + constant for slot, constant in map(slot_and_offset, step.words)]
            extents = {index: extent for index, (_, _, extent) in enumerate(step.words) if extent is not None}
            function = step.trace(self._target)
            for turn in range(step.turns):
                if fault := interpret(function, [*words[:-1], *(w + turn for w in words[-1:])], extents, step.tasks):
                    return struct.pack("3q", number, *fault)
        return None
