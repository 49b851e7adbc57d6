"""Elementwise operators, reductions and products. Those that sizes pass through also run on the host."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import fft, linalg, special
from ...._core.tensor import Tensor
from ...._ops.complex_numbers import complex as complex_of
from ...._ops.creation import arange
from ...._ops.einsum import einsum
from ....nn import functional as F
from ...plain import divide, method, product_over, running
from ...table import Array, Frozen, Ints, only, words
from .table import OPERATORS, dtype_of

add = OPERATORS.add


def _binary(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: function(x, y)


def _host(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would turn a mixture of float32 and int32 into float64."""

    def run(*values: Any) -> Any:
        result = np.asarray(function(*values))
        widened = result.dtype == np.float64 and all(np.asarray(x).dtype != np.float64 for x in values)
        return result.astype(np.float32) if widened else result

    return run


for _name in words("""
    Acos Acosh Asin Asinh Atan Atanh Cos Cosh Digamma Erf Erfc Erfinv Exp Expm1 Lgamma Log Log1p Rsqrt Sigmoid Sin
    Sinh Tan Tanh Relu
"""):
    add(_name)(method(_name.lower()))
for _names, _method, _on_host in (
    ("Abs", "abs", np.abs),
    ("Ceil", "ceil", np.ceil),
    ("Floor", "floor", np.floor),
    ("Neg", "neg", np.negative),
    ("Round Rint", "round", np.round),
    ("Sign", "sign", np.sign),
    ("Sqrt", "sqrt", np.sqrt),
    ("Square", "square", np.square),
    ("Reciprocal Inv", "reciprocal", np.reciprocal),
    ("LogicalNot", "logical_not", np.logical_not),
    ("Invert", "bitwise_not", np.invert),
    ("IsNan", "isnan", np.isnan),
    ("IsInf", "isinf", np.isinf),
    ("IsFinite", "isfinite", np.isfinite),
    ("ComplexAbs", "abs", np.abs),
    ("Conj", "conj", np.conj),
    ("Angle", "angle", np.angle),
):
    add(*_names.split(), host=_host(_on_host))(method(_method))
for _names, _function in {
    "Add AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": operator.truediv,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Pow": operator.pow,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd BitwiseAnd": operator.and_,
    "LogicalOr BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "LeftShift": operator.lshift,
    "RightShift": operator.rshift,
}.items():
    add(*_names.split(), host=_host(_function))(_binary(_function))

