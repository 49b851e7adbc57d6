"""Elementwise primitives: a scalar body and a promotion rule give the type rule, the kernel and the fusable term."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, arithmetic_type, bool_
from .._base.layout import Layout, broadcast_strides, memory_order
from .._base.sizes import Shape, broadcast
from .._core.dispatch import apply, apply_into, apply_pair
from .._core.primitive import Params, Primitive
from .._core.tensor import Tensor
from .._kernel.kernel import Scalar
from .._loops.formula import Formula, Positions, Term
from .._loops.mapping import map_formula
from .._runtime.program import Builder, Complaint
from .expose import Operand, attach, method, named, operand, require_float

# A promotion rule takes the op's name and its inputs. It returns the type to compute in, or one for each input (None
# leaves that input alone), and the result's type. A result type of None means that of the constant `like`.
Promotion = Callable[[str, Sequence[Any]], tuple[Any, DType | None]]


def promoted(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    dtype = dtypes.result_type(inputs)
    return arithmetic_type(dtype), dtype


def numeric(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    if dtypes.result_type(inputs) is bool_:
        raise NotImplementedError(f"{op} is not supported for bool tensors; convert with .to(), or use a logical op")
    return promoted(op, inputs)


def to_float(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    dtype = dtypes.result_type(inputs)
    dtype = dtype if dtype._inexact else dtypes.get_default_dtype()
    return arithmetic_type(dtype), dtype


def only_float(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    dtype = dtypes.result_type(item for item in inputs if not isinstance(item, type))
    require_float(op, dtype)
    return arithmetic_type(dtype), dtype


def to_bool(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    return dtypes.result_type(inputs), bool_


def as_like(op: str, inputs: Sequence[Any]) -> tuple[Any, None]:
    return None, None


class Elementwise(Primitive):
    """Inputs broadcast against each other, or to the layout `like` if that constant is given.

    With `positions`, which maps the result's shape to strides, the body also gets each element's position, last.
    """

    elementwise = True
    # What replaces the body and the promotion rule when an input is complex.
    complex_body: Callable[..., Any] | None = None
    complex_promotion: Promotion | None = None

    def __init__(
        self,
        body: Callable[..., Any],
        promotion: Promotion,
        *,
        positions: Callable[[Shape], Shape] | None = None,
        complaint: Complaint | None = None,
        **options: Any,
    ) -> None:
        super().__init__(self.result_layouts, signature_of=body, keeps_order=True, checked=bool(complaint), **options)
        self.body, self.promotion, self.positions, self.complaint = body, promotion, positions, complaint
        self.kernel(self.lower_alone)

    def _for(self, inputs: Sequence[Any]) -> tuple[Callable[..., Any], Any, DType | None]:
        """The body, the casts and the result's type."""
        if any(hasattr(item, "dtype") and item.dtype.is_complex for item in inputs):
            return self.complex_body or self.body, *(self.complex_promotion or self.promotion)(self.name, inputs)
        return self.body, *self.promotion(self.name, inputs)

    def result_layouts(self, *inputs: Any, like: Layout | None = None, **_: Any) -> tuple[Layout, ...]:
        tensors = [item for item in inputs if isinstance(item, Layout)]
        dtype = self._for(inputs)[2]
        if like is None:
            if not tensors:
                raise TypeError(f"{self.name}: at least one argument must be a tensor")
            shape = broadcast(self.name, [x.shape for x in tensors])
            order = memory_order(shape, [broadcast_strides(x.shape, x.strides, shape) for x in tensors])
            like = tensors[0].packed(shape, dtype, order)
        elif broadcast(self.name, [like.shape, *(x.shape for x in tensors)]) != tuple(like.shape):
            shapes = ", ".join(str(tuple(x.shape)) for x in tensors)
            raise RuntimeError(f"{self.name}: shape {shapes} does not broadcast to {tuple(like.shape)}")
        return (like,) * len(self.output_names)

    def term(self, inputs: Sequence[Any], params: Params) -> Term:
        """The body as one term over the inputs, in order, and then the position."""
        constants = dict(params)
        like = constants.pop("like", None)
        body, casts, dtype = self._for(inputs)
        casts = (casts if isinstance(casts, tuple) else (casts,) * len(inputs)) + (None,) * bool(self.positions)
        results = (dtype or like.dtype,) * len(self.output_names)
        return Term(body, tuple(range(len(casts))), casts, results, tuple(constants.items()))

    def extra_operands(self, shape: Shape) -> list[Positions]:
        return [Positions(self.positions(shape))] if self.positions else []

    def lower_alone(self, b: Builder, *operands: Any, **params: Any) -> None:
        outputs, inputs = operands[: len(self.output_names)], operands[len(self.output_names) :]
        term = self.term([item.kind if isinstance(item, Scalar) else item for item in inputs], tuple(params.items()))
        extra = self.extra_operands(outputs[0].shape)
        map_formula(b, Formula.of(term), [*inputs, *extra], outputs, complaint=self.complaint)


def elementwise(promotion: Promotion = promoted, **options: Any) -> Callable[[Callable[..., Any]], Elementwise]:
    """Make a primitive from its scalar body, written in the kernel language."""
    return lambda body: Elementwise(body, promotion, **options)


def unary(primitive: Primitive, doc: str, in_place: bool = True) -> Callable[[Tensor], Tensor]:
    """The function and the methods of a primitive with one input."""

    def function(input: Tensor) -> Tensor:
        return apply(primitive, (input,))

    def overwrite(input: Tensor) -> Tensor:
        return apply_into(primitive, (input,), (), input)

    if in_place:
        attach(named(overwrite, f"{primitive.name}_", doc))
    return method(named(function, primitive.name, doc))


def binary(primitive: Primitive, doc: str, symbol: str | None = None) -> Callable[[Operand, Operand], Tensor]:
    """The function and the methods of a primitive with two inputs. `symbol` names its operator, as in `__add__`."""
    name = primitive.name

    def function(input: Operand, other: Operand) -> Tensor:
        return apply(primitive, (operand(name, input), operand(name, other)))

    def overwrite(input: Tensor, other: Operand) -> Tensor:
        return apply_into(primitive, (input, operand(name, other)), (), input)

    attach(named(overwrite, f"{name}_", doc))
    if symbol:
        operators(symbol, primitive, overwrite)
    return attach(named(function, name, doc))


def operators(symbol: str, op: Any, overwrite: Callable[[Tensor, Any], Tensor]) -> None:
    """Attach `__add__` and its reflected and in-place forms. `op` is a primitive, or a function of two operands."""
    direct = isinstance(op, Primitive)

    def forward(input: Tensor, other: Any) -> Tensor:
        if direct and isinstance(other, Tensor):
            return apply_pair(op, input, other)
        try:
            other = operand(symbol, other)
        except TypeError:
            return NotImplemented
        return apply(op, (input, other)) if direct else op(input, other)

    def reflected(input: Tensor, other: Any) -> Tensor:
        try:
            other = operand(symbol, other)
        except TypeError:
            return NotImplemented
        return apply(op, (other, input)) if direct else op(other, input)

    attach(forward, f"__{symbol}__")
    if symbol not in ("eq", "ne", "lt", "le", "gt", "ge"):
        attach(reflected, f"__r{symbol}__")
        attach(overwrite, f"__i{symbol}__")
