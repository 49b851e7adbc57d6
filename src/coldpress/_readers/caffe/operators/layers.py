"""The layers of Caffe 1.0, but for its losses."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ...._base.sizes import ceil_div
from ...._core.state import no_grad
from ...._core.tensor import Tensor
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import windows
from ...graph import Node
from ...limits import within
from ...plain import LOWEST_FLOAT
from ...table import Frozen, Operators, only

OPERATORS = Operators(
    ignored=[
        "engine", "filler", "weight_filler", "bias_filler", "scale_filler", "shift_filler", "slope_filler",
        "num_output", "bias_term", "input_dim", "channel_shared", "force_nd_im2col", "stable_prod_grad", "debug_info",
        "scale_bias",
    ]
)  # fmt: skip
add = OPERATORS.add
_MAX_PYRAMID = 16


def _axis(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"a blob of shape {tuple(x.shape)} has no axis {axis}")
    return axis % x.ndim


def along(x: Tensor, weight: Tensor, axis: int = 1) -> Tensor:
    """`weight`, shaped to broadcast against `x` from `axis` on."""
    return weight.reshape(*weight.shape, *[1] * (x.ndim - _axis(x, axis) - weight.ndim)) if weight.ndim else weight


def _middle(x: Tensor, sizes: Sequence[int]) -> Tensor:
    (height, width), (tall, wide) = x.shape[-2:], sizes
    return x.narrow(-2, (height - tall) // 2, tall).narrow(-1, (width - wide) // 2, wide)


@add("Transform")
def _transform(x: Tensor, mean: Frozen | None, *, scale: float = 1, crop_size: int = 0, mirror: bool = False) -> Tensor:
    """What a data layer does in the test phase, without mirroring by chance."""
    x = _middle(x, (crop_size, crop_size)) if crop_size else x
    if mean is not None:
        x = x - (mean if mean.shape[-2:] == (1, 1) else _middle(mean, x.shape[-2:]))
    return x if scale == 1 else x * scale


def _each(values: Any, height: int | None, width: int | None, rank: int, default: int) -> list[int]:
    if height is not None or width is not None:
        return [default if size is None else size for size in (height, width)]
    values = list(values) if isinstance(values, (list, tuple)) else [values]
    return (values or [default]) * rank if len(values) < 2 else values


@add("Convolution", "Deconvolution", "Im2col")
def _convolution(
    x: Tensor, weight: Any = None, bias: Tensor | None = None, *, node: Node, group: int = 1, axis: int = 1,
    kernel_size: Any = (), stride: Any = (), pad: Any = (), dilation: Any = (), kernel_h: Any = None,
    kernel_w: Any = None, stride_h: Any = None, stride_w: Any = None, pad_h: Any = None, pad_w: Any = None,
) -> Tensor:  # fmt: skip
    axis = _axis(x, axis)
    batched, rank = x if axis == 1 else x.reshape(-1, *x.shape[axis:]), x.ndim - axis - 1
    steps, gaps = _each(stride, stride_h, stride_w, rank, 1), _each(dilation, None, None, rank, 1)
    margins = _each(pad, pad_h, pad_w, rank, 0)
    if node.operator == "Im2col":
        kernel = _each(kernel_size, kernel_h, kernel_w, rank, 1)
        rows = (x.shape[-2] + 2 * margins[0] - gaps[0] * (kernel[0] - 1) - 1) // steps[0] + 1
        y = F.unfold(batched, kernel, gaps, margins, steps).unflatten(2, (rows, -1))
    else:
        function = windows.convolve if node.operator == "Convolution" else windows.convolve_transposed
        y = function(batched, weight, bias, steps, [(size, size) for size in margins], gaps, group)
    return y if axis == 1 else y.reshape(*x.shape[:axis], *y.shape[1:])


def _pool(x: Tensor, method: str, kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int], up: bool) -> Tensor:
    pairs = [(size, size) for size in pad]
    if method == "MAX":
        y = windows.max_pool(x, kernel, stride, pairs, ceil_mode=up)
    elif method == "AVE":
        y = windows.average_pool(x, kernel, stride, pairs, ceil_mode=up, count_padding=True)
    else:
        y = _pool(x * x, "AVE", kernel, stride, pad, up) / _pool(x, "AVE", kernel, stride, pad, up).clamp(min=1e-37)
    if up and not any(pad) and any(step > size for step, size in zip(stride, kernel)):
        # Without padding, Caffe keeps a last window that lies wholly outside.
        counts = [ceil_div(size - k, step) + 1 for size, k, step in zip(x.shape[2:], kernel, stride)]
        missing = [(0, count - size) for count, size in zip(counts, y.shape[2:])]
        y = windows.pad(y, missing, value=LOWEST_FLOAT if method == "MAX" else math.nan)
    return y


@add("Pooling", check=only(pool=["MAX", "AVE", "STOCHASTIC", 0, 1]))
def _pooling(
    x: Tensor, *, node: Node, training: bool, pool: Any = "MAX", global_pooling: bool = False, kernel_size: Any = (),
    stride: Any = (), pad: Any = (), kernel_h: Any = None, kernel_w: Any = None, stride_h: Any = None,
    stride_w: Any = None, pad_h: Any = None, pad_w: Any = None, ceil_mode: bool = True, round_mode: str = "CEIL",
    torch_pooling: bool = False,
) -> Any:  # fmt: skip
    pool, rank = {0: "MAX", 1: "AVE"}.get(pool, pool), x.ndim - 2
    if pool == "STOCHASTIC" and training:
        raise ValueError("pool=STOCHASTIC is not supported in training")
    if global_pooling and pool != "STOCHASTIC" and len(node.outputs) == 1:
        return (x.amax if pool == "MAX" else x.mean)(tuple(range(2, x.ndim)), keepdim=True)
    kernel = x.shape[2:] if global_pooling else _each(kernel_size, kernel_h, kernel_w, rank, 0)
    steps, margins = _each(stride, stride_h, stride_w, rank, 1), _each(pad, pad_h, pad_w, rank, 0)
    up = bool(ceil_mode) and round_mode in ("CEIL", 0) and not torch_pooling
    if len(node.outputs) == 1:
        return _pool(x, pool, kernel, steps, margins, up)
    y, places = F.max_pool2d(x, kernel, steps, margins, ceil_mode=up, return_indices=True)
    return y, places.to(x.dtype)


@add("SPP", check=only(pool=["MAX", "AVE"]))
def _pyramid(x: Tensor, *, pyramid_height: int, pool: str = "MAX") -> Tensor:
    levels = []
    for level in range(within(pyramid_height, _MAX_PYRAMID, "pyramid_height")):
        kernel = [ceil_div(size, 2**level) for size in x.shape[2:]]
        pad = [(k * 2**level - size + 1) // 2 for k, size in zip(kernel, x.shape[2:])]
        levels.append(_pool(x, pool, kernel, kernel, pad, True))
    return levels[0] if len(levels) == 1 else cat([level.flatten(1) for level in levels], 1)


@add("InnerProduct")
def _inner_product(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, axis: int = 1, transpose: bool = False
) -> Tensor:
    return F.linear(x.flatten(axis), weight.t() if transpose else weight, bias)


@add("Embed")
def _embed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = F.embedding(x.long(), weight)
    return rows if bias is None else rows + bias


@add("BatchNorm")
def _batch_norm(
    x: Tensor, means: Frozen, variances: Frozen, total: Frozen, scale: Tensor | None = None,
    shift: Tensor | None = None, *, training: bool, use_global_stats: bool | None = None,
    moving_average_fraction: float = 0.999, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """The statistics are kept as decaying sums, with the sum of their weights."""
    if use_global_stats or (use_global_stats is None and not training):
        share = total.reciprocal().where(total != 0, 0.0)
        return F.batch_norm(x, means * share, variances * share, scale, shift, False, 0.0, eps)
    mean, variance = x.new_zeros(x.shape[1]), x.new_zeros(x.shape[1])
    y = F.batch_norm(x, mean, variance, scale, shift, True, 1.0, eps)
    if training:
        with no_grad():
            for kept, latest in ((means, mean), (variances, variance), (total, 1.0)):
                kept.mul_(moving_average_fraction).add_(latest)
    return y


@add("Scale")
def _scale(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = 1, num_axes: int = 1) -> Tensor:
    y = x * along(x, scale, axis)
    return y if bias is None else y + along(x, bias, axis)


@add("Bias")
def _bias(x: Tensor, bias: Tensor, *, axis: int = 1, num_axes: int = 1) -> Tensor:
    return x + along(x, bias, axis)


@add("LRN", check=only(norm_region=["ACROSS_CHANNELS", "WITHIN_CHANNEL"]))
def _local_response(
    x: Tensor, *, local_size: int = 5, alpha: float = 1, beta: float = 0.75, k: float = 1, norm_region: str = ""
) -> Tensor:
    if norm_region != "WITHIN_CHANNEL":
        return F.local_response_norm(x, local_size, alpha, beta, k)
    energy = F.avg_pool2d(x * x, local_size, 1, local_size // 2)
    return x * (1 + alpha * energy) ** -beta  # Caffe does not use k here


@add("MVN")
def _mean_variance(
    x: Tensor, *, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9
) -> Tensor:
    dims = tuple(range(1 if across_channels else 2, x.ndim))
    x = x - x.mean(dims, keepdim=True)
    return x / (x.square().mean(dims, keepdim=True).sqrt() + eps) if normalize_variance else x


@add("Dropout")
def _dropout(x: Tensor, *, training: bool, dropout_ratio: float = 0.5, scale_train: bool = True) -> Tensor:
    y = F.dropout(x, dropout_ratio, training)
    return y if scale_train else y * (1 - dropout_ratio)


@add("Power")
def _power(x: Tensor, *, power: float = 1, scale: float = 1, shift: float = 0) -> Tensor:
    return x * scale + shift if power == 1 else (x * scale + shift) ** power


@add("Exp")
def _exp(x: Tensor, *, base: float = -1, scale: float = 1, shift: float = 0) -> Tensor:
    return ((x * scale + shift) * (1 if base == -1 else math.log(base))).exp()


@add("Log")
def _log(x: Tensor, *, base: float = -1, scale: float = 1, shift: float = 0) -> Tensor:
    return (x * scale + shift).log() / (1 if base == -1 else math.log(base))


add("ReLU")(lambda x, *, negative_slope=0: F.leaky_relu(x, negative_slope) if negative_slope else x.relu())
add("PReLU")(lambda x, slopes: F.prelu(x, slopes.reshape(-1)))
add("ELU")(lambda x, *, alpha=1: F.elu(x, alpha))
add("Detach")(lambda x: x.detach())  # stands for `propagate_down: false`
add("Sigmoid")(lambda x: x.sigmoid())
add("TanH")(lambda x: x.tanh())
add("AbsVal")(lambda x: x.abs())
add("BNLL")(lambda x: F.softplus(x))
add("Swish")(lambda x, *, beta=1: x * (x * beta).sigmoid())
add("Clip")(lambda x, *, min, max: x.clamp(min, max))
add("Threshold")(lambda x, *, threshold=0: (x > threshold).to(x.dtype))
add("Softmax")(lambda x, *, axis=1: x.softmax(axis))
add("Flatten")(lambda x, *, axis=1, end_axis=-1: x.flatten(axis, end_axis))
add("Concat")(lambda *parts, axis=None, concat_dim=1: cat(parts, concat_dim if axis is None else axis))
add("Split")(lambda x, *, node: (x,) * len(node.outputs))
add("Tile")(lambda x, *, tiles, axis=1: x.repeat([tiles if dim == _axis(x, axis) else 1 for dim in range(x.ndim)]))
add("Parameter")(lambda weight, *, shape=None: weight)
add("BatchReindex")(lambda x, order: x.index_select(0, order.long()))
add("Filter")(lambda *blobs: tuple(x[blobs[-1].flatten() != 0] for x in blobs[:-1]))
add("Silence", "HDF5Output")(lambda *blobs, file_name="": ())


@add("Eltwise", check=only(operation=["SUM", "PROD", "MAX", 0, 1, 2]))
def _elementwise(*parts: Tensor, operation: Any = "SUM", coeff: Sequence[float] = ()) -> Tensor:
    if len({part.numel() for part in parts}) > 1:
        raise ValueError(f"its bottoms have the shapes {[tuple(part.shape) for part in parts]}, which differ")
    if operation not in ("SUM", 1):
        return functools.reduce(operator.mul if operation in ("PROD", 0) else Tensor.maximum, parts)
    terms = [
        part if factor == 1 else part * factor for part, factor in zip(parts, coeff or [1] * len(parts), strict=True)
    ]
    return functools.reduce(operator.add, terms)


@add("Reshape")
def _reshape(x: Tensor, *, shape: dict[str, Any], axis: int = 0, num_axes: int = -1) -> Tensor:
    start = axis if axis >= 0 else x.ndim + axis + 1
    sizes = [size or x.shape[start + place] for place, size in enumerate(shape.get("dim", ()))]
    return x.reshape([*x.shape[:start], *sizes, *(x.shape[start + num_axes :] if num_axes >= 0 else ())])


@add("Slice")
def _slice(
    x: Tensor, *, node: Node, axis: int | None = None, slice_dim: int = 1, slice_point: Sequence[int] = ()
) -> tuple[Tensor, ...]:
    dim, count = slice_dim if axis is None else axis, len(node.outputs)
    if slice_point:
        return tuple(x.tensor_split(slice_point, dim))
    return tuple(x.split([x.shape[dim] // count] * count, dim))


@add("Crop")
def _crop(x: Tensor, like: Tensor, *, axis: int = 2, offset: Sequence[int] = ()) -> Tensor:
    dims = range(_axis(x, axis), x.ndim)
    for dim, start in zip(dims, _each(offset, None, None, len(dims), 0), strict=True):
        x = x.narrow(dim, start, like.shape[dim])
    return x


@add("Reduction", check=only(operation=["SUM", "ASUM", "SUMSQ", "MEAN"]))
def _reduction(x: Tensor, *, operation: str = "SUM", axis: int = 0, coeff: float = 1) -> Tensor:
    rows = (x.abs() if operation == "ASUM" else x.square() if operation == "SUMSQ" else x).flatten(axis)
    return (rows.mean(-1) if operation == "MEAN" else rows.sum(-1)) * coeff


@add("ArgMax")
def _argmax(x: Tensor, *, out_max_val: bool = False, top_k: int = 1, axis: int | None = None) -> Tensor:
    rows, dim = (x.flatten(1), 1) if axis is None else (x, axis)
    flipped = rows.flip(dim)  # the last of equal values wins
    places = flipped.argmax(dim, keepdim=True) if top_k == 1 else flipped.argsort(dim=dim, descending=True, stable=True)
    places = rows.shape[dim] - 1 - places.narrow(dim, 0, top_k)
    values, places = rows.gather(dim, places), places.to(x.dtype)
    if axis is not None:
        return values if out_max_val else places
    found = stack([places, values] if out_max_val else [places], 1)
    return found.reshape(*found.shape, *[1] * (x.ndim - 3))


@add("LSTM", "RNN")
def _recurrent(
    x: Tensor, carries: Tensor, *rest: Tensor, node: Node, expose_hidden: bool = False
) -> tuple[Tensor, ...]:
    """`carries` is 0 at each step that starts a sequence. An LSTM's gates are input, forget, output and candidate."""
    is_lstm, given = node.operator == "LSTM", list(rest)
    output = [] if is_lstm else [given.pop(-2), given.pop()]
    recall, state_count = given.pop(), 1 + is_lstm
    has_static = len(given) > 2 + state_count * expose_hidden
    static = F.linear(given.pop(0).flatten(1), given.pop()) if has_static else 0.0
    *first, weight, bias = given
    state = [part[0] for part in first] or [x.new_zeros(x.shape[1], recall.shape[1])] * state_count
    steps = []
    for driven, carry in zip((F.linear(x.flatten(2), weight, bias) + static).unbind(), carries[..., None].unbind()):
        gates = driven + F.linear(state[0] * carry, recall)
        if is_lstm:
            admit, keep, emit, candidate = gates.chunk(4, 1)
            cell = carry * keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
            state = [emit.sigmoid() * cell.tanh(), cell]
        else:
            state = [gates.tanh()]
        steps.append(state[0])
    return stack(steps) if is_lstm else F.linear(stack(steps), *output).tanh(), *(part[None] for part in state)
