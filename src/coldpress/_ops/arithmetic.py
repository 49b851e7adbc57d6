"""Arithmetic on two or more operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, bool_
from .._core.dispatch import apply, apply_into
from .._core.primitive import Params, Primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .comparison import where
from .creation import full
from .elementwise import binary, elementwise, numeric, only_float, operators, promoted, to_float
from .expose import Number, Operand, attach, common_dtype, method, method_only, operand, with_in_place

__all__ = [
    "add", "addcdiv", "addcmul", "div", "divide", "floor_divide", "fmod", "lerp", "mul", "multiply", "pow", "remainder",
    "sub", "subtract", "true_divide",
]  # fmt: skip
Call = tuple[Primitive, tuple[Any, ...], Params]


@elementwise()
def _add(x: Value, y: Value) -> Value:
    return x + y


_add.gradients(x=lambda grad: grad, y=lambda grad: grad)


def _without_bools(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    if any(item is bool or getattr(item, "dtype", None) is bool_ for item in inputs):
        raise NotImplementedError(f"{op} is not supported with a bool operand; to invert a mask, use ~mask")
    return promoted(op, inputs)


@elementwise(_without_bools)
def _sub(x: Value, y: Value) -> Value:
    return x - y


_sub.gradients(x=lambda grad: grad, y=lambda grad: -grad)


@elementwise()
def _mul(x: Value, y: Value) -> Value:
    return x * y


_mul.gradients(x=lambda grad, y: grad * y, y=lambda grad, x: grad * x)
binary(_mul, "The product, element by element.", "mul")


def _operands(op: str, input: Operand, other: Operand) -> tuple[Any, Any]:
    """Of two numbers, the first becomes a tensor."""
    x, y = operand(op, input), operand(op, other)
    if isinstance(x, Tensor) or isinstance(y, Tensor):
        return x, y
    return full((), x, dtype=common_dtype(x, y)), y


def mul(input: Operand, other: Operand) -> Tensor:
    """The product, element by element."""
    return apply(_mul, _operands("mul", input, other))


multiply = mul


def _sum_call(primitive: Primitive, input: Operand, other: Operand, alpha: Number) -> Call:
    x, y = _operands(primitive.name, input, other)
    if alpha != 1:
        alpha = operand(primitive.name, alpha)
        dtype = common_dtype(x, y)
        if isinstance(alpha, float) and not dtype._inexact:
            raise RuntimeError(f"{primitive.name}: alpha must be an integer for {dtype} tensors, not {alpha}")
        y = (y.to(dtype) if isinstance(y, Tensor) and y.ndim else y) * (bool(alpha) if dtype is bool_ else alpha)
    return primitive, (x, y), ()


@method_only
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    return apply(*_sum_call(_add, input, other, alpha))


@method_only
def add_(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    return apply_into(*_sum_call(_add, input, other, alpha), input)


@method_only
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`."""
    return apply(*_sum_call(_sub, input, other, alpha))


