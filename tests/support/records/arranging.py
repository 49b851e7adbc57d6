"""Shapes, rearrangements, scatters and contractions that are composed from the views and from `take` and `put`."""

from .base import (
    CUBES,
    EMPTY_CUBES,
    EVERYTHING,
    EXACT,
    NUMBERS,
    ONE,
    composed,
    function,
    indices,
    mask,
    record,
)  # fmt: skip

WIDE = ("float32", "float64")
BLOCKS = CUBES + EMPTY_CUBES

composed("atleast", lambda T, x: [T.atleast_1d(x), T.atleast_2d(x, x), T.atleast_3d([x]), x.ravel()], ONE)
for name in ("hstack", "vstack", "dstack", "column_stack"):
    composed(name, lambda T, x, name=name: getattr(T, name)([x, 2 * x]), ONE)
composed(
    "tensor_split",
    lambda T, x: [x.tensor_split(3, -1), T.tensor_split(x, [1, 7, 3], 1), x.vsplit([1]), x.hsplit(1), x.dsplit([2])],
    BLOCKS,
)
composed(
    "copying views",
    lambda T, x: [
        T.view_copy(x, [-1]),
        T.permute_copy(x, (2, 0, 1)),
        T.unbind_copy(x, 1),
        T.slice_copy(x, 2, 0, 9, 2),
        x.narrow_copy(0, 0, 1),
    ],
    CUBES,
)


def reshaped_in_place(T, x):
    y = x * 2
    earlier = y[0]
    y.unsqueeze_(1).transpose_(0, 3).squeeze_(1).swapaxes_(0, 1)
    y[0] += 1
    return y, earlier, x.sum(0).t_(), (x * 3)[1:].unsqueeze_(0).mul_(2)


composed("shapes changed in place", reshaped_in_place, CUBES)
composed(
    "older spellings",
    lambda T, x, y: [
        x.add(2, y),
        x.clone().addcmul_(0.5, x, y),
        x.clone().addmm_(1, -2, x, y),
        x[[[0, 1], [1, 2]]],
        x[[slice(2), None]],
    ],
    [[(3, 3), (3, 3)]],
)
composed(
    "sizes by keyword",
    lambda T, x: [
        x.view(size=(-1,)),
        x.expand(size=(2, 1, 3)),
        x.repeat(repeats=(2, 2)),
        x.split(split_size=2, dim=1),
        x[None].squeeze(0, 1),
    ],
    [[(1, 3)]],
)
composed("two numbers", lambda T: [T.add(1, 2.5), T.mul(2, 3), T.div(1, 2), T.floor_divide(7, 2)], [[]], ("float32",))
composed("roll", lambda T, x: [x.roll(3), T.roll(x, (1, -7), (0, 2))], BLOCKS, EVERYTHING)
composed("rot90", lambda T, x: [*(x.rot90(k, (2, 0)) for k in range(-1, 3)), x.fliplr(), x.flipud()], CUBES)
composed("tile", lambda T, x: [x.tile(2), T.tile(x, (2, 1, 1, 3))], ONE)
record(
    "repeat_interleave",
    lambda T, x, n: [x.repeat_interleave(2), x.repeat_interleave(n, 1), T.repeat_interleave(n)],
    [[(2, 5), indices(4, 5)]],
    ("float32",),
)
composed("meshgrid", lambda T, x, y: [T.meshgrid(x, y, indexing="xy"), T.cartesian_prod(x, y)], [[(3,), (4,)]])
composed(
    "combinations",
    lambda T, x: [T.combinations(x, r, again) for r in (1, 2, 3) for again in (False, True)],
    [[(4,)], [(1,)]],
)
composed("diag_embed", function("diag_embed", -1, 3, 1), BLOCKS, EVERYTHING)
composed(
    "diag", lambda T, x: [x.diag(1), x[0].diag(-2), x.diagflat(), x.trace(), T.block_diag(x, x[0], x[0, 0])], [[(3, 4)]]
)
composed(
    "fill_diagonal_",
    lambda T, x: [x.clone().fill_diagonal_(7, wrap) for wrap in (False, True)],
    [[(8, 3)], [(3, 3, 3)]],
)
composed("vander", lambda T, x: [T.vander(x.detach()), T.linalg.vander(x, N=3)], [[(4,)]], EXACT[:3])
composed(
    "triangle indices",
    lambda T: [T.tril_indices(4, 3, -1), T.triu_indices(2, 5, 1), T.triu_indices(0, 2)],
    [[]],
    ("int64",),
)

SCATTERED = [[(5, 7), indices(5, 9, 6), (9, 6)]]
record(
    "scatter_reduce",
    lambda T, x, i, y: [x.scatter_reduce(0, i, y, how) for how in ("prod", "amax")],
    SCATTERED,
    EXACT[:3],
)
for how in ("sum", "mean", "prod", "amax", "amin"):
    composed(
        f"scatter_reduce {how}",
        lambda T, x, i, y, how=how: x.clone().scatter_reduce_(0, i, y * (y.detach() > -2), how, include_self=False),
        SCATTERED,
        EXACT[:3],
    )
