"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import int32
from ..._base.layout import Layout
from ..._base.sizes import dimensions
from ..._core.dispatch import apply, call
from ..._core.primitive import primitive
from ..._core.tensor import Tensor
from ..comparison import where
from ..expose import require_tensor
from ..gradients import or_zeros
from ..results import named_result
from ..scans import delayed
from . import arrays
from .arrays import Array
from .operands import holds_vectors, identity_like, matrices, system


@primitive()
def _solve_triangular(a: Layout, b: Layout, *, upper: bool, unit: bool, whole: bool) -> Layout:
    """With `whole`, the triangle that is not read counts as zeros that may vary, so it has a gradient too."""
    return b.packed()


@_solve_triangular.on_host
def _(a: Array, b: Array, *, upper: bool, unit: bool, whole: bool) -> Array:
    x = arrays.widened(b)
    arrays.substitute(arrays.widened(a), x, upper, unit)
    return x


_solve_triangular.allow_complex(holomorphic=True)


@_solve_triangular.gradient
def _(grad: Tensor, a: Tensor, out: Tensor, upper: bool, unit: bool, whole: bool) -> tuple[Tensor, Tensor]:
    of_b = call(_solve_triangular, a.mT, grad, upper=not upper, unit=unit, whole=whole)
    of_a = -of_b @ out.mT
    return of_a if whole else of_a.triu(int(unit)) if upper else of_a.tril(-int(unit)), of_b


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The X for which `input @ X`, or else `X @ input`, is `B`. Only one triangle of `input` is read."""
    op = "linalg.solve_triangular"
    if not left:
        return solve_triangular(
            matrices(op, input).mT, matrices(op, B).mT, upper=not upper, unitriangular=unitriangular
        ).mT
    return call(_solve_triangular, *system(op, input, B), upper=bool(upper), unit=bool(unitriangular), whole=False)


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower, b = system("cholesky_solve", matrices("cholesky_solve", factor).mH if upper else factor, b)
    halfway = call(_solve_triangular, lower, b, upper=False, unit=False, whole=True)
    return call(_solve_triangular, lower.mH, halfway, upper=True, unit=False, whole=True)


@primitive(outputs=("out", "info"), checked=True)
def _solve(a: Layout, b: Layout, *, op: str | None) -> tuple[Layout, Layout]:
    """A singular matrix raises in the name of `op`, if there is one."""
    return b.packed(), a.packed(a.shape[:-2], int32)


@_solve.on_host
def _(a: Array, b: Array, *, op: str | None) -> tuple[Array, Array]:
    x, info = arrays.solve(a, b)
    arrays.raise_if_failed(op, info, "the input matrix is singular: diagonal element {} of its factor is zero")
    return x, info


_solve.allow_complex(holomorphic=True)


@_solve.gradient
def _(grad: Tensor, a: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    of_b = call(_solve, a.mT, grad, op=None)[0]
    return -of_b @ out.mT, of_b


def _solved(op: str, a: Tensor, b: Tensor, left: bool, raises: bool) -> tuple[Tensor, Tensor]:
    vectors = holds_vectors(matrices(op, a), b)
    if vectors and not left:
        raise RuntimeError(f"{op}: with left=False, B must hold matrices, not vectors of shape {tuple(b.shape)}")
    columns = b.unsqueeze(-1) if vectors else b if left else matrices(op, b).mT
    x, info = call(_solve, *system(op, a if left else a.mT, columns), op=op if raises else None)
    extra = info.ndim - (a.ndim - 2)
    if info.shape != a.shape[:-2]:  # one code for each matrix of `a`, however it was broadcast
        info = info.new_zeros(a.shape[:-2]) if not info.numel() else info[(0,) * extra][tuple(map(slice, a.shape[:-2]))]
    return x.squeeze(-1) if vectors else x if left else x.mT, info


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which `A @ X`, or else `X @ A`, is `B`. `B` may hold vectors."""
    return _solved("linalg.solve", A, B, left, True)[0]


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """The (result, info) of `solve`. A singular matrix gives an `info` above zero, and no error unless asked."""
    return named_result("linalg_solve_ex", *_solved("linalg.solve_ex", A, B, left, check_errors))


