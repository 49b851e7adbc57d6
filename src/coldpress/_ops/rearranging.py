"""Copies that shift, turn or repeat elements, and grids of combinations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.dtypes import int32, int64
from .._base.layout import MemoryFormat
from .._base.sizes import dimension, dimensions, integer, integers, with_item
from .._core.tensor import Tensor
from .checks import ensure
from .creation import arange
from .expose import method, on_tensor
from .joining import cat, stack, tensor_list
from .sorting import searchsorted

__all__ = [
    "cartesian_prod", "combinations", "fliplr", "flipud", "meshgrid", "repeat_interleave", "roll", "rot90", "tile",
]  # fmt: skip


@method
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """The elements moved along `dims`, with those that leave one end coming in at the other; by default, flat."""
    steps, along = integers("roll", "shifts", shifts), () if dims is None else integers("roll", "dims", dims)
    if not along and len(steps) == 1:
        return roll(input.reshape(-1), steps, 0).view(input.shape)
    if len(steps) != len(along) or not steps:
        raise RuntimeError(f"roll: shifts {steps} and dims {along} must be equally long, and not empty")
    for step, dim in zip(steps, along):
        size = input.size(dim)
        moved = step % max(size, 1)
        input = cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


def _flipped(op: str, input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise RuntimeError(f"{op}: the input needs at least {dim + 1} dimensions, not shape {tuple(input.shape)}")
    return input.flip(dim)


@method
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flipped("flipud", input, 0)


@method
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flipped("fliplr", input, 1)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of `dims` toward the second."""
    if input.ndim < 2 or len(plane := dimensions("rot90", dims, input.ndim)) != 2:
        raise RuntimeError(f"rot90: dims {dims} must be two of the dimensions of shape {tuple(input.shape)}")
    turns = integer("rot90", "k", k) % 4
    flipped = input.flip([(), plane[1:], plane, plane[:1]][turns])
    return flipped.transpose(*plane) if turns % 2 else flipped


@method
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """`repeat`, with missing leading counts taken as 1."""
    repeats = integers("tile", "dims", counts if dims is None else dims)
    return input.repeat((1,) * (input.ndim - len(repeats)) + repeats)


def _repeated_indices(repeats: Tensor, output_size: int | None) -> Tensor:
    if repeats.ndim != 1 or repeats.dtype not in (int64, int32):
        raise RuntimeError(f"repeat_interleave: repeats must be a vector of int64 or int32, not {repeats._layout}")
    ensure(repeats >= 0, "repeat_interleave: repeats can not be negative")
    total = int(repeats.sum()) if output_size is None else output_size
    ensure(repeats.sum() == total, "repeat_interleave: output_size is not the sum of repeats")
    return searchsorted(
        repeats.cumsum(0), arange(total, device=repeats.device), right=True, out_int32=repeats.dtype is int32
    )


@method
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, repeated in its place. Given counts alone, their indices repeated."""
    if repeats is None:
        return _repeated_indices(input, output_size)
    x = input.reshape(-1) if dim is None else input
    dim = dimension("repeat_interleave", dim or 0, x.ndim)
    size = x.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(f"repeat_interleave: repeats {tuple(repeats.shape)} must hold 1 or {size} counts")
        return x.index_select(dim, _repeated_indices(repeats.expand(size), output_size))
    count = integer("repeat_interleave", "repeats", repeats)
    if count < 0 or output_size not in (None, size * count):
        raise RuntimeError(f"repeat_interleave: {count} repeats are negative, or do not give output_size {output_size}")
    spread = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], count, *x.shape[dim + 1 :])
    return spread.clone(memory_format=MemoryFormat.contiguous_format).flatten(dim, dim + 1)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector stretched along its own dimension of a grid. With `indexing` "xy", the first two change places."""
    axes = tensor_list(
        "meshgrid", tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors
    )
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if any(x.ndim > 1 or x.dtype is not axes[0].dtype for x in axes):
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, not {[x._layout for x in axes]}")
    shape = [x.numel() for x in axes]
    grids = [x.reshape(with_item([1] * len(axes), dim, shape[dim])).expand(shape) for dim, x in enumerate(axes)]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(axes) > 1 else grid for grid in grids)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from every vector."""
    if any(x.ndim != 1 for x in tensor_list("cartesian_prod", tensors)):
        raise RuntimeError(f"cartesian_prod: expected vectors, not shapes {[tuple(x.shape) for x in tensors]}")
    return stack(meshgrid(tensors), -1).flatten(0, -2) if len(tensors) > 1 else tensors[0]


@on_tensor
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to pick `r` elements from a vector, in lexicographic order."""
    if input.ndim != 1 or integer("combinations", "r", r) < 0:
        raise RuntimeError(f"combinations: expected a vector and r >= 0, not shape {tuple(input.shape)} and {r}")
    if r == 0:
        return input.new_empty(0)
    picks = arange(len(input), device=input.device).unsqueeze(1)
    for _ in range(r - 1):  # each row grows into one for every element that may follow its last
        first = picks[:, -1] + (not with_replacement)
        counts = len(input) - first
        parents = _repeated_indices(counts, None)
        following = arange(len(parents), device=input.device) + (first + counts - counts.cumsum(0))[parents]
        picks = cat([picks[parents], following.unsqueeze(1)], 1)
    return input[picks]
