"""Signs, exponents and special values of floating-point numbers."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, float64, int16, int32, int64, uint16
from .._core.dispatch import apply, call
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .._kernel.maths import by_precision, split_exponent
from .._kernel.values import from_half_bits, to_half_bits
from .comparison import where
from .complex_numbers import view_as_complex, view_as_real
from .elementwise import Elementwise, binary, elementwise, only_float, promoted, to_bool, to_float, unary
from .expose import (
    Operand,
    common_dtype,
    method,
    method_only,
    operand,
    require_float,
    require_same_dtype,
    require_tensor,
    with_in_place,
)
from .maths import function_of_one, no_gradient
from .results import named_result
from .special_functions import exp2

__all__ = [
    "copysign", "float_power", "fmax", "fmin", "frac", "frexp", "heaviside", "isneginf", "isposinf", "ldexp",
    "nan_to_num", "nextafter", "signbit",
]  # fmt: skip

frac = function_of_one("frac", lambda x: x - kl.trunc(x), lambda grad: grad, "`input - trunc(input)`.", only_float)


def _test(name: str, of_float: Any, of_integer: Any, doc: str) -> Any:
    def body(x: Value) -> Any:
        return of_float(x) if x.dtype.is_floating_point else of_integer(x)

    return unary(Elementwise(body, to_bool, name=name), doc, in_place=False)


isposinf = _test("isposinf", lambda x: x == math.inf, lambda x: False, "Where the input is positive infinity.")
isneginf = _test("isneginf", lambda x: x == -math.inf, lambda x: False, "Where the input is negative infinity.")
signbit = _test(
    "signbit",
    lambda x: kl.copysign(1.0, x) < 0,
    lambda x: x.dtype.is_signed and x < 0,
    "Where the sign bit is set, as it is in -0.0.",
)

_copysign = Elementwise(lambda x, y: kl.copysign(x, y), to_float, name="copysign")
_copysign.gradients(x=lambda grad, x, out: grad * where(x == 0, 0, out / x).detach(), y=no_gradient)
copysign = binary(_copysign, "The magnitude of `input` with the sign of `other`.")


def _ignoring_nan(name: str, prefers: Any, doc: str) -> Any:
    """`prefers(x, y)` says whether x wins. It serves both the kernel's values and tensors."""
    op = Elementwise(lambda x, y: kl.where(prefers(x, y) | (y != y), x, y), promoted, name=name)
    op.gradients(
        x=lambda grad, x, y: where(prefers(x, y) | (y != y), grad, 0),
        y=lambda grad, x, y: where(prefers(x, y) | (y != y), 0, grad),
    )
    return binary(op, doc)


fmax = _ignoring_nan("fmax", lambda x, y: x >= y, "The larger of each pair, ignoring NaN unless both are.")
fmin = _ignoring_nan("fmin", lambda x, y: x <= y, "The smaller of each pair, ignoring NaN unless both are.")


@with_in_place
@method
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, 1 where it is positive, and `values` where it is 0."""
    require_same_dtype("heaviside", input=input, values=require_tensor("heaviside", "values", values))
    return where(input == 0, values.detach(), (input > 0).to(input.dtype))


@with_in_place
@method
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """NaN and the infinities replaced; by default with 0 and the largest and lowest finite values."""
    if input.dtype.is_complex:
        return view_as_complex(nan_to_num(view_as_real(input), nan, posinf, neginf))
    if not input.is_floating_point():
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    result = where(input.isnan(), 0.0 if nan is None else float(nan), input)
    result = where(isposinf(input), largest if posinf is None else float(posinf), result)
    return where(isneginf(input), -largest if neginf is None else float(neginf), result)


@elementwise(only_float)
def _nextafter(x: Value, y: Value, *, dtype: DType) -> Value:
    """Neighbouring floats have neighbouring bits."""
    half = dtypes.is_half(dtype)
    start = kl.where(x == 0, kl.copysign(0.0, y), x)
    bits = to_half_bits(start, dtype).bitcast(int16) if half else start.bitcast(by_precision(x, int32, int64))
    moved = kl.where((x == 0) | ((y > x) == (x > 0)), bits + 1, bits - 1)
    neighbour = from_half_bits(moved.bitcast(uint16), dtype) if half else moved.bitcast(x.dtype)
    return kl.where(kl.isnan(x) | kl.isnan(y), math.nan, kl.where(x == y, y, neighbour))


_nextafter.gradients(x=lambda grad, x, y: where(x == y, 0, grad), y=no_gradient)


@with_in_place
@method
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to `input`, in the direction of `other`."""
    dtype = common_dtype(input, require_tensor("nextafter", "other", other))
    return call(_nextafter, input.to(dtype), other.to(dtype), dtype=dtype)


@elementwise(lambda op, inputs: (float64, int32))
def _binary_exponent(x: Value) -> Value:
    exponent, mantissa = split_exponent(abs(x))
    return kl.where((x != 0) & (abs(x) < math.inf), kl.where(mantissa >= 1, exponent + 1, exponent), 0.0)


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In two halves, since the power alone may overflow where the product does not."""
    half = (exponent.double() / 2).floor()
    return (x.double() * exp2(half) * exp2(exponent - half)).to(x.dtype)


@method
def frexp(input: Tensor) -> Any:
    """The (mantissa, exponent) such that `input` is `mantissa * 2**exponent`, with 0.5 <= |mantissa| < 1."""
    require_float("frexp", input.dtype)
    exponent = apply(_binary_exponent, (input,))
    return named_result("frexp", _times_power_of_two(input, -exponent), exponent)


@with_in_place
@method
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2**other`."""
    if input.is_floating_point() and dtypes.category(require_tensor("ldexp", "other", other).dtype) < 2:
        return _times_power_of_two(input, other.clamp(-2046, 2046) if other.itemsize > 1 else other)
    return input * exp2(other)


@with_in_place
@method_only
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in double precision."""
    operands = operand("float_power", input), operand("float_power", exponent)
    x, y = (
        item.to(dtypes.promote_types(item.dtype, float64)) if isinstance(item, Tensor) else item for item in operands
    )
    return x**y
