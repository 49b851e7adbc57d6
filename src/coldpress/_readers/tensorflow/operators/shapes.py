"""Operators that make, measure, join and rearrange tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import arange, full
from ...._ops.joining import cat, stack
from ...._ops.sampling import rand, randn
from ... import windows
from ...limits import MAX_HOST_ELEMENTS, within
from ...plain import reverse_sequences
from ...table import Array, Ints, Value, as_array, as_tensor
from .table import OPERATORS, dtype_of

add = OPERATORS.add


def _anywhere(*names: str) -> Any:
    """For a function that serves both tensors and arrays."""
    return lambda function: add(*names, host=function)(function)


@add("Identity", "IdentityN")
def _identity(*values: Value) -> tuple[Value, ...]:
    return values


@add("Shape", "ShapeN", "VariableShape")
def _shape(*values: Value, out_type: Any = np.int32) -> tuple[Array, ...]:
    return tuple(np.array(x.shape, out_type) for x in values)


@add("Size")
def _size(x: Value, *, out_type: Any = np.int32) -> Array:
    return np.array(math.prod(x.shape), out_type)


@add("Rank")
def _rank(x: Value) -> Array:
    return np.array(x.ndim, np.int32)


@add("BroadcastArgs")
def _broadcast_shapes(first: Array, second: Array) -> Array:
    return np.array(np.broadcast_shapes(tuple(first), tuple(second)), first.dtype)


@add("Fill")
def _fill(shape: Ints, value: Value, *, index_type: Any = None, on_host: bool = False) -> Value:
    """`on_host` is the reader's mark on what only goes into sizes."""
    if isinstance(value, Tensor):
        return value.reshape(()).expand(shape)
    if on_host and math.prod(shape) <= MAX_HOST_ELEMENTS:
        return np.full(shape, value)
    return full(shape, value.item(), dtype=dtype_of(value.dtype))


@add("Range")
def _range(start: Array, limit: Array, delta: Array, *, on_host: bool = False) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    if on_host and abs(last - first) <= MAX_HOST_ELEMENTS * abs(step):
        return np.arange(first, last, step, dtype=start.dtype)
    return arange(first, last, step, dtype=dtype_of(start.dtype))


@add("LinSpace")
def _linspace(start: Tensor, stop: Tensor, count: Ints) -> Tensor:
    return start + (stop - start) * (arange(count[0], dtype=start.dtype) / max(count[0] - 1, 1))


add("ZerosLike", host=np.zeros_like)(lambda x: x.new_zeros(x.shape))
add("OnesLike", host=np.ones_like)(lambda x: x.new_ones(x.shape))


@add("RandomUniform")
def _uniform(shape: Ints, *, dtype: Any = np.float32) -> Tensor:
    return rand(shape, dtype=dtype_of(dtype))


@add("RandomStandardNormal")
def _normal(shape: Ints, *, dtype: Any = np.float32) -> Tensor:
    return randn(shape, dtype=dtype_of(dtype))


@_anywhere("Reshape")
def _reshape(x: Tensor, shape: Ints) -> Tensor:
    return x.reshape(shape)


@add("ExpandDims", host=lambda x, axis: np.expand_dims(x, axis[0]))
def _expand_dims(x: Tensor, axis: Ints) -> Tensor:
    return x.unsqueeze(axis[0])


@_anywhere("Squeeze")
def _squeeze(x: Tensor, *, squeeze_dims: Ints | None = None) -> Tensor:
    if any(x.shape[dim] != 1 for dim in squeeze_dims or ()):
        raise ValueError(f"dimensions {squeeze_dims} of {tuple(x.shape)} are not all of size 1")
    return x.squeeze(tuple(squeeze_dims)) if squeeze_dims else x.squeeze()


@add("Transpose", host=np.transpose)
def _transpose(x: Tensor, order: Ints | None = None) -> Tensor:
    return x.permute(order or list(reversed(range(x.ndim))))


@add("InvertPermutation")
def _invert_permutation(order: Array) -> Array:
    return np.argsort(order).astype(order.dtype)


