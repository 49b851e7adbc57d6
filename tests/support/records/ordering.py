"""Sorting, searching, scans, counting and statistics."""

from .base import (
    CUBES,
    EMPTY_CUBES,
    EVERYTHING,
    EXACT,
    NUMBERS,
    ONE,
    Data,
    composed,
    function,
    indices,
    positive,
    record,
)  # fmt: skip

WIDE = ("float32", "float64")
LINES = [*CUBES, [(2, 150, 1)]]


def rounded(x):
    """With ties."""
    return x.detach().round()


record(
    "sort",
    lambda T, x: [T.sort(x, dim=1, stable=True), x.sort(stable=True, descending=True)],
    LINES + EMPTY_CUBES,
    EVERYTHING,
    extremes=True,
)
composed("argsort", lambda T, x: [T.argsort(rounded(x), dim=0, descending=True, stable=True), x.msort()], ONE, WIDE)
composed("topk", function("topk", 3, 1), [[(3, 5, 19)], [(2, 150, 1)], [(0, 3, 2)]], WIDE)
composed("topk smallest", lambda T, x: [x.topk(k, largest=False) for k in (0, 1, 30, 400)], [[(2, 400)]], WIDE)
composed("kthvalue", function("kthvalue", 2, 0), [[(3, 5, 19)], [(40,)]], WIDE)
record(
    "searchsorted",
    lambda T, x, y: [T.searchsorted(x.sort().values, y, side=side) for side in ("left", "right")],
    [[(3, 21), (3, 19)], [(9,), (2, 2, 5)], [(0,), (3,)], [(5,), ()]],
    EXACT,
)
composed(
    "bucketize",
    lambda T, x, y: [T.bucketize(x, y.sort().values, right=True), T.bucketize(0.5, y.sort().values)],
    [[(3, 7), (9,)]],
)
for name in ("median", "nanmedian"):
    composed(name, lambda T, x, name=name: [getattr(T, name)(x), getattr(T, name)(x, 1, True)], LINES, WIDE)
    composed(
        f"{name} of extremes",
        lambda T, x, name=name: [getattr(T, name)(x), getattr(T, name)(x, 1)[0]],
        CUBES,
        WIDE,
        extremes=True,
    )
composed("mode", lambda T, x: [T.mode(rounded(x), dim).values for dim in (0, 1, 2)], LINES, WIDE)
for name in ("quantile", "nanquantile"):
    composed(
        name,
        lambda T, x, q, name=name: [
            getattr(T, name)(x, 0.3),
            *(
                getattr(T, name)(x, q, 1, True, interpolation=way)
                for way in ("linear", "lower", "higher", "midpoint", "nearest")
            ),
        ],
        [[*sample, Data((4,), 0, 1)] for sample in CUBES],
        WIDE,
    )

record("cumprod", function("cumprod", 1), CUBES + EMPTY_CUBES, NUMBERS)
composed("cumprod with zeros", lambda T, x: (x * (x.detach() > -1.5)).cumprod(-1), CUBES, WIDE)
for name in ("cummax", "cummin"):
    composed(name, function(name, 0), ONE, EVERYTHING, extremes=True)
record("logcumsumexp", function("logcumsumexp", 1), CUBES + EMPTY_CUBES, extremes=True)
composed("diff", lambda T, x: [x.diff(), T.diff(x, 2, 0, prepend=x, append=x)], CUBES, EVERYTHING)
composed(
    "trapezoid",
    lambda T, y, x: [T.trapezoid(y, x), T.trapezoid(y, dx=2.0, dim=0), T.cumulative_trapezoid(y, x)],
    [[(3, 9), (9,)]],
)
composed(
    "gradient",
    lambda T, y, x: [T.gradient(y, spacing=2.0), T.gradient(y, spacing=[x.cumsum(0)], dim=1, edge_order=2)],
    [[(3, 9), positive(9)]],
    WIDE,
)

SMALL = [[Data((40, 3), 0, 2)], [Data((1, 1), 0, 2)]]
composed("unique", lambda T, x: [T.unique(x, True, True, True, dim) for dim in (None, 0, 1)], SMALL, ("int64", "uint8"))
composed(
    "unique_consecutive",
    lambda T, x: [T.unique_consecutive(x, True, True, dim) for dim in (None, 0)],
    SMALL,
    ("int64",),
)
composed(
    "isin",
    lambda T, x, y: [T.isin(x, y), T.isin(x, 1, invert=True), T.isin(1, y)],
    [[(4, 9), (3,)], [(4,), (0,)]],
    ("int64", "float32"),
)
composed(
    "bincount", lambda T, i, w: [T.bincount(i, minlength=9), i.bincount(w.detach())], [[indices(5, 30), (30,)]], WIDE
)
composed("histc", lambda T, x: [T.histc(x.detach(), 7), x.detach().histc(4, -1, 2)], CUBES, WIDE)
composed(
    "histogram",
    lambda T, x, w: T.histogram(x.detach(), 5, weight=w.detach(), density=True),
    [[(4, 9), positive(4, 9)]],
    WIDE,
)
composed("histogramdd", lambda T, x: T.histogramdd(x.detach(), [3, 2], range=[-2, 2, -3, 1]), [[(50, 2)]], WIDE)
composed("count_nonzero", lambda T, x: [T.count_nonzero(rounded(x), dim) for dim in (None, 1, (0, 2))], CUBES, WIDE)

for name in ("nansum", "nanmean"):
    composed(name, function(name, 1), CUBES, extremes=name == "nansum")
for name in ("var_mean", "std_mean"):
    composed(name, function(name, (0, 2), correction=0), CUBES[::2])
composed("aminmax", function("aminmax", dim=1), CUBES, EXACT)
composed(
    "cov",
    lambda T, x, f, a: [T.cov(x), x.cov(fweights=f, aweights=a, correction=2), T.corrcoef(x)],
    [[(3, 9), indices(4, 9, low=1), positive(9)]],
    WIDE,
)
composed(
    "linalg.vector_norm", lambda T, x: [T.linalg.vector_norm(x, p, (0, 2)) for p in (0, 1, 2, 3, 0.5, -1, T.inf)], CUBES
)
composed("dist", function("dist", 3), [[(4, 9), (9,)]])
composed("renorm", function("renorm", 2, 0, 12.0), CUBES)
composed(
    "cdist",
    lambda T, x, y: [T.cdist(x, y, p) for p in (1, 2, 3, T.inf)],
    [[(2, 5, 3), (4, 3)], [(30, 9), (2, 9)]],
    WIDE,
)
