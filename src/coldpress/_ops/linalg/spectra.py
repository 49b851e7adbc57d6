"""Eigenvalues and singular values, and what follows from them: rank, pseudo-inverse and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base import dtypes
from ..._base.layout import Layout
from ..._base.sizes import broadcast
from ..._core.dispatch import call
from ..._core.primitive import primitive
from ..._core.tensor import Tensor
from ..comparison import where
from ..creation import as_tensor, eye
from ..gradients import or_zeros
from ..results import named_result
from ..sampling import randn
from .arrays import Array, adjoint, finite, full_svd
from .operands import holds_vectors, is_taped, matrices, system
from .reflections import qr
from .solving import solve

Grads = Sequence[Tensor | None]
_NOTHING = np.empty(0)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    diagonal = eye(values.shape[-1], dtype=bool, device=values.device)
    return where(diagonal, 0, x) / where(diagonal, 1, values.unsqueeze(-2) - values.unsqueeze(-1))


@primitive(outputs=("values", "vectors"), differentiable_outputs=2, checked=True)
def _eigh(a: Layout, *, triangle: str, with_vectors: bool) -> tuple[Layout, Layout]:
    return a.packed(a.shape[:-1], a.dtype.to_real()), a.packed(a.shape if with_vectors else (0,))


@_eigh.on_host
def _(a: Array, *, triangle: Any, with_vectors: bool) -> tuple[Array, ...]:
    a = finite("linalg.eigh", np.tril(a) if triangle == "L" else np.triu(a))
    return tuple(np.linalg.eigh(a, triangle)) if with_vectors else (np.linalg.eigvalsh(a, triangle), _NOTHING)


def _eigh_gradient(grads: Grads, values: Tensor, vectors: Tensor) -> Tensor:
    inner = or_zeros(grads, [values])[0].diag_embed().to(vectors.dtype)
    if grads[1] is not None:  # left out otherwise, since equal eigenvalues make it NaN
        turn = vectors.mH @ grads[1]
        inner = inner + _over_gaps((turn - turn.mH) / 2, values)
    return vectors @ inner @ vectors.mH


_eigh.allow_complex(holomorphic=False)
_eigh.gradients(a=_eigh_gradient)


def _hermitian_spectrum(op: str, a: Tensor, triangle: str, with_vectors: bool) -> list[Tensor]:
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{op}: UPLO must be 'L' or 'U', not {triangle!r}")
    return call(
        _eigh, matrices(op, a, square=True), triangle=triangle.upper(), with_vectors=with_vectors or is_taped(a)
    )


def eigh(input: Tensor, UPLO: str = "L") -> Any:
    """The ascending (eigenvalues, eigenvectors) of a symmetric or Hermitian matrix. Only one triangle is read."""
    return named_result("linalg_eigh", *_hermitian_spectrum("linalg.eigh", input, UPLO, True))


def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return _hermitian_spectrum("linalg.eigvalsh", input, UPLO, False)[0]


@primitive(outputs=("values", "vectors"), differentiable_outputs=2, checked=True)
def _eig(a: Layout, *, with_vectors: bool) -> tuple[Layout, Layout]:
    dtype = a.dtype.to_complex()
    return a.packed(a.shape[:-1], dtype), a.packed(a.shape if with_vectors else (0,), dtype)


@_eig.on_host
def _(a: Array, *, with_vectors: bool) -> tuple[Array, ...]:
    finite("linalg.eig", a)
    return tuple(np.linalg.eig(a)) if with_vectors else (np.linalg.eigvals(a), _NOTHING)


def _eig_gradient(grads: Grads, values: Tensor, vectors: Tensor, layouts: Sequence[Layout]) -> Tensor:
    inner = or_zeros(grads, [values])[0].diag_embed()
    if grads[1] is not None:  # less the part that would change the vectors' lengths
        turn = vectors.mH @ grads[1]
        inner = inner + _over_gaps(
            turn - vectors.mH @ vectors * turn.diagonal(0, -2, -1).real.unsqueeze(-2), values.conj()
        )
    result = solve(vectors.mH, inner @ vectors.mH)
    return result if layouts[0].dtype.is_complex else result.real


_eig.allow_complex(holomorphic=False)
_eig.gradients(a=_eig_gradient)


def eig(input: Tensor) -> Any:
    """The complex (eigenvalues, eigenvectors) of a square matrix, in no fixed order."""
    return named_result("linalg_eig", *call(_eig, matrices("linalg.eig", input, square=True), with_vectors=True))


def eigvals(input: Tensor) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return call(_eig, matrices("linalg.eigvals", input, square=True), with_vectors=is_taped(input))[0]


@primitive(outputs=("u", "s", "vh"), differentiable_outputs=3, checked=True)
def _svd(a: Layout, *, vectors: str) -> tuple[Layout, Layout, Layout]:
    """`vectors` is "full", "reduced" or "none"."""
    *batch, rows, columns = a.shape
    k = min(rows, columns)
    left, right = (
        (*batch, rows, rows if vectors == "full" else k),
        (*batch, columns if vectors == "full" else k, columns),
    )
    left, right = ((0,), (0,)) if vectors == "none" else (left, right)
    return a.packed(left), a.packed((*batch, k), a.dtype.to_real()), a.packed(right)


@_svd.on_host
def _(a: Array, *, vectors: str) -> tuple[Array, ...]:
    finite("linalg.svd", a)
    if vectors == "none":
        return _NOTHING, np.linalg.svd(a, compute_uv=False), _NOTHING
    return tuple(full_svd(a) if vectors == "full" else np.linalg.svd(a, full_matrices=False))


def _svd_gradient(grads: Grads, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """Vectors past the first `k` are arbitrary, so their gradients are ignored."""
    (of_u, of_s, of_vh), k = or_zeros(grads, (u, s, vh)), s.shape[-1]
    u, of_u, vh, of_vh = u[..., :k], of_u[..., :k], vh[..., :k, :], of_vh[..., :k, :]
    if grads[0] is None and grads[2] is None:
        return u * of_s.unsqueeze(-2) @ vh
    row, column, left, right = s.unsqueeze(-2), s.unsqueeze(-1), u.mH @ of_u, vh @ of_vh.mH
    inner = _over_gaps((left - left.mH) * row + column * (right - right.mH), s * s) + of_s.diag_embed()
    if u.dtype.is_complex:
        inner = inner + ((left - left.mH).diagonal(0, -2, -1) / (2 * s)).diag_embed()
    if u.shape[-2] > k and grads[0] is not None:
        return (u @ inner + (of_u - u @ left) / row) @ vh
    if vh.shape[-1] > k and grads[2] is not None:
        return u @ (inner @ vh + (of_vh - right.mH @ vh) / column)
    return u @ inner @ vh


_svd.allow_complex(holomorphic=False)
_svd.gradients(a=_svd_gradient)


def _singular(op: str, a: Tensor, vectors: str, driver: str | None) -> list[Tensor]:
    if driver is not None:
        raise RuntimeError(f"{op}: driver={driver!r} is only for CUDA inputs")
    return call(_svd, matrices(op, a), vectors="reduced" if vectors == "none" and is_taped(a) else vectors)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    """The (U, S, Vh) for which `A` is `U @ diag(S) @ Vh`, with S descending. U and Vh are square if `full_matrices`."""
    return named_result("linalg_svd", *_singular("linalg.svd", A, "full" if full_matrices else "reduced", driver))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending."""
    return _singular("linalg.svdvals", A, "none", driver)[1]