composed(
    "scatter with reduce",
    lambda T, x, i, y: [x.detach().scatter(0, i, 2, reduce=how) for how in ("add", "multiply")],
    SCATTERED,
    WIDE,
)
composed(
    "index_reduce",
    lambda T, x, i, y: [x.index_reduce(1, i, y, how) for how in ("mean", "amin")],
    [[(3, 4), indices(4, 6), (3, 6)]],
    WIDE,
)
composed("index_copy", lambda T, x, y: x.index_copy(1, T.tensor([3, 0]), y), [[(3, 4), (3, 2)]], EVERYTHING)
composed(
    "index_fill",
    lambda T, x, i, v: [x.index_fill(1, i, 2), x.index_fill(0, i, v)],
    [[(4, 4), indices(4, 5), ()]],
)
composed(
    "put",
    lambda T, x, i, y: [x.put(i, y, True), x.T.clone().put_(i, y, True), x.take(i)],
    [[(3, 4), indices(12, 2, 5, low=-12), (10,)]],
)
composed("take_along_dim", lambda T, x, i: [x.take_along_dim(i, 1), x.take_along_dim(i)], [[(3, 4), indices(4, 1, 6)]])
composed("masked_select", function("masked_select"), [[(3, 4), mask(4)], [(), mask(5)]], EVERYTHING)
composed("masked_scatter", function("masked_scatter"), [[(3, 4), mask(4), (2, 7)]], EVERYTHING)
composed(
    "coordinates",
    lambda T, m, i: [m.argwhere(), m.nonzero_static(size=9), T.unravel_index(i, (2, 3, 4))],
    [[mask(3, 4), indices(24, 5)]],
    ("int64",),
)
composed(
    "scatters into regions",
    lambda T, x, y: [
        x.select_scatter(y, 0, 1),
        x.slice_scatter(y[:, None], 1, 1, 2),
        x.diagonal_scatter(y),
        x.detach().contiguous().as_strided_scatter(y, (3,), (2,), 1),
    ],
    [[(3, 3), (3,)]],
    WIDE,
    smooth=False,  # one input is detached
)

for equation, shapes in {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "iij,jk": [(3, 3, 4), (4, 2)],
    "...i,...i->...": [(2, 1, 4), (3, 4)],
    "i,j,ij,jkl->lk": [(3,), (4,), (3, 4), (4, 2, 5)],
    "ij,jk->": [(2, 1), (3, 4)],
    "a,b->ba": [(2,), (0,)],
}.items():
    composed(
        f"einsum {equation}", lambda T, *xs, equation=equation: T.einsum(equation, *xs), [shapes], (*WIDE, "int64")
    )
composed("einsum sublists", lambda T, x, y: T.einsum(x, [..., 0, 1], y, [1, 30], [30, ..., 0]), [[(2, 3, 4), (4, 5)]])
composed(
    "tensordot",
    lambda T, x, y: [T.tensordot(x, y, ([2, 1], [0, 1])), T.tensordot(x, y, 1), T.inner(x, x)],
    [[(2, 3, 4), (4, 3, 2)]],
)
composed("kron", function("kron"), [[(2, 3), (2, 1, 2)], [(), (3,)]], NUMBERS)
composed("cross", function("cross", dim=1), [[(2, 3, 4), (1, 3, 4)]], NUMBERS)
for name, shapes in {
    "addmv": [(3,), (3, 4), (4,)],
    "addr": [(3, 4), (3,), (4,)],
    "addbmm": [(3, 5), (2, 3, 4), (2, 4, 5)],
    "baddbmm": [(2, 3, 5), (2, 3, 4), (2, 4, 5)],
}.items():
    composed(name, function(name, beta=2, alpha=3), [shapes])
composed("linalg.multi_dot", lambda T, *xs: T.linalg.multi_dot(xs), [[(3,), (3, 9), (9, 2), (2, 7)]])

for name in ("bartlett", "blackman", "hamming", "hann", "kaiser"):
    composed(
        f"{name}_window",
        lambda T, name=name: [
            getattr(T, f"{name}_window")(n, periodic) for n in (0, 1, 8) for periodic in (True, False)
        ],
        [[]],
        ("float32",),
    )
composed(
    "signal.windows",
    lambda T: [
        getattr(T.signal.windows, name)(7, sym=sym)
        for name in (
            "bartlett",
            "blackman",
            "cosine",
            "exponential",
            "gaussian",
            "general_hamming",
            "hann",
            "kaiser",
            "nuttall",
        )
        for sym in (True, False)
    ],
    [[]],
    ("float32",),
)
composed(
    "logspace",
    lambda T: [T.logspace(-1, 2, 5), T.logspace(0, 3, 4, 2, dtype=T.int64), T.scalar_tensor(2), T.range(1, 3, 0.5)],
    [[]],
    ("float32",),
)
