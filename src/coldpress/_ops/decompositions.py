"""The older, top-level names of linear algebra. Each imports `linalg` when called, which keeps start-up quick."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING, Any

from .._core.tensor import Tensor
from .comparison import where
from .expose import method
from .results import named_result

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "det", "geqrf", "inverse", "logdet", "lu", "lu_solve",
    "lu_unpack", "matrix_exp", "matrix_power", "orgqr", "ormqr", "pca_lowrank", "pinverse", "qr", "slogdet", "svd",
    "svd_lowrank", "triangular_solve",
]  # fmt: skip

if TYPE_CHECKING:
    from .linalg import elimination, operands, products, reflections, solving, spectra
else:

    class _Deferred:
        def __init__(self, module: str) -> None:
            self._module = f"{__package__}.linalg.{module}"

        def __getattr__(self, name: str) -> Any:
            return getattr(importlib.import_module(self._module), name)

    elimination, operands, products = map(_Deferred, ("elimination", "operands", "products"))
    reflections, solving, spectra = map(_Deferred, ("reflections", "solving", "spectra"))


@method
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return elimination.cholesky(input, upper=upper)


@method
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The solution for the right-hand sides `input`, of the matrix whose Cholesky factor is `input2`."""
    return solving.cholesky_solve(input, input2, upper)


@method
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    return solving.cholesky_solve(operands.identity_like(operands.matrices("cholesky_inverse", input)), input, upper)


@method
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return solving.det(input)


@method
def slogdet(input: Tensor) -> Any:
    """`linalg.slogdet`."""
    return named_result("slogdet", *solving.slogdet(input))


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: -inf if that is zero, and NaN if it is negative."""
    sign, logarithm = solving.slogdet(input)
    return sign.log() + logarithm if input.dtype.is_complex else where(sign < 0, math.nan, logarithm)


@method
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return solving.inv(input)


@method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with another default."""
    return spectra.pinv(input, rcond)


@method
def matrix_exp(input: Tensor) -> Tensor:
    """`linalg.matrix_exp`."""
    return products.matrix_exp(input)


@method
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return products.matrix_power(input, n)


@method
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    """The X for which `A @ X` or `A.mT @ X` is `input`, and a copy of `A`."""
    a, b = operands.system("triangular_solve", A, input)
    x = solving.solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return named_result("triangular_solve", x, a.clone())


@method
def lu(input: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`."""
    return elimination.lu_factor_ex(input, pivot=pivot)[: 3 if get_infos else 2]


@method
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand sides first."""
    return elimination.lu_solve(LU_data, LU_pivots, input)


def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    """The (P, L, U) that `linalg.lu_factor` packed. What is not asked for is empty."""
    return named_result("lu_unpack", *elimination.lu_unpack(LU_data, LU_pivots, unpack_data, unpack_pivots))


@method
def qr(input: Tensor, some: bool = True) -> Any:
    """`linalg.qr`, reduced if `some` and otherwise complete."""
    return named_result("qr", *reflections.qr(input, "reduced" if some else "complete"))


@method
def geqrf(input: Tensor) -> Any:
    """The (a, tau) of a QR decomposition in LAPACK's form: R, with Householder vectors below it, and their scales."""
    return named_result("geqrf", *reflections.geqrf(input))


@method
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return reflections.householder_product(input, input2)


@method
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`input3` multiplied by the Q that `geqrf` returned as `input` and `input2`, or by its adjoint."""
    if left:
        return reflections.reflected("ormqr", input, input2, input3, transpose)
    return reflections.reflected("ormqr", input, input2, operands.matrices("ormqr", input3).mH, not transpose).mH


@method
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    """The (U, S, V) of `linalg.svd`, where V is `Vh.mH`. Without `compute_uv`, U and V are zeros."""
    if not compute_uv:
        values = spectra.svdvals(input)
        u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
        return named_result("svd", u, values, v)
    u, values, vh = spectra.svd(input, not some)
    return named_result("svd", u, values, vh.mH)


def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> tuple[Tensor, ...]:
    """Approximately the leading `q` parts of the (U, S, V) of `A - M`, by a random projection."""
    return spectra.svd_lowrank(A if M is None else A - M, 6 if q is None else q, 2 if niter is None else niter)


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    """`svd_lowrank` of samples in rows, less their mean. V's columns are the principal directions."""
    most = min(operands.matrices("pca_lowrank", A).shape[-2:])
    if not 0 <= (q or 0) <= most or niter < 0:
        raise ValueError(f"pca_lowrank: q must be from 0 to {most} and niter not negative, not {q} and {niter}")
    return spectra.svd_lowrank(A - A.mean(-2, True) if center else A, min(6, most) if q is None else q, niter)
