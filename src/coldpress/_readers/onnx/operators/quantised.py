"""Quantised operators. Products of integers are summed in floats wide enough to be exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import coldpress as cp

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...graph import Node
from ...layers import dequantize, quantize
from ...table import Frozen, Value, as_array, as_tensor
from ..tensors import is_foreign, numpy_type, tensor_type, widened
from ._table import OPERATORS, operator
from .layers import convolve, known_padding
from .pointwise import narrowed

_EXACT_TERMS = (1 << 24) // (255 * 255)  # so many products of bytes add up exactly in float32


def _number(value: Value) -> Tensor:
    return as_tensor(value if isinstance(value, Tensor) else widened(np.asarray(value)))


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, shaped to go with `x`."""
    if setting.numel() == 1:
        return setting.reshape(())
    if block_size:
        return setting.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return setting.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantise(
    x: Tensor,
    scale: Frozen,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    kind = numpy_type(output_dtype or 2) if zero is None else zero.dtype
    if precision:
        x, scale = x.to(tensor_type(precision)), scale.to(tensor_type(precision))
    scale, offset = (
        _spread(scale, x, axis, block_size),
        0 if zero is None else _spread(_number(zero), x, axis, block_size),
    )
    if not is_foreign(kind):
        dtype = kind if isinstance(kind, dtypes.DType) else dtypes.from_numpy(kind)
        return quantize((x / scale).float(), 1, offset if zero is None else as_tensor(offset).float(), dtype)
    if "int" not in kind.name:
        return narrowed(as_array((x / scale).float() + offset), kind, saturate)
    bits = int(kind.name[-1])
    low = 0 if kind.name[0] == "u" else -(1 << bits - 1)
    return narrowed(as_array(((x / scale).round() + offset).clamp(low, low + (1 << bits) - 1).float()), kind, saturate)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantise(
    x: Value, scale: Frozen, zero: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    x = _number(x)
    offset = 0 if zero is None else _spread(_number(zero), x, axis, block_size).float()
    result = dequantize(x, _spread(scale, x, axis, block_size), offset)
    return result.to(tensor_type(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def _quantise_to_fit(x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = cp.where(high > low, high - low, 255.0) / 255
    zero = (-low / scale).clamp(0, 255).round()
    return quantize(x, scale, zero, cp.uint8), scale, zero.to(cp.uint8)


def _centred(x: Tensor, zero: Tensor | None, axis: int, terms: int) -> Tensor:
    x = x.float() if terms <= _EXACT_TERMS else x.double()
    return x if zero is None else x - (zero if zero.ndim > 1 else _spread(zero, x, axis))


@operator("MatMulInteger")
def _multiply(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return (_centred(a, a_zero, -2, a.shape[-1]) @ _centred(b, b_zero, -1, a.shape[-1])).int()


def _as_convolution(node: Node) -> str:
    known = OPERATORS.entries["Conv"].keywords | OPERATORS.ignored
    return ", ".join(sorted(node.attributes.keys() - known)) or known_padding(node)


@operator("ConvInteger", check=_as_convolution)
def _convolve(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    opset: int,
    **how: Any,
) -> Tensor:
    terms = math.prod(weight.shape[1:])
    return convolve(_centred(x, x_zero, 1, terms), _centred(weight, weight_zero, 0, terms), **how).round().int()


def _requantised(total: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return quantize(total.float() * scale, 1, zero.float(), zero.dtype)


@operator("QLinearMatMul")
def _linear_multiply(
    a: Tensor, a_scale: Frozen, a_zero: Tensor, b: Tensor, b_scale: Frozen, b_zero: Tensor, scale: Frozen, zero: Tensor
) -> Tensor:
    rows = a_scale if a_scale.ndim > 1 else _spread(a_scale, a, -2)
    return _requantised(_multiply(a, b, a_zero, b_zero), rows.float() * b_scale.float() / scale.float(), zero)


@operator("QLinearConv", check=_as_convolution)
def _linear_convolve(
    x: Tensor,
    x_scale: Frozen,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Frozen,
    weight_zero: Tensor,
    scale: Frozen,
    zero: Tensor,
    bias: Tensor | None = None,
    **how: Any,
) -> Tensor:
    total = _convolve(x, weight, x_zero, weight_zero, **how)
    total = total if bias is None else total + _spread(bias, total, 1)
    return _requantised(total, x_scale * _spread(weight_scale, total, 1) / scale, zero)


# ONNX Runtime's quantiser writes the rest into otherwise standard models.


def _pointwise(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def combine(
        a: Tensor,
        a_scale: Frozen,
        a_zero: Tensor,
        b: Tensor,
        b_scale: Frozen,
        b_zero: Tensor,
        scale: Frozen,
        zero: Tensor,
    ) -> Tensor:
        result = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return quantize(result, scale, zero, a.dtype)

    return combine


operator("com.microsoft.QLinearAdd")(_pointwise(cp.add))
operator("com.microsoft.QLinearMul")(_pointwise(cp.mul))


@operator("com.microsoft.QLinearGlobalAveragePool")
def _pool(x: Tensor, x_scale: Frozen, x_zero: Tensor, scale: Frozen, zero: Tensor, *, channels_last: int = 0) -> Tensor:
    space = [axis - channels_last for axis in range(2, x.ndim)]
    return quantize(dequantize(x, x_scale, x_zero).mean(space, True), scale, zero, x.dtype)


@operator("com.microsoft.QLinearConcat")
def _concatenate(scale: Frozen, zero: Tensor, *parts: Frozen, axis: int) -> Tensor:
    values = [dequantize(*parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return quantize(cp.cat(values, axis), scale, zero, zero.dtype)


@operator("com.microsoft.QGemm")
def _gemm(
    a: Tensor,
    a_scale: Frozen,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Frozen,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Frozen | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    total = _multiply(a.t() if transA else a, b.t() if transB else b, a_zero, b_zero)
    total, factor = total if bias is None else total + bias, a_scale * b_scale * alpha
    return total * factor if scale is None or zero is None else _requantised(total, factor / scale, zero)
