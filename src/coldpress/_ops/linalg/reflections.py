"""The QR decomposition, and the Householder reflections that make its Q."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.layout import Layout
from ..._core.dispatch import apply, call
from ..._core.primitive import primitive
from ..._core.tensor import Tensor
from ..creation import eye
from ..expose import require_same_dtype, require_tensor
from ..gradients import or_zeros
from ..joining import cat
from ..results import named_result
from ..special_functions import refused_gradient
from .arrays import Array
from .operands import matrices, system
from .solving import solve_triangular


@primitive(outputs=("q", "r"), differentiable_outputs=2)
def _qr(a: Layout, *, mode: str) -> tuple[Layout, Layout]:
    *batch, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return a.packed((*batch, rows, inner)), a.packed((*batch, inner, columns))


_qr.on_host(lambda a, mode: tuple(np.linalg.qr(a, mode)))


def _qr_gradient(grads: Sequence[Tensor | None], q: Tensor, r: Tensor) -> Tensor:
    """In a wide matrix, the columns past the leading square are only multiplied by `q.mH`."""
    (of_q, of_r), k = or_zeros(grads, (q, r)), r.shape[-2]
    if k > r.shape[-1]:
        raise RuntimeError(
            "linalg.qr: the QR decomposition of a tall matrix is not differentiable with mode='complete'"
        )
    of_q = of_q + q @ r[..., k:] @ of_r[..., k:].mH
    upper = (of_r[..., :k] @ r[..., :k].mH - q.mH @ of_q).triu()
    hermitian = upper + upper.mH - upper.diagonal(0, -2, -1).real.diag_embed()
    square = solve_triangular(r[..., :k].mH, of_q + q @ hermitian, upper=False, left=False)
    return cat([square, q @ of_r[..., k:]], -1)


_qr.allow_complex(holomorphic=False)
_qr.gradients(a=_qr_gradient)


def qr(A: Tensor, mode: str = "reduced") -> Any:
    """The (Q, R) whose product is `A`. Q has orthonormal columns: all of them if `mode` is "complete", none if "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = call(_qr, matrices("linalg.qr", A), mode="reduced" if mode == "r" else mode)
    return named_result("linalg_qr", A.new_empty(0) if mode == "r" else q, r)


@primitive(outputs=("packed", "scales"))
def _geqrf(a: Layout) -> tuple[Layout, Layout]:
    return a.packed(), a.packed((*a.shape[:-2], min(a.shape[-2:])))


@_geqrf.on_host
def _(a: Array) -> tuple[Array, Array]:
    transposed, scales = np.linalg.qr(a, "raw")
    return transposed.swapaxes(-1, -2), scales


_geqrf.allow_complex(holomorphic=True)
_geqrf.gradient(refused_gradient("geqrf", "input"))


def geqrf(a: Tensor) -> list[Tensor]:
    return apply(_geqrf, (matrices("geqrf", a),))


def reflected(op: str, packed: Tensor, tau: Tensor, x: Tensor, adjoint: bool = False) -> Tensor:
    """Q @ x or Q.mH @ x. The reflections' product is I - V T V.mH, where T comes from one triangular solve."""
    require_same_dtype(op, input=matrices(op, packed), tau=require_tensor(op, "tau", tau))
    if tau.ndim != packed.ndim - 1 or tau.shape[:-1] != packed.shape[:-2] or tau.shape[-1] > min(packed.shape[-2:]):
        raise RuntimeError(f"{op}: tau {tuple(tau.shape)} does not fit reflectors of shape {tuple(packed.shape)}")
    system(op, packed, x, square=False)
    v = packed[..., : tau.shape[-1]].tril(-1) + eye(
        packed.shape[-2], tau.shape[-1], dtype=packed.dtype, device=packed.device
    )
    scaled = (tau.conj() if adjoint else tau).unsqueeze(-1) * v.mH
    return x - v @ solve_triangular(scaled @ v, scaled @ x, upper=not adjoint, unitriangular=True)


def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the product of the reflections that `geqrf` returns."""
    rows, columns = matrices("linalg.householder_product", input).shape[-2:]
    if rows < columns:
        raise RuntimeError(
            f"linalg.householder_product: the input must not be wide, but has shape {tuple(input.shape)}"
        )
    return reflected(
        "linalg.householder_product", input, tau, eye(rows, columns, dtype=input.dtype, device=input.device)
    )
