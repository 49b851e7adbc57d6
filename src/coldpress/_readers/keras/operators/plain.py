"""Dense layers, activations, normalisation, noise, reshaping and merging."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.einsum import einsum
from ...._ops.joining import cat
from ...._ops.sampling import randn_like
from ....nn import functional as F
from ... import layers
from ...plain import floats
from ...table import Frozen, as_tensor, only
from ...tensorflow.operators.indexing import bucketize
from .table import OPERATORS, activate, listed, unknown_activation

add = OPERATORS.add


def _constant(values: Any, like: Tensor) -> Any:
    return values if isinstance(values, (int, float)) else as_tensor(np.asarray(values, np.float32)).to(like.dtype)


@add("Dense", check=unknown_activation)
def _dense(x: Tensor, kernel: Tensor, bias: Tensor | None, *, activation: Any = None, version: int) -> Tensor:
    return activate(F.linear(floats(x), kernel.mT, bias), activation, version)


@add("EinsumDense", check=unknown_activation)
def _einsum_dense(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    *,
    equation: str,
    bias_axes: str | None = None,
    activation: Any = None,
    version: int,
) -> Tensor:
    y, result = einsum(equation, x, kernel), equation.partition("->")[2]
    if bias is not None:
        elided = y.ndim - len(result.replace("...", "")) if result.endswith("...") else 0
        y = y + bias.reshape((*bias.shape, *[1] * elided))
    return activate(y, activation, version)


@add("Embedding")
def _embedding(ids: Tensor, table: Tensor, *, node: Any) -> tuple[Tensor, ...]:
    rows = F.embedding(ids.long(), table)
    return (rows, ids != 0) if len(node.outputs) > 1 else (rows,)


@add("Masking")
def _masking(x: Tensor, *, mask_value: float = 0.0) -> tuple[Tensor, Tensor]:
    mask = (x != mask_value).any(-1)
    return x * mask[..., None], mask


@add("Activation", check=unknown_activation)
def _activation(x: Tensor, *, activation: Any, version: int) -> Tensor:
    return activate(x, activation, version)


@add("ReLU")
def _relu(x: Tensor, *, max_value: Any = None, negative_slope: Any = 0.0, threshold: Any = 0.0) -> Tensor:
    # Keras 2.2 wrote these as arrays of a form of its own.
    top, slope, start = (
        each["value"] if isinstance(each, dict) else each for each in (max_value, negative_slope, threshold)
    )
    if slope or start:
        x = x.where(x > float(start), (x - float(start)).clamp(max=0) * float(slope))
        return x if top is None else x.clamp(max=float(top))
    return x.relu() if top is None else F.hardtanh(x, 0.0, float(top))


@add("LeakyReLU")
def _leaky_relu(x: Tensor, *, alpha: Any = 0.3, negative_slope: float | None = None) -> Tensor:
    return F.leaky_relu(x, float(alpha if negative_slope is None else negative_slope))


add("ELU")(lambda x, *, alpha=1.0: F.elu(x, float(alpha)))
add("ThresholdedReLU")(lambda x, *, theta=1.0: F.threshold(x, float(theta), 0.0))
add("PReLU")(lambda x, slopes: x.where(x > 0, x * slopes))
add("LayerScale")(lambda x, gamma: x * gamma)
add("CustomScaleLayer")(lambda x, branch, *, scale: x + branch * scale)
add("Identity", "ActivityRegularization")(lambda x: x)
add("Supplied")(lambda *inputs, function: function(*inputs))
add("Discretization", check=only(output_mode=("int",)))(
    lambda x, *, bin_boundaries, output_mode="int", epsilon=None: bucketize(x, boundaries=bin_boundaries).long()
)


@add("Softmax")
def _softmax(
    x: Tensor, mask: Tensor | None = None, *, axis: Any = -1, robust_masking: bool = False, release: Any = ()
) -> Tensor:
    x, axes = x if mask is None else x.where(mask > 0.5, -1e9), listed(axis)
    y = x.softmax(axes[0]) if len(axes) == 1 else (x - x.logsumexp(axes, True)).exp()
    return y if mask is None or release < (3, 10) else y * (mask > 0.5)


@add("CategoryEncoding", check=only(output_mode=("one_hot", "multi_hot", "count")))
def _encode(ids: Tensor, *, num_tokens: int, output_mode: str = "multi_hot", version: int) -> Tensor:
    ids = ids[..., 0] if output_mode == "one_hot" and ids.shape[-1] == 1 else ids
    hot = (ids[..., None] == arange(num_tokens)).float()
    return hot if output_mode == "one_hot" else hot.sum(-2) if output_mode == "count" else hot.amax(-2)


def _spread(weight: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A weight that has only `axes`, or already has all of them, shaped to broadcast."""
    kept = {axis % x.ndim for axis in axes}
    return weight.reshape([size if dim in kept else 1 for dim, size in enumerate(x.shape)])