@add("ListDiff")
def _difference(x: Array, y: Array, *, out_idx: Any = np.int32) -> tuple[Array, Array]:
    places = np.flatnonzero(~np.isin(x, y))
    return x[places], places.astype(out_idx)


@add("BroadcastTo")
def _broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    return x.broadcast_to(shape)


@add("Tile")
def _tile(x: Value, multiples: Ints, *, on_host: bool = False) -> Value:
    if on_host and not isinstance(x, Tensor) and x.size * math.prod(multiples) <= MAX_HOST_ELEMENTS:
        return np.tile(x, multiples)
    return as_tensor(x).repeat(multiples)


add("Pack", host=lambda *parts, axis=0: np.stack(parts, axis))(lambda *parts, axis=0: stack(parts, axis))


@add("Unpack", host=lambda x, *, axis=0, num=None: tuple(np.moveaxis(x, axis, 0)))
def _unpack(x: Tensor, *, axis: int = 0, num: int | None = None) -> tuple[Tensor, ...]:
    if num not in (None, x.shape[axis]):
        raise ValueError(f"dimension {axis} of {tuple(x.shape)} should have the size {num}")
    return tuple(x.unbind(axis))


def _joined(parts: tuple[Value, ...], axis: Value) -> Value:
    dim = int(as_array(axis).item())
    if any(isinstance(part, Tensor) for part in parts):
        return cat([as_tensor(part) for part in parts], dim)
    return np.concatenate([np.atleast_1d(part) for part in parts], dim)


@add("ConcatV2")
def _concatenate(*values: Value) -> Value:
    return _joined(values[:-1], values[-1])


@add("Concat")
def _concatenate_axis_first(axis: Array, *values: Value) -> Value:
    return _joined(values, axis)


def _pieces(x: Value, sizes: Ints, dim: int) -> tuple[Value, ...]:
    if isinstance(x, Tensor):
        return tuple(x.split(sizes, dim))
    return tuple(np.split(x, np.cumsum(sizes)[:-1], dim))


@add("Split")
def _split(axis: Ints, x: Value, *, num_split: int) -> tuple[Value, ...]:
    size, left = divmod(x.shape[axis[0]], within(num_split, 1 << 16, "the number of pieces"))
    if left:
        raise ValueError(f"dimension {axis[0]} of {tuple(x.shape)} does not split into {num_split} equal pieces")
    return _pieces(x, [size] * num_split, axis[0])


@add("SplitV")
def _split_unevenly(x: Value, sizes: Ints, axis: Ints) -> tuple[Value, ...]:
    rest = x.shape[axis[0]] - sum(sizes) - 1
    return _pieces(x, [rest if size == -1 else size for size in sizes], axis[0])


@add("ReverseV2", host=lambda x, axes: np.flip(x, axes))
def _reverse(x: Tensor, axes: Ints) -> Tensor:
    return x.flip(axes)


@add("Roll")
def _roll(x: Tensor, shifts: Ints, axes: Ints) -> Tensor:
    return x.roll(shifts, axes)


@add("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    return reverse_sequences(x, lengths, seq_dim, batch_dim)


def pairs_of(amounts: Ints) -> list[tuple[int, int]]:
    return list(zip(amounts[::2], amounts[1::2]))


@add("Pad", "PadV2")
def pad(x: Tensor, amounts: Ints, value: Value = None) -> Tensor:
    pairs = pairs_of(amounts)
    if len(pairs) != x.ndim:
        raise ValueError(f"the padding {pairs} does not fit the shape {tuple(x.shape)}")
    if isinstance(value, Tensor):
        return windows.pad(x, pairs).where(windows.pad(x.new_ones(x.shape), pairs) != 0, value.reshape(()))
    return windows.pad(x, pairs, value=None if value is None else value.item())


@add("MirrorPad")
def mirror_pad(x: Tensor, amounts: Ints, *, mode: str) -> Tensor:
    skipped = {"REFLECT": 1, "SYMMETRIC": 0}[mode]
    for dim, (before, after) in enumerate(pairs_of(amounts)):
        if before or after:
            ends = x.narrow(dim, skipped, before), x.narrow(dim, x.shape[dim] - skipped - after, after)
            x = cat([ends[0].flip(dim), x, ends[1].flip(dim)], dim)
    return x


@add("SpaceToBatchND")
def _space_to_batch(x: Tensor, blocks: Ints, amounts: Ints) -> Tensor:
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = pad(x, [0, 0, *amounts, *[0, 0] * len(rest)])
    sizes = [size // block for size, block in zip(x.shape[1:], blocks)]
    cut = x.reshape(x.shape[0], *(size for pair in zip(sizes, blocks) for size in pair), *rest)
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, cut.ndim)]
    return cut.permute(order).reshape(x.shape[0] * math.prod(blocks), *sizes, *rest)


