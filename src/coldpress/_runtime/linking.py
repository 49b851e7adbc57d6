"""Programs joined into one, over one table of slots and one arena.

Each op is lowered once, for all the places where its shapes come up. Linking only patches addresses.
"""

from __future__ import annotations

import itertools
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import loader, native, pool
from .program import WORK_PER_THREAD, Program, Temporary, place, slot_and_offset

Place = tuple[Any, int]  # a slot or a `Temporary`, and an offset in bytes
NOWHERE: Place = (None, 0)


class Launch(NamedTuple):
    """A program, or anything else with its `run`, and where each of its slots is."""

    program: Any
    operands: Sequence[Place]
    source: Any  # what it was made from; its `origin` goes into error messages


def lay_out(launches: Sequence[Launch]) -> tuple[list[Temporary | None], int]:
    """Place the temporaries, among them each launch's working memory. Returns those, and the arena's size."""
    regions: list[Temporary] = []
    workspaces: list[Temporary | None] = []
    for number, (program, operands, _) in enumerate(launches):
        for region, _ in operands:
            if type(region) is Temporary:
                if region.first < 0:
                    region.first = number
                    regions.append(region)
                region.last = number
        size = program.arena_bytes - program.scratch_bytes
        workspaces.append(Temporary(size, number, number) if size > 0 else None)
        regions += filter(None, workspaces[-1:])
    return workspaces, place(regions, max((launch.program.scratch_bytes for launch in launches), default=0))


class Linked:
    """Native steps that run in one call."""

    def __init__(self, words: np.ndarray[Any, Any], kernels: list[loader.LoadedKernel], starts: list[int]) -> None:
        self.words, self.kernels, self.starts = words, kernels, starts  # each step's kernel, and its first word
        self.address, self.call = words.ctypes.data, native.run

    @classmethod
    def of(cls, launches: Sequence[Launch], workspaces: Sequence[Temporary | None], slot_count: int) -> Linked:
        kernels: list[loader.LoadedKernel] = []
        slots, offsets, starts, table_starts, word_starts = (list[int]() for _ in range(5))
        length = pool.HEADER_WORDS
        for (program, operands, _), workspace in zip(launches, workspaces):
            table_starts.append(len(slots))
            word_starts.append(length)
            slots += (pool.ZERO_SLOT, pool.ARENA_SLOT)
            offsets += (0, workspace.offset - program.scratch_bytes if workspace else 0)
            for slot, offset in map(slot_and_offset, operands):
                slots.append(slot)
                offsets.append(offset)
            kernels += program.kernels
            starts += [length + start for start in program.step_starts]
            length += len(program.words) - pool.HEADER_WORDS
        programs: list[Program] = [launch.program for launch in launches]
        most_arguments = max(program.words[pool.MOST_ARGUMENTS] for program in programs)
        releases_gil = sum(program.work for program in programs) >= WORK_PER_THREAD
        header = struct.pack("4q", len(kernels), pool.FIRST_SLOT + slot_count, most_arguments, releases_gil)
        body = (memoryview(program.words)[pool.HEADER_WORDS :] for program in programs)
        words = np.frombuffer(bytearray(b"".join([header, *body])), np.int64)
        counts = [len(program.slot_words) for program in programs]
        places = np.frombuffer(b"".join(program.slot_words for program in programs), np.int64) + np.repeat(
            word_starts, counts
        )
        entries = words[places] + np.repeat(table_starts, counts)
        words[places] = np.array(slots)[entries]
        words[places + 1] += np.array(offsets)[entries]
        return cls(words, kernels, starts)

    def run(self, arena: int, slots: Sequence[Any]) -> bytes | None:
        return self.call(self.address, arena, *slots)

    def stored(self) -> tuple[bytes, list[str], list[int]]:
        """Without the kernels' addresses, which differ in each process."""
        words = self.words.copy()
        words[self.starts] = 0
        return words.tobytes(), [kernel.key for kernel in self.kernels], self.starts

    @classmethod
    def restored(cls, data: bytes, keys: list[str], starts: list[int]) -> Linked:
        """Raises LookupError if a kernel has left the cache."""
        native.start()
        words, kernels = np.frombuffer(bytearray(data), np.int64), [loader.stored_kernel(key) for key in keys]
        words[starts] = [kernel.address for kernel in kernels]
        return cls(words, kernels, starts)


class StepFailed(Exception):
    """A check failed in linked code. `Schedule.error` explains it."""


class Schedule:
    """Launches in order, over an arena of `arena_bytes`. Each run of native ones is linked, and so is a GPU's."""

    def __init__(self, parts: list[Any], arena_bytes: int, launches: Sequence[Launch] = ()) -> None:
        self.parts, self.arena_bytes, self.launches = parts, arena_bytes, launches

    @classmethod
    def of(cls, launches: Sequence[Launch], slot_count: int) -> Schedule:
        workspaces, arena_bytes = lay_out(launches)
        parts: list[Any] = []
        pairs = zip(launches, workspaces)
        for (is_native, gpu), run in itertools.groupby(pairs, lambda x: (x[0].program.is_native, x[0].program.gpu)):
            alike, rooms = zip(*run)
            if is_native:
                parts.append(Linked.of(alike, rooms, slot_count))
            else:
                parts += alike if gpu is None else [alike[0].program.linked(alike, rooms)]
        return cls(parts, arena_bytes, launches)

    @property
    def is_native(self) -> bool:
        return all(type(part) is Linked for part in self.parts)

    def run(self, arena: int, slots: Sequence[Any]) -> None:
        done = 0
        for part in self.parts:
            if type(part) is Launch:
                _run_alone(part, arena, slots)
            elif type(part) is not Linked:
                part.run(arena, slots)
            elif fault := part.run(arena, slots):
                number, culprit, limit = struct.unpack("3q", fault)
                raise StepFailed(done + number, culprit, limit)
            else:
                done += len(part.kernels)

    def run_timed(self, arena: int, slots: Sequence[Any], report: Callable[[Launch, int, int], None]) -> None:
        """One launch at a time. `report` gets each with its start and end, in nanoseconds."""
        assert self.launches or not self.parts, "the launches have been shed"
        for launch in self.launches:
            start = time.perf_counter_ns()
            _run_alone(launch, arena, slots)
            if (gpu := launch.program.gpu) is not None:
                with gpu:
                    gpu.synchronize()
            report(launch, start, time.perf_counter_ns())

    def error(self, number: int, culprit: int, limit: int) -> Exception:
        native_launches = (launch for launch in self.launches if launch.program.is_native)
        launch, step = [(launch, step) for launch in native_launches for step in launch.program.steps][number]
        return located(step.error(culprit, limit), launch.source.origin)


def _run_alone(launch: Launch, arena: int, slots: Sequence[Any]) -> None:
    def value(region: Any, offset: int) -> Any:
        if type(region) is Temporary:
            return arena + region.offset + offset
        if region is None:
            return 0
        return slots[region] + offset if offset else slots[region]  # adding 0 would change a bool, or -0.0

    try:
        launch.program.run([value(*operand) for operand in launch.operands])
    except Exception as error:
        raise located(error, launch.source.origin) from None


def located(error: Exception, origin: str | None) -> Exception:
    """`error`, with the user's line in its message."""
    if origin is not None and len(error.args) == 1:
        error.args = (f"{error.args[0]}\n  recorded at {origin}",)
    return error
