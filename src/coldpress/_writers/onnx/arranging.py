"""Views, joining, indexing, sorting and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import coldpress as cp

from ..._base import dtypes
from ..._base.dtypes import DType, bool_, int32, int64
from ..._capture.program import Value, Varying
from ..._capture.tracing import Arguments
from ..._core.tensor import Tensor
from ..._ops import indexing, sorting
from ..._readers.layers import non_max_suppression
from ..._readers.regions import aligned_means
from ...nn import functional as F
from .builder import Builder, Lacking, code_of
from .table import translates

_END = (1 << 63) - 1


@translates(cp.reshape, cp.flatten, cp.unflatten, adapt=lambda given: _without_tensors(given))
def _reshape(g: Builder, out: Value, input: Value) -> str:
    return g.name(input) if input.shape == out.shape else g.reshape(input, out.shape)


def _without_tensors(given: Arguments) -> Arguments | None:
    """A size that is given as a tensor is data that Python reads, which the function's inside shows."""
    sizes = [item for name, value in given.items() if name != "input" for item in _flat(value)]
    return None if any(isinstance(item, Tensor) for item in sizes) else given


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, (tuple, list)) else [value]


@translates(Tensor.contiguous)
def _same(g: Builder, out: Value, input: Value) -> str:
    return g.name(input)


translates("view.view")(lambda g, out, x, shape: _reshape(g, out, x))
translates("view.unsqueeze")(lambda g, out, x, dim: g.Unsqueeze(x, [dim]))
translates("view.permute")(lambda g, out, x, dims: g.transpose(x, [dim % x.ndim for dim in dims]))
translates("primitive.ensure", "primitive.mark")(lambda g, out, *_, **__: g.constant(True, bool_))
translates("primitive.flip")(
    lambda g, out, x, *, dims: (
        g.Slice(x, *([n] * len(dims) for n in (-1, -_END)), dims, [-1] * len(dims)) if dims else g.name(x)
    )
)
translates("primitive.cat")(lambda g, out, *parts, dim: g.Concat(*(g.cast(x, out.dtype) for x in parts), axis=dim))


@translates("primitive.stack")
def _stack(g: Builder, out: Value, *parts: Value, dim: int) -> str:
    return g.Concat(*(g.Unsqueeze(g.cast(part, out.dtype), [dim]) for part in parts), axis=dim)


@translates("view.squeeze")
def _squeeze(g: Builder, out: Value, x: Value, dims: Sequence[int]) -> str:
    axes = [dim for dim in dims if x.ndim and x.shape[dim] == 1]
    return g.Squeeze(x, axes) if axes else g.name(x)


@translates("view.transpose")
def _transpose(g: Builder, out: Value, x: Value, first: int, second: int) -> str:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return g.transpose(x, order)


@translates("view.expand")
def _expand(g: Builder, out: Value, x: Value, shape: Any) -> str:
    before = (1,) * (out.ndim - x.ndim) + x.shape
    return g.name(x) if x.shape == out.shape else g.Expand(x, [1 if a == b else b for a, b in zip(before, out.shape)])


@translates("view.subscript")
def _subscript(g: Builder, out: Value, x: Value, picks: Sequence[Any]) -> str:
    key, sizes = [], iter(x.shape)
    for pick in picks:
        size = pick is None or next(sizes)
        if isinstance(pick, tuple):
            start, length, step = pick
            stop = start + (length - 1) * step + 1 if length != 0 else start
            start = start - size if isinstance(start, Varying) and type(start - size) is int and length != 0 else start
            pick = slice(start, None if stop == size else stop, step)
        key.append(pick)
    return _picked(g, x, x.ndim, tuple(key))


@translates("view.diagonal")
def _diagonal(g: Builder, out: Value, x: Value, offset: int, dim1: int, dim2: int) -> str:
    rows, columns = dim1 % x.ndim, dim2 % x.ndim
    moved = g.transpose(x, [rows, columns, *(axis for axis in range(x.ndim) if axis not in (rows, columns))])
    top, left = max(-offset, 0), max(offset, 0)
    length = g.Min(g.Sub(g.size(x, rows), top), g.Sub(g.size(x, columns), left))
    places = g.Add(g.Unsqueeze(g.Range(0, length, 1), [1]), [top, left])
    return g.transpose(g.GatherND(moved, places), [*range(1, out.ndim), 0])


