"""The layers of networks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...._base.sizes import ceil_div
from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.joining import cat, stack
from ...._ops.recurrence import GATES
from ....nn import functional as F
from ... import regions, windows
from ...layers import batch_norm, recurrent_layers
from ...plain import LOWEST_FLOAT, reverse_sequences
from ...table import Frozen, only
from ...windows import as_given, channels_first
from .arrays import add, inside, listed, typed

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu, "sigmoid": F.sigmoid, "tanh": F.tanh, "softrelu": F.softplus, "softsign": F.softsign,
    "log_sigmoid": F.logsigmoid, "mish": F.mish,
}  # fmt: skip

add("Activation", check=only(act_type=tuple(_ACTIVATIONS)))(lambda x, *, act_type: _ACTIVATIONS[act_type](x))
add("LRN")(lambda x, *, nsize, alpha=1e-4, beta=0.75, knorm=2: F.local_response_norm(x, nsize, alpha, beta, knorm))
add("LogisticRegressionOutput")(lambda x, *, grad_scale=1: x.sigmoid())
add("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput", "MakeLoss", "make_loss")(lambda x, **of_loss: x)
add("IdentityAttachKLSparseReg")(lambda x, *statistics, **of_loss: x)
add("Embedding", "_contrib_SparseEmbedding")(lambda x, rows, *, dtype=None: F.embedding(inside(x, len(rows)), rows))


@add("LeakyReLU", check=only(act_type=("leaky", "prelu", "elu", "selu", "gelu", "rrelu")))
def _leaky(
    x: Tensor, slopes: Any = None, *, training: bool, act_type: str = "leaky", slope: float = 0.25,
    lower_bound: float = 0.125, upper_bound: float = 0.334,
) -> Tensor:  # fmt: skip
    if act_type == "prelu":
        return F.prelu(x, slopes) if slopes.ndim == 1 else x.where(x > 0, x * slopes)
    if act_type == "rrelu":
        return F.rrelu(x, lower_bound, upper_bound, training)
    if act_type in ("leaky", "elu"):
        return (F.leaky_relu if act_type == "leaky" else F.elu)(x, slope)
    return F.selu(x) if act_type == "selu" else F.gelu(x)


@add("FullyConnected")
def _dense(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, flatten: bool = True) -> Tensor:
    return F.linear(x.reshape(x.shape[0], -1) if flatten else x, weight, None if bias is None else bias.flatten())


def _window(setting: Any, x: Tensor, default: int) -> list[int]:
    return listed(setting)[: x.ndim - 2] or [default] * (x.ndim - 2)


@add("Convolution", "Convolution_v1")
def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, kernel: Any, stride: Any = (), dilate: Any = (),
    pad: Any = (), num_group: int = 1, layout: str | None = None,
) -> Tensor:  # fmt: skip
    x, weight, pairs = channels_first(x, layout), channels_first(weight, layout), [(p, p) for p in _window(pad, x, 0)]
    return as_given(
        windows.convolve(x, weight, bias, _window(stride, x, 1), pairs, _window(dilate, x, 1), num_group), layout
    )


@add("Deconvolution")
def _deconvolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, kernel: Any, stride: Any = (), dilate: Any = (),
    pad: Any = (), adj: Any = (), target_shape: Any = (), num_group: int = 1, layout: str | None = None,
) -> Tensor:  # fmt: skip
    x, weight = channels_first(x, layout), channels_first(weight, layout)
    steps, gaps = _window(stride, x, 1), _window(dilate, x, 1)
    pairs = [(cut, cut - extra) for cut, extra in zip(_window(pad, x, 0), _window(adj, x, 0))]
    if any(listed(target_shape)):
        sizes = zip(x.shape[2:], weight.shape[2:], steps, gaps, listed(target_shape))
        spare = [step * (size - 1) + gap * (taps - 1) + 1 - wanted for size, taps, step, gap, wanted in sizes]
        pairs = [((total + 1) // 2, total // 2) for total in spare]
    return as_given(windows.convolve_transposed(x, weight, bias, steps, pairs, gaps, num_group), layout)


def _add_deformable(name: str, is_modulated: bool) -> None:
    @add(name, check=only(layout=(None, "NCHW")))
    def convolve(
        x: Tensor, offsets: Tensor, *rest: Tensor, kernel: Any, stride: Any = (), dilate: Any = (), pad: Any = (),
        num_group: int = 1, num_deformable_group: int = 1, layout: str | None = None, im2col_step: int = 0,
    ) -> Tensor:  # fmt: skip
        given: list[Any] = [*rest, None] if is_modulated else [None, *rest, None]
        window = _window(stride, x, 1), _window(pad, x, 0), _window(dilate, x, 1)
        return regions.deformable_convolution(x, offsets, given[0], given[1], given[2], *window, is_modulated)


_add_deformable("_contrib_DeformableConvolution", False)
_add_deformable("_contrib_ModulatedDeformableConvolution", True)


@add("Pooling", "Pooling_v1", check=only(pool_type=("max", "avg", "sum", "lp")))
def _pooling(
    x: Tensor, *, kernel: Any = (), pool_type: str = "max", global_pool: bool = False, stride: Any = (), pad: Any = (),
    pooling_convention: str = "valid", p_value: Any = None, count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Tensor:  # fmt: skip
    x = channels_first(x.abs() ** p_value if pool_type == "lp" else x, layout)
    if global_pool:
        y = {"max": x.amax, "avg": x.mean}.get(pool_type, x.sum)(tuple(range(2, x.ndim)), keepdim=True)
        return as_given(y ** (1 / p_value) if pool_type == "lp" else y, layout)
    kernel, stride, margins = _window(kernel, x, 1), _window(stride, x, 1), _window(pad, x, 0)
    pairs, up = [(margin, margin) for margin in margins], pooling_convention != "valid"
    spans = [size + 2 * margin - taps for size, margin, taps in zip(x.shape[2:], margins, kernel)]
    counts = [(ceil_div(span, step) if up else span // step) + 1 for span, step in zip(spans, stride)]
    if pooling_convention == "same":
        counts = [ceil_div(size, step) for size, step in zip(x.shape[2:], stride)]
    # Unlike other frameworks, MXNet keeps a last window that starts past the input.
    whole = [(m, m + max((count - 1) * step - span, 0)) for m, count, step, span in zip(margins, counts, stride, spans)]
    if pool_type == "max":
        is_plain = pooling_convention != "same" and all(after < taps for (_, after), taps in zip(whole, kernel))
        if is_plain:
            return as_given(windows.max_pool(x, kernel, stride, pairs, ceil_mode=up), layout)
        return as_given(windows.max_pool(windows.pad(x, whole, value=LOWEST_FLOAT), kernel, stride), layout)
    if pool_type == "avg":
        y = windows.average_pool(
            x, kernel, stride, pairs, ceil_mode=up, count_padding=count_include_pad in (None, True)
        )
        return as_given(windows.pad(y, [(0, count - size) for count, size in zip(counts, y.shape[2:])]), layout)
    y = windows.average_pool(windows.pad(x, whole), kernel, stride) * math.prod(kernel)
    return as_given(y ** (1 / p_value) if pool_type == "lp" else y, layout)


@add("_contrib_AdaptiveAvgPooling2D")
def _adaptive_pooling(x: Tensor, *, output_size: Any = ()) -> Tensor:
    return F.adaptive_avg_pool2d(x, ((listed(output_size) or [1]) * 2)[:2])


@add("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm")
def _batch_norm(
    x: Tensor, scale: Any, shift: Tensor, mean: Frozen, variance: Frozen, *, training: bool, eps: float = 1e-3,
    momentum: float = 0.9, use_global_stats: bool = False, axis: int = 1, output_mean_var: bool = False, ndev: int = 1,
    key: Any = None,
) -> Tensor:  # fmt: skip
    training = training and not use_global_stats
    return batch_norm(x, mean, variance, scale, shift, training=training, decay=momentum, eps=eps, axis=axis)


@add("LayerNorm")
def _layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Tensor:
    return F.layer_norm(x.movedim(axis, -1), scale.shape, scale, shift, eps).movedim(-1, axis)


@add("GroupNorm")
def _group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> Tensor:
    """Before version 2, there is one scale for each group."""
    scale, shift = (each[:, None].expand(-1, x.shape[1] // len(each)).flatten() for each in (scale, shift))
    return F.group_norm(x, num_groups, scale, shift, eps)


@add("InstanceNorm")
def _instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, eps: float = 1e-3) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, shift, eps)


@add("L2Normalization")
def _unit_length(x: Tensor, *, eps: float = 1e-10, mode: str = "instance") -> Tensor:
    dims = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
    return x / (x.square().sum(list(dims), keepdim=True) + eps).sqrt()


@add("Dropout")
def _dropout(x: Tensor, *, training: bool, p: float = 0.5, mode: str = "training", axes: Any = ()) -> Tensor:
    training = training or mode == "always"
    if not training or not listed(axes):
        return F.dropout(x, p, training)
    return x * F.dropout(x.new_ones([1 if dim in listed(axes) else size for dim, size in enumerate(x.shape)]), p)


@add("softmax")
def _softmax(
    x: Tensor, lengths: Tensor | None = None, *, axis: int = -1, temperature: float | None = None,
    dtype: str | None = None, use_length: bool = False,
) -> Tensor:  # fmt: skip
    x = typed(x / temperature if temperature else x, dtype)
    if lengths is None:
        return x.softmax(axis)
    rows = x.movedim(axis, -1)
    counted = arange(rows.shape[-1]) < lengths.reshape(*rows.shape[:-1], 1)
    return rows.where(counted, LOWEST_FLOAT).softmax(-1).where(counted, 0.0).movedim(-1, axis)


@add("log_softmax")
def _log_softmax(
    x: Tensor, *, axis: int = -1, temperature: float | None = None, dtype: str | None = None, use_length: bool = False
) -> Tensor:
    return typed(x / temperature if temperature else x, dtype).log_softmax(axis)


add("softmin")(lambda x, *, axis=-1, temperature=None: _softmax(-x, axis=axis, temperature=temperature))
add("SoftmaxActivation")(lambda x, *, mode="instance": x.softmax(1 if mode == "channel" else -1))


@add("SoftmaxOutput", "Softmax")
def _softmax_output(x: Tensor, *, multi_output: bool = False, preserve_shape: bool = False, **of_loss: Any) -> Tensor:
    if multi_output or preserve_shape or x.ndim == 2:
        return x.softmax(1 if multi_output else -1)
    return x.flatten(1).softmax(1).reshape(x.shape)


@add("UpSampling")
def _upsampling(*parts: Tensor, scale: int, sample_type: str, multi_input_mode: str = "concat") -> Tensor:
    x = parts[0]
    if sample_type == "bilinear":
        return windows.convolve_transposed(x, parts[1], None, [scale] * 2, [(scale // 2,) * 2] * 2, None, x.shape[1])
    grown = [F.interpolate(part, scale_factor=scale * x.shape[2] // part.shape[2]) for part in parts]
    return grown[0] if len(grown) == 1 else cat(grown, 1) if multi_input_mode == "concat" else stack(grown).sum(0)


@add("_contrib_BilinearResize2D", check=only(mode=("size", "like", "odd_scale")))
def _resize(
    x: Tensor, like: Any = None, *, height: int = 1, width: int = 1, scale_height: float | None = None,
    scale_width: float | None = None, mode: str = "size", align_corners: bool = True,
) -> Tensor:  # fmt: skip
    sizes = list(like.shape[2:]) if mode == "like" else [height, width]
    for dim, scale in enumerate((scale_height, scale_width or scale_height)):
        size = x.shape[2 + dim]
        if scale is not None and mode != "like":
            sizes[dim] = int((size - 1) * scale) + 1 if mode == "odd_scale" and size % 2 else int(size * scale)
    return F.interpolate(x, sizes, mode="bilinear", align_corners=bool(align_corners))


@add("Crop")
def _crop(x: Tensor, like: Any = None, *, offset: Any = (0, 0), h_w: Any = (0, 0), center_crop: bool = False) -> Tensor:
    for dim, size, start in zip((2, 3), h_w if like is None else like.shape[2:], offset):
        x = x.narrow(dim, (x.shape[dim] - size) // 2 if center_crop else start, size)
    return x


@add("BilinearSampler")
def _sample(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid.permute(0, 2, 3, 1), align_corners=True)


@add("GridGenerator", check=only(transform_type=("affine",)))
def _grid(theta: Tensor, *, transform_type: str = "affine", target_shape: Any) -> Tensor:
    return F.affine_grid(theta.reshape(-1, 2, 3), [theta.shape[0], 1, *target_shape], True).permute(0, 3, 1, 2)


@add("SpatialTransformer")
def _transform(x: Tensor, theta: Tensor, *, target_shape: Any, transform_type: str, sampler_type: str) -> Tensor:
    return _sample(x, _grid(theta, target_shape=target_shape))


@add("RNN", check=only(projection_size=(None,), lstm_state_clip_min=(None,), lstm_state_clip_max=(None,)))
def _recurrent(
    x: Tensor, packed: Tensor, *rest: Tensor, training: bool, state_size: int, num_layers: int, mode: str,
    bidirectional: bool = False, p: float = 0, use_sequence_length: bool = False, **unused: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`packed` holds both matrices of every layer and direction, and then likewise the biases."""
    ways, rows = 1 + bool(bidirectional), GATES[mode.upper()] * state_size
    states, lengths = (rest[:-1], rest[-1].long()) if use_sequence_length else (rest, None)
    if len(states[0]) != num_layers * ways:
        raise ValueError(f"a state of shape {tuple(states[0].shape)} does not fit {num_layers} layers")
    reads = [x.shape[2]] * ways + [ways * state_size] * ways * (num_layers - 1)
    parts = packed.split([rows * size for read in reads for size in (read, state_size)] + [rows] * 2 * len(reads))
    weights = [part.reshape(rows, -1) if at < 2 * len(reads) else part for at, part in enumerate(parts)]
    return recurrent_layers(mode.upper(), x, weights, states, lengths, ways, p * training)


