"""Comparisons, logic, and choosing between values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, bool_
from .._core.dispatch import apply, apply_into
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .elementwise import Elementwise, Promotion, binary, elementwise, promoted, to_bool, unary
from .expose import Operand, attach, common_dtype, method, method_only, operand, require_tensor, with_in_place

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "clamp", "clamp_max", "clamp_min", "clip",
    "eq", "equal", "ge", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "masked_fill", "maximum", "minimum", "ne", "where",
]  # fmt: skip


def _logical(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    return bool_, bool_


def _integral(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    if (dtype := dtypes.result_type(inputs)).is_floating_point:
        raise NotImplementedError(f"{op} needs integer or bool tensors, not {dtype}")
    return dtype, dtype


def _pair(
    name: str, body: Callable[[Value, Value], Any], promotion: Promotion, doc: str, symbol: str | None = None
) -> Any:
    return binary(Elementwise(body, promotion, name=name), doc, symbol)


eq = _pair("eq", lambda x, y: x == y, to_bool, "`input == other`.", "eq")
ne = _pair("ne", lambda x, y: x != y, to_bool, "`input != other`.", "ne")
lt = _pair("lt", lambda x, y: x < y, to_bool, "`input < other`.", "lt")
le = _pair("le", lambda x, y: x <= y, to_bool, "`input <= other`.", "le")
gt = _pair("gt", lambda x, y: x > y, to_bool, "`input > other`.", "gt")
ge = _pair("ge", lambda x, y: x >= y, to_bool, "`input >= other`.", "ge")
logical_and = _pair("logical_and", lambda x, y: x & y, _logical, "Where both are not zero.")
logical_or = _pair("logical_or", lambda x, y: x | y, _logical, "Where either is not zero.")
logical_xor = _pair("logical_xor", lambda x, y: x ^ y, _logical, "Where exactly one is not zero.")
bitwise_and = _pair("bitwise_and", lambda x, y: x & y, _integral, "`input & other`.", "and")
bitwise_or = _pair("bitwise_or", lambda x, y: x | y, _integral, "`input | other`.", "or")
bitwise_xor = _pair("bitwise_xor", lambda x, y: x ^ y, _integral, "`input ^ other`.", "xor")
logical_not = unary(Elementwise(lambda x: ~x, _logical, name="logical_not"), "Where the input is zero.")
bitwise_not = unary(Elementwise(lambda x: ~x, _integral, name="bitwise_not"), "`~input`.")
attach(bitwise_not, "__invert__")


def _infinite(x: Value) -> Any:
    return abs(x) == math.inf if x.dtype.is_floating_point else False


isnan = unary(Elementwise(lambda x: kl.isnan(x), to_bool, name="isnan"), "Where the input is NaN.", in_place=False)
isinf = unary(Elementwise(_infinite, to_bool, name="isinf"), "Where the input is infinite.", in_place=False)
isfinite = unary(
    Elementwise(lambda x: ~(kl.isnan(x) | _infinite(x)), to_bool, name="isfinite"),
    "Where the input is neither NaN nor infinite.",
    in_place=False,
)


def _selection(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    if getattr(inputs[0], "dtype", None) is not bool_:
        raise RuntimeError(f"{op}: the condition must be a bool tensor, not {inputs[0]}")
    cast, dtype = promoted(op, inputs[1:])
    return (None, cast, cast), dtype


@elementwise(_selection)
def _where(condition: Value, x: Value, y: Value) -> Value:
    return kl.where(condition, x, y)


_where.gradients(
    x=lambda grad, condition: where(condition, grad, 0), y=lambda grad, condition: where(condition, 0, grad)
)


def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. With neither, the coordinates where it holds."""
    require_tensor("where", "condition", condition)
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition._layout.dtype is dtypes.uint8:  # the older kind of mask
        condition = condition.bool()
    choices = operand("where", input), operand("where", other)
    _require_numbers_fit("where", choices)
    return apply(_where, (condition, *choices))


def _where_method(input: Tensor, condition: Any, other: Operand) -> Tensor:
    return where(condition, input, other)


attach(_where_method, "where")


def _filler(input: Tensor, value: Operand) -> Any:
    value = operand("masked_fill", value)
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"masked_fill: the value must have no dimensions, not shape {tuple(value.shape)}")
        return value.to(input.dtype)
    return dtypes.fitted("masked_fill", value, input.dtype)


@method
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` where `mask` holds."""
    return where(mask, _filler(input, value), input)


@method_only
def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return apply_into(_where, (mask, _filler(input, value), input), (), input)


def _shared_on_ties(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


_maximum = Elementwise(lambda x, y: kl.maximum(x, y), promoted, name="maximum")
_maximum.gradients(
    x=lambda grad, x, y: _shared_on_ties(grad, x < y, x == y), y=lambda grad, x, y: _shared_on_ties(grad, x > y, x == y)
)
maximum = binary(_maximum, "The larger of each pair, or NaN if either is.")

_minimum = Elementwise(lambda x, y: kl.minimum(x, y), promoted, name="minimum")
_minimum.gradients(x=_maximum.input_gradients["y"], y=_maximum.input_gradients["x"])
minimum = binary(_minimum, "The smaller of each pair, or NaN if either is.")


@elementwise()
def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    raised = x if low is None else kl.maximum(x, low)
    return raised if high is None else kl.minimum(raised, high)


_clamp.gradients(
    x=lambda grad, x, low, high: grad.where((low is None or x >= low) & (high is None or x <= high), 0),
    low=lambda grad, x, low, high: where((x < low) & (high is None or low < high), grad, 0),
    high=lambda grad, x, low, high: where((x > high) | (low is not None and high < low), grad, 0),
)


def _bounded(input: Tensor, low: Operand | None, high: Operand | None) -> tuple[Any, ...]:
    if low is None and high is None:
        raise RuntimeError("clamp: at least one of 'min' and 'max' must not be None")
    low, high = None if low is None else operand("clamp", low), None if high is None else operand("clamp", high)
    if not input._layout.dtype._inexact:
        _require_numbers_fit("clamp", [item for item in (input, low, high) if item is not None])
    return input, low, high


def _require_numbers_fit(op: str, operands: Sequence[Operand]) -> None:
    """A number that the result's integer dtype cannot hold would wrap round."""
    for item in operands:
        if type(item) is int and not 0 <= item < 128 and not (dtype := common_dtype(*operands))._inexact:
            dtypes.fitted(op, item, dtype)


@method
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, brought within `min` and `max`."""
    return apply(_clamp, _bounded(input, min, max))


@method_only
def clamp_(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return apply_into(_clamp, _bounded(input, min, max), (), input)


clip = attach(clamp, "clip")
attach(clamp_, "clip_", "clamp_min_")


@method
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min=min)


@with_in_place
@method
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, max=max)


@method
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`."""
    if input.dtype is not require_tensor("isclose", "other", other).dtype:
        raise RuntimeError(f"isclose: {input.dtype} did not match {other.dtype}")
    x, y = (t.detach() if t.dtype._inexact else t.double() for t in (input, other))
    gap = abs(x - y)
    close = (input == other) | (isfinite(gap) & (gap <= atol + abs(rtol * y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@method
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are the same."""
    return input.shape == require_tensor("equal", "other", other).shape and bool((input == other).all())
