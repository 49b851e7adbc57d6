"""Powers and products of matrices and vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._base import dtypes
from ..._base.sizes import integer
from ..._core.tensor import Tensor
from .. import contractions
from ..comparison import where
from ..expose import require_same_dtype, require_tensor
from ..joining import tensor_list
from ..matrices import powers
from ..norms import inexact
from .operands import identity_like, matrices
from .solving import inv


def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix multiplied by itself `n` times, by repeated squaring. For a negative `n`, its inverse is."""
    if require_tensor("matrix_power", "input", input).ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(
            f"matrix_power: the input must be batches of square matrices, not shape {tuple(input.shape)}"
        )
    if integer("matrix_power", "n", n) == 0:
        return where(identity_like(input).bool(), 1, input.masked_fill(input.new_ones((), dtype=bool), 0))
    base = inv(input) if n < 0 else input
    result = base.clone()
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `input**k / k!` over all k: Taylor's series of a scaled copy in double precision, squared back."""
    wide = dtypes.promote_types(inexact("matrix_exp", input).dtype, dtypes.float64)
    a = matrices("matrix_exp", input.to(wide), square=True)
    if not a.numel():
        return input.clone()
    norms = abs(a.detach()).sum(-2, True).amax(-1, True)
    squarings = where(norms.isfinite(), (norms.log2().ceil() + 1).clamp(min=0), 0)
    a = a * (-squarings).exp2()
    square, result = a @ a, a * 0
    for k in reversed(range(0, 16, 2)):  # Horner's rule, two terms at a time
        result = result @ square + (a / (k + 1) + identity_like(a)) / float(math.factorial(k))
    for step in range(int(squarings.max())):
        again = squarings > step
        factor = where(again, result, 0)  # so that no overflow in what is finished reaches the gradient
        result = where(again, factor @ factor, result)
    return result.to(input.dtype)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the cheapest order. The first and the last may be vectors."""
    if len(tensor_list("linalg.multi_dot", tensors)) < 2:
        raise RuntimeError("linalg.multi_dot: expected at least 2 tensors")
    first, *middle, last = tensors
    chain = [first.unsqueeze(0) if first.ndim == 1 else first, *middle, last.unsqueeze(1) if last.ndim == 1 else last]
    return contractions.cheapest_product("linalg.multi_dot", chain).view(first.shape[:-1] + last.shape[1:])


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`, with `x` conjugated."""
    require_same_dtype("linalg.vecdot", x=inexact("linalg.vecdot", x), y=inexact("linalg.vecdot", y))
    return (x.conj() * y).sum(dim)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `dim`."""
    return contractions.cross(input, other, dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix."""
    return require_tensor("linalg.diagonal", "A", A).diagonal(offset, dim1, dim2)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """A Vandermonde matrix for each vector: its elements' first `N` powers, from 0 up."""
    return powers("linalg.vander", x if require_tensor("linalg.vander", "x", x).ndim else x.unsqueeze(0), N)