def svd_lowrank(a: Tensor, rank: int, iterations: int) -> tuple[Tensor, Tensor, Tensor]:
    """Halko, Martinsson and Tropp (2011): the decomposition within a random subspace that power iterations improve."""
    if matrices("svd_lowrank", a).shape[-2] < a.shape[-1]:
        v, s, u = svd_lowrank(a.mH, rank, iterations)
        return u, s, v
    basis = qr(a @ randn(a.shape[-1], rank, dtype=a.dtype.to_real(), device=a.device).to(a.dtype)).Q
    for _ in range(iterations):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ a, full_matrices=False)
    return basis @ u, s, vh.mH


def _tolerances(op: str, a: Tensor, atol: Any, rtol: Any) -> list[Tensor]:
    """For each matrix, the absolute and relative bounds below which a singular value counts as zero."""
    dtype = matrices(op, a).dtype.to_real()
    atol = as_tensor(0.0 if atol is None else atol, dtypes.float64, device=a.device).detach()
    usual = where(atol > 0, atol.new_zeros(()), dtypes.finfo(dtype).eps * max(a.shape[-2:]))
    rtol = usual if rtol is None else as_tensor(rtol, dtypes.float64, device=a.device).detach()
    batch = broadcast(op, [a.shape[:-2], atol.shape, rtol.shape])
    return [bound.expand(batch).unsqueeze(-1) for bound in (atol, rtol)]