@add(
    "BatchNormalization",
    check=lambda node: "several axes" if len(listed(node.attributes.get("axis", -1))) > 1 else None,
)
def _batch_norm(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    mean: Frozen,
    variance: Frozen,
    *,
    axis: Any = -1,
    momentum: float = 0.99,
    epsilon: float = 1e-3,
    always: bool = False,
    training: bool,
) -> Tensor:
    """`always` is for a layer that was called with `training=True`."""
    settings: dict[str, Any] = {"decay": momentum if training else 1.0, "eps": epsilon, "axis": listed(axis)[0]}
    return layers.batch_norm(x, mean, variance, scale, shift, training=training or always, **settings)


@add("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    *,
    axis: Any = -1,
    epsilon: float = 1e-3,
    rms_scaling: bool = False,
) -> Tensor:
    axes = sorted(each % x.ndim for each in listed(axis))
    if rms_scaling and scale is not None:
        return x * (x.var(axes, correction=0, keepdim=True) + epsilon).rsqrt() * _spread(scale, x, axes)
    last = list(range(x.ndim - len(axes), x.ndim))
    moved = x if axes == last else x.movedim(axes, last)
    y = F.layer_norm(moved, moved.shape[last[0] :], scale, shift, epsilon)
    return y if axes == last else y.movedim(last, axes)


@add("RMSNormalization")
def _rms_norm(x: Tensor, scale: Tensor, *, axis: Any = -1, epsilon: float = 1e-6) -> Tensor:
    return x * (x.square().mean(listed(axis), True) + epsilon).rsqrt() * _spread(scale, x, listed(axis))


@add("GroupNormalization")
def _group_norm(
    x: Tensor, scale: Tensor | None, shift: Tensor | None, *, groups: int = 32, axis: int = -1, epsilon: float = 1e-3
) -> Tensor:
    count = x.shape[axis] if groups == -1 else groups
    return F.group_norm(x.movedim(axis, 1), count, scale, shift, epsilon).movedim(1, axis)


@add("UnitNormalization")
def _unit_norm(x: Tensor, *, axis: Any = -1) -> Tensor:
    return x * x.square().sum(listed(axis), True).clamp(min=1e-12).rsqrt()


@add("Normalization")
def _standardize(
    x: Tensor, *learned: Frozen, axis: Any = -1, mean: Any = None, variance: Any = None, invert: bool = False
) -> Tensor:
    x, axes = floats(x), [] if axis is None else listed(axis)
    parts = learned[:2] or [_constant(np.asarray(part), x) for part in (mean, variance)]
    centre, spread = (part.reshape(()) if part.numel() == 1 else _spread(part, x, axes) for part in parts)
    spread = spread.sqrt().clamp(min=1e-7)
    return centre + x * spread if invert else (x - centre) / spread


@add("Rescaling")
def _rescale(x: Tensor, *, scale: Any, offset: Any = 0.0) -> Tensor:
    x = floats(x)
    return x * _constant(scale, x) + _constant(offset, x)


def _dropped(x: Tensor, rate: float, noise_shape: Sequence[int | None]) -> Tensor:
    shape = [size or whole for size, whole in zip(noise_shape, x.shape[-len(noise_shape) :])]
    return x * F.dropout(x.new_ones(shape), rate)


@add("Dropout", "FixedDropout")
def _dropout(x: Tensor, *, rate: float, noise_shape: Any = None, always: bool = False, training: bool) -> Tensor:
    if not (training or always):
        return x
    return _dropped(x, rate, noise_shape) if noise_shape else F.dropout(x, rate)


@add("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def _channel_dropout(
    x: Tensor, *, rate: float, data_format: str = "", noise_shape: Any = None, always: bool = False, training: bool
) -> Tensor:
    space = [1] * (x.ndim - 2)
    shape = [None, None, *space] if data_format == "channels_first" else [None, *space, None]
    return _dropped(x, rate, shape) if training or always else x


