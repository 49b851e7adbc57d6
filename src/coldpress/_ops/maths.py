"""Functions of one operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.dtypes import bool_
from .._base.sizes import integer
from .._core.dispatch import call
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .elementwise import Elementwise, Promotion, elementwise, numeric, promoted, to_float, unary
from .expose import attach, method, require_float, with_in_place

__all__ = [
    "abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "log2", "log10", "neg", "negative",
    "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "square", "tan", "tanh", "trunc",
]  # fmt: skip


def function_of_one(
    name: str, body: Callable[[Value], Any], gradient: Callable[..., Tensor], doc: str, promotion: Promotion = to_float
) -> Callable[[Tensor], Tensor]:
    primitive = Elementwise(body, promotion, name=name)
    primitive.gradients(x=gradient)
    return unary(primitive, doc)


def no_gradient(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


def _sign(x: Value) -> Value:
    return x if x.dtype is bool_ else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


neg = negative = function_of_one("neg", lambda x: -x, lambda grad: -grad, "`-input`.", numeric)
abs = function_of_one("abs", lambda x: x.__abs__(), lambda grad, x: grad * x.sgn(), "The magnitude.", numeric)
sign = function_of_one("sign", _sign, no_gradient, "-1, 0 or 1; 0 for NaN.", promoted)
floor = function_of_one("floor", kl.floor, no_gradient, "Rounded down.", numeric)
ceil = function_of_one("ceil", kl.ceil, no_gradient, "Rounded up.", numeric)
trunc = function_of_one("trunc", kl.trunc, no_gradient, "Rounded toward zero.", numeric)
reciprocal = function_of_one("reciprocal", lambda x: 1 / x, lambda grad, out: -grad * (out * out), "`1 / input`.")
sqrt = function_of_one("sqrt", kl.sqrt, lambda grad, out: grad / (2 * out), "The square root.")
rsqrt = function_of_one("rsqrt", lambda x: 1 / kl.sqrt(x), lambda grad, out: -0.5 * grad * out**3, "`1 / sqrt(input)`.")
exp = function_of_one("exp", kl.exp, lambda grad, out: grad * out, "e to the power `input`.")
expm1 = function_of_one("expm1", kl.expm1, lambda grad, out: grad * (out + 1), "`exp(input) - 1`, accurate near 0.")
log = function_of_one("log", kl.log, lambda grad, x: grad / x, "The natural logarithm.")
log1p = function_of_one("log1p", kl.log1p, lambda grad, x: grad / (x + 1), "`log(1 + input)`, accurate near 0.")
log2 = function_of_one("log2", kl.log2, lambda grad, x: grad / (x * math.log(2)), "The logarithm to base 2.")
log10 = function_of_one(
    "log10", lambda x: kl.log(x) / math.log(10), lambda grad, x: grad / (x * math.log(10)), "The logarithm to base 10."
)
sin = function_of_one("sin", kl.sin, lambda grad, x: grad * x.cos(), "The sine.")
cos = function_of_one("cos", kl.cos, lambda grad, x: grad * -x.sin(), "The cosine.")
tan = function_of_one("tan", lambda x: kl.sin(x) / kl.cos(x), lambda grad, out: grad * (1 + out * out), "The tangent.")
tanh = function_of_one("tanh", kl.tanh, lambda grad, out: grad * (1 - out * out), "The hyperbolic tangent.")
sigmoid = function_of_one("sigmoid", kl.sigmoid, lambda grad, out: grad * (1 - out) * out, "`1 / (1 + exp(-input))`.")
erf = function_of_one(
    "erf", kl.erf, lambda grad, x: 2 / math.sqrt(math.pi) * (-x * x).exp() * grad, "The error function."
)

attach(neg, "__neg__")
attach(abs, "__abs__")


@elementwise(numeric)
def _round(x: Value, *, decimals: int) -> Value:
    if not decimals:
        return kl.rint(x)
    scale = 10.0 ** min(max(decimals, -decimals), 308)
    return kl.rint(x * scale) / scale if decimals > 0 else kl.rint(x / scale) * scale


_round.gradients(x=no_gradient)


@with_in_place
@method
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounded to the nearest multiple of `10**-decimals`; ties go to the even one."""
    if decimals:
        require_float("round", input.dtype)
    return call(_round, input, decimals=integer("round", "decimals", decimals))


@with_in_place
@method
def square(input: Tensor) -> Tensor:
    return input**2


def _positive(input: Tensor) -> Tensor:
    return input


attach(_positive, "__pos__")
