"""Shapes, and rearranging. What takes a `Value` works on arrays too, so arithmetic on sizes stays on the host."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import coldpress as cp

from ...._base import dtypes
from ...._base.sizes import ceil_div, dimension
from ...._core.tensor import Tensor
from ... import windows
from ...graph import Node
from ...limits import MAX_RANK, within
from ...plain import depth_to_space, space_to_depth
from ...table import Array, Ints, Value, as_tensor, only
from ..tensors import tensor_type
from ._table import operator

_MAX_HOST_FILL = 8  # integers; so few are most likely a shape


@operator("Identity")
def _identity(x: Value) -> Value:
    return x


@operator("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("coldpress.Sizes")
def _sizes(*sources: Value, parts: list[Any]) -> Array:
    return np.array([part if type(part) is int else sources[part[0]].shape[part[1]] for part in parts], np.int64)


@operator("Size")
def _size(x: Value) -> Array:
    return np.array(math.prod(x.shape), np.int64)


@operator("Reshape")
def _reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    within(len(shape), MAX_RANK, "the number of dimensions")
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


@operator("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def _squeeze(x: Value, given: Ints | None = None, *, axes: Ints | None = None) -> Value:
    chosen = axes if given is None else given
    if any(x.shape[axis] != 1 for axis in chosen or ()):
        raise ValueError(f"the axes {chosen} of {tuple(x.shape)} do not all have size 1")
    return x.squeeze(tuple(chosen)) if chosen else x.squeeze()


@operator("Unsqueeze")
def _unsqueeze(x: Value, given: Ints | None = None, *, axes: Ints | None = None) -> Value:
    chosen = given or axes or []
    rank = within(x.ndim + len(chosen), MAX_RANK, "the number of dimensions")
    for axis in sorted(dimension("Unsqueeze", axis, rank) for axis in chosen):
        x = x.unsqueeze(axis) if isinstance(x, Tensor) else x.reshape(*x.shape[:axis], 1, *x.shape[axis:])
    return x


@operator("Transpose", host=lambda x, *, perm=None: np.transpose(x, perm))
def _transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.permute(list(reversed(range(x.ndim))) if perm is None else perm)


@operator("Concat", host=lambda *parts, axis: np.concatenate(parts, axis))
def _concatenate(*parts: Tensor, axis: int) -> Tensor:
    return cp.cat(parts, axis)


@operator("Split")
def _split(
    x: Value, given: Ints | None = None, *, node: Node, axis: int = 0, split: Ints | None = None, num_outputs: int = 0
) -> tuple[Value, ...]:
    sizes, total = given or split, x.shape[axis]
    if not sizes:
        each = ceil_div(total, len(node.outputs))
        sizes = [max(min(each, total - each * index), 0) for index in range(len(node.outputs))]
    if sum(sizes) != total or num_outputs not in (0, len(sizes)):
        raise ValueError(f"parts of {sizes} do not make {total}")
    return tuple(x.split(sizes, axis) if isinstance(x, Tensor) else np.split(x, np.cumsum(sizes[:-1], dtype=int), axis))


@operator("Slice")
def _slice(
    x: Value,
    firsts: Ints | None = None,
    stops: Ints | None = None,
    chosen: Ints | None = None,
    steps: Ints | None = None,
    *,
    starts: Ints | None = None,
    ends: Ints | None = None,
    axes: Ints | None = None,
) -> Value:
    firsts, stops = firsts or starts or [], stops or ends or []
    picks = [slice(None)] * x.ndim
    each = zip(chosen or axes or range(len(firsts)), firsts, stops, steps or [1] * len(firsts), strict=True)
    for axis, first, stop, step in each:
        if step < 0:
            first = max(first, -x.shape[axis])  # unlike Python, ONNX clamps it to the first element
            if isinstance(x, Tensor):
                x, first, stop, step = x.flip(axis), -1 - first, -1 - stop, -step
        picks[axis] = slice(first, stop, step)
    return x[tuple(picks)]


@operator("Expand")
def _expand(x: Value, shape: Ints) -> Value:
    wanted = np.broadcast_shapes(tuple(x.shape), tuple(shape))
    return x if wanted == x.shape else as_tensor(x).expand(wanted)


@operator("Tile")
def _tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(repeats)


@operator("ConstantOfShape")
def _fill(shape: Ints, *, value: Array | None = None) -> Value:
    value = np.zeros(1, np.float32) if value is None else value
    if value.dtype == np.int64 and len(shape) == 1 and shape[0] <= _MAX_HOST_FILL:
        return np.full(shape, value.item(), np.int64)
    return cp.full(shape, value.item(), dtype=dtypes.from_numpy(value.dtype))


@operator("Range")
def _range(start: Array, limit: Array, delta: Array) -> Tensor:
    first, stop, step, dtype = start.item(), limit.item(), delta.item(), dtypes.from_numpy(start.dtype)
    return cp.arange(first, stop, step, dtype=dtype) if (stop - first) * step >= 0 else cp.empty(0, dtype=dtype)


@operator("EyeLike")
def _eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return (cp.arange(rows)[:, None] + k == cp.arange(columns)).to(x.dtype if dtype is None else tensor_type(dtype))


@operator("Trilu")
def _triangle(x: Tensor, k: Ints | None = None, *, upper: int = 1) -> Tensor:
    return (x.triu if upper else x.tril)(k[0] if k else 0)


def _padded_axis(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    places = cp.arange(-before, size + after)
    if mode == "reflect" and size > 1:
        return x.index_select(axis, size - 1 - (places % (2 * size - 2) - (size - 1)).abs())
    return x.index_select(axis, places % size if mode == "wrap" else places.clamp(0, size - 1))


@operator("Pad", check=only(mode=["constant", "reflect", "edge", "wrap"]))
def _pad(
    x: Tensor,
    given: Ints | None = None,
    constant: Array | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    pads: Ints | None = None,
    value: Any = 0.0,
) -> Tensor:
    amounts, pairs = given or pads or [], [(0, 0)] * x.ndim
    chosen = range(x.ndim) if axes is None else axes
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        pairs[axis] = before, after
    crops, growths = ([(end(before, 0), end(after, 0)) for before, after in pairs] for end in (min, max))
    if mode == "constant":
        number = value if constant is None or not constant.size else constant.item()
        return windows.pad(windows.pad(x, growths, value=number), crops)
    x = windows.pad(x, crops)
    for axis, pair in enumerate(growths):
        x = _padded_axis(x, axis, *pair, mode) if any(pair) else x
    return x


@operator("DepthToSpace", check=only(mode=["DCR", "CRD"]))
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return cp.pixel_shuffle(x, blocksize) if mode == "CRD" else depth_to_space(x, blocksize)


@operator("SpaceToDepth", check=only(mode=["DCR", "CRD"]))
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return cp.pixel_unshuffle(x, blocksize) if mode == "CRD" else space_to_depth(x, blocksize)
