"""Reductions and scans."""

from .base import CUBES, EMPTY_CUBES, EVERYTHING, EXACT, FLOATS, NUMBERS, ONE, function, method, record

DIMS = (None, 0, -1, (0, 2))
for name in ("sum", "mean", "any", "all", "amax", "amin", "var", "std", "logsumexp"):
    dtypes = {"sum": EVERYTHING, "any": EVERYTHING, "all": EVERYTHING, "amax": EVERYTHING, "amin": NUMBERS}
    samples = CUBES[:1] if name in ("var", "std") else CUBES + EMPTY_CUBES * (name in ("sum", "any", "all"))
    record(
        name,
        lambda T, x, name=name: [getattr(T, name)(x, dim=dim or (0, 1, 2), keepdim=dim == -1) for dim in (*DIMS, 1)],
        samples,
        dtypes.get(name, FLOATS),
    )
record("sum of all", function("sum"), [*ONE, [(70_001,)]], ("float32", "float64", "int64"))
record("sum in chunks", lambda T, x: [x.sum(0), x.sum(1), x.t().amax(1)], [[(3001, 21)], [(3, 40_001)]], ("float32",))
record("norm orders", lambda T, x: [x.norm(), *(x.norm(p, 1) for p in (0, 1, 3, float("inf")))], CUBES)
record("prod", lambda T, x: [x.prod(), x.prod(1), x.prod(-1, True)], [[(2, 3, 2)], [(2, 0, 3)]], EXACT)
for name in ("max", "min", "argmax", "argmin"):
    record(
        name,
        lambda T, x, name=name: [getattr(T, name)(x, *args) for args in ((), (0,), (-1, True))],
        [*CUBES, [()], [(37,)]],
        NUMBERS,
        extremes=True,
    )
record("cumsum", lambda T, x: [x.cumsum(0), x.cumsum(-1)], ONE, EVERYTHING)
record("sum_to_size", method("sum_to_size", 5, 1), [[(3, 5, 19)], [(5, 0)]])
for name in ("softmax", "log_softmax"):
    record(name, lambda T, x, name=name: [getattr(T, name)(x, dim) for dim in (0, -1)], ONE, extremes=True)
