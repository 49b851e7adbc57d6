"""Triangular factorisations: Cholesky, LU and LDL."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import int32, int64
from ..._base.layout import Layout
from ..._core.dispatch import call
from ..._core.primitive import primitive
from ..._core.tensor import Tensor
from ..creation import eye
from ..expose import require_tensor
from ..joining import cat
from ..results import named_result
from ..special_functions import refused_gradient
from . import arrays
from .arrays import Array
from .operands import identity_like, matrices, system
from .solving import solve_triangular

_ZERO_PIVOT = "the input matrix is singular: pivot {} is zero"


@primitive(outputs=("factor", "info"), checked=True)
def _cholesky(a: Layout, *, upper: bool, op: str | None) -> tuple[Layout, Layout]:
    """The lower factor, from either triangle. Here and below, a failure raises in the name of `op`, if there is one."""
    return a.packed(), a.packed(a.shape[:-2], int32)


@_cholesky.on_host
def _(a: Array, *, upper: bool, op: str | None) -> tuple[Array, Array]:
    factor, info = arrays.cholesky(arrays.adjoint(a) if upper else a)
    arrays.raise_if_failed(op, info, "the input is not positive-definite (the leading minor of order {} is not)")
    return factor, info


def _cholesky_gradient(grad: Tensor, factor: Tensor) -> Tensor:
    """Murray (2016). It is made symmetric, since the input is taken to be."""
    lower = (factor.mH @ grad).tril()
    inner = solve_triangular(factor.mH, (lower + lower.tril(-1).mH) / 2, upper=True)
    return solve_triangular(factor, inner, upper=False, left=False)


_cholesky.allow_complex(holomorphic=False)
_cholesky.gradients(a=_cholesky_gradient)


def _cholesky_factor(op: str, a: Tensor, upper: bool, raises: bool) -> tuple[Tensor, Tensor]:
    matrices(op, a, square=True)
    factor, info = call(_cholesky, a, upper=bool(upper), op=op if raises else None)
    return factor.mH if upper else factor, info


def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mH` is a positive-definite `input`; or `L.mH`."""
    return _cholesky_factor("linalg.cholesky", input, upper, True)[0]


def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """The (L, info) of `cholesky`. `info` is the order of the first leading minor that is not positive, or 0."""
    return named_result("linalg_cholesky_ex", *_cholesky_factor("linalg.cholesky_ex", input, upper, check_errors))


@primitive(outputs=("packed", "pivots", "info"), checked=True)
def _lu(a: Layout, *, op: str | None) -> tuple[Layout, Layout, Layout]:
    return a.packed(), a.packed((*a.shape[:-2], min(a.shape[-2:])), int32), a.packed(a.shape[:-2], int32)


@_lu.on_host
def _(a: Array, *, op: str | None) -> tuple[Array, Array, Array]:
    factors = arrays.lu(a)
    arrays.raise_if_failed(op, factors[2], _ZERO_PIVOT)
    return factors


@primitive(checked=True)
def _row_order(pivots: Layout, *, op: str, rows: int) -> Layout:
    return pivots.packed((*pivots.shape[:-1], rows), int64)


_row_order.on_host(lambda pivots, op, rows: arrays.row_order(op, pivots, rows))


def _order_of(op: str, packed: Tensor, pivots: Tensor) -> Tensor:
    shape = (*packed.shape[:-2], min(packed.shape[-2:]))
    if require_tensor(op, "pivots", pivots).dtype is not int32 or pivots.shape != shape:
        raise RuntimeError(f"{op}: pivots must be int32 of shape {shape}, not {pivots._layout}")
    return call(_row_order, pivots, op=op, rows=packed.shape[-2])


def _rows(x: Tensor, order: Tensor) -> Tensor:
    return x.gather(-2, order.unsqueeze(-1).expand(x.shape))


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    steps = min(packed.shape[-2:])
    ones = eye(packed.shape[-2], steps, dtype=packed.dtype, device=packed.device)
    return packed[..., :steps].tril(-1) + ones, packed[..., :steps, :].triu()


