"""The layers of networks. `order` is "NCHW" or "NHWC"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange, tensor
from ...._ops.joining import cat
from ....nn import functional as F
from ... import windows
from ...graph import Node
from ...layers import batch_norm
from ...table import Frozen, only
from ...windows import as_given, channels_first
from .arrays import add, matrix

Sizes = Sequence[int]
_VALID, _SAME, _AS_CAFFE = 1, 2, 3  # the values of legacy_pad


def _each(sizes: Sizes, count: int) -> list[int]:
    return list(sizes) * count if len(sizes) == 1 else list(sizes)


def _padding(x: Tensor, pads: Sizes, legacy_pad: int) -> Any:
    rank, pads = x.ndim - 2, _each(pads, 2 * (x.ndim - 2))
    return {_VALID: "valid", _SAME: "same_upper"}.get(legacy_pad) or list(zip(pads[:rank], pads[rank:], strict=True))


@add("Conv", check=only(legacy_pad=[0, _VALID, _SAME]))
def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, kernels: Sizes = (), strides: Sizes = (1,),
    pads: Sizes = (0,), dilations: Sizes = (1,), group: int = 1, legacy_pad: int = 0, order: str = "NCHW",
) -> Tensor:  # fmt: skip
    x, weight, rank = channels_first(x, order), channels_first(weight, order), x.ndim - 2
    padding = _padding(x, pads, legacy_pad)
    return as_given(
        windows.convolve(x, weight, bias, _each(strides, rank), padding, _each(dilations, rank), group), order
    )


@add("ConvTranspose", check=only(legacy_pad=[0]))
def _transposed(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, kernels: Sizes = (), strides: Sizes = (1,),
    pads: Sizes = (0,), adjs: Sizes = (0,), group: int = 1, legacy_pad: int = 0, order: str = "NCHW",
) -> Tensor:  # fmt: skip
    x, weight, rank = channels_first(x, order), channels_first(weight, order), x.ndim - 2
    pairs = [(before, after - extra) for (before, after), extra in zip(_padding(x, pads, 0), _each(adjs, rank))]
    return as_given(windows.convolve_transposed(x, weight, bias, _each(strides, rank), pairs, None, group), order)


@add("MaxPool", "AveragePool", check=only(dilations=[[1], [1, 1], [1, 1, 1]]))
def _pool(
    x: Tensor, *, node: Node, kernels: Sizes = (), strides: Sizes = (1,), pads: Sizes = (0,), dilations: Sizes = (1,),
    legacy_pad: int = 0, global_pooling: int = 0, count_include_pad: int = 0, order: str = "NCHW",
) -> Tensor:  # fmt: skip
    x, rank, is_max = channels_first(x, order), x.ndim - 2, node.operator == "MaxPool"
    if global_pooling:
        return as_given((x.amax if is_max else x.mean)(tuple(range(2, x.ndim)), keepdim=True), order)
    window = _each(kernels, rank), _each(strides, rank), _padding(x, pads, legacy_pad), None, legacy_pad == _AS_CAFFE
    y = windows.max_pool(x, *window) if is_max else windows.average_pool(x, *window, bool(count_include_pad))
    return as_given(y, order)


@add("PadImage", check=only(mode=["constant", "reflect", "edge"], legacy_pad=[0]))
def _pad(
    x: Tensor, *, pads: Sizes = (0,), mode: str = "constant", value: float = 0, legacy_pad: int = 0,
    order: str = "NCHW", kernels: Sizes = (),
) -> Tensor:  # fmt: skip
    pairs, mode = _padding(x, pads, 0), mode.replace("edge", "replicate")
    return as_given(windows.pad(channels_first(x, order), pairs, mode, value if mode == "constant" else None), order)


@add("FC", "FCTransposed")
def _dense(x: Tensor, weight: Tensor, bias: Tensor, *, node: Node, axis: int = 1, axis_w: int = 1) -> Tensor:
    weight = matrix(weight, axis_w)
    return F.linear(x.flatten(axis), weight if node.operator == "FC" else weight.t(), bias)


@add("SpatialBN")
def _batch_norm(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Frozen, variance: Frozen, *, training: bool, epsilon: float = 1e-5,
    momentum: float = 0.9, order: str = "NCHW", spatial: int = 1,
) -> Tensor:  # fmt: skip
    axis = -1 if order == "NHWC" else 1
    return batch_norm(x, mean, variance, scale, shift, training=training, decay=momentum, eps=epsilon, axis=axis)


@add("GroupNorm", "InstanceNorm")
def _group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, node: Node, group: int = 32, epsilon: float = 1e-5, order: str = "NCHW"
) -> Tensor:
    groups = group if node.operator == "GroupNorm" else len(scale)
    return as_given(F.group_norm(channels_first(x, order), groups, scale, shift, epsilon), order)


@add("LayerNorm")
def _layer_norm(
    x: Tensor, *affine: Tensor, axis: int = 1, epsilon: float = 1e-5, elementwise_affine: int = 0
) -> Tensor:
    scale, shift = [each.reshape(x.shape[axis:]) for each in affine] or (None, None)
    return F.layer_norm(x, x.shape[axis:], scale, shift, epsilon)


@add("AffineChannel")
def _affine(x: Tensor, scale: Tensor, shift: Tensor, *, order: str = "NCHW", is_learnable: int = 0) -> Tensor:
    shape = [-1] + [1] * (0 if order == "NHWC" else x.ndim - 2)
    return x * scale.reshape(shape) + shift.reshape(shape)


@add("LRN")
def _local_response(x: Tensor, *, size: int, alpha: float, beta: float, bias: float = 1, order: str = "NCHW") -> Tensor:
    return as_given(F.local_response_norm(channels_first(x, order), size, alpha, beta, bias), order)


@add("ResizeNearest")
def _nearest(x: Tensor, *, width_scale: float = 1, height_scale: float = 1, order: str = "NCHW") -> Tensor:
    x = channels_first(x, order)
    for dim, scale in ((2, height_scale), (3, width_scale)):
        x = x.index_select(dim, (arange(int(x.shape[dim] * scale)) / scale).long().clamp(max=x.shape[dim] - 1))
    return as_given(x, order)


@add("UpsampleBilinear")
def _bilinear(x: Tensor, *, width_scale: float = 1, height_scale: float = 1) -> Tensor:
    return F.interpolate(x, scale_factor=(height_scale, width_scale), mode="bilinear", align_corners=True)


add("UpsampleNearest")(lambda x, *, scale=2: F.interpolate(x, scale_factor=scale))
add("ChannelShuffle")(
    lambda x, *, group=1, kernel=1, order="NCHW": as_given(F.channel_shuffle(channels_first(x, order), group), order)
)
add("PRelu")(lambda x, slopes, *, order="NCHW": as_given(F.prelu(channels_first(x, order), slopes.flatten()), order))
add("Softmax")(lambda x, *, axis=1: x.flatten(axis).softmax(-1).reshape(x.shape))
add("Dropout")(lambda x, *, training, ratio=0.5: F.dropout(x, ratio, training))
add("ReluN")(lambda x, *, n=6.0: x.clamp(0, n))
add("LeakyRelu")(lambda x, *, alpha=0.01: F.leaky_relu(x, alpha))
add("Elu")(lambda x, *, alpha=1.0: F.elu(x, alpha))
add("Selu")(lambda x, *, alpha=1.6732632423543772, scale=1.0507009873554805: F.elu(x, alpha) * scale)
add("Gelu")(lambda x, *, fast_gelu=0: F.gelu(x, approximate="tanh" if fast_gelu else "none"))
add("Swish")(lambda x: F.silu(x))
add("Mish")(lambda x: F.mish(x))
add("Softsign")(lambda x: F.softsign(x))
add("Softplus")(lambda x: F.softplus(x))
add("HardSigmoid")(lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1))
add("ThresholdedRelu")(lambda x, *, alpha=1.0: x.where(x > alpha, 0.0))
add("Glu")(lambda x, *, dim=-1: F.glu(x, dim))
add("Normalize")(lambda x, *, axis=-1: F.normalize(x, 2, axis))
add("NormalizeL1")(lambda x, *, axis=-1: F.normalize(x, 1, axis))


def _unless_ended(new: Tensor, old: Tensor, timing: Sequence[Tensor], drop_states: int) -> Tensor:
    """`timing` is the step's number, after the sequences' lengths if those are given."""
    return new.where((timing[1] < timing[0])[:, None], 0.0 if drop_states else old) if len(timing) > 1 else new


@add("LSTMUnit")
def _lstm_unit(
    hidden: Tensor, cell: Tensor, gates: Tensor, *timing: Tensor, forget_bias: float = 0, drop_states: int = 0,
    sequence_lengths: int = 1,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    admit, keep, emit, candidate = gates.chunk(4, -1)
    new = (keep + forget_bias).sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    shown = _unless_ended(emit.sigmoid() * new.tanh(), hidden, timing, drop_states)
    return shown, _unless_ended(new, cell, timing, drop_states)


@add("GRUUnit")
def _gru_unit(
    hidden: Tensor,
    gates: Tensor,
    *timing: Tensor,
    drop_states: int = 0,
    sequence_lengths: int = 1,
    forget_bias: float = 0,
) -> Tensor:
    _, update, candidate = gates.chunk(3, -1)
    return _unless_ended(candidate.tanh().lerp(hidden, update.sigmoid()), hidden, timing, drop_states)


@add("RecurrentNetwork")
def _loop(
    *inputs: Tensor,
    body: Callable[..., list[Tensor]],
    reads: Sizes,
    writes: Sizes,
    ends: Sequence[tuple[int, int]],
    lengths: Any,
) -> tuple[Tensor, ...]:
    """A state or a sequence is known by its place among the inputs. `ends` give a state's history from an offset."""
    steps, batch = inputs[0].shape[:2]
    histories = {at: [inputs[at].expand(1, batch, -1)] for at in writes}
    for step in range(steps):
        given = [histories[at][step] if at in histories else inputs[at][step : step + 1] for at in reads]
        for at, value in zip(writes, body(tensor([step]), *given), strict=True):
            histories[at].append(value)
    return tuple(cat(histories[at][offset:]) for at, offset in ends)
