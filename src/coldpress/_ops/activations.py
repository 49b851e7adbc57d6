"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from .._core.dispatch import apply, apply_into, call
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .comparison import where
from .elementwise import elementwise, numeric, only_float, unary
from .expose import on_tensor

__all__ = ["relu"]


def _activate(primitive: Primitive, input: Tensor, inplace: bool, *settings: float) -> Tensor:
    inputs = (input, *map(float, settings))
    return apply_into(primitive, inputs, (), input) if inplace else apply(primitive, inputs)


@elementwise(numeric)
def _relu(x: Value) -> Value:
    return kl.where(x < 0, 0, x)


@elementwise()
def _where_positive(incoming: Value, gate: Value) -> Value:
    return kl.where(gate <= 0, 0, incoming)


_relu.gradients(x=lambda grad, out: apply(_where_positive, (grad, out)))
_where_positive.gradients(incoming=lambda grad, gate: apply(_where_positive, (grad, gate)))
relu = unary(_relu, "`max(input, 0)`.")


@on_tensor
def functional_relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return _activate(_relu, input, inplace)


@elementwise(only_float)
def _leaky_relu(x: Value, slope: Value) -> Value:
    return kl.where(x > 0, x, x * slope)


_leaky_relu.gradients(x=lambda grad, x, slope: where(x > 0, grad, grad * slope))


@on_tensor
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _activate(_leaky_relu, input, inplace, negative_slope)


@elementwise(lambda op, inputs: numeric(op, inputs[:1]))
def _hardtanh(x: Value, low: Value, high: Value) -> Value:
    return kl.where(x < low, low, kl.where(x > high, high, x))


_hardtanh.gradients(x=lambda grad, out, low, high: where((out <= low) | (out >= high), 0, grad))


@on_tensor
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, brought within `min_val` and `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _activate(_hardtanh, input, inplace, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(input, 0), 6)`."""
    return hardtanh(input, 0.0, 6.0, inplace)


@elementwise(only_float)
def _elu(x: Value, alpha: Value) -> Value:
    return kl.where(x > 0, x, alpha * kl.expm1(x))


_elu.gradients(x=lambda grad, x, alpha: where(x > 0, grad, grad * alpha * x.clamp(max=0).exp()))


@on_tensor
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _activate(_elu, input, inplace, alpha)


@elementwise(only_float)
def _silu(x: Value) -> Value:
    return x * kl.sigmoid(x)


def _silu_gradient(grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


_silu.gradients(x=_silu_gradient)


@on_tensor
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _activate(_silu, input, inplace)


_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_argument(x: Any) -> Any:
    return _GELU_SCALE * (x + _GELU_CUBIC * (x * x * x))


@elementwise(only_float)
def _gelu(x: Value, *, exact: bool) -> Value:
    return 0.5 * x * (1 + (kl.erf(x * math.sqrt(0.5)) if exact else kl.tanh(_gelu_argument(x))))


def _gelu_gradient(grad: Tensor, x: Tensor, exact: bool) -> Tensor:
    if exact:
        curve, slope = (x * math.sqrt(0.5)).erf(), _GELU_SCALE * (-0.5 * x * x).exp()
    else:
        curve = _gelu_argument(x).tanh()
        slope = (1 - curve * curve) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
    return grad * 0.5 * (1 + curve + x * slope)


_gelu.gradients(x=_gelu_gradient)


@on_tensor
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`, or its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return call(_gelu, input, exact=approximate == "none")


@elementwise(only_float)
def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return kl.where(x * beta > threshold, x, kl.log1p(kl.exp(x * beta)) / beta)


_softplus.gradients(x=lambda grad, x, beta, threshold: where(x * beta > threshold, grad, grad * (x * beta).sigmoid()))


@on_tensor
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` passes `threshold`."""
    return _activate(_softplus, input, False, beta, threshold)


@elementwise(only_float)
def _logsigmoid(x: Value) -> Value:
    return kl.minimum(x, 0) - kl.log1p(kl.exp(-abs(x)))


_logsigmoid.gradients(x=lambda grad, x: grad * (-x).sigmoid())


@on_tensor
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, accurate far from zero."""
    return apply(_logsigmoid, (input,))
