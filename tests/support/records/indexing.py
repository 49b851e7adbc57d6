"""Reading and writing at indices."""

from .base import EVERYTHING, EXACT, NUMBERS, SHAPES, function, indices, mask, record

record(
    "gather",
    lambda T, x, i: x.gather(-1, i),
    [[(4, 7), indices(7, 3, 19)], [(), indices(1)], [(2, 3), indices(3, 2, 0)]],
    EVERYTHING,
)
record(
    "index_select",
    lambda T, x, i: [x.index_select(d, i) for d in (0, 1)],
    [[(5, 19), indices(5, n)] for n in (0, 1, 11)],
    EVERYTHING,
)
record(
    "scatter",
    lambda T, x, y: [x.scatter(1, T.tensor([[2, 0], [1, 3]]), s) for s in (y, 1)],
    [[(3, 4), (2, 2)]],
    EVERYTHING,
)
record("scatter_add", lambda T, x, i, y: x.scatter_add(1, i, y), [[(3, 4), indices(4, 3, 19), (3, 19)]], NUMBERS)
record("index_add", lambda T, x, i, y: x.index_add(0, i, y, alpha=2), [[(3, 19), indices(3, 7), (7, 19)]], NUMBERS)
record("nonzero", lambda T, x: [x.nonzero(), *T.where(x)], [[mask(*shape)] for shape in SHAPES], ("bool",))
record(
    "F.embedding", function("F.embedding"), [[indices(6, 2, 5), (6, 19)], [indices(6, 0), (6, 3)], [indices(6), (6, 1)]]
)
record("F.embedding padding", function("F.embedding", 1), [[indices(3, 9), (3, 5)]], smooth=False)
record("F.one_hot", function("F.one_hot", 5), [[indices(5, 3, 4)], [indices(5)]], ("int64",))
record(
    "advanced indexing",
    lambda T, x, i, j: [
        x[i],
        x[:, i],
        x[i, :, j],
        x[:, i, j],
        x[..., j],
        x[1, i, None],
        x[[0, 2], 1:],
        x[i, 0, j],
        x[True],
    ],
    [[(3, 4, 19), indices(3, 2, 1, low=-3), indices(19, 11, low=-19)], [(3, 3, 1), indices(3, 0), indices(1, 1)]],
    EVERYTHING,
)
record("mask indexing", lambda T, x, m: [x[m], x[:, m[0]], x[m[:, 0], 1]], [[(4, 5, 3), mask(4, 5)]], EXACT)


def assignments(T, x, y, m):
    results = [x.clone() for _ in range(7)]
    results[0][1] = y
    results[1][:, ::2] = 2
    results[2][[2, 0]] = y
    results[3][m] = 1
    results[4][m] = x[m] * 2
    results[5][1:, 3] *= y[:2]
    results[6].index_put_((T.tensor([1, 1, 0]),), y, accumulate=True)
    return results


def writes_through_views(T, x, y):
    base = x * 2
    row, column = base[1], base.t()[2]
    row.mul_(y)
    base.add_(1)
    blank = x.new_zeros(3, 19)
    early = blank[:, 1:]
    blank[0] = y
    return base, row * 1, column * 1, early * 1


record("assignment", assignments, [[(3, 19), (19,), mask(3, 19)]], NUMBERS)
record("writes through views", writes_through_views, [[(3, 19), (19,)]])
