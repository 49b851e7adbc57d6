"""Matrices built round their diagonals."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.dtypes import bool_, int64
from .._base.sizes import dimensions, integer
from .._core.tensor import Tensor
from .creation import arange, ones, zeros
from .expose import Number, method, method_only, named, require_tensor
from .joining import cat
from .shapes import atleast_2d

__all__ = ["block_diag", "diag", "diag_embed", "diagflat", "trace", "tril_indices", "triu_indices", "vander"]


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in `dim1` and `dim2` that are zero but for one diagonal, which is the last dimension of `input`."""
    plane = dimensions("diag_embed", (dim1, dim2), input.ndim + 1)
    side, others = input.size(-1) + abs(integer("diag_embed", "offset", offset)), iter(input.shape)
    result = input.new_zeros([side if dim in plane else next(others) for dim in range(input.ndim + 1)])
    result.diagonal(offset, *plane).copy_(input)
    return result


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A vector as the diagonal of a matrix, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, not shape {tuple(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on one diagonal."""
    return diag_embed(input.reshape(-1), offset)


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, not shape {tuple(input.shape)}")
    return input.diagonal().sum()


@method_only
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fill the main diagonal. With `wrap`, it starts again in a tall matrix, after skipping a row."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix, or equal sizes, not shape {tuple(input.shape)}")
    if wrap and input.ndim == 2:
        rows, columns = input.shape
        return input.masked_fill_(
            arange(rows, device=input.device).unsqueeze(1) % (columns + 1) == arange(columns, device=input.device),
            fill_value,
        )
    functools.reduce(lambda x, _: x.diagonal(), range(input.ndim - 1), input).fill_(fill_value)
    return input


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the tensors as blocks along its diagonal. A vector is a block of one row."""
    blocks = atleast_2d(list(tensors))
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError(f"block_diag: blocks have at most 2 dimensions, not {[tuple(x.shape) for x in blocks]}")
    if not blocks:
        return zeros(1, 0)
    width, left, bands = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        rows, columns = block.shape
        bands.append(cat([block.new_zeros(rows, left), block, block.new_zeros(rows, width - left - columns)], 1))
        left += columns
    return cat(bands)


def _triangle_indices(side: str) -> Callable[..., Tensor]:
    def function(row: int, col: int, offset: int = 0, *, dtype: Any = int64, device: Any = None) -> Tensor:
        inside = getattr(ones(row, col, dtype=bool_, device=device), side)(offset)
        return inside.nonzero().T.contiguous().to(dtype)

    return named(function, f"{side}_indices", f"The rows, and below them the columns, of what `{side}` keeps.")


tril_indices, triu_indices = map(_triangle_indices, ("tril", "triu"))


def powers(op: str, x: Tensor, count: int | None) -> Tensor:
    """Powers 0, 1, 2 and so on of each element, along a new last dimension."""
    count = require_tensor(op, "x", x).size(-1) if count is None else integer(op, "N", count)
    if count < 0:
        raise RuntimeError(f"{op}: N must not be negative, but is {count}")
    factors = cat([x.new_ones(*x.shape, min(count, 1)), x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))], -1)
    return factors.cumprod(-1)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A Vandermonde matrix: `N` powers of each element of a vector, from the highest unless `increasing`."""
    if require_tensor("vander", "x", x).ndim != 1:
        raise RuntimeError(f"vander: expected a vector, not shape {tuple(x.shape)}")
    return powers("vander", x, N) if increasing else powers("vander", x, N).flip(-1)
