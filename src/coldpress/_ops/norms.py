"""Vector norms and the distances that they measure. `coldpress.linalg` adds the matrix norms."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.sizes import broadcast, dimension
from .._core.tensor import Tensor
from .comparison import where
from .expose import Number, method, require_float, require_same_dtype, require_tensor, with_in_place
from .joining import cat
from .reductions import root

__all__ = ["cdist", "dist", "norm", "renorm"]
_DIFFERENCES_AT_ONCE = 1 << 22


def inexact(op: str, x: Tensor, dtype: Any = None) -> Tensor:
    """`x` in `dtype`, which must be floating point or complex."""
    x = require_tensor(op, "the input", x).to(dtype)
    require_float(op, x.dtype.to_real())
    return x


def vector_norm(x: Tensor, ord: Number = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """`sum(abs(x)**ord)**(1 / ord)` over `dim`, or over everything; its limit if `ord` is infinite; for 0, a count."""
    x = inexact("vector_norm", x, dtype)
    x = abs(x) if x.dtype.is_complex or ord != 2 else x
    if math.isinf(ord):
        return (x.amax if ord > 0 else x.amin)(dim, keepdim)
    if ord == 0:
        return (x.sign() + x.isnan()).sum(dim, keepdim)
    if ord == 1:
        return x.sum(dim, keepdim)
    wide = x.to(dtypes.arithmetic_type(x.dtype))
    # Below 1, a power's slope at zero is infinite. As in PyTorch, such an element gets no gradient.
    powers = where(wide == 0, 0.0 if ord > 0 else math.inf, where(wide == 0, 1, wide) ** ord) if ord < 1 else wide**ord
    total = powers.sum(dim, keepdim)
    return (root(total, 1 / ord) if ord > 0 else total ** (1 / ord)).to(x.dtype)


@method
def norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The vector `p`-norm over `dim`, or over everything; the 2-norm by default. "nuc" is the nuclear norm."""
    if p == "nuc":
        from .linalg.norms import matrix_norm

        return matrix_norm(input, p, range(input.ndim) if dim is None else dim, keepdim, dtype=dtype)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', not {p!r}")
    return vector_norm(inexact("norm", input, dtype), 2 if p in ("fro", None) else p, dim, keepdim)


@method
def dist(input: Tensor, other: Tensor, p: Number = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return vector_norm(inexact("dist", input - other), p)


@with_in_place
@method
def renorm(input: Tensor, p: Number, dim: int, maxnorm: Number) -> Tensor:
    """Each slice along `dim` whose `p`-norm is over `maxnorm`, scaled down to it."""
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            f"renorm: expected 2 or more dimensions, p > 0 and maxnorm >= 0, not {tuple(input.shape)}, {p}, {maxnorm}"
        )
    kept = dimension("renorm", dim, input.ndim)
    norms = vector_norm(inexact("renorm", input), p, [other for other in range(input.ndim) if other != kept], True)
    over = norms > maxnorm
    return input * where(over, maxnorm / (where(over, norms, 1) + 1e-7), 1)


_USES_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`.

    Euclidean distances among more than 25 rows come from a matrix product, which is quicker and less exact.
    """
    require_same_dtype("cdist", x1=inexact("cdist", x1), x2=inexact("cdist", x2))
    if compute_mode not in _USES_PRODUCT:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(_USES_PRODUCT)}, not {compute_mode!r}")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise RuntimeError(
            f"cdist: expected rows of one length and p >= 0, not {tuple(x1.shape)}, {tuple(x2.shape)} and {p}"
        )
    uses_product = _USES_PRODUCT[compute_mode]
    if p == 2 and (max(x1.shape[-2], x2.shape[-2]) > 25 if uses_product is None else uses_product):
        squares = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
        return root(squares.clamp(min=0), 0.5)
    per_row = math.prod(broadcast("cdist", [x1.shape[:-2], x2.shape[:-2]])) * x2.shape[-2:].numel()
    bands = x1.split(max(1, _DIFFERENCES_AT_ONCE // max(per_row, 1)), -2)
    return cat([vector_norm(band.unsqueeze(-2) - x2.unsqueeze(-3), p if per_row else 1, -1) for band in bands], -2)
