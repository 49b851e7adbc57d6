"""Programs for a GPU: an op's, and a plan's, which chains many."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._base.bounded import remember
from ..._kernel.emit_c import Source, emit_source
from ..._kernel.kernel import Kernel, Scalar, View, double_bits
from .. import pool
from ..linking import Launch, located
from ..program import Builder, Step, Temporary, in_order_of_use, place, slot_and_offset
from .commands import Command, KernelCommand, LibraryCommand

if TYPE_CHECKING:
    from .driver import Gpu

_MAX_SOURCES = 8192
_sources: dict[Any, Source] = {}


class _Library(Kernel):
    """Stands in a step for a call of the vendor's."""

    def __init__(self, name: str, call: Callable[..., None]) -> None:
        self.name, self.body = name, call


class GpuBuilder(Builder):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(machine=(gpu.target, 1))
        self.gpu, self.back_ends = gpu, gpu.back_ends

    def call(self, name: str, function: Callable[..., None], *operands: View | Scalar) -> None:
        """Add a step that calls `function` with the views' addresses and the scalars' bits."""
        words: Any = [(x.slot, getattr(x, "offset", 0), None) for x in operands]
        self.steps.append(Step(_Library(name, function), None, (), words, 1, 0, False, False, None))

    def finish(self, slot_count: int) -> Any:
        return GpuProgram(self.gpu, self.steps)


def _command(gpu: Gpu, step: Step) -> Command:
    words = [slot_and_offset(word) for word in step.words]
    if type(step.kernel) is _Library:
        return LibraryCommand(tuple(words), step.kernel.body)
    changing = frozenset(index for index, word in enumerate(step.words) if word[0] is not None)
    key = (step.kernel.body, step.signature, step.constants, changing, gpu.target)
    source = _sources.get(key) or remember(
        _sources, key, emit_source(step.trace(gpu.target), step.kernel.name, changing), _MAX_SOURCES
    )
    places = tuple(words[index] for index in (*source.pointers, *source.numbers))
    return KernelCommand(places, source, tuple(words[index][1] for index in source.constants), step)


def _table(arena: int, slots: Sequence[Any]) -> list[int]:
    return [0, arena, *[double_bits(slot) if type(slot) is float else slot for slot in slots]]


def _checks(commands: Sequence[Command]) -> bool:
    return any(type(command) is KernelCommand and command.source.checks for command in commands)


class GpuProgram:
    """Stands where a native `Program` would. It only queues its work, unless a check has to be waited for."""

    is_native, preparation = False, None
    address = kept_bytes = scratch_bytes = 0

    def __init__(self, gpu: Gpu, steps: list[Step]) -> None:
        self.gpu, self.steps, self.allocate = gpu, steps, gpu.allocator.allocate
        self.work, self.arena_bytes = sum(step.work for step in steps), place(in_order_of_use(steps), 0)
        self.commands = [_command(gpu, step) for step in steps]
        self._checks = _checks(self.commands)

    def reads(self, slot: int) -> bool:
        return any(word[0] == slot for step in self.steps for word in step.words)

    def call(self, _: int, arena: int, *slots: Any) -> bytes | None:
        with self.gpu:
            fault = self.gpu.run(self.commands, _table(arena, slots), self._checks)
        return fault and struct.pack("3q", *fault)

    def run(self, slots: Sequence[Any]) -> None:
        _owner, arena = self.allocate(self.arena_bytes) if self.arena_bytes else (None, 0)
        if fault := self.call(0, arena, *slots):
            raise self.error(fault)

    def error(self, fault: bytes) -> Exception:
        number, culprit, limit = struct.unpack("3q", fault)
        return self.steps[number - 1].error(culprit, limit)

    def linked(self, launches: Sequence[Launch], workspaces: Sequence[Temporary | None]) -> Chain:
        return Chain(self.gpu, launches, workspaces)


class Chain:
    """A plan's launches over its own slots and arena, which the driver may replay as one."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch], workspaces: Sequence[Temporary | None]) -> None:
        self.gpu, self.origins = gpu, list[str | None]()
        self.commands: list[Any] = []
        for (program, operands, source), workspace in zip(launches, workspaces):
            homes = [(pool.ZERO_SLOT, 0), (pool.ARENA_SLOT, workspace.offset if workspace else 0)]
            homes += map(slot_and_offset, operands)
            for command in program.commands:
                places = tuple((homes[slot][0], homes[slot][1] + offset) for slot, offset in command.places)
                self.commands.append(command._replace(places=places))
                self.origins.append(source.origin)
        self._replay = gpu.replayer(self.commands, _checks(self.commands))

    def run(self, arena: int, slots: Sequence[Any]) -> None:
        with self.gpu:
            fault = self._replay(_table(arena, slots))
        if fault is not None:
            number, culprit, limit = fault
            raise located(self.commands[number - 1].step.error(culprit, limit), self.origins[number - 1])