@add("BatchToSpaceND")
def _batch_to_space(x: Tensor, blocks: Ints, crops: Ints) -> Tensor:
    count, rest, batch = len(blocks), x.shape[len(blocks) + 1 :], x.shape[0] // math.prod(blocks)
    cut = x.reshape(*blocks, batch, *x.shape[1:])
    order = [count, *(dim for i in range(count) for dim in (count + 1 + i, i)), *range(2 * count + 1, cut.ndim)]
    whole = cut.permute(order).reshape(batch, *(size * block for size, block in zip(x.shape[1:], blocks)), *rest)
    return pad(whole, [0, 0, *(-crop for crop in crops), *[0, 0] * len(rest)])


@add("SpaceToBatch")
def _square_space_to_batch(x: Tensor, amounts: Ints, *, block_size: int) -> Tensor:
    return _space_to_batch(x, [block_size] * 2, amounts)


@add("BatchToSpace")
def _square_batch_to_space(x: Tensor, crops: Ints, *, block_size: int) -> Tensor:
    return _batch_to_space(x, [block_size] * 2, crops)


@add("DepthToSpace")
def _depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    if {"NHWC": False, "NCHW": True}[data_format]:
        return _depth_to_space(x.movedim(1, -1), block_size=block_size).movedim(-1, 1)
    batch, height, width, _ = x.shape
    cut = x.reshape(batch, height, width, block_size, block_size, -1)
    return cut.transpose(2, 3).reshape(batch, height * block_size, width * block_size, -1)


@add("SpaceToDepth")
def _space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    if {"NHWC": False, "NCHW": True}[data_format]:
        return _space_to_depth(x.movedim(1, -1), block_size=block_size).movedim(-1, 1)
    batch, height, width, channels = x.shape
    cut = x.reshape(batch, height // block_size, block_size, width // block_size, block_size, channels)
    return cut.transpose(2, 3).flatten(3)


@add("MatrixBandPart")
def _band(x: Tensor, lower: Ints, upper: Ints) -> Tensor:
    x = x.triu(-lower[0]) if lower[0] >= 0 else x
    return x.tril(upper[0]) if upper[0] >= 0 else x


def _main_diagonal(offsets: Ints | None) -> None:
    if any(offsets or ()):
        raise NotImplementedError(f"only the main diagonal is supported, not {offsets}")


@add("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def _diagonal_matrix(x: Tensor, offsets: Ints | None = None, *sizes_and_filling: Array, align: str = "") -> Tensor:
    _main_diagonal(offsets)
    rows, columns, filling = [each.item() for each in sizes_and_filling] or (-1, -1, 0)
    if filling or not {rows, columns} <= {-1, x.shape[-1]}:
        raise NotImplementedError("only square matrices with zeros off the diagonal are supported")
    return x.diag_embed()


@add("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diagonal(x: Tensor, offsets: Ints | None = None, filling: Value = None, *, align: str = "") -> Tensor:
    _main_diagonal(offsets)
    return x.diagonal(0, -2, -1)


@add("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diagonal(x: Tensor, diagonal: Tensor, offsets: Ints | None = None, *, align: str = "") -> Tensor:
    _main_diagonal(offsets)
    return x.diagonal_scatter(diagonal, 0, -2, -1)
