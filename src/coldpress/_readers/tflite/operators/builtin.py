"""The built-in operators. A kernel is (outputs, height, width, channels), and `padding` is 0 for SAME."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ....nn import functional as F
from ... import layers, windows
from ...table import Array, Ints, Operators, Value, only
from ...tensorflow.operators import OPERATORS as TENSORFLOW
from ...tensorflow.operators.arithmetic import round_to_grid
from ...tensorflow.operators.indexing import gather
from ...tensorflow.operators.networks import filters_of, spread
from ...tensorflow.operators.shapes import mirror_pad
from ...tensorflow.operators.table import dtype_of
from ...windows import as_given, channels_first
from ..schema import NAMES

OPERATORS = Operators(TENSORFLOW.ignored)
add = OPERATORS.add
PADDINGS = ("same_upper", "valid")
_RENAMED = {
    "LOGISTIC": "Sigmoid", "LOCAL_RESPONSE_NORMALIZATION": "LRN", "REDUCE_PROD": "Prod", "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min", "REDUCE_ANY": "Any", "REDUCE_ALL": "All", "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "QUANTIZE": "Identity",
}  # fmt: skip
_BY_LETTERS = {name.upper(): name for name in TENSORFLOW.entries}
for _name in NAMES:
    if _same := _RENAMED.get(_name) or _BY_LETTERS.get(_name.replace("_", "")):
        OPERATORS.entries[_name] = TENSORFLOW.entries[_same]
OPERATORS.entries |= {f"Flex{name}": entry for name, entry in TENSORFLOW.entries.items()}


def _tensorflow(name: str) -> Callable[..., Any]:
    return TENSORFLOW.entries[name].function


@add("FromGrid")
def _from_grid(x: Tensor, *, scale: float, zero_point: int, dtype: Any) -> Tensor:
    return layers.dequantize(x, scale, zero_point)


@add("ToGrid")
def _to_grid(x: Tensor, *, scale: float, zero_point: int, dtype: Any) -> Tensor:
    return layers.quantize(x.detach(), scale, zero_point, dtype_of(dtype))


@add("OnGrid")
def _on_grid(x: Tensor, *, scale: float, zero_point: int, dtype: Any, rounded: bool) -> Tensor:
    """The range is kept even without rounding, since a converter leaves out a ReLU that the range implies."""
    low, high = ((bound - zero_point) * scale for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return round_to_grid(x, scale, low, high) if rounded else x.clamp(low, high)


add("RELU_N1_TO_1")(lambda x: x.clamp(-1, 1))
add("RELU_0_TO_1")(lambda x: x.clamp(0, 1))
add("HARD_SWISH")(lambda x: F.hardswish(x))
add("GELU")(lambda x, *, approximate: F.gelu(x, "tanh" if approximate else "none"))
add("PRELU")(lambda x, slopes: x.where(x >= 0, x * slopes))
add("SOFTMAX")(lambda x, *, beta: (x if beta == 1 else x * beta).softmax(-1))
add("L2_NORMALIZATION")(lambda x: F.normalize(x, dim=-1, eps=1e-6))
add("EMBEDDING_LOOKUP")(lambda ids, table: gather(table, ids))


@add("STABLEHLO_COMPOSITE")
def _composite(*inputs: Value, body: Any) -> tuple[Value, ...]:
    return tuple(body(*inputs))


def _convolve(x: Tensor, filters: Tensor, bias: Tensor | None, padding: int, **sizes: int) -> Tensor:
    stride, dilation = ([sizes[f"{name}_{axis}"] for axis in "dhw"[5 - x.ndim :]] for name in ("stride", "dilation"))
    groups = max(x.shape[-1] // filters.shape[1], 1)
    return as_given(windows.convolve(channels_first(x), filters, bias, stride, PADDINGS[padding], dilation, groups))


add("CONV_2D")(lambda x, kernel, bias=None, **options: _convolve(x, kernel.movedim(3, 1), bias, **options))
add("DEPTHWISE_CONV_2D")(lambda x, kernel, bias=None, **options: _convolve(x, kernel.movedim(3, 0), bias, **options))
add("CONV_3D")(lambda x, kernel, bias=None, **options: _convolve(x, filters_of(kernel), bias, **options))


@add("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def _spread(
    shape: Ints, kernel: Tensor, x: Tensor, bias: Tensor | None = None, *, padding: int, **sizes: int
) -> Tensor:
    stride, dilation = (
        [sizes.get(f"{name}_{axis}", 1) for axis in "dhw"[5 - x.ndim :]] for name in ("stride", "dilation")
    )
    filters = kernel.movedim(3, 0) if x.ndim == 4 else filters_of(kernel)
    return as_given(spread(channels_first(x), filters, bias, shape[1:-1], stride, PADDINGS[padding], dilation))


def _pool(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool(x: Tensor, *, padding: int, stride_w: int, stride_h: int, width: int, height: int) -> Tensor:
        return as_given(function(channels_first(x), (height, width), (stride_h, stride_w), PADDINGS[padding]))

    return pool


add("MAX_POOL_2D")(_pool(windows.max_pool))
add("AVERAGE_POOL_2D")(_pool(windows.average_pool))
add("L2_POOL_2D")(_pool(lambda x, *window: windows.average_pool(x.square(), *window).sqrt()))


@add("FULLY_CONNECTED", check=only(weights_format=(0,)))
def _dense(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, weights_format: int, keep_num_dims: bool
) -> Tensor:
    return F.linear(x if keep_num_dims else x.reshape(-1, weight.shape[1]), weight, bias)


@add("RESHAPE")
def _reshape(x: Value, shape: Ints | None = None, *, new_shape: Ints, keeps_batch: bool = False) -> Value:
    """Most files are made for a batch of one. Where that is the first size before and after, any batch will do."""
    if shape is None or (new_shape and len(shape) != len(new_shape)):
        shape = [] if new_shape == [0] and math.prod(x.shape) == 1 else new_shape
    return x.reshape([x.shape[0], *shape[1:]] if keeps_batch and shape[:1] == [1] else shape)


@add("CONCATENATION")
def _concatenate(*parts: Value, axis: int) -> Value:
    return _tensorflow("ConcatV2")(*parts, axis)


@add("GATHER")
def _gather(x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    return gather(x, indices, [axis], batch_dims=batch_dims)


@add("MIRROR_PAD")
def _mirror_pad(x: Tensor, amounts: Ints, *, mode: int) -> Tensor:
    return mirror_pad(x, amounts, mode=("REFLECT", "SYMMETRIC")[mode])


@add("DYNAMIC_UPDATE_SLICE")
def _update_slice(x: Tensor, update: Tensor, starts: Ints) -> Tensor:
    firsts = [min(max(start, 0), whole - size) for start, whole, size in zip(starts, x.shape, update.shape)]
    pairs = [(first, whole - size - first) for first, whole, size in zip(firsts, x.shape, update.shape)]
    return windows.pad(update, pairs).where(windows.pad(update.new_ones(update.shape), pairs) != 0, x)


@add("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppress(boxes: Tensor, scores: Tensor, limit: Ints, *thresholds: Array) -> tuple[Tensor, ...]:
    function = _tensorflow("NonMaxSuppressionV4" if len(thresholds) == 2 else "NonMaxSuppressionV5")
    return function(boxes, scores, limit, *thresholds, pad_to_max_output_size=True)
