"""Convolution, pooling, normalisation and dropout."""

from __future__ import annotations

import math
from typing import Any

import coldpress as cp

from ...._base.dtypes import arithmetic_type
from ...._base.sizes import dimension
from ...._core.tensor import Tensor
from ....nn import functional as F
from ... import windows
from ...graph import Node
from ...layers import batch_norm
from ...table import Array, Frozen, Ints, only
from ._table import operator

known_padding = only(auto_pad=["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])


def _padding(auto_pad: str, pads: Ints | None) -> Any:
    if auto_pad.startswith("SAME"):
        return auto_pad.lower()
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :])) if pads and auto_pad != "VALID" else "valid"


@operator("Conv", check=known_padding)
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"the kernel is said to be {kernel_shape}, but the weight is {tuple(weight.shape)}")
    return windows.convolve(x, weight, bias, strides, _padding(auto_pad, pads), dilations, group)


@operator("ConvTranspose", check=known_padding)
def _convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    rank = x.ndim - 2
    strides, dilations, extra = strides or [1] * rank, dilations or [1] * rank, output_padding or [0] * rank
    pairs = _padding("", pads or [0] * 2 * rank)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] if output_shape else [size * step for size, step in zip(x.shape[2:], strides)]
        for axis, (size, span) in enumerate(zip(x.shape[2:], weight.shape[2:])):
            total = (size - 1) * strides[axis] + extra[axis] + (span - 1) * dilations[axis] + 1 - wanted[axis]
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            pairs[axis] = before, total - before
    cuts = [(before, after - more) for (before, after), more in zip(pairs, extra, strict=True)]
    return windows.convolve_transposed(x, weight, bias, strides, cuts, dilations, group)


def _winners(x: Tensor, kernel: Ints, stride: Ints, padding: Any, dilation: Ints, ceil: bool, by_column: int) -> Tensor:
    """Where in the whole of `x` each window's largest element is."""
    space, count = x.shape[2:], math.prod(x.shape[2:])
    pairs = windows.padding_pairs(padding, space, kernel, stride, dilation)
    places = cp.arange(count).reshape(space[::-1] if by_column else space)
    places = windows.pad(places.permute(*reversed(range(len(space)))) if by_column else places, pairs)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(space) - 1]
    padded = windows.pad(x.float(), pairs, value=-math.inf)
    _, found = pool(padded, kernel, stride, 0, dilation, ceil_mode=ceil, return_indices=True)
    planes = cp.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(space))
    return places.flatten()[found] + planes * count


