"""Loops, conditions, variables and checks.

A `for` over `kl.range` runs its Python body once, to write the loop. A `for` over Python's own `range` unrolls.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._base.dtypes import DType, int64
from . import ir
from .values import Complex, Value, as_value, maximum, minimum, splat, where
from .vectors import any_lane, fold_lanes


class Variable:
    """A value that loops and conditions can change, through `.value`."""

    __slots__ = ("_slots", "dtype")

    def __init__(self, initial: Any, dtype: DType | None = None, lanes: int | None = None) -> None:
        first = as_value(initial, dtype)
        self.dtype, slot = first.dtype, (first.dtype.to_real(), lanes or first.lanes)
        self._slots = [ir.emit("variable", (), ir.Operand(*slot)) for _ in range(1 + first.dtype.is_complex)]
        self.value = first

    @property
    def value(self) -> Any:
        parts = [ir.emit("read", (slot,), Value(slot.dtype, slot.lanes)) for slot in self._slots]
        return Complex(*parts) if self.dtype.is_complex else parts[0]

    @value.setter
    def value(self, new: Any) -> None:
        new = as_value(new, self.dtype)
        if new.dtype is not self.dtype:
            raise TypeError(f"a variable of {self.dtype} cannot hold {new.dtype}; convert it with .to()")
        for slot, part in zip(self._slots, (new.real, new.imag) if isinstance(new, Complex) else (new,)):
            ir.emit("write", (slot, splat(part, slot.lanes)))


def loop(start: Any, stop: Any = None, step: Any = 1) -> Iterator[Any]:
    """Like Python's `range`, for a positive step."""
    if stop is None:
        start, stop = 0, start
    if all(type(bound) is int for bound in (start, stop, step)) and stop - start <= step:
        yield from range(start, stop, step)
        return
    index = ir.emit("loop", (as_value(start), as_value(stop), as_value(step)), Value(int64))
    ir.open_block()
    yield index
    ir.close_block()


def nest(*ranges: Any) -> Iterator[tuple[Any, ...]]:
    """Nested loops, each given by an extent or by the arguments of `range`."""
    if not ranges:
        yield ()
        return
    for first in loop(*ranges[0]) if isinstance(ranges[0], tuple) else loop(ranges[0]):
        for rest in nest(*ranges[1:]):
            yield first, *rest


def unravel(index: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """The coordinates of element number `index`."""
    inner = []
    for size in reversed(shape[1:]):
        inner.append(index % size)
        index = index // size
    return (index, *reversed(inner)) if shape else ()


def parallel() -> Iterator[tuple[Any, ...]]:
    """This thread's share of the launch's grid. Tasks may run in any order, at the same time."""
    function = ir.current()
    for task in loop(*function.parameters):
        yield unravel(task, function.grid)


def parallel_runs() -> Iterator[tuple[Any, ...]]:
    """Like `parallel`, but neighbours along the grid's last dimension come together, as (*outer, first, stop).

    It suits tasks that are cheaper in bulk. Launch the kernel with `in_bulk=True`.
    """
    function = ir.current()
    (first, stop), (*outer, length) = function.parameters, function.grid
    for line in loop(first // length, (stop - 1) // length + 1):  # type: ignore[operator]
        yield *unravel(line, outer), maximum(first - line * length, 0), minimum(stop - line * length, length)


@contextlib.contextmanager
def when(condition: Any) -> Iterator[None]:
    """Run the block only if the scalar `condition` holds."""
    ir.emit("when", (as_value(condition),))
    ir.open_block()
    yield
    ir.close_block()


@contextlib.contextmanager
def forever() -> Iterator[None]:
    """Repeat the block until a `leave_if` in it holds."""
    ir.emit("forever")
    ir.open_block()
    yield
    ir.close_block()


def leave_if(condition: Value) -> None:
    with when(condition):
        ir.emit("leave")


def check(condition: Value, culprit: Any = 0, limit: Any = 0) -> None:
    """Stop the program unless `condition` holds in every lane. The two integers are for the error's message."""
    with when(any_lane(~condition)):
        worst = fold_lanes(where(condition, -(1 << 63), as_value(culprit).to(int64)), maximum)
        ir.emit("fail", (worst, as_value(limit).to(int64)))


def show(label: str, *values: Any) -> None:
    """Print values when the kernel is interpreted. Machine code leaves this out."""
    ir.emit("show", tuple(map(as_value, values)), None, label)