@add("StochasticDepth")
def _drop_path(x: Tensor, *, drop_path_rate: float, training: bool) -> Tensor:
    return _dropped(x, drop_path_rate, [None, *[1] * (x.ndim - 1)]) if training else x


add("AlphaDropout")(lambda x, *, rate, training: F.alpha_dropout(x, rate, training))
add("GaussianNoise")(
    lambda x, *, stddev, always=False, training: x + randn_like(x) * stddev if training or always else x
)


@add("GaussianDropout")
def _gaussian_dropout(x: Tensor, *, rate: float, always: bool = False, training: bool) -> Tensor:
    return x * (1 + randn_like(x) * (rate / (1 - rate)) ** 0.5) if training or always else x


@add("Flatten")
def _flatten(x: Tensor, *, data_format: str = "") -> Tensor:
    x = x.movedim(1, -1) if data_format == "channels_first" and x.ndim > 1 else x
    return x.flatten(1) if x.ndim > 1 else x[:, None]


add("Reshape")(lambda x, *, target_shape: x.reshape(x.shape[0], *target_shape))
add("Permute")(lambda x, *, dims: x.permute(0, *dims))
add("Swap")(lambda x, *, dims: x.transpose(*dims))
add("RepeatVector")(lambda x, *, n: x[:, None].expand(-1, n, -1))
add("FoldTime")(lambda x: x.flatten(0, 1))
add("UnfoldTime")(lambda y, x: y.unflatten(0, x.shape[:2]))
add("Concatenate")(lambda *parts, axis=-1: cat(parts, axis))


def _merged(function: Callable[[Tensor, Tensor], Tensor], parts: Sequence[Tensor]) -> Tensor:
    """A part with fewer dimensions gains them after the batch."""
    rank = max(part.ndim for part in parts)
    return functools.reduce(
        function, (part[:, *[None] * (rank - part.ndim)] if part.ndim < rank else part for part in parts)
    )


add("Add")(lambda *parts: _merged(operator.add, parts))
add("Subtract")(lambda *parts: _merged(operator.sub, parts))
add("Multiply")(lambda *parts: _merged(operator.mul, parts))
add("Maximum")(lambda *parts: _merged(Tensor.maximum, parts))
add("Minimum")(lambda *parts: _merged(Tensor.minimum, parts))
add("Average")(lambda *parts: _merged(operator.add, parts) / len(parts))


def _with_masks(values: Sequence[Any]) -> list[tuple[Tensor, Any]]:
    return list(zip(values[: len(values) // 2], values[len(values) // 2 :]))


@add("MaskedMultiply")
def _masked_product(*values: Tensor) -> Tensor:
    pairs = _with_masks(values)
    product = _merged(operator.mul, [x if mask is None else x.where(mask[..., None], 1.0) for x, mask in pairs])
    if any(mask is None for _, mask in pairs):
        return product
    return product * functools.reduce(operator.or_, (mask for _, mask in pairs))[..., None]


def _masked_extreme(function: Callable[[Tensor, Tensor], Tensor], *values: Tensor) -> Tensor:
    (best, known), *rest = _with_masks(values)
    for x, mask in rest:
        x = x if mask is None else x.where(mask[..., None], best)
        best = function(best if known is None else best.where(known[..., None], x), x)
        known = None if known is None or mask is None else known | mask
    return best


add("MaskedMaximum")(lambda *values: _masked_extreme(Tensor.maximum, *values))
add("MaskedMinimum")(lambda *values: _masked_extreme(Tensor.minimum, *values))


@add("JoinMasks")
def _join_masks(*values: Tensor, axis: int, is_union: bool) -> Tensor:
    pairs = _with_masks(values)
    joined = cat(
        [x.new_ones(x.shape[:-1]).bool()[..., None] if mask is None else mask[..., None] for x, mask in pairs], axis
    )
    return joined.any(-1) if is_union else joined.all(-1)


@add("Dot")
def _dot(x: Tensor, y: Tensor, *, axes: Any, normalize: bool = False) -> Tensor:
    left, right = (axes, axes) if isinstance(axes, int) else axes
    if normalize:
        x, y = _unit_norm(x, axis=left), _unit_norm(y, axis=right)
    x, y = x.movedim(left, -1), y.movedim(right, 1)
    product = x.reshape(x.shape[0], -1, x.shape[-1]) @ y.reshape(*y.shape[:2], -1)
    return product.reshape(x.shape[0], *([*x.shape[1:-1], *y.shape[2:]] or [1]))