add("Maximum", host=_host(np.maximum))(lambda x, y: x.maximum(y))
add("Minimum", host=_host(np.minimum))(lambda x, y: x.minimum(y))
add("Mod", "TruncateMod", host=np.fmod)(lambda x, y: x.fmod(y))
add("TruncateDiv", host=lambda x, y: (x - np.fmod(x, y)) // y)(lambda x, y: x.div(y, rounding_mode="trunc"))
add("SquaredDifference")(lambda x, y: (x - y).square())
add("Atan2")(lambda y, x: y.atan2(x))
add("DivNoNan")(lambda x, y: (x / y.where(y != 0, 1.0)).where(y != 0, 0.0))
add("MulNoNan")(lambda x, y: (x * y).where(y != 0, 0.0))
add("Xdivy")(lambda x, y: x / y.where(x != 0, 1.0))
add("Xlogy")(lambda x, y: x.xlogy(y))
add("Xlog1py")(lambda x, y: special.xlog1py(x, y))
add("ClipByValue", host=np.clip)(lambda x, low, high: x.clamp(low, high))
add("AddN", "AccumulateNV2", host=lambda *terms: sum(terms))(lambda *terms: functools.reduce(operator.add, terms))
add("Relu6")(lambda x: F.relu6(x))
add("Elu")(lambda x: F.elu(x))
add("Selu")(lambda x: F.selu(x))
add("Softplus")(lambda x: F.softplus(x))
add("Softsign")(lambda x: F.softsign(x))
add("LeakyRelu")(lambda x, *, alpha=0.2: F.leaky_relu(x, alpha))
add("Softmax")(lambda x: x.softmax(-1))
add("LogSoftmax")(lambda x: x.log_softmax(-1))
add("L2Loss")(lambda x: x.square().sum() / 2)
add("StopGradient", "PreventGradient", host=lambda x: x)(lambda x: x.detach())
add("Real")(lambda x: x.real)
add("Imag")(lambda x: x.imag)
add("Complex")(lambda real, imaginary: complex_of(real, imaginary))


add("Div", host=lambda x, y: x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y)(divide)


@add("Cast", host=lambda x, *, DstT, Truncate=False: np.asarray(x).astype(DstT), check=only(Truncate=(False,)))
def _cast(x: Tensor, *, DstT: Any, Truncate: bool = False) -> Tensor:
    return (x.real if x.is_complex() and np.dtype(DstT).kind != "c" else x).to(dtype_of(DstT))


@add("Bitcast")
def _bitcast(x: Tensor, *, type: Any) -> Tensor:
    ratio = x.itemsize / np.dtype(type).itemsize
    result = (x[..., None] if ratio > 1 else x).contiguous().view(dtype_of(type))
    return result[..., 0] if ratio < 1 else result


def _mean(x: Tensor, dims: Ints, keep: bool) -> Tensor:
    return (x if x.is_floating_point() or x.is_complex() else x.double()).mean(dims, keep)


def _reduction(name: str, function: Callable[[Tensor, Ints, bool], Tensor], on_host: Any) -> None:
    def host(x: Array, axes: Ints | None = None, *, keep_dims: bool = False) -> Array:
        return np.asarray(on_host(x, axes if axes is None else tuple(axes), keepdims=keep_dims), np.asarray(x).dtype)

    @add(name, host=host)
    def _(x: Tensor, axes: Ints | None = None, *, keep_dims: bool = False) -> Tensor:
        dims = range(x.ndim) if axes is None else {axis + x.ndim if axis < 0 else axis for axis in axes}
        return function(x, sorted(dims), keep_dims).to(x.dtype) if dims and x.ndim else x


_reduction("Sum", lambda x, dims, keep: x.sum(dims, keep), np.sum)
_reduction("Mean", _mean, np.mean)
_reduction("Prod", product_over, np.prod)
_reduction("Max", lambda x, dims, keep: x.amax(dims, keep), np.max)
_reduction("Min", lambda x, dims, keep: x.amin(dims, keep), np.min)
_reduction("All", lambda x, dims, keep: x.all(dims, keep), np.all)
_reduction("Any", lambda x, dims, keep: x.any(dims, keep), np.any)


@add("ArgMax")
def _argmax(x: Tensor, axis: Ints, *, output_type: Any = np.int64) -> Tensor:
    return x.argmax(axis[0]).to(dtype_of(output_type))


@add("ArgMin")
def _argmin(x: Tensor, axis: Ints, *, output_type: Any = np.int64) -> Tensor:
    return x.argmin(axis[0]).to(dtype_of(output_type))


def _scan(name: str, scan: Callable[[Tensor, int], Tensor], neutral: float) -> None:
    @add(name)
    def _(x: Tensor, axis: Ints, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        (dim,) = axis
        return running(scan, neutral, x, dim, exclusive=exclusive, reverse=reverse)


_scan("Cumsum", Tensor.cumsum, 0)
_scan("Cumprod", Tensor.cumprod, 1)
_scan("CumulativeLogsumexp", Tensor.logcumsumexp, -np.inf)


@add("MatMul")
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@add("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return (a.mH if adj_x else a) @ (b.mH if adj_y else b)


add("Einsum")(lambda *operands, equation: einsum(equation, *operands))
add("MatrixInverse")(lambda x, *, adjoint=False: linalg.inv(x.mH if adjoint else x))
add("MatrixSolve")(lambda a, b, *, adjoint=False: linalg.solve(a.mH if adjoint else a, b))
add("MatrixDeterminant")(lambda x: linalg.det(x))
add("Cholesky")(lambda x: linalg.cholesky(x))
add("Cross")(lambda x, y: linalg.cross(x, y))


def _transforms(suffix: str, rank: int) -> None:
    dims = list(range(-rank, 0))
    add(f"FFT{suffix}")(lambda x: fft.fftn(x, dim=dims))
    add(f"IFFT{suffix}")(lambda x: fft.ifftn(x, dim=dims))

    @add(f"RFFT{suffix}")
    def _forward(x: Tensor, lengths: Ints) -> Tensor:
        return fft.rfftn(x, lengths, dims)

    @add(f"IRFFT{suffix}")
    def _inverse(x: Tensor, lengths: Ints) -> Tensor:
        return fft.irfftn(x, lengths, dims)


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    _transforms(_suffix, _rank)


@add("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return -(labels * logits.log_softmax(-1)).sum(-1), logits.softmax(-1) - labels


@add("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return _cross_entropy(logits, (labels[:, None] == arange(logits.shape[1])).to(logits.dtype))


def round_to_grid(x: Tensor, step: Any, low: Any, high: Any) -> Tensor:
    """To the nearest multiple of `step` from `low` to `high`. Within that range, the gradient passes unchanged."""
    x = x.clamp(low, high)
    rounded = (x.detach() / step + 0.5).floor() * step
    return rounded + (x - x.detach()) if x.requires_grad else rounded


@add("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(x: Tensor, low: Frozen, high: Frozen, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    """The range is moved so that 0 is one of its levels."""
    levels = (1 << min(num_bits, 16)) - 1 - narrow_range
    step = ((high - low) / levels).clamp(min=1e-30)
    below = (0.5 - low / step).floor().clamp(0, levels)
    return round_to_grid(x, step, -below * step, (levels - below) * step)


@add("FakeQuantWithMinMaxArgs")
def _fake_quantize_fixed(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    return _fake_quantize(x, x.new_full((), min), x.new_full((), max), num_bits=num_bits, narrow_range=narrow_range)


@add("Dequantize", check=only(mode=("MIN_COMBINED", "MIN_FIRST", "SCALED"), axis=(-1,)))
def _dequantize(
    x: Tensor,
    low: Frozen,
    high: Frozen,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: Any = np.float32,
) -> Tensor:
    bounds = np.iinfo(str(x.dtype).rpartition(".")[2])
    step = (high - low) / (bounds.max - bounds.min)
    if mode == "SCALED":
        step = (high / bounds.max).maximum(low / (bounds.min + narrow_range)) if bounds.min else high / bounds.max
        return (x.float() * step).to(dtype_of(dtype))
    if mode == "MIN_FIRST":
        low = low.where(step == 0, (low / step).round() * step)
    return ((x.float() - bounds.min) * step + low).to(dtype_of(dtype))