def _inverse(op: str, a: Tensor, raises: bool) -> list[Tensor]:
    return call(_solve, a, identity_like(matrices(op, a, square=True)).expand(a.shape), op=op if raises else None)


def inv(A: Tensor) -> Tensor:
    """The inverse. To apply it to something, `solve` is quicker and more exact."""
    return _inverse("linalg.inv", A, True)[0]


def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """The (inverse, info). A singular matrix gives an `info` above zero, and no error unless asked."""
    return named_result("linalg_inv_ex", *_inverse("linalg.inv_ex", A, check_errors))


def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse of `tensordot` with `input` over its first `ind` dimensions."""
    rows, columns = require_tensor("linalg.tensorinv", "input", input).shape[:ind], input.shape[ind:]
    if ind <= 0 or rows.numel() != columns.numel():
        raise RuntimeError(
            f"linalg.tensorinv: ind {ind} must be positive and cut shape {tuple(input.shape)} into a square"
        )
    return inv(input.reshape(rows.numel(), columns.numel())).view(columns + rows)


def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The X for which `tensordot(input, X, X.ndim)` is `other`, once `dims` of `input` are moved to the end."""
    op = "linalg.tensorsolve"
    moved = dimensions(op, dims or (), require_tensor(op, "input", input).ndim)
    a, size = input.movedim(moved, tuple(range(-len(moved), 0))), require_tensor(op, "other", other).numel()
    if a.numel() != size * size or a.shape[other.ndim :].numel() != size:
        raise RuntimeError(f"{op}: shapes {tuple(a.shape)} and {tuple(other.shape)} do not make a square system")
    return solve(a.reshape(size, size), other.reshape(size)).view(a.shape[other.ndim :])


@primitive()
def _det(a: Layout) -> Layout:
    return a.packed(a.shape[:-2])


_det.on_host(np.linalg.det)


def _cofactors(a: Tensor, determinant: Tensor) -> Tensor:
    """A singular matrix has no inverse to give them, but its singular values do."""
    from .spectra import svd

    if not bool((determinant == 0).any()):
        return determinant[..., None, None] * _inverse("linalg.det", a, False)[0].mT
    singular = (determinant == 0)[..., None, None]
    regular = _inverse("linalg.det", where(singular, identity_like(a), a), False)[0].mT * determinant[..., None, None]
    u, s, vh = svd(where(singular, a, identity_like(a).cumsum(0).sum(1).diag()))
    others = delayed(s, -1, 1).cumprod(-1) * delayed(s.flip(-1), -1, 1).cumprod(-1).flip(-1)
    return where(singular, det(u @ vh)[..., None, None] * (u * others.unsqueeze(-2) @ vh).conj(), regular)


_det.allow_complex(holomorphic=True)
_det.gradients(a=lambda grad, a, out: grad[..., None, None] * _cofactors(a, out))


def det(A: Tensor) -> Tensor:
    """The determinant."""
    return apply(_det, (matrices("linalg.det", A, square=True),))


@primitive(outputs=("sign", "logarithm"), differentiable_outputs=2)
def _slogdet(a: Layout) -> tuple[Layout, Layout]:
    return a.packed(a.shape[:-2]), a.packed(a.shape[:-2], a.dtype.to_real())


_slogdet.on_host(lambda a: tuple(np.linalg.slogdet(a)))


def _slogdet_gradient(grads: Sequence[Tensor | None], a: Tensor, sign: Tensor, logarithm: Tensor) -> Tensor:
    of_sign, weight = or_zeros(grads, (sign, logarithm))
    if a.dtype.is_complex:
        weight = weight + 1j * (of_sign * sign.conj()).imag
    return weight[..., None, None] * _inverse("linalg.slogdet", a, False)[0].mH


_slogdet.allow_complex(holomorphic=False)
_slogdet.gradients(a=_slogdet_gradient)


def slogdet(A: Tensor) -> Any:
    """The (sign, logabsdet) of the determinant, which neither overflow nor underflow."""
    return named_result("linalg_slogdet", *apply(_slogdet, (matrices("linalg.slogdet", A, square=True),)))
