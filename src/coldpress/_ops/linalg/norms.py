"""Matrix norms and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from ..._base.sizes import dimensions, integers
from ..._core.tensor import Tensor
from ..comparison import where
from ..norms import inexact, vector_norm
from .operands import matrices
from .solving import inv_ex
from .spectra import svdvals


def matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A norm of the matrices in `dim`: "fro", "nuc", or the greatest gain under the vector norm 1, 2 or infinity.

    A negative `ord` takes the least in place of the greatest.
    """
    x = inexact("linalg.matrix_norm", input, dtype)
    if x.ndim < 2 or len(plane := dimensions("linalg.matrix_norm", dim, x.ndim)) != 2:
        raise RuntimeError(f"linalg.matrix_norm: dim {dim} must be two of the dimensions of shape {tuple(x.shape)}")
    if ord == "fro":
        return vector_norm(x, 2, plane, keepdim)
    if ord in ("nuc", 2, -2):
        gains = svdvals(x.movedim(plane, (-2, -1)))
    elif ord in (1, -1, math.inf, -math.inf):
        gains = abs(x).movedim(plane, (-2, -1)).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise RuntimeError(f"linalg.matrix_norm: ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, not {ord!r}")
    if ord == "nuc" or (ord > 0 and not gains.shape[-1]):
        result = gains.sum(-1)
    else:
        result = gains.amax(-1) if ord > 0 else gains.amin(-1)
    return result.view([1 if d in plane else size for d, size in enumerate(x.shape)]) if keepdim else result


def norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With neither `ord` nor `dim`, the flat 2-norm."""
    x = inexact("linalg.norm", input, dtype)
    dims = range(x.ndim) if dim is None else integers("linalg.norm", "dim", dim)
    if len(dims) not in (1, 2) and not (ord is None and dim is None):
        raise RuntimeError(f"linalg.norm: ord {ord} needs one or two dimensions, not {tuple(dims)} of {tuple(x.shape)}")
    if ord is not None and (len(dims) == 2 or isinstance(ord, str)):
        return matrix_norm(x, ord, dims, keepdim)
    return vector_norm(x, 2 if ord is None else ord, dim, keepdim)


def cond(input: Tensor, p: Any = None) -> Tensor:
    """The condition number: `matrix_norm` of the matrix times that of its inverse, by default with `p` 2."""
    if not matrices("linalg.cond", input).numel():
        return input.new_zeros(input.shape[:-2], dtype=input.dtype.to_real())
    if p in (None, 2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(input)
    singular = info > 0
    return where(
        singular, math.inf, matrix_norm(input, p) * matrix_norm(where(singular[..., None, None], 0, inverse), p)
    )
