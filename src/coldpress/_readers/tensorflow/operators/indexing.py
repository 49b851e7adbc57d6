"""Operators that slice, choose, gather and scatter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.joining import cat
from ...._ops.sorting import searchsorted
from ...table import Array, Frozen, Ints, Value, as_array, as_tensor
from .table import OPERATORS, dtype_of

add = OPERATORS.add


def subscript(x: Value, items: list[Any]) -> Value:
    """Python's indexing by integers, slices, None and an ellipsis. Unlike ours, slices may run backwards."""
    if not isinstance(x, Tensor):
        return np.asarray(x)[tuple(items)]
    dim, forward = 0, []
    for item in items:
        if isinstance(item, slice) and (item.step or 1) < 0:
            start, stop, step = item.indices(x.shape[dim])
            x, item = x.flip(dim), slice(x.shape[dim] - 1 - start, x.shape[dim] - 1 - stop, -step)
        forward.append(item)
        dim += x.ndim - sum(each not in (None, ...) for each in items) if item is ... else item is not None
    return x[tuple(forward)]


@add("StridedSlice")
def _strided_slice(
    x: Value,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """With LiteRT's `offset`, `end` counts from `begin`."""
    items: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << place
        if bit & (ellipsis_mask | new_axis_mask):
            items.append(... if bit & ellipsis_mask else None)
        elif bit & shrink_axis_mask:
            items.append(0 if bit & begin_mask else start)
        else:
            items.append(
                slice(None if bit & begin_mask else start, None if bit & end_mask else stop + start * offset, step)
            )
    return subscript(x, items)


@add("Slice")
def _slice(x: Value, begin: Ints, sizes: Ints) -> Value:
    ends = [whole if size == -1 else start + size for start, size, whole in zip(begin, sizes, x.shape, strict=True)]
    if not all(0 <= start <= end <= whole for start, end, whole in zip(begin, ends, x.shape)):
        raise ValueError(f"{sizes} from {begin} on does not lie within {tuple(x.shape)}")
    return x[tuple(slice(start, None if size == -1 else end) for start, size, end in zip(begin, sizes, ends))]


add("SelectV2", host=np.where)(lambda condition, x, y: x.where(condition, y))


@add("Select", host=lambda condition, x, y: np.where(np.transpose(condition), x.T, y.T).T)
def _select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector chooses whole rows."""
    return x.where(condition.reshape((*condition.shape, *[1] * (x.ndim - condition.ndim))), y)


add("Where", host=np.argwhere)(lambda x: x.nonzero())


@add("Gather", "GatherV2", "ResourceGather")
def gather(x: Value, indices: Value, axis: Ints | None = None, *, batch_dims: int = 0, dtype: Any = None) -> Value:
    batch_dims += indices.ndim if batch_dims < 0 else 0
    dim = range(x.ndim)[axis[0]] if axis else batch_dims
    if not batch_dims and not isinstance(x, Tensor) and not isinstance(indices, Tensor):
        return np.take(x, indices, dim)
    x, indices = as_tensor(x), as_tensor(indices).long()
    shape = (*x.shape[:dim], *indices.shape[batch_dims:], *x.shape[dim + 1 :])
    if not batch_dims:
        return x.index_select(dim, indices.reshape(-1)).reshape(shape)
    batch, between, after = (
        math.prod(part) for part in (x.shape[:batch_dims], x.shape[batch_dims:dim], x.shape[dim + 1 :])
    )
    places = indices.reshape(batch, 1, math.prod(indices.shape[batch_dims:]), 1).expand(batch, between, -1, after)
    return x.reshape(batch, between, x.shape[dim], after).gather(2, places).reshape(shape)


@add("GatherNd", "ResourceGatherNd")
def _gather_nd(x: Tensor, indices: Tensor, *, dtype: Any = None) -> Tensor:
    return x[indices.long().unbind(-1)]


@add("TensorScatterUpdate")
def _scatter_update(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return x.index_put(indices.long().unbind(-1), updates)


@add("TensorScatterAdd")
def _scatter_add(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return x.index_put(indices.long().unbind(-1), updates, accumulate=True)


add("TensorScatterSub")(lambda x, indices, updates: _scatter_add(x, indices, -updates))


@add("ScatterNd")
def _scatter(indices: Tensor, updates: Tensor, shape: Ints) -> Tensor:
    return _scatter_add(updates.new_zeros(shape), indices, updates)


@add("SparseToDense")
def _densify(indices: Tensor, shape: Ints, values: Tensor, default: Tensor) -> Tensor:
    return _scatter_update(default.reshape(()).expand(shape), indices.reshape(-1, len(shape)), values)


@add("OneHot")
def _one_hot(indices: Tensor, depth: Ints, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    return on.where(indices[..., None] == arange(depth[0]), off).movedim(-1, axis)


@add("TopKV2")
def _top(x: Tensor, count: Ints, *, index_type: Any = np.int32) -> tuple[Tensor, Tensor]:
    """Of equal values, the earlier comes first."""
    if not 0 <= count[0] <= x.shape[-1]:
        raise ValueError(f"{count[0]} values cannot be taken from {x.shape[-1]}")
    values, order = x.sort(dim=-1, descending=True, stable=True)
    return values[..., : count[0]], order[..., : count[0]].to(dtype_of(index_type))


add("TopK")(lambda x, *, k: _top(x, [k]))


@add("Unique", "UniqueWithCounts")
def _unique(x: Tensor, *, out_idx: Any = np.int32) -> tuple[Any, ...]:
    """In the order of first appearance."""
    _, firsts, inverse, counts = np.unique(as_array(x), return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(firsts)
    return x[as_tensor(firsts[order])], np.argsort(order)[inverse].astype(out_idx), counts[order].astype(out_idx)


def _search(name: str, right: bool) -> None:
    @add(name)
    def _(ordered: Frozen, x: Tensor, *, out_type: Any = np.int32) -> Tensor:
        return searchsorted(ordered, x, right=right).to(dtype_of(out_type))


_search("LowerBound", False)
_search("UpperBound", True)


@add("Bucketize")
def bucketize(x: Tensor, *, boundaries: Any) -> Tensor:
    return (x[..., None] >= as_tensor(np.asarray(boundaries, np.float32))).sum(-1).int()


@add("Bincount")
def _flat_bincount(x: Tensor, size: Ints, weights: Tensor) -> Tensor:
    return _bincount(x.reshape(-1), size, weights.reshape(-1))


@add("DenseBincount")
def _bincount(x: Tensor, size: Ints, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    amounts = weights if weights.numel() else weights.new_ones(x.shape)
    counts = amounts.new_zeros(*x.shape[:-1], size[0] + 1).scatter_add(-1, x.long().clamp(max=size[0]), amounts)
    return (counts != 0).to(counts.dtype)[..., :-1] if binary_output else counts[..., :-1]


def _segments(name: str, reduction: str) -> None:
    def reduce(x: Tensor, ids: Tensor, count: int, empty: Any) -> Tensor:
        rows, ids = x.reshape(ids.numel(), *x.shape[ids.ndim :]), ids.reshape(-1).long()
        places = ids.where(ids >= 0, count).reshape(-1, *[1] * (rows.ndim - 1)).expand(rows.shape)
        start = rows.new_full((count + 1, *rows.shape[1:]), empty)
        return start.scatter_reduce(0, places, rows, reduction, include_self=False)[:count]

    @add(f"Segment{name}")
    def _sorted(x: Tensor, ids: Array) -> Tensor:
        return reduce(x, as_tensor(ids), int(ids.max(initial=-1)) + 1, int(name == "Prod"))

    @add(f"UnsortedSegment{name}")
    def _unsorted(x: Tensor, ids: Tensor, count: Ints) -> Tensor:
        bounds: Any = (dtypes.finfo if x.is_floating_point() else dtypes.iinfo)(x.dtype)
        return reduce(x, ids, count[0], {"Max": bounds.min, "Min": bounds.max, "Prod": 1}.get(name, 0))


for _name, _reduction in {"Sum": "sum", "Prod": "prod", "Mean": "mean", "Max": "amax", "Min": "amin"}.items():
    _segments(_name, _reduction)


@add("DynamicPartition")
def _partition(x: Tensor, partitions: Tensor, *, num_partitions: int, node: Any) -> tuple[Tensor, ...]:
    return tuple(x[partitions == number] for number in range(min(num_partitions, len(node.outputs))))


@add("DynamicStitch", "ParallelDynamicStitch")
def _stitch(*values: Value) -> Tensor:
    indices, parts = [as_array(each) for each in values[: len(values) // 2]], values[len(values) // 2 :]
    rows = cat([as_tensor(x).reshape(where.size, *x.shape[where.ndim :]) for where, x in zip(indices, parts)])
    places = np.concatenate([where.reshape(-1) for where in indices]).astype(np.int64)
    return rows.new_zeros(int(places.max(initial=-1)) + 1, *rows.shape[1:]).index_put((as_tensor(places),), rows)
