"""Checks and small constructions that the decompositions share."""

from __future__ import annotations

from ..._base import dtypes
from ..._base.sizes import broadcast
from ..._core.state import thread
from ..._core.tensor import Tensor
from ..creation import eye
from ..expose import require_same_dtype, require_tensor


def matrices(op: str, a: Tensor, square: bool = False) -> Tensor:
    """`a`, having checked that it is a batch of matrices that LAPACK can take."""
    if require_tensor(op, "the matrix", a).ndim < 2:
        raise RuntimeError(f"{op}: the input must have at least 2 dimensions, not shape {tuple(a.shape)}")
    if square and a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"{op}: the input must be batches of square matrices, not shape {tuple(a.shape)}")
    if dtypes.category(a.dtype) < 2 or dtypes.is_half(a.dtype):
        raise NotImplementedError(f"{op}: the input must be float32, float64 or complex, not {a.dtype}")
    return a


def system(op: str, a: Tensor, b: Tensor, square: bool = True) -> tuple[Tensor, Tensor]:
    """Matrices and right-hand sides with as many rows, stretched to one batch."""
    require_same_dtype(op, A=matrices(op, a, square), B=matrices(op, b))
    if a.shape[-2] != b.shape[-2]:
        raise RuntimeError(f"{op}: matrices {tuple(a.shape)} and right-hand sides {tuple(b.shape)} are incompatible")
    batch = broadcast(op, [a.shape[:-2], b.shape[:-2]])
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether `b` is one vector, or one for each matrix."""
    return isinstance(b, Tensor) and (b.ndim == 1 or b.shape == a.shape[:-1])


def identity_like(a: Tensor, size: int | None = None) -> Tensor:
    return eye(a.shape[-1] if size is None else size, dtype=a.dtype, device=a.device)


def is_taped(a: Tensor) -> bool:
    return thread.grad_enabled and a.requires_grad
