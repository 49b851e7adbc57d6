"""Gathering, scattering and searching."""

from __future__ import annotations

import math

import numpy as np

import coldpress as cp

from ...._base.sizes import dimension
from ...._core.tensor import Tensor
from ...layers import non_max_suppression
from ...plain import from_start, reverse_sequences
from ...table import Array, Ints, Value, as_tensor, only
from ._table import operator

_REDUCTIONS = {"none": "", "add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@operator("Gather", host=lambda x, indices, *, axis=0: x.take(indices, axis))
def _gather(x: Tensor, indices: Value, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor) and not np.ndim(indices):
        return x.select(axis, int(indices))
    return x[(slice(None),) * dimension("Gather", axis, x.ndim) + (as_tensor(indices).long(),)]


@operator("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, from_start(indices, x.shape[axis]))


@operator("GatherND")
def _gather_slices(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [cp.arange(x.shape[axis]).reshape(-1, *[1] * (indices.ndim - 2 - axis)) for axis in range(batch_dims)]
    return x[(*batches, *indices.long().unbind(-1))]


@operator("Scatter", "ScatterElements", check=only(reduction=_REDUCTIONS))
def _scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    places = from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, places, updates)
    return x.scatter_reduce(axis, places, updates, _REDUCTIONS[reduction])


@operator("ScatterND", check=only(reduction=_REDUCTIONS))
def _scatter_slices(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    places = indices.long().unbind(-1)
    if reduction in ("none", "add"):
        return x.index_put(places, updates, accumulate=reduction == "add")
    flat = cp.arange(x.numel()).reshape(x.shape)[places].flatten()
    return x.flatten().scatter_reduce(0, flat, updates.flatten(), _REDUCTIONS[reduction]).reshape(x.shape)


@operator("TensorScatter", check=only(mode=["linear", "circular"]))
def _update_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    places = cp.arange(update.shape[axis]).reshape(-1, *[1] * (cache.ndim - 1 - axis % cache.ndim))
    if starts is not None:
        places = places + starts.reshape(-1, *[1] * (cache.ndim - 1))
    return cache.scatter(axis, (places % cache.shape[axis] if mode == "circular" else places).expand_as(update), update)


@operator("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@operator("NonZero")
def _nonzero(x: Tensor) -> Tensor:
    return x.nonzero().t()


@operator("OneHot")
def _one_hot(indices: Tensor, depth: Ints, values: Tensor, *, axis: int = -1) -> Tensor:
    is_hot = from_start(indices.long(), depth[0])[..., None] == cp.arange(depth[0])
    return cp.where(is_hot, values[1], values[0]).movedim(-1, axis)


@operator("TopK")
def _top(
    x: Tensor, count: Ints | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    return tuple(x.topk(count[0] if count else k, axis, bool(largest)))


@operator("Unique")
def _unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    values, inverse, counts = (x.flatten() if axis is None else x).unique(
        return_inverse=True, return_counts=True, dim=axis
    )
    firsts = cp.full_like(counts, len(inverse)).scatter_reduce(0, inverse, cp.arange(len(inverse)), "amin")
    if sorted:
        return values, firsts, inverse, counts
    order = firsts.argsort()
    return values.index_select(axis or 0, order), firsts[order], order.argsort()[inverse], counts[order]


@operator("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return reverse_sequences(x, lengths, time_axis, batch_axis)


@operator("NonMaxSuppression")
def _suppress(
    boxes: Tensor,
    scores: Tensor,
    limit: Ints | None = None,
    overlap: Array | None = None,
    least: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if center_point_box:
        centres, sizes = boxes.split(2, -1)
        boxes = cp.cat((centres - sizes / 2, centres + sizes / 2), -1)
    threshold = 0.0 if overlap is None else overlap.item()
    return non_max_suppression(
        boxes, scores, limit[0] if limit else 0, threshold, None if least is None else least.item()
    )


@operator("MaxUnpool")
def _unpool(
    x: Tensor,
    indices: Tensor,
    wanted: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    rank = len(kernel_shape)
    pads, steps = pads or [0] * 2 * rank, strides or [1] * rank
    each = zip(x.shape[2:], kernel_shape, steps, pads, pads[rank:])
    shape = wanted or [*x.shape[:2], *((size - 1) * step + span - a - b for size, span, step, a, b in each)]
    return x.new_zeros(math.prod(shape)).scatter(0, indices.flatten(), x.flatten()).reshape(shape)
