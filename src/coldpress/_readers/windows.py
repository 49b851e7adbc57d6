"""Convolution and pooling with the paddings that files ask for. Tensors are (batch, channels, *space).

A padding is "same_upper" (TensorFlow's SAME, with the odd element at the end), "same_lower", "valid", or a pair
(before, after) for each spatial dimension.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.sizes import ceil_div
from .._core.tensor import Tensor
from ..nn import functional as F

Padding = str | Sequence[Sequence[int]]
Sizes = Sequence[int]


def channels_first(x: Tensor, layout: str | None = "NHWC") -> Tensor:
    """Of `x` in a `layout` such as "NCHW" or "NDHWC". An empty one has its channels first already."""
    return x.movedim(-1, 1) if layout and layout.endswith("C") and x.ndim > 2 else x


def as_given(y: Tensor, layout: str | None = "NHWC") -> Tensor:
    """The inverse of `channels_first`."""
    return y.movedim(1, -1) if layout and layout.endswith("C") and y.ndim > 2 else y


def same_padding(size: int, kernel: int, stride: int, dilation: int = 1, upper: bool = True) -> tuple[int, int]:
    """What makes the result `ceil(size / stride)` long."""
    total = max((ceil_div(size, stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)


def padding_pairs(padding: Padding, space: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes) -> list[Any]:
    if not len(space) == len(kernel) == len(stride) == len(dilation) or not 1 <= len(space) <= 3:
        raise ValueError(f"a window of {list(kernel)} with strides {list(stride)} does not fit sizes {list(space)}")
    if not isinstance(padding, str):
        return [(before, after) for (before, after), _ in zip(padding, space, strict=True)]
    if padding == "valid":
        return [(0, 0)] * len(space)
    upper = {"same_upper": True, "same_lower": False}[padding]
    return [same_padding(*each, upper) for each in zip(space, kernel, stride, dilation)]


def pad(x: Tensor, pairs: Sequence[Sequence[int]], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the last dimensions, with the pairs in their order. A negative amount crops."""
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    return F.pad(x, amounts, mode, value) if any(amounts) else x


def _ones(setting: Sizes | None, x: Tensor) -> list[int]:
    return list(setting) if setting else [1] * (x.ndim - 2)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes | None = None,
    groups: int = 1,
) -> Tensor:
    """`weight` is (outputs, channels / groups, *kernel)."""
    stride, dilation = _ones(stride, x), _ones(dilation, x)
    pairs = padding_pairs(padding, x.shape[2:], weight.shape[2:], stride, dilation)
    if any(before != after or before < 0 for before, after in pairs):
        x, pairs = pad(x, pairs), [(0, 0)] * len(pairs)
    function = (F.conv1d, F.conv2d, F.conv3d)[len(pairs) - 1]
    return function(x, weight, bias, stride, [before for before, _ in pairs], dilation, groups)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes | None = None,
    padding: Sequence[Sequence[int]] | None = None,
    dilation: Sizes | None = None,
    groups: int = 1,
) -> Tensor:
    """`weight` is (channels, outputs / groups, *kernel). `padding` is cut off the full result; below 0, it extends."""
    stride, dilation = _ones(stride, x), _ones(dilation, x)
    pairs = padding_pairs(padding or "valid", x.shape[2:], weight.shape[2:], stride, dilation)
    function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[len(pairs) - 1]
    if all(before >= 0 and 0 <= before - after < step for (before, after), step in zip(pairs, stride)):
        extra = [before - after for before, after in pairs]
        return function(x, weight, bias, stride, [before for before, _ in pairs], extra, groups, dilation)
    result = pad(function(x, weight, None, stride, 0, 0, groups, dilation), [(-a, -b) for a, b in pairs])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(pairs))


def rounded_up(pairs: Sequence[Sizes], space: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes) -> list[Any]:
    """The padding that has the effect of rounding the count of windows up. No window starts past the input."""
    found = []
    for (before, after), size, taps, step, gap in zip(pairs, space, kernel, stride, dilation):
        span = (taps - 1) * gap + 1
        last = ceil_div(size + before + after - span, step) * step
        found.append((before, max(last + span - size - before, after) if last < size + before else after))
    return found


def _is_native(pairs: Sequence[Sequence[int]], kernel: Sizes) -> bool:
    return all(before == after and 0 <= 2 * before <= size for (before, after), size in zip(pairs, kernel))


def max_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The stride is 1 unless it is given. Padding never wins."""
    stride, dilation = _ones(stride, x), _ones(dilation, x)
    pairs = padding_pairs(padding, x.shape[2:], kernel, stride, dilation)
    function = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(pairs) - 1]
    if not x.is_floating_point():
        exact = x.double() if x.itemsize > 2 else x.float()
        return max_pool(exact, kernel, stride, pairs, dilation, ceil_mode).to(x.dtype)
    if _is_native(pairs, kernel):
        return function(x, list(kernel), stride, [before for before, _ in pairs], dilation, ceil_mode=ceil_mode)
    if ceil_mode:
        pairs = rounded_up(pairs, x.shape[2:], kernel, stride, dilation)
    return function(pad(x, pairs, value=dtypes.value_range(x.dtype)[0]), list(kernel), stride, 0, dilation)


def average_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes | None = None,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The stride is 1 unless it is given. What a window overhangs past the padding is never counted."""
    stride, dilation = _ones(stride, x), _ones(dilation, x)
    pairs = padding_pairs(padding, x.shape[2:], kernel, stride, dilation)
    function = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(pairs) - 1]
    if _is_native(pairs, kernel) and max(dilation) == 1:
        return function(x, list(kernel), stride, [before for before, _ in pairs], ceil_mode, count_padding)
    reach = rounded_up(pairs, x.shape[2:], kernel, stride, dilation) if ceil_mode else pairs
    more = [(0, further - after) for (_, further), (_, after) in zip(reach, pairs)]

    def means(padded: Tensor) -> Tensor:
        if max(dilation) == 1:
            return function(pad(padded, more), list(kernel), stride)
        taps = x.new_full((padded.shape[1], 1, *kernel), 1 / math.prod(kernel))
        return convolve(padded, taps, None, stride, more, dilation, padded.shape[1])

    return means(pad(x, pairs)) / means(pad(x.new_ones(1, 1, *x.shape[2:]), pairs, value=float(count_padding)))