def matrix_rank(
    input: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """How many singular values are above both `atol` and `rtol` times the largest."""
    atol, rtol = _tolerances("linalg.matrix_rank", input, *((atol, rtol) if tol is None else (tol, 0.0)))
    values = abs(eigvalsh(input.detach())) if hermitian else svdvals(input.detach())
    largest = values.amax(-1, True) if values.shape[-1] else values
    return (values > atol.maximum(rtol * largest)).sum(-1)


@primitive(checked=True)
def _pinv(a: Layout, atol: Layout, rtol: Layout, *, hermitian: bool) -> Layout:
    return a.packed((*a.shape[:-2], a.shape[-1], a.shape[-2]))


@_pinv.on_host
def _(a: Array, atol: Array, rtol: Array, *, hermitian: bool) -> Array:
    u, s, vh = np.linalg.svd(finite("linalg.pinv", a), False, hermitian=hermitian and a.size > 0)
    inverted = np.where(s > np.maximum(atol, rtol * s[..., :1]), 1 / s, 0)
    return adjoint(vh) * inverted[..., None, :] @ adjoint(u)


def _pinv_gradient(grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """Golub and Pereyra (1973). Unlike the decomposition's own, it holds where singular values repeat or vanish."""
    if a.shape[-2] < a.shape[-1]:  # so that no intermediate is a square of the longer side
        return _pinv_gradient(grad.mH, a.mH, out.mH).mH
    outside_range = (grad.mH - a @ (out @ grad.mH)) @ (out @ out.mH)
    inner = out @ grad.mH
    return outside_range + out.mH @ (inner - inner @ (out @ a) - grad @ out.mH)


_pinv.allow_complex(holomorphic=False)
_pinv.gradients(a=_pinv_gradient)


def pinv(input: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values count as zero as in `matrix_rank`; `rcond` is another name for `rtol`."""
    atol, rtol = _tolerances("linalg.pinv", input, atol, rtol if rcond is None else rcond)
    matrices("linalg.pinv", input, square=hermitian)
    return call(_pinv, input.expand(*atol.shape[:-1], -1, -1), atol, rtol, hermitian=bool(hermitian))


def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The (solution, residuals, rank, singular_values) of least squares; of equally good solutions, the shortest.

    It always comes from the singular values. `driver` decides which of the other results are empty, as in PyTorch.
    """
    op, driver = "linalg.lstsq", (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{op}: driver must be gels, gelsy, gelsd or gelss, not {driver!r}")
    vectors = holds_vectors(matrices(op, input), b)
    a, b = system(op, input, b.unsqueeze(-1) if vectors else b, square=False)
    real = a.dtype.to_real()
    rtol = 0.0 if driver == "gels" else dtypes.finfo(real).eps if rcond is not None and rcond < 0 else rcond
    x, nothing = pinv(a, rtol=rtol) @ b, a.new_empty(0, dtype=real)
    rank = nothing.long() if driver == "gels" else matrix_rank(a, rtol=rtol)
    has_residuals = driver != "gelsy" and a.shape[-2] > a.shape[-1] and bool((rank == a.shape[-1]).all())
    residuals = (abs(a @ x - b) ** 2).sum(-2) if has_residuals else nothing
    values = svdvals(a.detach()) if driver in ("gelsd", "gelss") else nothing
    return named_result("linalg_lstsq", x.squeeze(-1) if vectors else x, residuals, rank, values)
