"""Linear algebra on batches of matrices. NumPy computes the decompositions and solves; the gradients are our own."""

from ._ops.keywords import add_keywords as _add_keywords
from ._ops.linalg.arrays import LinAlgError
from ._ops.linalg.elimination import (
    cholesky,
    cholesky_ex,
    ldl_factor,
    ldl_factor_ex,
    ldl_solve,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
)
from ._ops.linalg.norms import cond, matrix_norm, norm
from ._ops.linalg.products import cross, diagonal, matrix_exp, matrix_power, multi_dot, vander, vecdot
from ._ops.linalg.reflections import householder_product, qr
from ._ops.linalg.solving import det, inv, inv_ex, slogdet, solve, solve_ex, solve_triangular, tensorinv, tensorsolve
from ._ops.linalg.spectra import eig, eigh, eigvals, eigvalsh, lstsq, matrix_rank, pinv, svd, svdvals
from ._ops.norms import vector_norm
from ._ops.products import matmul

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "householder_product", "inv", "inv_ex", "ldl_factor", "ldl_factor_ex", "ldl_solve", "lstsq", "lu", "lu_factor",
    "lu_factor_ex", "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot",
    "norm", "pinv", "qr", "slogdet", "solve", "solve_ex", "solve_triangular", "svd", "svdvals", "tensorinv",
    "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip
_add_keywords(globals())