@operator("MaxPool", check=known_padding)
def _max_pool(
    x: Tensor,
    *,
    node: Node,
    kernel_shape: Ints,
    auto_pad: str = "",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Any:
    ones = [1] * len(kernel_shape)
    how = kernel_shape, strides or ones, _padding(auto_pad, pads), dilations or ones, _rounds_up(ceil_mode, auto_pad)
    result = windows.max_pool(x, *how)
    if len(node.outputs) == 1:
        return result
    return result, _winners(x, *how, storage_order)[tuple(map(slice, result.shape))]


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and auto_pad in ("", "NOTSET")


def _check_average(node: Node) -> str:
    """ONNX's own tests disagree on whether the overhang of a rounded-up window counts, once it is dilated."""
    given = node.attributes
    is_unsettled = given.get("ceil_mode") and given.get("count_include_pad") and max(given.get("dilations", [1])) > 1
    return "dilations with ceil_mode and count_include_pad" if is_unsettled else known_padding(node)


@operator("AveragePool", check=_check_average)
def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    padding, ceil = _padding(auto_pad, pads), _rounds_up(ceil_mode, auto_pad)
    return windows.average_pool(x, kernel_shape, strides, padding, dilations, ceil, bool(count_include_pad))


@operator("LpPool", check=known_padding)
def _lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    p: int = 2,
    auto_pad: str = "",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    ones = [1] * len(kernel_shape)
    pairs = windows.padding_pairs(
        _padding(auto_pad, pads), x.shape[2:], kernel_shape, strides or ones, dilations or ones
    )
    if _rounds_up(ceil_mode, auto_pad):
        pairs = windows.rounded_up(pairs, x.shape[2:], kernel_shape, strides or ones, dilations or ones)
    means = windows.average_pool(x.abs() ** p, kernel_shape, strides, pairs, dilations, count_padding=True)
    return (means * math.prod(kernel_shape)) ** (1 / p)


def _space(x: Tensor) -> Ints:
    return list(range(2, x.ndim))


operator("GlobalAveragePool")(lambda x: x.mean(_space(x), True))
operator("GlobalMaxPool")(lambda x: x.amax(_space(x), True))
operator("GlobalLpPool")(lambda x, *, p=2: cp.linalg.vector_norm(x, p, _space(x), True))


@operator("Col2Im")
def _fold(
    x: Tensor,
    image: Ints,
    block: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    ones, taps = [1] * len(image), math.prod(block)
    pairs, strides, dilations = _padding("", pads or [0] * 2 * len(image)), strides or ones, dilations or ones
    spans = [size + sum(pair) - (span - 1) * gap - 1 for size, pair, span, gap in zip(image, pairs, block, dilations)]
    columns = x.reshape(-1, taps, *(span // step + 1 for span, step in zip(spans, strides)))
    cuts = [(before, after - span % step) for (before, after), span, step in zip(pairs, spans, strides)]
    spread = cp.eye(taps, dtype=x.dtype).reshape(taps, 1, *block)
    return windows.convolve_transposed(columns, spread, None, strides, cuts, dilations).reshape(len(x), -1, *image)


@operator("BatchNormalization", check=only(spatial=[0, 1]))
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Frozen,
    variance: Frozen,
    *,
    training: bool,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if training_mode:  # the new statistics are then results, and use the biased variance
        spread, centre = cp.var_mean(x, [0, *_space(x)], correction=0)
        result = F.batch_norm(x, None, None, scale, shift, True, eps=epsilon)
        return result, centre.lerp(mean, momentum), spread.lerp(variance, momentum)
    weights = (mean, variance, scale, shift)
    if x.ndim > 1 and mean.ndim == 1:
        return batch_norm(x, *weights, training=training, decay=momentum, eps=epsilon)
    flat = (each.flatten() for each in weights)
    return batch_norm(x.reshape(len(x), -1), *flat, training=training, decay=momentum, eps=epsilon).reshape(x.shape)


@operator("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, shift, epsilon)


@operator("GroupNormalization")
def _group_norm(x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5) -> Tensor:
    if len(scale) != x.shape[1]:  # before version 21, a group shares one scale
        scale, shift = (each.repeat_interleave(x.shape[1] // num_groups) for each in (scale, shift))
    return F.group_norm(x, num_groups, scale, shift, epsilon)


@operator("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Any:
    axis = dimension("axis", axis, x.ndim)
    if all(each is None or each.shape == x.shape[axis:] for each in (scale, shift)):
        result = F.layer_norm(x, x.shape[axis:], scale, shift, epsilon)
    else:
        result = F.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
        result = result if shift is None else result + shift
    if len(node.outputs) == 1:
        return result
    variance, mean = cp.var_mean(x.float(), list(range(axis, x.ndim)), correction=0, keepdim=True)
    return result, mean, (variance + epsilon).rsqrt()


@operator("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Any, ...]:
    total = x + skip if bias is None else x + skip + bias
    return F.layer_norm(total, total.shape[-1:], scale, shift, epsilon), None, None, total


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return F.rms_norm(x, x.shape[dimension("axis", axis, x.ndim) :], eps=epsilon).to(scale.dtype) * scale


@operator("LRN")
def _local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = x.to(arithmetic_type(x.dtype)).square().reshape(len(x), 1, x.shape[1], -1)
    means = windows.average_pool(squares, [size, 1], None, [((size - 1) // 2, size // 2), (0, 0)], count_padding=True)
    return (x / (means.reshape(x.shape) * alpha + bias) ** beta).to(x.dtype)


@operator("Dropout")
def _dropout(
    x: Tensor, given: Array | None = None, forced: Ints | None = None, *, node: Node, training: bool, ratio: float = 0.5
) -> Any:
    chance, is_on = ratio if given is None else given.item(), training or any(forced or ())
    if len(node.outputs) == 1:
        return F.dropout(x, chance, is_on)
    factors = F.dropout(cp.ones_like(x), chance, is_on)
    return x * factors, factors != 0