def _lu_gradient(grad: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    """What lies beside or below the leading square is a triangular solve, whose gradient joins the square's."""
    k = min(packed.shape[-2:])
    lower, upper = _triangles(packed[..., :k, :k])
    beside = solve_triangular(lower.mT, grad[..., :k, k:], upper=True)
    below = solve_triangular(upper.mT, grad[..., k:, :k], upper=False, left=False)
    of_lower = grad[..., :k, :k] - beside @ packed[..., :k, k:].mT
    of_upper = grad[..., :k, :k] - packed[..., k:, :k].mT @ below
    inner = (lower.mT @ of_lower).tril(-1) + (of_upper @ upper.mT).triu()
    square = solve_triangular(upper.mT, solve_triangular(lower.mT, inner, upper=True), upper=False, left=False)
    whole = cat([square, below], -2) if packed.shape[-2] > k else cat([square, beside], -1)
    return _rows(whole, _order_of("linalg.lu", packed, pivots).argsort())


_lu.allow_complex(holomorphic=True)
_lu.gradients(a=_lu_gradient)


def _lu_factors(op: str, a: Tensor, pivot: bool, raises: bool) -> list[Tensor]:
    if not pivot:
        raise NotImplementedError(f"{op}: LU without pivoting is not implemented")
    return call(_lu, matrices(op, a), op=op if raises else None)


def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """The (LU, pivots) that `lu_solve` takes: both factors in one matrix, and the row exchanges, counting from 1."""
    return named_result("linalg_lu_factor", *_lu_factors("linalg.lu_factor", A, pivot, True)[:2])


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """The (LU, pivots, info) of `lu_factor`. `info` is the first pivot that is zero, or 0."""
    return named_result("linalg_lu_factor_ex", *_lu_factors("linalg.lu_factor_ex", A, pivot, check_errors))


def lu_unpack(packed: Tensor, pivots: Tensor, data: bool = True, permutation: bool = True) -> tuple[Tensor, ...]:
    nothing = matrices("lu_unpack", packed).new_empty(0)
    exchanges = (
        identity_like(packed, packed.shape[-2])[_order_of("lu_unpack", packed, pivots)].mT if permutation else nothing
    )
    return exchanges, *(_triangles(packed) if data else (nothing, nothing))


def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """The (P, L, U) whose product is `A`: a permutation, a unit lower triangle and an upper one."""
    packed, pivots, _ = _lu_factors("linalg.lu", A, pivot, False)
    return named_result("linalg_lu", *lu_unpack(packed, pivots))


def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, for the matrix that `lu_factor` took apart, or for its adjoint."""
    op = "linalg.lu_solve"
    if not left:
        return lu_solve(LU, pivots, matrices(op, B).mH, adjoint=not adjoint).mH
    packed, x = system(op, LU, B)
    order = _order_of(op, LU, pivots)
    if adjoint:
        x = solve_triangular(packed.mH, solve_triangular(packed.mH, x, upper=False), upper=True, unitriangular=True)
        return _rows(x, order.argsort())
    return solve_triangular(
        packed, solve_triangular(packed, _rows(x, order), upper=False, unitriangular=True), upper=True
    )


@primitive(outputs=("packed", "pivots", "info"), checked=True)
def _ldl(a: Layout, *, hermitian: bool, op: str | None) -> tuple[Layout, Layout, Layout]:
    return a.packed(), a.packed(a.shape[:-1], int32), a.packed(a.shape[:-2], int32)


@_ldl.on_host
def _(a: Array, *, hermitian: bool, op: str | None) -> tuple[Array, Array, Array]:
    factors = arrays.ldl(a, hermitian)
    arrays.raise_if_failed(op, factors[2], _ZERO_PIVOT)
    return factors


@primitive(checked=True)
def _ldl_solve(packed: Layout, pivots: Layout, b: Layout, *, hermitian: bool) -> Layout:
    return b.packed()


_ldl_solve.on_host(arrays.ldl_solve)
_ldl.allow_complex(holomorphic=True)
_ldl.gradient(refused_gradient("linalg.ldl_factor", "input"))
_ldl_solve.allow_complex(holomorphic=True)
_ldl_solve.gradient(refused_gradient("linalg.ldl_solve", "its inputs"))


def _ldl_factors(op: str, a: Tensor, hermitian: bool, raises: bool) -> list[Tensor]:
    return call(_ldl, matrices(op, a, square=True), hermitian=bool(hermitian), op=op if raises else None)


def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    """The (LD, pivots) of a symmetric or Hermitian matrix that need not be definite, in LAPACK's compact form."""
    return named_result("linalg_ldl_factor", *_ldl_factors("linalg.ldl_factor", input, hermitian, True)[:2])


def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    """The (LD, pivots, info) of `ldl_factor`. `info` is the first pivot that is zero, or 0."""
    return named_result("linalg_ldl_factor_ex", *_ldl_factors("linalg.ldl_factor_ex", input, hermitian, check_errors))


def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve`, for the matrix that `ldl_factor` took apart."""
    packed, b = system("linalg.ldl_solve", LD, B)
    require_tensor("linalg.ldl_solve", "pivots", pivots)
    if pivots.shape != LD.shape[:-1] or pivots.dtype not in (int32, int64):
        raise RuntimeError(
            f"linalg.ldl_solve: pivots must be integers of shape {tuple(LD.shape[:-1])}, not {pivots._layout}"
        )
    return call(_ldl_solve, packed, pivots.expand(packed.shape[:-1]), b, hermitian=bool(hermitian))