@translates(Tensor.unfold)
def _unfold(g: Builder, out: Value, input: Value, dimension: int, size: Any, step: Any) -> str:
    axis = dimension % input.ndim
    starts = g.Range(0, g.Sub(g.size(input, axis), size - 1), step)
    windows = g.Gather(input, g.Add(g.Unsqueeze(starts, [1]), g.Range(0, size, 1)), axis=axis)
    return g.transpose(windows, [*range(axis + 1), *range(axis + 2, out.ndim), axis + 1])


@translates(Tensor.repeat, adapt=_without_tensors)
def _repeat(g: Builder, out: Value, input: Value, times: Any, repeats: Any) -> str:
    counts = _flat(times if repeats is None else repeats)
    extra = list(range(len(counts) - input.ndim))
    return g.Tile(g.Unsqueeze(input, extra) if extra else input, counts)


def _picked(g: Builder, x: Any, rank: int, key: Any) -> str:
    """`x[key]`, by NumPy's rules."""
    items = list(key if isinstance(key, tuple) else (key,))
    used = [0 if item is None or item is ... else item.ndim if _is_mask(item) else 1 for item in items]
    slices: list[tuple[Any, ...]] = []
    scalars: list[tuple[int, Any]] = []
    inserted: list[int] = []
    indices: dict[int, tuple[str, int]] = {}  # by the axis of what the other items leave, with each one's rank
    axis = left = 0
    for item, count in zip(items, used):
        count = rank - sum(used) if item is ... else count
        if isinstance(item, slice) and item not in (slice(None), slice(0, None, 1)):
            slices.append((item.start or 0, _END if item.stop is None else item.stop, axis, item.step or 1))
        elif item is None:
            inserted.append(left)
        elif _is_mask(item):
            found = g.NonZero(item)
            indices |= {left + row: (g.Gather(found, row), 1) for row in range(count)}
        elif getattr(item, "ndim", 0):
            indices[left] = g.cast(item, int64), item.ndim
        elif not (item is ... or isinstance(item, slice)):
            scalars.append((axis, item))
            left -= 1
        axis, left = axis + count, left + count + (item is None)
    x = g.Slice(x, *map(list, zip(*slices))) if slices else g.name(x)
    for axis, item in reversed(scalars):
        x = g.Gather(x, g.cast(item, int64), axis=axis)
    x = g.Unsqueeze(x, inserted) if inserted else x
    return _gathered(g, x, rank - len(scalars) + len(inserted), indices) if indices else x


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype in (bool_, dtypes.uint8)


def _gathered(g: Builder, x: str, rank: int, indices: dict[int, tuple[str, int]]) -> str:
    axes, names = list(indices), [name for name, _ in indices.values()]
    if len(axes) == 1:
        return g.Gather(x, names[0], axis=axes[0])
    total = names[0]
    for name in names[1:]:
        total = g.Add(total, name)
    places = g.Concat(*(g.Unsqueeze(g.Expand(name, g.Shape(total)), [-1]) for name in names), axis=-1)
    result = g.GatherND(g.transpose(x, [*axes, *(axis for axis in range(rank) if axis not in axes)]), places)
    common, before = max(each for _, each in indices.values()), axes[0] if axes[-1] - axes[0] < len(axes) else 0
    order = [*range(common, common + before), *range(common), *range(common + before, common + rank - len(axes))]
    return g.transpose(result, order)


def _plain_key(given: Arguments) -> Arguments | None:
    """Lists become tensors. The oddest keys are left to the function's inside."""
    is_whole_key = not isinstance(given["key"], tuple)
    key = []
    for item in (given["key"],) if is_whole_key else given["key"]:
        if isinstance(item, (list, tuple, range)):
            # A whole key that is a list of lists stands for a tuple.
            if not item or not all(type(leaf) is int for leaf in (item if is_whole_key else _flat(item))):
                return None
            item = np.array(item)
        if isinstance(item, (bool, np.bool_)) or (isinstance(item, Tensor) and item.dtype is bool_ and not item.ndim):
            return None
        key.append(item)
    return {**given, "key": tuple(key)}


