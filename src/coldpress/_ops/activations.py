"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import fitted
from .._base.sizes import dimension
from .._core.dispatch import apply, apply_into, call
from .._core.primitive import Primitive
from .._core.state import thread
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .._kernel.maths import logistic_gate, normal_distribution
from .comparison import where
from .elementwise import elementwise, numeric, only_float, unary
from .expose import method, named, on_tensor, require_float, require_same_dtype, require_tensor

__all__ = [
    "celu", "celu_", "hardshrink", "prelu", "relu", "relu_", "rrelu", "rrelu_", "selu", "selu_", "threshold",
    "threshold_",
]  # fmt: skip
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activate(primitive: Primitive, input: Tensor, inplace: bool, *settings: float) -> Tensor:
    if settings and not input._layout.dtype._inexact:
        for setting in settings:  # or it would wrap round
            fitted(primitive.name, setting, input._layout.dtype)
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


_leaky_relu.gradients(
    x=lambda grad, x, slope: where(x > 0, grad, grad * slope), slope=lambda grad, x: where(x > 0, 0, grad * x)
)


@on_tensor
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _activate(_leaky_relu, input, inplace, negative_slope)


@method
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with learned slopes: one for all, or one for each channel of (N, C, *)."""
    require_same_dtype("prelu", input=input, weight=require_tensor("prelu", "weight", weight))
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(f"prelu: input {tuple(input.shape)} needs 1 or {channels} slopes, not {tuple(weight.shape)}")
    shape = () if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2))
    return apply(_leaky_relu, (input, weight.reshape(shape)))


@on_tensor
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Any = None,
) -> Tensor:
    """`leaky_relu` with slopes drawn from `lower` to `upper` while training, and otherwise with their mean."""
    if not -math.inf < lower <= upper < math.inf:
        raise RuntimeError(f"rrelu: lower {lower} and upper {upper} must be finite and in order")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    inputs = (input, input.new_empty(input.shape).uniform_(lower, upper, generator=generator))
    return apply_into(_leaky_relu, inputs, (), input) if inplace else apply(_leaky_relu, inputs)


def _as_the_input(op: str, inputs: Any) -> Any:
    return numeric(op, inputs[:1])


@elementwise(_as_the_input)
def _threshold(x: Value, limit: Value, value: Value) -> Value:
    return kl.where(x <= limit, value, x)


_threshold.gradients(x=lambda grad, x, limit: where(x <= limit, 0, grad))


@on_tensor
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    return _activate(_threshold, input, inplace, threshold, value)


@elementwise(_as_the_input)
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
def _elu(x: Value, alpha: Value, scale: Value, rate: Value) -> Value:
    return scale * kl.where(x > 0, x, alpha * kl.expm1(x * rate))


_elu.gradients(
    x=lambda grad, x, alpha, scale, rate: (
        grad * where(x > 0, scale, (x.clamp(max=0) * rate).exp() * (alpha * scale * rate))
    )
)


@on_tensor
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _activate(_elu, input, inplace, alpha, 1, 1)


@on_tensor
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a standard normal input's mean and variance."""
    return _activate(_elu, input, inplace, SELU_ALPHA, SELU_SCALE, 1)


@on_tensor
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu: alpha must not be 0")
    return _activate(_elu, input, inplace, alpha, 1, 1 / alpha)


@elementwise(only_float)
def _silu(x: Value) -> Value:
    return x * logistic_gate(x)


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
    return x * (normal_distribution(x)[0] if exact else logistic_gate(2 * _gelu_argument(x)))


@elementwise(only_float)
def _gelu_backward(grad: Value, x: Value, *, exact: bool) -> Value:
    if exact:
        share, slope = normal_distribution(x)
    else:
        share = logistic_gate(2 * _gelu_argument(x))
        slope = share * (1 - share) * (2 * _GELU_SCALE) * (1 + 3 * _GELU_CUBIC * x * x)
    return grad * kl.fma(x, slope, share)


def _gelu_gradient(grad: Tensor, x: Tensor, exact: bool) -> Tensor:
    if not thread.grad_enabled:
        return call(_gelu_backward, grad, x, exact=exact)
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


def _ramp(x: Value) -> Value:
    return kl.minimum(kl.maximum(x + 3, 0), 6)


@elementwise(only_float)
def _hardsigmoid(x: Value) -> Value:
    return _ramp(x) / 6


_hardsigmoid.gradients(x=lambda grad, x: where(abs(x) < 3, grad / 6, 0))


@on_tensor
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return _activate(_hardsigmoid, input, inplace)


@elementwise(only_float)
def _hardswish(x: Value) -> Value:
    return x * _ramp(x) / 6


_hardswish.gradients(x=lambda grad, x: where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad)))


@on_tensor
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _activate(_hardswish, input, inplace)


@elementwise(only_float)
def _mish(x: Value) -> Value:
    return x * kl.tanh(kl.log1p(kl.exp(x)))


def _mish_gradient(grad: Tensor, x: Tensor) -> Tensor:
    gate = softplus(x).tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


_mish.gradients(x=_mish_gradient)


@on_tensor
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _activate(_mish, input, inplace)


@elementwise(only_float)
def _shrink(x: Value, radius: Value, step: Value) -> Value:
    return kl.where(abs(x) <= radius, 0, x - kl.where(x < 0, -step, step))


_shrink.gradients(x=lambda grad, x, radius: where(abs(x) <= radius, 0, grad))


@method
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, with zeros where it is within `lambd` of zero."""
    return _activate(_shrink, input, False, lambd, 0)


@on_tensor
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved `lambd` toward zero but not past it."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but is {lambd}")
    return _activate(_shrink, input, False, lambd, lambd)


@on_tensor
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - input.tanh()


@on_tensor
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`."""
    return input / (abs(input) + 1)


@on_tensor
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `input` along `dim`, times the sigmoid of the second."""
    require_float("glu", input.dtype)
    if not input.ndim or input.shape[dimension("glu", dim, input.ndim)] % 2:
        raise RuntimeError(f"glu: shape {tuple(input.shape)} cannot be halved along dimension {dim}")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _overwriting(name: str, function: Any) -> Any:
    def overwrite(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input, *args, **kwargs, inplace=True)

    return named(overwrite, f"{name}_", f"`{name}`, in place.")


relu_, leaky_relu_ = _overwriting("relu", functional_relu), _overwriting("leaky_relu", leaky_relu)
elu_, selu_, celu_ = _overwriting("elu", elu), _overwriting("selu", selu), _overwriting("celu", celu)
rrelu_, hardtanh_ = _overwriting("rrelu", rrelu), _overwriting("hardtanh", hardtanh)
threshold_ = _overwriting("threshold", threshold)
