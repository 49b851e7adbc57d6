"""Linear algebra. Vectors that are fixed only up to a sign are compared through what does not depend on it."""

from .base import composed, function, record

WIDE = ("float32", "float64")
SQUARE = [[(2, 1, 4, 4)], [(0, 0)]]
OBLONG = [[(2, 5, 3)], [(3, 5)], [(0, 2)]]
SYSTEMS = [[(2, 1, 3, 3), (4, 3, 2)], [(0, 0), (0, 2)]]


def regular(T, x):
    return x / 3 + 4 * T.eye(*x.shape[-2:], dtype=x.dtype)


def definite(T, x):
    return x @ x.mH / 4 + T.eye(x.shape[-1], dtype=x.dtype)


record(
    "linalg.solve_triangular",
    lambda T, a, b: [
        T.linalg.solve_triangular(regular(T, a), b, upper=True),
        T.linalg.solve_triangular(a / 3, b.mT, upper=False, left=False, unitriangular=True),
    ],
    SYSTEMS,
    WIDE,
)
record(
    "linalg.solve",
    lambda T, a, b: [T.linalg.solve(regular(T, a), b), T.linalg.solve(regular(T, a), b.mT, left=False)],
    SYSTEMS,
    WIDE,
)
composed(
    "linalg.inv",
    lambda T, a: [T.linalg.inv_ex(regular(T, a)), regular(T, a).inverse(), regular(T, a).matrix_power(-3)],
    SQUARE,
    WIDE,
)
record("linalg.det", function("linalg.det"), SQUARE, WIDE)
record("linalg.slogdet", lambda T, a: [T.linalg.slogdet(a), definite(T, a).logdet()], SQUARE, WIDE)
record(
    "linalg.cholesky",
    lambda T, a: [T.linalg.cholesky_ex(definite(T, a)), T.linalg.cholesky(definite(T, a), upper=True)],
    SQUARE,
    WIDE,
)
composed(
    "cholesky_solve",
    lambda T, a, b: [T.cholesky_solve(b, factor := T.linalg.cholesky(definite(T, a))), T.cholesky_inverse(factor)],
    SYSTEMS,
    WIDE,
)
record("linalg.lu", lambda T, a: [T.linalg.lu(a), T.linalg.lu_factor_ex(a)], OBLONG, WIDE)
composed(
    "linalg.lu_solve",
    lambda T, a, b: [
        T.linalg.lu_solve(*T.linalg.lu_factor(regular(T, a).flip(-1)), b, adjoint=adjoint) for adjoint in (False, True)
    ],
    SYSTEMS,
    WIDE,
)
record(
    "linalg.ldl_factor",
    lambda T, a, b: [factors := T.linalg.ldl_factor((a + a.mT).detach()), T.linalg.ldl_solve(*factors, b.detach())],
    [[(3, 6, 6), (3, 6, 2)]],
    WIDE[1:],
)
record("linalg.qr", function("linalg.qr"), OBLONG, WIDE)
record("geqrf", lambda T, a: T.geqrf(a.detach()), OBLONG, WIDE)
composed(
    "ormqr",
    lambda T, a, tau, x: [T.orgqr(a, tau), T.ormqr(a, tau, x), T.ormqr(a, tau, x.mT, False, True)],
    [[(2, 4, 3), (2, 3), (2, 4, 2)]],
    WIDE,
)


def singular_parts(T, a):
    u, s, vh = T.linalg.svd(a, full_matrices=False)
    return abs(u), s, abs(vh), u @ vh, T.linalg.svdvals(a)


def hermitian_parts(T, a):
    values, vectors = T.linalg.eigh(a + a.mH, "U")
    return values, abs(vectors), T.linalg.eigvalsh(a + a.mH)


def eigen_parts(T, a):
    values, vectors = T.linalg.eig(a)
    return (abs(vectors) * abs(values).unsqueeze(-2)).sum(-1), T.linalg.eigvals(a).exp().sum(-1).real


record("linalg.svd", singular_parts, OBLONG, WIDE[1:])
record("linalg.eigh", hermitian_parts, SQUARE, WIDE[1:])
record("linalg.eig", eigen_parts, SQUARE[:1], WIDE[1:])
record("linalg.pinv", lambda T, a: [T.linalg.pinv(regular(T, a)), T.linalg.matrix_rank(a)], OBLONG, WIDE)
composed("linalg.pinv of low rank", lambda T, u, v: T.linalg.pinv(u @ v, rtol=1e-8), [[(5, 2), (2, 4)]], WIDE[1:])
composed(
    "linalg.lstsq",
    lambda T, a, b: T.linalg.lstsq(regular(T, a), b, driver="gelsd"),
    [[(2, 5, 3), (2, 5, 2)], [(3, 5), (3,)]],
    WIDE,
)
composed("linalg.matrix_exp", function("linalg.matrix_exp"), SQUARE, WIDE)
ORDERS = ("fro", "nuc", 1, -1, 2, -2, float("inf"))
composed("linalg.matrix_norm", lambda T, a: [T.linalg.norm(a, p, (2, 0), True) for p in ORDERS], [[(3, 2, 4)]], WIDE)
composed("linalg.cond", lambda T, a: [T.linalg.cond(regular(T, a), p) for p in (None, -2)], SQUARE[:1], WIDE)
composed(
    "linalg.tensorsolve",
    lambda T, a, b: [
        T.linalg.tensorsolve(x := regular(T, a).view(2, 3, 6), b),
        T.linalg.tensorinv(x),
        T.linalg.vecdot(b, b),
    ],
    [[(6, 6), (2, 3)]],
    WIDE,
)
