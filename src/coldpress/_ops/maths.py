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


def _function(
    name: str, body: Callable[[Value], Any], gradient: Callable[..., Tensor], doc: str, promotion: Promotion = to_float
) -> Callable[[Tensor], Tensor]:
    primitive = Elementwise(body, promotion, name=name)
    primitive.gradients(x=gradient)
    return unary(primitive, doc)


def _flat(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


def _sign(x: Value) -> Value:
    return x if x.dtype is bool_ else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


neg = negative = _function("neg", lambda x: -x, lambda grad: -grad, "`-input`.", numeric)
abs = _function("abs", lambda x: x.__abs__(), lambda grad, x: grad * x.sgn(), "The magnitude.", numeric)
sign = _function("sign", _sign, _flat, "-1, 0 or 1; 0 for NaN.", promoted)
floor = _function("floor", kl.floor, _flat, "Rounded down.", numeric)
ceil = _function("ceil", kl.ceil, _flat, "Rounded up.", numeric)
trunc = _function("trunc", kl.trunc, _flat, "Rounded toward zero.", numeric)
reciprocal = _function("reciprocal", lambda x: 1 / x, lambda grad, out: -grad * (out * out), "`1 / input`.")
sqrt = _function("sqrt", kl.sqrt, lambda grad, out: grad / (2 * out), "The square root.")
rsqrt = _function("rsqrt", lambda x: 1 / kl.sqrt(x), lambda grad, out: -0.5 * grad * out**3, "`1 / sqrt(input)`.")
exp = _function("exp", kl.exp, lambda grad, out: grad * out, "e to the power `input`.")
expm1 = _function("expm1", kl.expm1, lambda grad, out: grad * (out + 1), "`exp(input) - 1`, accurate near 0.")
log = _function("log", kl.log, lambda grad, x: grad / x, "The natural logarithm.")
log1p = _function("log1p", kl.log1p, lambda grad, x: grad / (x + 1), "`log(1 + input)`, accurate near 0.")
log2 = _function("log2", kl.log2, lambda grad, x: grad / (x * math.log(2)), "The logarithm to base 2.")
log10 = _function(
    "log10", lambda x: kl.log(x) / math.log(10), lambda grad, x: grad / (x * math.log(10)), "The logarithm to base 10."
)
sin = _function("sin", kl.sin, lambda grad, x: grad * x.cos(), "The sine.")
cos = _function("cos", kl.cos, lambda grad, x: grad * -x.sin(), "The cosine.")
tan = _function("tan", lambda x: kl.sin(x) / kl.cos(x), lambda grad, out: grad * (1 + out * out), "The tangent.")
tanh = _function("tanh", kl.tanh, lambda grad, out: grad * (1 - out * out), "The hyperbolic tangent.")
sigmoid = _function("sigmoid", kl.sigmoid, lambda grad, out: grad * (1 - out) * out, "`1 / (1 + exp(-input))`.")
erf = _function("erf", kl.erf, lambda grad, x: 2 / math.sqrt(math.pi) * (-x * x).exp() * grad, "The error function.")

attach(neg, "__neg__")
attach(abs, "__abs__")


@elementwise(numeric)
def _round(x: Value, *, decimals: int) -> Value:
    if not decimals:
        return kl.rint(x)
    scale = 10.0 ** min(max(decimals, -decimals), 308)
    return kl.rint(x * scale) / scale if decimals > 0 else kl.rint(x / scale) * scale


_round.gradients(x=_flat)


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
