"""The layers of networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._base.sizes import ceil_div
from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.recurrence import GATES
from ....nn import functional as F
from ... import regions, windows
from ...layers import batch_norm, recurrent_layers
from ...plain import LOWEST_FLOAT
from ...table import Array, Frozen, Ints, Value, as_array, as_tensor, only
from ...windows import as_given, channels_first
from .values import add, sizes

_PADDINGS = only(padding_algorithm=["EXPLICIT", "SAME", "VALID"])
_CUBIC = -0.75


def _pairs(x: Tensor, paddings: Ints, algorithm: str, kernel: Sequence[int], strides: Ints) -> list[Any]:
    if algorithm != "EXPLICIT":
        padding = "same_upper" if algorithm == "SAME" else "valid"
        return windows.padding_pairs(padding, x.shape[2:], kernel, strides, [1] * len(strides))
    return list(zip(paddings, paddings) if len(paddings) == x.ndim - 2 else zip(paddings[::2], paddings[1::2]))


@add("conv2d", "depthwise_conv2d", "conv3d", check=_PADDINGS)
def _convolution(
    x: Tensor, weight: Tensor, *, strides: Ints, paddings: Ints, dilations: Any = None,
    padding_algorithm: str = "EXPLICIT", groups: int = 1, data_format: str = "",
) -> Tensor:  # fmt: skip
    """SAME padding turns dilation off."""
    x = channels_first(x, data_format)
    pairs = _pairs(x, paddings, padding_algorithm, weight.shape[2:], strides)
    dilations = None if padding_algorithm == "SAME" else dilations
    return as_given(windows.convolve(x, weight, None, strides, pairs, dilations, groups), data_format)


@add("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose", check=_PADDINGS)
def _transposed(
    x: Tensor, weight: Tensor, wanted: Value = None, bias: Tensor | None = None, *, strides: Ints, paddings: Ints,
    dilations: Ints, output_padding: Any = (), output_size: Any = (), padding_algorithm: str = "EXPLICIT",
    groups: int = 1, data_format: str = "",
) -> Tensor:  # fmt: skip
    x, kernel = channels_first(x, data_format), weight.shape[2:]
    pairs = _pairs(x, paddings, padding_algorithm, kernel, strides)
    dilations = [1] * len(kernel) if padding_algorithm == "SAME" else dilations
    full = [(size - 1) * s + (k - 1) * d + 1 for size, s, k, d in zip(x.shape[2:], strides, kernel, dilations)]
    if wanted := sizes(wanted) or output_size:
        pairs = [(before, whole - before - size) for (before, _), whole, size in zip(pairs, full, wanted)]
    elif output_padding:
        pairs = [(before, after - extra) for (before, after), extra in zip(pairs, output_padding)]
    return as_given(windows.convolve_transposed(x, weight, bias, strides, pairs, dilations, groups), data_format)


@add("deformable_conv")
def _deformable(
    x: Tensor, offsets: Tensor, weight: Tensor, mask: Tensor | None = None, *, strides: Ints, paddings: Ints,
    dilations: Ints, deformable_groups: int = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    return regions.deformable_convolution(x, offsets, mask, weight, None, strides, paddings, dilations)


@add("pool2d", "pool3d", check=only(pooling_type=["max", "avg"]))
def _pool(
    x: Tensor, given: Value = None, *, pooling_type: str, strides: Ints, paddings: Ints, kernel_size: Any = (),
    ceil_mode: bool = False, exclusive: bool = True, data_format: str = "", global_pooling: bool = False,
    adaptive: bool = False, padding_algorithm: str = "EXPLICIT",
) -> Tensor:  # fmt: skip
    x, kernel = channels_first(x, data_format), sizes(given) or kernel_size
    if global_pooling or (adaptive and set(kernel) == {1}):
        return as_given(
            (x.amax if pooling_type == "max" else x.mean)(tuple(range(2, x.ndim)), keepdim=True), data_format
        )
    if adaptive:
        return as_given(getattr(F, f"adaptive_{pooling_type}_pool{x.ndim - 2}d")(x, kernel), data_format)
    pairs = _pairs(x, paddings, padding_algorithm, kernel, strides)
    if not ceil_mode:  # a window that is larger than the input is cut down to it
        kernel = [min(k, size + sum(pair)) for k, size, pair in zip(kernel, x.shape[2:], pairs)]
    if pooling_type == "max":
        y = windows.max_pool(x, kernel, strides, pairs, ceil_mode=ceil_mode)
    elif exclusive or all(before == after for before, after in pairs):
        y = windows.average_pool(x, kernel, strides, pairs, ceil_mode=ceil_mode, count_padding=not exclusive)
    else:  # the padding before a side is counted, and as much after it
        ones = x.new_ones(1, 1, *x.shape[2:])
        counted = windows.pad(windows.pad(ones, [(a, a) for a, _ in pairs], value=1), [(0, b - a) for a, b in pairs])
        means = (
            windows.average_pool(each, kernel, strides, ceil_mode=ceil_mode)
            for each in (windows.pad(x, pairs), counted)
        )
        y = next(means) / next(means)
    if ceil_mode:  # a last window that starts in the padding is kept
        counts = [
            ceil_div(size + sum(pair) - k, s) + 1 for size, pair, k, s in zip(x.shape[2:], pairs, kernel, strides)
        ]
        missing = [(0, count - size) for count, size in zip(counts, y.shape[2:])]
        y = windows.pad(y, missing, value=LOWEST_FLOAT if pooling_type == "max" else 0.0)
    return as_given(y, data_format)


@add("max_pool2d_with_index")
def _pool_with_places(
    x: Tensor, *, kernel_size: Ints, strides: Ints, paddings: Ints, global_pooling: bool = False,
    adaptive: bool = False, ceil_mode: bool = False, dilations: Any = 1,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if adaptive or global_pooling:
        y, places = F.adaptive_max_pool2d(x, 1 if global_pooling else kernel_size, True)
    else:
        y, places = F.max_pool2d(x, kernel_size, strides, paddings, dilations, ceil_mode, True)
    return y, places.int()


@add("batch_norm", "sync_batch_norm")
def _batch_norm(
    x: Tensor, mean: Frozen, variance: Frozen, scale: Tensor | None, shift: Tensor | None, *, training: bool,
    momentum: float = 0.9, epsilon: float = 1e-5, data_format: str = "", use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor:  # fmt: skip
    """Saving for inference sets `use_global_stats`, so it says nothing about training."""
    axis = -1 if data_format.endswith("C") else 1
    return batch_norm(x, mean, variance, scale, shift, training=training, decay=momentum, eps=epsilon, axis=axis)


@add("layer_norm")
def _layer_norm(x: Tensor, scale: Any, shift: Any, *, epsilon: float = 1e-5, begin_norm_axis: int = 1) -> Tensor:
    shape = x.shape[begin_norm_axis:]
    scale, shift = (each if each is None else each.reshape(shape) for each in (scale, shift))
    return F.layer_norm(x, shape, scale, shift, epsilon)


@add("group_norm", "instance_norm")
def _group_norm(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    *,
    epsilon: float = 1e-5,
    groups: int = 0,
    data_format: str = "",
) -> Tensor:
    return as_given(
        F.group_norm(channels_first(x, data_format), groups or x.shape[1], scale, shift, epsilon), data_format
    )


@add("affine_channel")
def _affine(x: Tensor, scale: Tensor, shift: Tensor, *, data_layout: str = "") -> Tensor:
    shape = [-1] + [1] * (x.ndim - 2 if data_layout == "NCHW" else 0)
    return x * scale.reshape(shape) + shift.reshape(shape)


@add("lrn")
def _local_response(
    x: Tensor, *, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75, data_format: str = ""
) -> Tensor:
    """`alpha` multiplies the sum, not the mean."""
    return as_given(F.local_response_norm(channels_first(x, data_format), n, alpha * n, beta, k), data_format)


@add("prelu")
def _prelu(x: Tensor, slopes: Tensor, *, mode: str = "all", data_format: str = "") -> Tensor:
    if mode == "element":
        return x.where(x > 0, x * slopes.reshape(x.shape[1:]))
    return as_given(F.prelu(channels_first(x, data_format), slopes.flatten()), data_format)


@add("dropout")
def _dropout(
    x: Tensor,
    seed: Value,
    given: Array | None = None,
    *,
    training: bool,
    p: float = 0.5,
    mode: str = "downgrade_in_infer",
) -> Tensor:
    p = p if given is None else given.item()
    y = F.dropout(x, p, training)
    return y if mode == "upscale_in_train" else y * (1 - p)


@add("embedding")
def _embedding(x: Tensor, rows: Tensor, *, padding_idx: int = -1, in_column: bool = False) -> Tensor:
    x = x.squeeze(-1) if in_column else x
    found = F.embedding(x.long(), rows)
    return found if padding_idx < 0 else found.where((x != padding_idx)[..., None], 0.0)


@add("rnn", check=only(mode=GATES))
def _recurrent(
    x: Tensor, states: Value, weights: Value, lengths: Tensor | None = None, random_state: Value = None, *,
    training: bool, mode: str, dropout_prob: float = 0, is_bidirec: bool = False, input_size: int = 0,
    hidden_size: int = 0, num_layers: int = 1,
) -> tuple[Any, ...]:  # fmt: skip
    first = [as_tensor(state) for state in states]
    y, *last = recurrent_layers(mode, x, weights, first, lengths, 1 + is_bidirec, dropout_prob * training)
    return y, None, last


@add("flash_attn")
def _attention(
    queries: Tensor, keys: Tensor, values: Tensor, seed: Value, mask: Tensor | None, *, training: bool,
    dropout: float = 0, causal: bool = False, return_softmax: bool = False, rng_name: str = "",
) -> Tensor:  # fmt: skip
    queries, keys, values = (each.transpose(1, 2) for each in (queries, keys, values))
    return F.scaled_dot_product_attention(queries, keys, values, mask, dropout * training, causal).transpose(1, 2)


def _resample(x: Tensor, dim: int, size: int, ratio: float, method: str, corners: bool, centres: bool) -> Tensor:
    def taken(places: Tensor) -> Tensor:
        return x.index_select(dim, places.long().clamp(0, x.shape[dim] - 1))

    if method == "nearest":
        return taken(arange(size) * ratio + 0.5 * corners)
    places = (arange(size) + 0.5) * ratio - 0.5 if centres else arange(size) * ratio
    places = places if method == "bicubic" else places.clamp(min=0)
    low = places.floor()
    share = (places - low).reshape(-1, *[1] * (x.ndim - dim - 1)).to(x.dtype)
    if method != "bicubic":
        return taken(low).lerp(taken(low + 1), share)
    near = [((_CUBIC + 2) * gap - _CUBIC - 3) * gap * gap + 1 for gap in (share, 1 - share)]
    far = [(((gap - 5) * gap + 8) * gap - 4) * _CUBIC for gap in (share + 1, 2 - share)]
    return taken(low - 1) * far[0] + taken(low) * near[0] + taken(low + 1) * near[1] + taken(low + 2) * far[1]


@add("nearest_interp", "linear_interp", "bilinear_interp", "bicubic_interp", "trilinear_interp")
def _interpolate(
    x: Tensor, out_size: Value = None, each_size: Value = None, factors: Value = None, *, interp_method: str,
    data_format: str = "", out_d: int = 0, out_h: int = 0, out_w: int = 0, scale: Any = (), align_corners: bool = True,
    align_mode: int = 1, by_sizes: bool = False,
) -> Tensor:  # fmt: skip
    """A stated scale also gives the step between samples, except in the first version, which goes `by_sizes`."""
    x, rank = channels_first(x, data_format), x.ndim - 2
    scales = [each for each in as_array(scale if factors is None else factors).ravel().tolist() if each > 0]
    scales = [] if sizes(each_size) else scales * rank if len(scales) == 1 else scales
    scaled = [int(as_array(size * as_array(each).astype("f4"))) for size, each in zip(x.shape[2:], scales)]
    new = sizes(each_size) or sizes(out_size) or scaled or [out_d, out_h, out_w][-rank:]
    plain = [old / size for old, size in zip(x.shape[2:], new, strict=True)]
    ratios = plain if by_sizes or not scales else [1 / each for each in scales]
    is_nearest = interp_method == "nearest"
    centres = not align_corners and not is_nearest and (align_mode == 0 or interp_method == "bicubic")
    if min(new) > 1 and (not is_nearest if align_corners else ratios == plain and (centres or is_nearest)):
        y = F.interpolate(x, new, mode=interp_method, align_corners=None if is_nearest else align_corners)
        return as_given(y, data_format)
    for dim, (size, ratio) in enumerate(zip(new, ratios), 2):
        ratio = 0.0 if size == 1 else (x.shape[dim] - 1) / (size - 1) if align_corners else ratio
        x = _resample(x, dim, size, ratio, interp_method, align_corners, centres)
    return as_given(x, data_format)


@add("grid_sample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


@add("affine_grid")
def _affine_grid(theta: Tensor, shape: Value, *, align_corners: bool = True) -> Tensor:
    return F.affine_grid(theta, [len(theta), *sizes(shape)[1:]], align_corners)
