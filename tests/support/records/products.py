"""Matrix products."""

from .base import FLOATS, function, record

MATRICES = [(1, 1, 1), (7, 5, 3), (13, 37, 35), (0, 3, 2), (3, 0, 2), (1, 19, 9), (9, 19, 1), (8, 530, 17)]
PRODUCTS = (*FLOATS, "int64", "int32")
record("mm", function("mm"), [[(m, k), (k, n)] for m, k, n in MATRICES], PRODUCTS)
record("bmm", function("bmm"), [[(3, m, k), (3, k, n)] for m, k, n in MATRICES[:5]], PRODUCTS)
record("addmm", function("addmm", beta=2, alpha=3), [[(n,), (m, k), (k, n)] for m, k, n in MATRICES[:5]], PRODUCTS)
RANKS = [
    [(5,), (5,)],
    [(5,), (5, 3)],
    [(2, 4, 5), (5,)],
    [(5,), (2, 5, 3)],
    [(2, 1, 4, 5), (3, 5, 2)],
    [(4, 5), (2, 5, 3)],
]
record("matmul", lambda T, x, y: x @ y, [*RANKS, [(2, 3, 5), (5, 4)]], PRODUCTS)
record("mv", lambda T, x, y: [T.mv(x, y), T.dot(y, y), T.outer(y, y)], [[(5, 19), (19,)]], PRODUCTS)
record(
    "F.linear",
    function("F.linear"),
    [*([(m, k), (n, k), (n,)] for m, k, n in MATRICES), [(2, 3, 5), (4, 5)], [(5,), (4, 5)]],
)