@method_only
def sub_(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    return apply_into(*_sum_call(_sub, input, other, alpha), input)


subtract = sub
operators("add", _add, add_)
operators("sub", _sub, sub_)


@elementwise(to_float)
def _div(x: Value, y: Value) -> Value:
    return x / y


_div.gradients(x=lambda grad, y: grad / y, y=lambda grad, x, y: -grad * (x / y / y))


def _rounded_division(x: Value, y: Value, *, floor: bool, quotient: bool) -> Value:
    """The quotient rounded down or toward zero, or the remainder that goes with it."""
    if x.dtype.is_floating_point:
        if quotient and not floor:
            return kl.trunc(x / y)
        rest = kl.fmod(x, y)
        whole = kl.where(y == 0, x / y, kl.copysign(kl.rint((x - rest) / y), x / y))
    else:
        kl.check(y != 0)
        # The lowest integer divided by -1 would trap.
        negates = y == -1 if x.dtype.is_signed else False
        divisor = kl.where(negates, 1, y)
        whole, rest = kl.where(negates, -x, x // divisor), x % divisor
    if not floor:
        return whole if quotient else rest
    overshot = (rest != 0) & ((rest < 0) != (y < 0)) & ~kl.isnan(rest)
    return kl.where(overshot, whole - 1, whole) if quotient else kl.where(overshot, rest + y, rest)


def _division_by_zero(*_: int) -> Exception:
    return RuntimeError("ZeroDivisionError: integer division or remainder by zero")


_float_division = elementwise(numeric, name="rounded_division")(_rounded_division)
_integer_division = elementwise(numeric, name="integer_division", complaint=_division_by_zero)(_rounded_division)
_float_division.gradients(
    x=lambda grad, quotient: grad.new_zeros(grad.shape) if quotient else grad,
    y=lambda grad, x, y, floor, quotient: (
        grad.new_zeros(grad.shape) if quotient else -grad * div(x, y, rounding_mode="floor" if floor else "trunc")
    ),
)


def _division_call(op: str, input: Operand, other: Operand, mode: str | None, quotient: bool = True) -> Call:
    operands = _operands(op, input, other)
    if mode is None:
        return _div, operands, ()
    if mode not in ("floor", "trunc"):
        raise RuntimeError(f"{op}: rounding_mode must be None, 'trunc' or 'floor', not {mode!r}")
    floats = any(item.is_floating_point() if isinstance(item, Tensor) else type(item) is float for item in operands)
    return (
        _float_division if floats else _integer_division,
        operands,
        (("floor", mode == "floor"), ("quotient", quotient)),
    )


@method_only
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """True division, or division rounded by "floor" or "trunc"."""
    return apply(*_division_call("div", input, other, rounding_mode))


@method_only
def div_(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    return apply_into(*_division_call("div", input, other, rounding_mode), input)


@method_only
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """The quotient, rounded down."""
    return div(input, other, rounding_mode="floor")


@method_only
def floor_divide_(input: Tensor, other: Operand) -> Tensor:
    return div_(input, other, rounding_mode="floor")


@method_only
def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder with the divisor's sign, like Python's `%`."""
    return apply(*_division_call("remainder", input, other, "floor", quotient=False))


@method_only
def remainder_(input: Tensor, other: Operand) -> Tensor:
    return apply_into(*_division_call("remainder", input, other, "floor", quotient=False), input)


@with_in_place
@method_only
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder with the dividend's sign, like C's `fmod`."""
    return apply(*_division_call("fmod", input, other, "trunc", quotient=False))


divide = true_divide = attach(div, "divide", "true_divide")
operators("truediv", _div, div_)
operators("floordiv", floor_divide, floor_divide_)
operators("mod", remainder, remainder_)

_SIMPLE_POWERS: dict[float, Any] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: kl.sqrt,
    -0.5: lambda x: 1 / kl.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@elementwise()
def _pow(x: Value, y: Value, *, simple: float | None) -> Value:
    if x.dtype is bool_:
        return x | ~y
    if simple is not None:
        return _SIMPLE_POWERS[simple](x)
    if x.dtype.is_floating_point:
        return kl.power(x, y)
    inverse = kl.where(abs(x) == 1, kl.where((y & 1) == 1, x, 1), 0)
    return kl.where(y < 0, inverse, kl.integer_power(x, kl.maximum(y, 0)))


def _pow_gradient_of_base(grad: Tensor, x: Tensor, y: Any) -> Tensor:
    if isinstance(y, Tensor):
        y = y.to(grad.dtype)
        return where(y == 0, 0, grad * (y * x ** (y - 1)))
    return grad * (y * x ** (y - 1)) if y else grad.new_zeros(grad.shape)


def _pow_gradient_of_exponent(grad: Tensor, x: Any, y: Tensor, out: Tensor) -> Tensor:
    x = x.to(grad.dtype) if isinstance(x, Tensor) else grad.new_full((), x)
    return grad * where((x == 0) & (y.real >= 0), 0, out * x.log())


_pow.gradients(x=_pow_gradient_of_base, y=_pow_gradient_of_exponent)


def _pow_call(input: Operand, exponent: Operand) -> Call:
    x, y = operand("pow", input), operand("pow", exponent)
    if type(y) is int and y < 0 and isinstance(x, Tensor) and not x.dtype._inexact:
        raise RuntimeError(f"pow: integers to negative integer powers are not allowed ({x.dtype} to {y})")
    simple = not isinstance(y, Tensor) and y in _SIMPLE_POWERS
    return _pow, (x, y), (("simple", float(y) if simple else None),)


@method_only
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input` to the power `exponent`."""
    return apply(*_pow_call(input, exponent))


@method_only
def pow_(input: Tensor, exponent: Operand) -> Tensor:
    return apply_into(*_pow_call(input, exponent), input)


operators("pow", pow, pow_)


@elementwise(only_float)
def _lerp(start: Value, end: Value, weight: Value) -> Value:
    """Measured from the nearer end, so that weights of 0 and 1 are exact."""
    near_start = abs(weight) < 0.5
    return kl.fma(kl.where(near_start, weight, weight - 1), end - start, kl.where(near_start, start, end))


_lerp.gradients(
    start=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, start, end: grad * (end - start),
)


@method
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    if input._layout.dtype.is_complex:
        return input + weight * (end - input)
    return apply(_lerp, (input, end, operand("lerp", weight)))


@method_only
def lerp_(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    if input._layout.dtype.is_complex:
        return add_(input, weight * (end - input))
    return apply_into(_lerp, (input, end, operand("lerp", weight)), (), input)


def _add_combined(combine: Any, input: Tensor, x: Tensor, y: Tensor, value: Number, in_place: bool = False) -> Tensor:
    """In half precision, a product or a quotient may overflow before `value` has scaled it."""
    if not (isinstance(x, Tensor) and dtypes.is_half(x.dtype) and x.dtype is input.dtype is getattr(y, "dtype", None)):
        return (add_ if in_place else add)(input, combine(x, y), alpha=value)
    wide = combine(x.float(), y.float())
    return add_(input, wide, alpha=value) if in_place else add(input.float(), wide, alpha=value).to(input.dtype)


@method
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _add_combined(mul, input, tensor1, tensor2, value)


@method_only
def addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    return _add_combined(mul, input, tensor1, tensor2, value, in_place=True)


@method
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _add_combined(div, input, tensor1, tensor2, value)


@method_only
def addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    return _add_combined(div, input, tensor1, tensor2, value, in_place=True)
