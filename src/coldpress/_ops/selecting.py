"""Picking elements by flat position, by mask, or along a dimension, and finding where they are."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.dtypes import bool_, int64
from .._base.sizes import broadcast, dimension, integer, integers, with_item
from .._core.tensor import Tensor
from .checks import ensure
from .comparison import where
from .creation import arange
from .expose import method, method_only, on_tensor, require_tensor
from .joining import stack

__all__ = ["argwhere", "masked_select", "nonzero_static", "put", "take", "take_along_dim", "unravel_index"]


def _long_index(op: str, index: Any) -> Tensor:
    if require_tensor(op, "the index", index).dtype is not int64:
        raise RuntimeError(f"{op}: the index must be of dtype int64, not {index.dtype}")
    return index


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at the flat positions `index`, in its shape."""
    return input.reshape(-1)[_long_index("take", index).reshape(-1)].view(index.shape)


@method_only
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if _long_index("put", index).numel() != require_tensor("put", "source", source).numel():
        raise IndexError(f"put: the index has {index.numel()} elements, but source has {source.numel()}")
    flat = input.reshape(-1).index_put_((index.reshape(-1),), source.reshape(-1), accumulate)
    return input if flat._storage is input._storage else input.copy_(flat.view(input.shape))


@method
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written at the flat positions `index`, or added there."""
    return put_(input.clone(), index, source, accumulate)


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. With no `dim`, both tensors are flattened."""
    _long_index("take_along_dim", indices)
    if dim is None:
        return take(input, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim: input {tuple(input.shape)} and indices {tuple(indices.shape)} differ in rank"
        )
    dim = dimension("take_along_dim", dim, input.ndim)
    shape = broadcast("take_along_dim", [with_item(x.shape, dim, 1) for x in (input, indices)])
    places = where(indices < 0, indices + input.size(dim), indices)
    return input.expand(with_item(shape, dim, -1)).gather(dim, places.expand(with_item(shape, dim, -1)))


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds. The two broadcast."""
    if require_tensor("masked_select", "mask", mask).dtype is not bool_:
        raise RuntimeError(f"masked_select: the mask must be a bool tensor, not {mask.dtype}")
    shape = broadcast("masked_select", [input.shape, mask.shape])
    return input.expand(shape).reshape(-1)[mask.expand(shape).reshape(-1)]


@method
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    return input.nonzero()


def _coordinates(flat: Tensor, shape: Any) -> list[Tensor]:
    return [flat // max(math.prod(shape[dim + 1 :]), 1) % max(size, 1) for dim, size in enumerate(shape)]


@on_tensor
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """Flat positions in `shape`, as one tensor of coordinates for each dimension."""
    sizes = integers("unravel_index", "shape", shape)
    if dtypes.category(indices.dtype) != 1:
        raise TypeError(f"unravel_index: the indices must be integers, not {indices.dtype}")
    ensure(min(sizes, default=0) >= 0, f"unravel_index: shape {sizes} has a negative size", ValueError)
    return tuple(_coordinates(indices.long(), sizes))


@method
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or padded with `fill_value` to `size` rows, so that its shape does not depend on the data."""
    mask, size = input.detach().to(bool_).reshape(-1), integer("nonzero_static", "size", size)
    ensure(size >= 0, f"nonzero_static: size must not be negative, but is {size}")
    places = where(mask, mask.cumsum(0) - 1, size).clamp(max=size)
    flat = places.new_full((size + 1,), -1).scatter_(0, places, arange(len(mask), device=mask.device))[:size]
    rows = stack(_coordinates(flat, input.shape), 1) if input.ndim else flat.new_empty(size, 0)
    return where(flat.unsqueeze(1) < 0, fill_value, rows)