@translates(Tensor.__getitem__, adapt=_plain_key)
def _getitem(g: Builder, out: Value, input: Value, key: Any) -> str:
    return _picked(g, input, input.ndim, key)


def scattered(g: Builder, x: Any, places: str, values: str, reduction: str | None = None) -> str:
    """`x` with `values`, which are broadcast, at the flat `places`."""
    flat = (g.Reshape(each, [-1]) for each in (x, places, g.Expand(values, g.Shape(places))))
    return g.Reshape(g.ScatterElements(*flat, reduction=reduction), g.Shape(x))


@translates(Tensor.__setitem__, adapt=_plain_key)
def _setitem(g: Builder, out: Value, input: Value, key: Any, value: Any) -> str:
    return scattered(g, input, _picked(g, g.positions(input), input.ndim, key), g.cast(value, input.dtype))


def _looked_up(g: Builder, x: Value, indices: Sequence[Value], lookup: indexing.Lookup) -> str:
    """The flat places that a lookup names."""
    strides, total = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)], g.name(0)
    for index, axis in zip(indices, lookup.indexed):
        place = g.Mod(g.cast(index, int64), x.shape[axis]) if lookup.wraps else g.cast(index, int64)
        total = g.Add(total, g.Mul(place, strides[axis]))
    for position, (size, carried) in enumerate(zip(lookup.shape, lookup.carried)):
        if carried is not None:
            steps = g.Mul(g.Range(0, size, 1), strides[carried])
            total = g.Add(total, g.Reshape(steps, [-1, *[1] * (len(lookup.shape) - 1 - position)]))
    return g.Expand(total, [1] * len(lookup.shape))


@translates("primitive.take")
def _take(g: Builder, out: Value, x: Value, *indices: Value, lookup: indexing.Lookup) -> str:
    return g.Gather(g.Reshape(x, [-1]), _looked_up(g, x, indices, lookup))


@translates("primitive.put")
def _put(g: Builder, out: Value, x: Value, values: Value, *indices: Value, lookup: indexing.Lookup, adds: bool) -> str:
    return scattered(g, x, _looked_up(g, x, indices, lookup), g.name(values), "add" if adds else None)


@translates("primitive.combine_at")
def _combine(
    g: Builder, out: Value, x: Value, values: Value, index: Value, *, lookup: indexing.Lookup, how: str
) -> str:
    reduction = {"sum": "add", "prod": "mul"}.get(how, how.removeprefix("a"))
    if reduction in ("max", "min") and g.opset < 18:
        raise Lacking(f"scattering with {how} in opset {g.opset}")
    return scattered(g, x, _looked_up(g, x, [index], lookup), g.name(values), reduction)


def _with_dimensions(given: Arguments) -> Arguments | None:
    return given if all(value.ndim for value in given.values() if isinstance(value, Tensor)) else None


translates(cp.gather, adapt=_with_dimensions)(
    lambda g, out, input, dim, index: g.GatherElements(input, index, axis=dim)
)
translates(cp.index_select, adapt=_with_dimensions)(lambda g, out, input, dim, index: g.Gather(input, index, axis=dim))
translates(indexing.embedding)(lambda g, out, input, weight: g.Gather(weight, input))


@translates(F.one_hot)
def _one_hot(g: Builder, out: Value, input: Value, num_classes: Any) -> str:
    count = g.Add(g.reduce("Max", input, range(input.ndim), False), 1) if num_classes == -1 else num_classes
    return g.Cast(g.Equal(g.Unsqueeze(input, [-1]), g.Range(0, count, 1)), to=code_of(int64))


@translates(cp.nonzero)
def _nonzero(g: Builder, out: Any, input: Value, as_tuple: bool) -> Any:
    found = g.NonZero(g.cast(input, bool_))
    return [g.Gather(found, row) for row in range(len(out))] if as_tuple else g.transpose(found, [1, 0])


@translates(non_max_suppression)
def _suppress(
    g: Builder, out: Value, boxes: Value, scores: Value, limit: Any, iou_threshold: float, score_threshold: Any
) -> str:
    settings = (None if each is None else g.vector([each], dtypes.float32) for each in (iou_threshold, score_threshold))
    return g.NonMaxSuppression(g.cast(boxes, dtypes.float32), g.cast(scores, dtypes.float32), [limit], *settings)


