"""Convolution, pooling and normalisation. Channels-last tensors and kernels reach our ops as permuted views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.joining import stack
from ....nn import functional as F
from ... import layers, windows
from ...table import Frozen, Ints, only
from ...windows import as_given, channels_first
from .shapes import pairs_of
from .table import OPERATORS

add = OPERATORS.add
_LAYOUTS = only(data_format=("NHWC", "NCHW", "NDHWC", "NCDHW"))
_DECAY = 0.99  # a graph for inference does not hold the decay that it was trained with; this is Keras's default


def filters_of(kernel: Tensor) -> Tensor:
    """From (*space, a, b) to (b, a, *space)."""
    return kernel.permute(-1, -2, *range(kernel.ndim - 2))


def _spatial(setting: Sequence[Any] | None, data_format: str, neutral: Any = 1) -> Any:
    if not setting:
        return None
    batch, *space = setting
    if (batch, space.pop(0 if data_format[1] == "C" else -1)) != (neutral, neutral):
        raise NotImplementedError(f"windows of {setting} cross the batch or the channels")
    return space


def _padding(padding: str, explicit: Ints | None = None, data_format: str = "NHWC") -> windows.Padding:
    if padding == "EXPLICIT":
        return _spatial(pairs_of(explicit or []), data_format, (0, 0))
    return {"SAME": "same_upper", "VALID": "valid"}[padding]


@add("Conv2D", "Conv3D", check=_LAYOUTS)
def convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints | None = None,
    dilations: Ints | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """The reader moves a following BiasAdd into `bias`."""
    x, edges = channels_first(x, data_format), _padding(padding, explicit_paddings, data_format)
    stride, dilation = _spatial(strides, data_format), _spatial(dilations, data_format)
    groups = max(x.shape[1] // kernel.shape[-2], 1)
    return as_given(windows.convolve(x, filters_of(kernel), bias, stride, edges, dilation, groups), data_format)


def as_grouped(kernel: Tensor) -> Tensor:
    """A depthwise kernel (*space, channels, multiplier) as that of a convolution with a group for each channel."""
    return kernel.flatten(-2).unsqueeze(-2)


@add("DepthwiseConv2dNative", check=_LAYOUTS)
def _depthwise(x: Tensor, kernel: Tensor, bias: Tensor | None = None, **settings: Any) -> Tensor:
    return convolution(x, as_grouped(kernel), bias, **settings)


def spread(
    x: Tensor, filters: Tensor, bias: Tensor | None, sizes: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> Tensor:
    """The transpose of the convolution that takes an image of `sizes` to channels-first `x`."""
    kernel, dilation = filters.shape[2:], dilation or [1] * len(sizes)
    pairs = windows.padding_pairs(padding, sizes, kernel, stride, dilation)
    whole = [(n - 1) * step + (k - 1) * gap + 1 for n, step, k, gap in zip(x.shape[2:], stride, kernel, dilation)]
    cuts = [(before, full - size - before) for (before, _), full, size in zip(pairs, whole, sizes)]
    return windows.convolve_transposed(x, filters, bias, stride, cuts, dilation)


@add("Conv2DBackpropInput", "Conv3DBackpropInputV2", check=_LAYOUTS)
def _transposed_convolution(
    shape: Ints,
    kernel: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints | None = None,
    dilations: Ints | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    sizes = shape if len(shape) < x.ndim else shape[2:] if data_format[1] == "C" else shape[1:-1]
    stride, dilation = _spatial(strides, data_format), _spatial(dilations, data_format)
    x, edges = channels_first(x, data_format), _padding(padding, explicit_paddings, data_format)
    return as_given(spread(x, filters_of(kernel), bias, sizes, stride, edges, dilation), data_format)


@add("BiasAdd", "BiasAddV1", check=_LAYOUTS)
def _add_bias(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return x + (bias.reshape(-1, *[1] * (x.ndim - 2)) if data_format[1] == "C" else bias)


def _pool(function: Any) -> Any:
    def pool(
        x: Tensor,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints | None = None,
        data_format: str = "NHWC",
    ) -> Tensor:
        window, stride = _spatial(ksize, data_format), _spatial(strides, data_format)
        edges = _padding(padding, explicit_paddings, data_format)
        return as_given(function(channels_first(x, data_format), window, stride, edges), data_format)

    return pool


_max_pool = add("MaxPool", "MaxPool3D", check=_LAYOUTS)(_pool(windows.max_pool))
add("AvgPool", "AvgPool3D", check=_LAYOUTS)(_pool(windows.average_pool))


@add("MaxPoolV2", check=_LAYOUTS)
def _max_pool_by_inputs(x: Tensor, ksize: Ints, strides: Ints, *, padding: str, data_format: str = "NHWC") -> Tensor:
    return _max_pool(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


def taps(x: Tensor, window: Ints, stride: Ints, rates: Ints, padding: str, filling: Any = None) -> Tensor:
    """What each window of an NHWC image holds, as (batch, rows, columns, taps, channels)."""
    pairs = windows.padding_pairs(_padding(padding), x.shape[1:3], window, stride, rates)
    x = windows.pad(x, [*pairs, (0, 0)], value=filling)
    rows, columns = (size - (k - 1) * rate for size, k, rate in zip(x.shape[1:3], window, rates))
    tops, lefts = (range(0, k * rate, rate) for k, rate in zip(window, rates))
    return stack([x[:, i : i + rows : stride[0], j : j + columns : stride[1]] for i in tops for j in lefts], 3)


@add("ExtractImagePatches")
def _patches(x: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    return taps(x, ksizes[1:3], strides[1:3], rates[1:3], padding).flatten(3)


@add("Dilation2D")
def _dilate(x: Tensor, kernel: Tensor, *, strides: Ints, rates: Ints, padding: str) -> Tensor:
    seen = taps(x, list(kernel.shape[:2]), strides[1:3], rates[1:3], padding, -float("inf"))
    return (seen + kernel.flatten(0, 1)).amax(3)


@add("MaxPoolWithArgmax")
def _max_pool_with_places(
    x: Tensor, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool = False
) -> tuple[Tensor, Tensor]:
    places = arange(x.numel()).reshape(x.shape)
    places = places if include_batch_in_index else places[:1].expand(x.shape)
    best, winners = taps(x, ksize[1:3], strides[1:3], [1, 1], padding, -float("inf")).max(3, keepdim=True)
    return best.squeeze(3), taps(places, ksize[1:3], strides[1:3], [1, 1], padding).gather(3, winners).squeeze(3)


@add("LRN")
def _local_response(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    size = 2 * depth_radius + 1
    return as_given(F.local_response_norm(channels_first(x), size, alpha * size, beta, bias))


@add("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", check=_LAYOUTS)
def _batch_norm(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    mean: Frozen,
    variance: Frozen,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
    training: bool,
    node: Any,
) -> tuple[Tensor, ...]:
    axis = 1 if data_format[1] == "C" else x.ndim - 1
    if not is_training:
        y = layers.batch_norm(x, mean, variance, scale, shift, training=training, decay=_DECAY, eps=epsilon, axis=axis)
        return y, mean, variance
    moved = x.movedim(axis, 1)
    y = F.batch_norm(moved, None, None, scale, shift, True, 0.0, epsilon).movedim(1, axis)
    if len(node.outputs) == 1:
        return (y,)
    others = [0, *range(2, x.ndim)]
    measured = moved.mean(others), moved.var(others)
    if exponential_avg_factor == 1:
        return y, *measured
    return y, *(old.lerp(new, exponential_avg_factor) for old, new in zip((mean, variance), measured))


@add("BatchNormWithGlobalNormalization")
def _early_batch_norm(
    x: Tensor,
    mean: Frozen,
    variance: Frozen,
    shift: Tensor,
    scale: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
    training: bool,
) -> Tensor:
    used = scale if scale_after_normalization else None
    return layers.batch_norm(
        x, mean, variance, used, shift, training=training, decay=_DECAY, eps=variance_epsilon, axis=-1
    )


@add("LSTMBlockCell")
def _lstm_cell(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weight: Tensor,
    peep_input: Tensor,
    peep_forget: Tensor,
    peep_output: Tensor,
    bias: Tensor,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Tensor, ...]:
    admit, candidate, keep, emit = (x @ weight[: x.shape[1]] + hidden @ weight[x.shape[1] :] + bias).chunk(4, 1)
    if use_peephole:
        admit, keep = admit + cell * peep_input, keep + cell * peep_forget
    admit, keep, candidate = admit.sigmoid(), (keep + forget_bias).sigmoid(), candidate.tanh()
    cell = candidate * admit + cell * keep
    cell = cell.clamp(-cell_clip, cell_clip) if cell_clip > 0 else cell
    emit, squashed = (emit + cell * peep_output if use_peephole else emit).sigmoid(), cell.tanh()
    return admit, cell, keep, emit, candidate, squashed, squashed * emit


@add("BlockLSTM")
def _lstm(
    length: Ints, x: Tensor, cell: Tensor, hidden: Tensor, *weights: Tensor, **settings: Any
) -> tuple[Tensor, ...]:
    steps = []
    for row in x[: length[0]]:
        steps.append(_lstm_cell(row, cell, hidden, *weights, **settings))
        cell, hidden = steps[-1][1], steps[-1][6]
    return tuple(windows.pad(stack(parts), [(0, len(x) - len(steps)), (0, 0), (0, 0)]) for parts in zip(*steps))
