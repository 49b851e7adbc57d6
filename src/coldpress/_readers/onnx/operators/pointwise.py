"""Elementwise operators, conversion and random numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

import coldpress as cp

from ...._base import dtypes
from ...._core.tensor import Tensor
from ....nn import functional as F
from ...plain import divide
from ...table import Array, Value, as_array, as_tensor, only
from ..tensors import CODES, STRING, TYPES, is_foreign, numpy_type, tensor_type, widened
from ._table import operator

_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sigmoid Sin Sinh Tan Tanh"
_UNARY: dict[str, tuple[Any, Any]] = {
    **{name: (getattr(cp, name.lower()), None) for name in _SAME_NAME.split()},
    "Abs": (cp.abs, np.abs), "Ceil": (cp.ceil, np.ceil), "Floor": (cp.floor, np.floor), "Neg": (cp.neg, np.negative),
    "Not": (cp.logical_not, np.logical_not), "Round": (cp.round, np.round), "Sqrt": (cp.sqrt, np.sqrt),
    "Reciprocal": (cp.reciprocal, np.reciprocal), "Sign": (cp.sign, np.sign), "IsNaN": (cp.isnan, None),
    "BitwiseNot": (cp.bitwise_not, None), "Relu": (cp.relu, None), "HardSwish": (F.hardswish, None),
    "Mish": (F.mish, None), "Softplus": (F.softplus, None), "Softsign": (F.softsign, None),
}  # fmt: skip
_BINARY: dict[str, tuple[Any, Any]] = {
    "Add": (Tensor.add, np.add), "Sub": (Tensor.sub, np.subtract), "Mul": (Tensor.mul, np.multiply),
    "Equal": (cp.eq, np.equal), "Greater": (cp.gt, np.greater), "GreaterOrEqual": (cp.ge, np.greater_equal),
    "Less": (cp.lt, np.less), "LessOrEqual": (cp.le, np.less_equal), "And": (cp.logical_and, np.logical_and),
    "Or": (cp.logical_or, np.logical_or), "Xor": (cp.logical_xor, np.logical_xor),
    "BitwiseAnd": (cp.bitwise_and, None), "BitwiseOr": (cp.bitwise_or, None), "BitwiseXor": (cp.bitwise_xor, None),
}  # fmt: skip
_FOLDED: dict[str, tuple[Any, Any]] = {
    "Max": (cp.maximum, np.maximum), "Min": (cp.minimum, np.minimum), "Sum": (cp.add, np.add),
}  # fmt: skip


def _unary(function: Any) -> Any:
    return lambda x: function(x)


def _binary(function: Any) -> Any:
    return function and (lambda x, y: function(x, y))


def _folded(function: Any) -> Any:
    return lambda *inputs: functools.reduce(function, inputs)


for _table, _wrap in ((_UNARY, _unary), (_BINARY, _binary), (_FOLDED, _folded)):
    for _name, (_function, _host) in _table.items():
        operator(_name, host=_host and _wrap(_host))(_wrap(_function))

operator("Mean")(lambda *inputs: functools.reduce(cp.add, inputs) / len(inputs))
operator("Where", host=np.where)(lambda condition, x, y: cp.where(condition, x, y))
operator("Celu")(lambda x, *, alpha=1.0: F.celu(x, alpha))
operator("Elu")(lambda x, *, alpha=1.0: F.elu(x, alpha))
operator("Selu")(lambda x, *, alpha=1.67326319217681884765625, gamma=1.05070102214813232421875: F.elu(x, alpha) * gamma)
operator("LeakyRelu")(lambda x, *, alpha=0.01: F.leaky_relu(x, alpha))
operator("PRelu")(lambda x, slope: cp.where(x < 0, x * slope, x))
operator("ThresholdedRelu")(lambda x, *, alpha=1.0: F.threshold(x, alpha, 0.0))
operator("HardSigmoid")(lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1))
operator("Gelu", "com.microsoft.Gelu")(lambda x, *, approximate="none": F.gelu(x, approximate=approximate))
operator("Swish")(lambda x, *, alpha=1.0: F.silu(x) if alpha == 1 else x * (x * alpha).sigmoid())
operator("com.microsoft.QuickGelu")(lambda x, *, alpha=1.702: x * (x * alpha).sigmoid())
operator("com.microsoft.BiasGelu")(lambda x, bias: F.gelu(x + bias))
operator("com.microsoft.FastGelu")(lambda x, bias=None: F.gelu(x if bias is None else x + bias, approximate="tanh"))


def _host_divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return x / y
    if not y.all():
        raise ZeroDivisionError("integer division by zero")
    return (x - np.fmod(x, y)) // y


operator("Div", host=_host_divide)(divide)


@operator("Mod", host=lambda x, y, *, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y))
def _mod(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return x.fmod(y) if fmod else x.remainder(y)


@operator("Pow", host=lambda x, y: np.power(x, y).astype(x.dtype))
def _pow(x: Tensor, y: Value) -> Tensor:
    if not isinstance(y, Tensor) and not np.ndim(y):
        return (x ** np.asarray(y).item()).to(x.dtype)
    y = as_tensor(y)
    return (x ** (y if y.is_floating_point() else y.to(x.dtype))).to(x.dtype)


@operator("Clip")
def _clip(
    x: Tensor, low: Value = None, high: Value = None, *, min: float | None = None, max: float | None = None
) -> Tensor:
    bounds = [old if new is None else new for new, old in ((low, min), (high, max))]
    if any(isinstance(bound, Tensor) for bound in bounds):
        return x.clamp(*(None if bound is None else as_tensor(bound).reshape(()) for bound in bounds))
    return x if bounds == [None, None] else x.clamp(*(None if b is None else np.asarray(b).item() for b in bounds))


@operator("Shrink")
def _shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return cp.where(x < -lambd, x + bias, cp.where(x > lambd, x - bias, 0)).to(x.dtype)


@operator("IsInf")
def _is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("BitShift", check=only(direction=["LEFT", "RIGHT"]))
def _shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


def narrowed(x: Array, kind: np.dtype[Any], saturate: int) -> Array:
    """Round to a type that tensors lack."""
    x = widened(x)
    if "int" in kind.name:  # an integer wraps round; a float that does not fit is undefined, and gives 0
        whole = x.astype(np.int64)
        return np.where((x.dtype.kind in "biu") | (whole.astype(kind).astype(np.int64) == whole), whole, 0).astype(kind)
    if saturate and kind.name.startswith("float8"):
        limit = float(ml_dtypes.finfo(kind).max)
        x = x.astype(np.float64).clip(-limit, limit)
    return x.astype(kind)


def _power_of_two(x: Array, kind: np.dtype[Any], saturate: int, round_mode: str) -> Array:
    """The type that is only an exponent, from -127 to 127. Its last code is NaN."""
    fraction, exponent = np.frexp(np.abs(widened(x).astype(np.float64)))
    rises = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    code = np.where(fraction == 0, -1, np.where(np.isinf(fraction), 255, exponent + 126 + rises))
    code = code.clip(0, 254) if saturate else np.where((code < 0) | (code > 254), 255, code)
    return np.where(np.isnan(fraction), 255, code).astype(np.uint8).view(kind)


@operator("Cast", check=only(to=TYPES.keys() - {STRING}))
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    kind = numpy_type(to)
    if isinstance(x, Tensor) and not is_foreign(kind):
        return x.to(dtypes.from_numpy(kind))
    with np.errstate(all="ignore"):
        if kind.name == "float8_e8m0fnu":
            return _power_of_two(as_array(x), kind, saturate, round_mode)
        return narrowed(as_array(x), kind, saturate) if is_foreign(kind) else widened(as_array(x)).astype(kind)


@operator("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    kind = dtypes.to_numpy(like.dtype) if isinstance(like, Tensor) else like.dtype
    if CODES[kind.name] == STRING:
        raise NotImplementedError("casting to strings is not supported")
    return _cast(x, to=CODES[kind.name], saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def _reinterpret(x: Tensor, *, to: int) -> Tensor:
    return x.view(tensor_type(to))


def _like(x: Tensor, dtype: int | None) -> dtypes.DType:
    return x.dtype if dtype is None else tensor_type(dtype)


@operator("RandomNormal")
def _normal(*, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return cp.randn(shape, dtype=tensor_type(dtype)) * scale + mean


@operator("RandomUniform")
def _uniform(*, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0) -> Tensor:
    return cp.rand(shape, dtype=tensor_type(dtype)) * (high - low) + low


@operator("RandomNormalLike")
def _normal_like(x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return cp.randn(x.shape, dtype=_like(x, dtype)) * scale + mean


@operator("RandomUniformLike")
def _uniform_like(x: Tensor, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0) -> Tensor:
    return cp.rand(x.shape, dtype=_like(x, dtype)) * (high - low) + low


@operator("Bernoulli")
def _bernoulli(x: Tensor, *, dtype: int | None = None) -> Tensor:
    return cp.bernoulli(x).to(_like(x, dtype))


@operator("Multinomial")
def _multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1) -> Tensor:
    return cp.multinomial(x.softmax(-1), sample_size, True).to(tensor_type(dtype))