@translates(aligned_means, since=lambda arguments: 16 if arguments["aligned"] else 10)
def _align_regions(
    g: Builder,
    out: Value,
    x: Value,
    pictures: Value,
    boxes: Value,
    size: Any,
    scale: float,
    samples: int,
    aligned: bool,
) -> str:
    mode = {"coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel"} if g.opset >= 16 else {}
    settings = {"output_height": size[0], "output_width": size[1], "sampling_ratio": max(samples, 0), **mode}
    return g.RoiAlign(x, boxes, g.cast(pictures, dtypes.int64), spatial_scale=float(scale), **settings)


def _orderable(dtype: DType) -> DType:
    return int32 if not dtype.is_floating_point and dtype.itemsize < 4 else dtypes.arithmetic_type(dtype)


@translates(sorting._places, adapt=_with_dimensions)
def _places(g: Builder, out: Value, input: Value, dim: int, descending: bool, count: Any) -> str:
    length = g.Reshape(g.size(input, dim), [1]) if count is None else [count]
    return g.TopK(g.cast(input, _orderable(input.dtype)), length, axis=dim, largest=int(descending), outputs=2)[1]


def _add_reduction(name: str, kind: str) -> None:
    @translates(f"primitive.{name}")
    def translate(g: Builder, out: Value, x: Value, *, dims: Sequence[int], keepdim: bool, dtype: DType) -> str:
        wide = _orderable(dtype)
        terms = g.convert(g.cast(x, bool_), bool_, wide) if dtype is bool_ else g.cast(x, wide)
        return g.convert(g.reduce(kind, terms, dims if x.ndim else (), keepdim), wide, out.dtype)


for _name, _kind in {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min"}.items():
    _add_reduction(_name, _kind)


@translates("primitive.extreme")
def _extreme(g: Builder, out: Any, x: Value, *, how: str, dims: Sequence[int], keepdim: bool) -> list[str]:
    wide, kind = _orderable(x.dtype), how.capitalize()
    values = g.convert(g.reduce(kind, g.cast(x, wide), dims if x.ndim else (), keepdim), wide, x.dtype)
    if len(dims) == 1 and x.ndim:
        return [values, g.node(f"Arg{kind}", g.cast(x, wide), axis=dims[0], keepdims=int(keepdim))]
    return [values, g.Reshape(g.node(f"Arg{kind}", g.Reshape(g.cast(x, wide), [-1])), list(out[1].shape))]


@translates("primitive.cumsum")
def _cumsum(g: Builder, out: Value, x: Value, *, dim: int) -> str:
    wide = _orderable(out.dtype)
    return g.convert(g.CumSum(g.cast(x, wide), dim), wide, out.dtype) if x.ndim else g.name(x)


@translates("primitive.search")
def _search(g: Builder, out: Value, sequence: Value, values: Value, *, right: bool) -> str:
    dtype = _orderable(dtypes.promote_types(sequence.dtype, values.dtype))
    known = g.cast(sequence, dtype) if sequence.ndim == 1 else g.Unsqueeze(g.cast(sequence, dtype), [-2])
    is_before = g.node("LessOrEqual" if right else "Less", known, g.Unsqueeze(g.cast(values, dtype), [-1]))
    return g.reduce("Sum", g.convert(is_before, bool_, int64), [-1], False)


@translates(F.pad, adapt=_without_tensors)
def _pad(g: Builder, out: Value, input: Value, pad: Sequence[Any], mode: str, value: Any) -> str:
    amounts = [*pad, *[0] * (2 * input.ndim - len(pad))]
    if mode == "circular":
        x = g.name(input)
        for axis, before, after in zip(reversed(range(input.ndim)), pad[::2], pad[1::2]):
            size = g.size(input, axis)
            x = g.Gather(x, g.Mod(g.Range(-before, g.Add(size, after), 1), size), axis=axis)
        return x
    wide, mode = _orderable(input.dtype), "edge" if mode == "replicate" else mode
    padded = g.Pad(g.cast(input, wide), amounts[-2::-2] + amounts[::-2], g.cast(value or None, wide), mode=mode)
    return g.convert(padded, wide, input.dtype)