def _over_steps(x: Tensor, values: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - 2))


@add("SequenceMask")
def _mask(
    x: Tensor, lengths: Any = None, *, use_sequence_length: bool = False, value: float = 0, axis: int = 0
) -> Tensor:
    if not use_sequence_length:
        return x
    return x.where(_over_steps(x, arange(x.shape[axis])[:, None] < lengths.long()).transpose(0, axis), value)


@add("SequenceLast")
def _last(x: Tensor, lengths: Any = None, *, use_sequence_length: bool = False, axis: int = 0) -> Tensor:
    x = x.transpose(0, axis)
    return x[lengths.long() - 1, arange(x.shape[1])] if use_sequence_length else x[-1]


@add("SequenceReverse", check=only(axis=(0,)))
def _reverse(x: Tensor, lengths: Any = None, *, use_sequence_length: bool = False, axis: int = 0) -> Tensor:
    return reverse_sequences(x, lengths, 0, 1) if use_sequence_length else x.flip(0)


def _heads(x: Tensor, heads: int, kinds: int, kind: int) -> Tensor:
    """Of (time, batch, heads * kinds * size), the queries, keys or values: (batch * heads, time, size)."""
    return x.reshape(x.shape[0], x.shape[1] * heads, kinds, -1)[:, :, kind].transpose(0, 1)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return queries / math.sqrt(queries.shape[2]) @ keys.transpose(1, 2)


def _mixed(x: Tensor, weights: Tensor, heads: int, kinds: int) -> Tensor:
    return (weights @ _heads(x, heads, kinds, kinds - 1)).transpose(0, 1).reshape(weights.shape[1], x.shape[1], -1)


_INTERLEAVED = "_contrib_interleaved_matmul_"
add(_INTERLEAVED + "selfatt_qk")(lambda x, *, heads: _scores(_heads(x, heads, 3, 0), _heads(x, heads, 3, 1)))
add(_INTERLEAVED + "encdec_qk")(lambda q, x, *, heads: _scores(_heads(q, heads, 1, 0), _heads(x, heads, 2, 0)))
add(_INTERLEAVED + "selfatt_valatt")(lambda x, weights, *, heads: _mixed(x, weights, heads, 3))
add(_INTERLEAVED + "encdec_valatt")(lambda x, weights, *, heads: _mixed(x, weights, heads, 2))
