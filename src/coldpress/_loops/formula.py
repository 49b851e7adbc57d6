"""What a portable kernel computes for one element, and the operands that it computes it from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.dtypes import DType
from .._base.layout import broadcast_strides
from .._base.sizes import Shape
from .._kernel import ir, teams
from .._kernel import language as kl
from .._kernel.kernel import View, fix_unit_stride
from .combining import COMBINERS

_LONG, _TOO_LONG_TO_REPEAT = 16, 80  # instructions
Loops = Sequence[tuple[int, Shape]]  # as `merge_dimensions` gives them


class Term(NamedTuple):
    """One call of a scalar body. `arguments` number the operands first, and then the results of earlier terms."""

    body: Callable[..., Any]
    arguments: tuple[int, ...]
    casts: tuple[DType | None, ...]  # what each argument is converted to first
    results: tuple[DType, ...]
    constants: tuple[tuple[str, Any], ...] = ()


class Formula(NamedTuple):
    """Terms in order, and which values are kept. A fused group is a formula of several terms."""

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(term: Term) -> Formula:
        count = len(term.arguments)
        return Formula((term,), tuple(range(count, count + len(term.results))))

    @staticmethod
    def call(
        body: Callable[..., Any], count: int, cast: DType | None, results: Sequence[DType], **constants: Any
    ) -> Formula:
        return Formula.of(Term(body, tuple(range(count)), (cast,) * count, tuple(results), tuple(constants.items())))

    def evaluate(self, operands: Sequence[Any]) -> list[kl.Value]:
        values = list(operands)
        for term in self.terms:
            arguments = [
                values[index].to(cast) if cast and isinstance(values[index], kl.Value) else values[index]
                for index, cast in zip(term.arguments, term.casts)
            ]
            results = term.body(*arguments, **dict(term.constants))
            for result, dtype in zip(results if isinstance(results, tuple) else (results,), term.results):
                values.append(kl.as_value(result, dtype).to(dtype))
        return [values[index] for index in self.outputs]

    def is_long(self, operands: Callable[[], Sequence[Any]]) -> bool:
        """Within a kernel: whether one vector's chain of instructions is too long for the processor to see past."""
        with kl.when(False):
            values, start = operands(), ir.current().value_count
            self.evaluate(values)
        return _LONG <= ir.current().value_count - start < _TOO_LONG_TO_REPEAT


def identity(x: kl.Value) -> kl.Value:
    return x


class Positions(NamedTuple):
    """An operand with no memory: each element's coordinates, times `strides`, added up."""

    strides: Shape


class Window(NamedTuple):
    """An operand that the body addresses itself, through a `Cursor` that moves by `strides` over the elements."""

    view: View
    strides: Shape


class Cursor(NamedTuple):
    pointer: kl.Pointer
    stride: Any
    lanes: int
    contended: bool = False  # other threads may be combining with the same elements

    def load(self, offset: kl.Value) -> kl.Value:
        if offset.lanes == 1:
            return (self.pointer + offset).load(self.lanes, stride=self.stride)
        return self.pointer[offset + kl.lane_numbers(self.lanes) * self.stride]

    def store(self, offset: kl.Value, value: kl.Value) -> None:
        """Every lane must have the same offset."""
        (self.pointer + offset).store(kl.splat(value, self.lanes), stride=self.stride)

    def combine(self, offset: kl.Value, value: kl.Value, how: str) -> None:
        """Store `value` combined with what is there."""
        if not self.contended:
            self.store(offset, COMBINERS[how](self.load(offset), value))
        elif how == "sum":
            teams.add_atomically(self.pointer + offset, value)
        else:
            teams.update_atomically(self.pointer + offset, lambda old: COMBINERS[how](old, value))


def strides_over(operand: Any, shape: Sequence[int]) -> Shape:
    """How far the operand moves along each dimension of the iteration."""
    if isinstance(operand, View):
        return broadcast_strides(operand.shape, operand.strides, shape)
    return operand.strides if isinstance(operand, (Positions, Window)) else (0,) * len(shape)


def bind(operands: Sequence[Any], loops: Loops, vector_dim: int = -1) -> list[Any]:
    """The operands as a kernel's arguments, over `loops` from `merge_dimensions`. `read` takes them apart."""
    shape, bound = [extent for extent, _ in loops], []
    for index, operand in enumerate(operands):
        strides = fix_unit_stride([steps[index] for _, steps in loops], vector_dim)
        if isinstance(operand, View):
            operand = operand.restrided(shape, strides)
        elif isinstance(operand, (Positions, Window)):
            operand = (operand.view if isinstance(operand, Window) else None, strides)
        bound.append(operand)
    return bound


def read(operand: Any, index: Sequence[Any], lanes: int, count: Any = None, vector_dim: int = -1) -> Any:
    """An operand's elements from `index` on. One that is the same in every lane stays a scalar."""
    if isinstance(operand, kl.Buffer):
        stride = operand.strides[vector_dim]
        return operand.at(*index).load(1 if kl.is_constant(stride, 0) else lanes, count=count, stride=stride)
    if not isinstance(operand, tuple):
        return operand
    buffer, strides = operand
    offset, stride = kl.dot(index, strides), strides[vector_dim]
    if buffer is not None:
        return Cursor(buffer.start + offset, stride, lanes)
    return kl.as_value(offset) if kl.is_constant(stride, 0) else kl.lane_numbers(lanes) * stride + offset
