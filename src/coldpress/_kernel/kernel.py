"""`@kernel`, and how a launch's arguments reach the kernel's body.

Positional arguments are given at run time: views, numbers, and tuples of them. Keyword arguments are compile-time
constants, and each combination of them is a kernel of its own.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base import layout
from .._base.dtypes import DType, float64, int64
from .._base.sizes import Shape, with_item
from .._base.symbolic import Real, Symbolic
from .._base.target import Target
from . import ir
from .buffers import Buffer, Pointer
from .values import Value


class Fixed(int):
    """A size that is compiled into the kernel. The body sees a Python integer."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number that is given anew each time the program runs; `kind` is bool, int or float."""

    slot: Any
    kind: type


@dataclass(frozen=True, slots=True)
class View:
    """Elements of a program's memory, from `offset` bytes into the region `slot`. The body sees a `Buffer`."""

    slot: Any
    offset: int
    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span_bytes(self) -> int:
        return layout.span(self.shape, self.strides) * self.dtype.itemsize

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> View:
        return View(self.slot, self.offset + skip * self.dtype.itemsize, self.dtype, tuple(shape), tuple(strides))

    def permuted(self, order: Sequence[int]) -> View:
        return self.restrided([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def narrowed(self, dim: int, start: int, length: int) -> View:
        return self.restrided(with_item(self.shape, dim, length), self.strides, start * self.strides[dim])

    def split(self, dim: int, outer: int, inner: int) -> View:
        """Dimension `dim` as two, covering its first `outer * inner` entries."""
        shape, strides = list(self.shape), list(self.strides)
        shape[dim : dim + 1], strides[dim : dim + 1] = (outer, inner), (strides[dim] * inner, strides[dim])
        return self.restrided(shape, strides)

    def expanded(self, shape: Sequence[int]) -> View:
        return self.restrided(shape, layout.broadcast_strides(self.shape, self.strides, shape))

    def reshaped(self, shape: Sequence[int]) -> View | None:
        strides = layout.reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else self.restrided(shape, strides)

    def parts(self) -> tuple[View, View]:
        """The real and the imaginary parts of complex elements."""
        real = replace(self, dtype=self.dtype.to_real(), strides=tuple(2 * stride for stride in self.strides))
        return real, real.restrided(real.shape, real.strides, 1)

    def with_fixed_stride(self, dim: int = -1) -> View:
        """The same view, compiled for its stride along `dim` if that is 0 or 1."""
        return replace(self, strides=fix_unit_stride(self.strides, dim))


def fix_unit_stride(strides: Sequence[int], dim: int = -1) -> Shape:
    stride = strides[dim]
    return with_item(strides, dim % len(strides), Fixed(stride) if stride in (0, 1) else stride)


# One 64-bit argument: the slot whose value is added when the program runs, a constant, and a pointer's extent.
Word = tuple[Any, int, int | None]


def double_bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def flatten(argument: Any, words: list[Word]) -> Any:
    """Append the argument's run-time words, and return what is known of it at compile time."""
    kind = type(argument)
    if kind is int or kind is Symbolic:
        words.append((None, argument, None))
        return "int"
    if kind is Fixed:
        return int(argument)
    if kind is View:
        words.append((argument.slot, argument.offset, argument.span_bytes))
        return "view", argument.dtype, flatten(argument.shape, words), flatten(argument.strides, words)
    if kind is Scalar:
        words.append((argument.slot, 0, None))
        return "float" if argument.kind is float else "int"
    if kind is float:
        words.append((None, double_bits(argument), None))
        return "float"
    if kind is Real:
        words.append((None, argument, None))
        return "float"
    if isinstance(argument, (tuple, list)):
        return "tuple", *[flatten(item, words) for item in argument]
    if argument is None:
        return None
    raise TypeError(f"a kernel's positional argument cannot be a {kind.__name__}; pass constants by keyword")


class Kernel:
    def __init__(self, body: Callable[..., None]) -> None:
        self.body, self.name = body, body.__name__

    def trace(self, signature: Any, constants: dict[str, Any], target: Target) -> ir.Function:
        """The IR for what `flatten` returned for `(grid, *arguments)`."""
        numbers = itertools.count()

        def rebuild(known: Any) -> Any:
            if known in ("int", "float"):
                return ir.emit("argument", (), Value(int64 if known == "int" else float64), next(numbers))
            if not isinstance(known, tuple):
                return known
            if known[0] == "tuple":
                return tuple(map(rebuild, known[1:]))
            start = Pointer(ir.emit("argument", (), ir.Operand(None), next(numbers)), known[1])
            return Buffer(start, rebuild(known[2]), rebuild(known[3]))

        with ir.tracing(ir.Function("kernel", target)) as function:
            function.parameters = [function.numbered(Value(int64)) for _ in ("first_task", "end_task")]
            function.grid, *arguments = rebuild(signature)
            self.body(*arguments, **constants)
        return function


def kernel(body: Callable[..., None]) -> Kernel:
    return Kernel(body)
