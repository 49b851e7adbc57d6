"""Products composed from the matrix product: scaled sums, tensor contractions, Kronecker and cross products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.sizes import dimension, dimensions, integer
from .._core.tensor import Tensor
from .expose import Number, method, require_same_dtype, require_tensor, rounds_once, synonyms, with_in_place
from .joining import stack
from .products import bmm, dot, mm, mv, outer

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "chain_matmul", "cross", "ger", "inner", "kron", "tensordot", "vdot",
]  # fmt: skip
ger = synonyms(outer, "ger")


def _added(op: str, input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """With `beta` 0, NaN in `input` is ignored."""
    require_same_dtype(op, input=input, product=product)
    beta, alpha = (dtypes.fitted(op, factor, product.dtype) for factor in (beta, alpha))
    start = input if beta == 1 else input * beta if beta else input.masked_fill(input.new_ones((), dtype=bool), 0)
    return (product if alpha == 1 else product * alpha) + start.expand_as(product)


@with_in_place
@method
@rounds_once
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. With `beta` 0, NaN in `input` is ignored."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


@with_in_place
@method
@rounds_once
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * mat @ vec`."""
    return _added("addmv", input, mv(mat, vec), beta, alpha)


@with_in_place
@method
@rounds_once
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    product = outer(vec1, vec2)
    dtype = dtypes.promote_types(input.dtype, product.dtype)
    return _added("addr", input.to(dtype), product.to(dtype), beta, alpha)


@with_in_place
@method
@rounds_once
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * batch1 @ batch2`."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@with_in_place
@method
@rounds_once
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`."""
    first, second = (require_tensor("addbmm", "each batch", batch).shape for batch in (batch1, batch2))
    if (len(first), len(second)) != (3, 3) or (first[0], first[2]) != (second[0], second[1]):
        raise RuntimeError(f"addbmm: batches of shapes {tuple(first)} and {tuple(second)} cannot be multiplied")
    return _added("addbmm", input, tensordot(batch1, batch2, ((0, 2), (0, 1))), beta, alpha)


@method
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, with the first conjugated."""
    return dot(input.conj(), other)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Products summed over the last `dims` dimensions of `a` and the first of `b`, or over a list for each."""
    require_same_dtype("tensordot", a=require_tensor("tensordot", "a", a), b=require_tensor("tensordot", "b", b))
    dims = (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    if not isinstance(dims, (tuple, list)):
        if not 0 <= integer("tensordot", "dims", dims) <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: dims must be from 0 to {min(a.ndim, b.ndim)}, not {dims}")
        dims = range(-dims, 0), range(dims)
    ours, theirs = (dimensions("tensordot", chosen, x.ndim) for chosen, x in zip(dims, (a, b), strict=True))
    if len(ours) != len(theirs) or any(
        a.size(i) != b.size(j) and 1 not in (a.size(i), b.size(j)) for i, j in zip(ours, theirs)
    ):
        raise RuntimeError(
            f"tensordot: dimensions {ours} of {tuple(a.shape)} do not match {theirs} of {tuple(b.shape)}"
        )
    for i, j in zip(ours, theirs):
        if a.shape[i] != b.shape[j]:
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
    left, right = a.movedim(ours, tuple(range(-len(ours), 0))), b.movedim(theirs, tuple(range(len(ours))))
    rows, columns, depth = left.shape[: a.ndim - len(ours)], right.shape[len(ours) :], right.shape[: len(ours)].numel()
    return mm(left.reshape(rows.numel(), depth), right.reshape(depth, columns.numel())).view(rows + columns)


@method
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Products summed over the last dimension of each."""
    if not input.ndim or not require_tensor("inner", "other", other).ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: the last dimensions of {tuple(input.shape)} and {tuple(other.shape)} must match")
    return tensordot(input, other, ((-1,), (-1,)))


@method
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    rank = max(input.ndim, require_tensor("kron", "other", other).ndim)
    outer_sizes, inner_sizes = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    blocks = input.reshape([n for size in outer_sizes for n in (size, 1)])
    product = blocks * other.reshape([n for size in inner_sizes for n in (1, size)])
    return product.reshape([m * n for m, n in zip(outer_sizes, inner_sizes)])


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the 3-vectors along `dim`, which by default is the first dimension of size 3."""
    require_same_dtype("cross", input=input, other=require_tensor("cross", "other", other))
    dim = dimension(
        "cross", next((d for d, size in enumerate(input.shape) if size == 3), 0) if dim is None else dim, input.ndim
    )
    if input.ndim != other.ndim or not input.ndim or (input.shape[dim], other.shape[dim]) != (3, 3):
        raise RuntimeError(
            f"cross: shapes {tuple(input.shape)} and {tuple(other.shape)} need one rank, and size 3 along {dim}"
        )
    u, v = input.unbind(dim), other.unbind(dim)
    return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], dim)


def cheapest_product(op: str, matrices: Sequence[Tensor]) -> Tensor:
    """The product of a chain of matrices, bracketed so as to take the fewest multiplications."""
    shapes = [tuple(require_tensor(op, "each matrix", matrix).shape) for matrix in matrices]
    if (
        not shapes
        or any(len(shape) != 2 for shape in shapes)
        or any(a[1] != b[0] for a, b in itertools.pairwise(shapes))
    ):
        raise RuntimeError(f"{op}: matrices of shapes {shapes} cannot be multiplied")
    sizes = [shapes[0][0], *(shape[1] for shape in shapes)]
    best = {(start, start + 1): (0, start) for start in range(len(shapes))}  # a stretch's cost, and where to cut it
    for length in range(2, len(shapes) + 1):
        for start, stop in zip(range(len(sizes)), range(length, len(sizes))):
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> Tensor:
        cut = best[start, stop][1]
        return matrices[start] if cut == start else mm(product(start, cut), product(cut, stop))

    return product(0, len(shapes)) if len(shapes) > 1 else matrices[0].clone()


def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of the matrices, in the cheapest order."""
    return cheapest_product("chain_matmul", matrices)
