"""What only a GPU's kernels have: teams of threads that share memory, atomic updates, and cheap division.

On a GPU each task of `parallel()` is one thread. A kernel that calls `team` gives each task to a team of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import DType, float32, float64, int32, int64, uint32, uint64
from . import control, ir
from .buffers import Pointer
from .values import Value, as_value, minimum

TEAM = 256  # threads. Every GPU allows as many, and every team has them.
_FAN = 16
ATOMIC_TYPES = frozenset((float32, float64, int32, int64))


def team() -> tuple[tuple[Any, ...], Value]:
    """The team's place in the launch's grid, and this thread's number in the team."""
    function = ir.current()
    function.has_teams = True
    return control.unravel(function.parameters[0], function.grid), ir.emit("member", (), Value(int64))


def shared(dtype: DType, count: int) -> Pointer:
    """Room that the whole team sees, with arbitrary contents."""
    return Pointer(ir.emit("shared", (), ir.Operand(None), count * dtype.itemsize), dtype)


def barrier() -> None:
    """Wait for the whole team, and see what it has written to shared memory. Every member must come."""
    ir.emit("barrier")


def pooled(values: Sequence[Value], combine: Callable[[Any, Any], Any], member: Value, parties: Any, gap: Any) -> Any:
    """Each of `values` combined over `parties` members that are `gap` apart. Both are powers of two.

    Each party gets the results.
    """
    rooms, span = [shared(value.dtype, TEAM) for value in values], parties * gap
    leader, reach = member & ~(span - gap), minimum(span, _FAN * gap)

    def combined(first: Value, stop: Value, step: Any) -> list[Value]:
        totals = [control.Variable(room[first]) for room in rooms]
        for other in control.loop(first + step, stop, step):
            for total, room in zip(totals, rooms):
                total.value = combine(total.value, room[other])
        return [total.value for total in totals]

    # Two rounds, not a tree: that takes fewer barriers, and PoCL 3 miscompiles a tree's loop of them.
    for room, value in zip(rooms, values):
        room[member] = value
    barrier()
    with control.when(member - leader < reach):
        for room, total in zip(rooms, combined(member, leader + span, reach)):
            room[member] = total
    barrier()
    results = combined(leader, leader + reach, gap)
    barrier()  # before the room is written again
    return results


def add_atomically(pointer: Pointer, value: Value) -> None:
    ir.emit("atomic_add", (pointer.address, value.to(pointer.dtype)))


def update_atomically(pointer: Pointer, change: Callable[[Value], Value]) -> None:
    bits = uint32 if pointer.dtype.itemsize == 4 else uint64
    seen = control.Variable(pointer.load().bitcast(bits))
    with control.forever():
        old = seen.value
        new = change(old.bitcast(pointer.dtype)).to(pointer.dtype).bitcast(bits)
        seen.value = ir.emit("exchange", (pointer.address, old, new), Value(bits))
        control.leave_if(seen.value == old)


def divisors(shape: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """A shape as an argument for `coordinates`, which then multiplies where it would divide.

    That is exact for numbers below 2**31 (Granlund and Montgomery, 1994), so a larger shape gets true divisions.
    """
    if math.prod(shape) >= 1 << 31:
        return tuple((size,) for size in shape)
    sizes = [max(size, 1) for size in shape]
    shifts = [31 + (size - 1).bit_length() for size in sizes]
    return tuple((size, -(-(1 << shift) // size), shift) for size, shift in zip(sizes, shifts))


def coordinates(number: Any, shape: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    """Within a kernel: `unravel`, for a shape from `divisors` and a number within it."""
    number, inner = as_value(number), []
    for size, *magic in reversed(shape[1:]):
        quotient = number * magic[0] >> magic[1] if magic else number // size
        inner.append(number - quotient * size)
        number = quotient
    return (number, *reversed(inner)) if shape else ()
