"""One record for each op, from which `ops/test_records.py` derives every check.

A record's `call` takes the framework module and the tensors, so the same line runs in Coldpress and in PyTorch.
"""

import dataclasses
import operator
from collections.abc import Callable

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "uint8")
NUMBERS = (*FLOATS, *INTEGERS)
EVERYTHING = (*NUMBERS, "bool")


@dataclasses.dataclass(frozen=True)
class Data:
    """An input: numbers of the dtype under test, unless it has a dtype of its own."""

    shape: tuple
    low: float = -3
    high: float = 3
    dtype: str | None = None
    learns: bool = True

    def draw(self, rng, dtype):
        dtype = self.dtype or dtype
        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype in FLOATS:
            return np.asarray(rng.uniform(self.low, self.high, self.shape))
        low = np.ceil(max(self.low, 0) if dtype == "uint8" else self.low)
        return np.asarray(rng.integers(low, max(self.high, low + 1), self.shape))


def positive(*shape, **options):
    return Data(shape, 0.5, 4, **options)


def indices(limit, *shape, low=0):
    return Data(shape, low, limit, "int64")


def mask(*shape):
    return Data(shape, dtype="bool")


@dataclasses.dataclass(frozen=True)
class Record:
    name: str
    call: Callable
    samples: list
    dtypes: tuple = FLOATS
    extremes: bool = False  # also try NaN, infinities and zeros
    smooth: bool = True  # False where finite differences do not apply


RECORDS = {}


def record(name, call, samples, dtypes=FLOATS, **options):
    assert name not in RECORDS
    samples = [[item if isinstance(item, Data) else Data(item) for item in sample] for sample in samples]
    RECORDS[name] = Record(name, call, samples, dtypes, **options)


def function(name, *args, **kwargs):
    """Calls `T.name(*tensors, *args, **kwargs)`, where "F." stands for `nn.functional`."""
    find = operator.attrgetter(name.replace("F.", "nn.functional."))
    return lambda T, *tensors: find(T)(*tensors, *args, **kwargs)


def method(name, *args, **kwargs):
    return lambda T, x, *rest: getattr(x, name)(*rest, *args, **kwargs)


def in_place(name, *args, **kwargs):
    return lambda T, x, *rest: getattr(x.clone(), name)(*rest, *args, **kwargs)


SHAPES = [(), (0, 3), (1,), (37,), (3, 2, 19)]
ONE = [[shape] for shape in SHAPES]
POSITIVE = [[positive(*shape)] for shape in SHAPES]
ALIKE = [[shape, shape] for shape in SHAPES]
PAIRS = [*ALIKE, [(5, 1, 11), (3, 11)], [(), (2, 9)], [(4, 9), (4, 1)]]
DIVIDED = [[a, positive(*b)] for a, b in PAIRS]
CUBES = [[(3, 5, 19)], [(1, 1, 1)], [(9, 2, 1)]]
EMPTY_CUBES = [[(2, 0, 3)], [(0, 3, 2)]]

for name in ("exp", "expm1", "sin", "cos", "tan", "tanh", "sigmoid", "erf"):
    record(name, function(name), ONE, (*FLOATS, "int64"), extremes=True)
for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"):
    record(name, function(name), POSITIVE, (*FLOATS, "int64"), extremes=True)
for name in ("neg", "abs", "sign", "floor", "ceil", "trunc", "round", "square", "relu"):
    record(name, function(name), ONE, NUMBERS, extremes=True)
for name in ("isnan", "isinf", "isfinite", "logical_not"):
    record(name, function(name), ONE, EVERYTHING, extremes=True)
for name in ("relu", "relu6", "leaky_relu", "hardtanh", "elu", "silu", "gelu", "softplus", "logsigmoid"):
    record(f"F.{name}", function(f"F.{name}"), ONE)
record("F.gelu tanh", function("F.gelu", approximate="tanh"), ONE)
record("F.relu in place", lambda T, x: T.nn.functional.relu(x * 2, inplace=True), ONE)
record("F.leaky_relu in place", lambda T, x: T.nn.functional.leaky_relu(x * 2, 0.2, inplace=True), ONE)
for name in ("exp_", "tanh_", "neg_", "zero_"):
    record(name, in_place(name), ONE)

for name in ("add", "mul", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"):
    record(name, function(name), PAIRS, EVERYTHING, extremes=True)
for name in ("logical_and", "logical_or", "logical_xor"):
    record(name, function(name), PAIRS, ("float32", "int64", "bool"))
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    record(name, function(name), PAIRS, (*INTEGERS, "bool"))
record("bitwise_not", function("bitwise_not"), ONE, (*INTEGERS, "bool"))
record("sub", function("sub"), PAIRS, NUMBERS, extremes=True)
record("sub alpha", function("sub", alpha=2), PAIRS, NUMBERS)
record("div", function("div"), DIVIDED, NUMBERS, extremes=True)
EXACT = ("float32", "float64", *INTEGERS)
for mode in ("floor", "trunc"):
    record(f"div {mode}", function("div", rounding_mode=mode), DIVIDED, EXACT, extremes=True)
record("floor_divide", lambda T, x, y: T.floor_divide(x.detach(), -y.detach()), DIVIDED, ("float32", "int64"))
for name in ("remainder", "fmod"):
    record(name, function(name), DIVIDED, EXACT)
    record(f"{name} negative", lambda T, x, y, name=name: getattr(T, name)(x, -y), DIVIDED, ("float32", "int64"))
record("pow", function("pow"), [[positive(*a), b] for a, b in PAIRS], NUMBERS, extremes=True)
record("pow of numbers", lambda T, x: [x**2, x**3, x**0.5, x**-1.0, x**1.7, x**0, 2**x], POSITIVE, (*FLOATS, "int64"))
record(
    "with numbers",
    lambda T, x: [x + 2, 1.5 - x, x * True, 3 / x, x.detach() // 2, x % 2, x > 1, +x],
    POSITIVE,
    EXACT,
    smooth=False,
)
for name in ("add_", "sub_", "mul_", "div_", "copy_"):
    record(name, in_place(name), [[a, positive(*b)] for a, b in [*ALIKE, [(4, 9), (9,)]]])
record("fill_", in_place("fill_", 2), ONE, EVERYTHING)
TRIPLES = [[a, b, positive(*b)] for a, b in PAIRS]
record("lerp", function("lerp"), TRIPLES)
record("addcmul", function("addcmul", value=0.5), TRIPLES)
record("addcdiv", function("addcdiv", value=2), TRIPLES)
record(
    "clamp",
    lambda T, x: [x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(1), x.clamp(2, 1)],
    ONE,
    EXACT[:-1],
    extremes=True,
)
record("clamp by tensors", function("clamp"), TRIPLES)
record("where", function("where"), [[mask(*a), a, b] for a, b in PAIRS], EVERYTHING)
record("masked_fill", function("masked_fill", 2), [[a, mask(*b)] for a, b in PAIRS], EVERYTHING)
record("isclose", function("isclose", atol=1), ALIKE, ("float32", "int64"), extremes=True)
record("equal", lambda T, x, y: [T.tensor(T.equal(x, y)), T.tensor(T.allclose(x, x))], ALIKE[2:], ("float32",))
record(
    "to", lambda T, x: [x.to(getattr(T, dtype), copy=True) for dtype in EVERYTHING], POSITIVE, EVERYTHING, smooth=False
)
record("clone", function("clone"), [*ONE, [(70, 67)]], EVERYTHING)
record("contiguous", lambda T, x: x.transpose(0, -1).contiguous() * 1, [[(70, 67)], [(5, 3, 9)], [(4, 2, 130)]], EXACT)
record("channels_last", lambda T, x: x.clone(memory_format=T.channels_last), [[(2, 9, 3, 5)], [(1, 3, 1, 1)]])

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

for name, call in {
    "view": lambda T, x: x.contiguous().view(-1, x.shape[0]),
    "reshape": lambda T, x: [x.reshape(x.shape[2], x.shape[0] * x.shape[1]), x.reshape_as(x.T)],
    "flatten": lambda T, x: [x.flatten(1), T.unflatten(x.flatten(), 0, x.shape)],
    "squeeze": lambda T, x: [x.squeeze(), x.squeeze(-1), x.unsqueeze(1), x.unsqueeze(-1)],
    "permute": lambda T, x: [x.permute(2, 0, 1), x.transpose(0, -1), x.mT, x[0].t(), x.movedim(0, 2)],
    "expand": lambda T, x: [
        x[:, :1].expand(2, -1, 4, -1),
        *T.broadcast_tensors(x, x[0]),
        x.broadcast_to(2 * (1,) + x.shape),
    ],
    "select": lambda T, x: [x.select(1, -1), x.narrow(2, -1, 1), *x.unbind(1), x.diagonal(1, 1, 2), x.detach()],
    "split": lambda T, x: [*x.split(2, 1), *x.chunk(2, -1), *x.split([0, len(x)])],
    "slices": lambda T, x: [x[-1], x[1:, None, ::2], x[..., 0], x[5:2], x[None, ..., -9:100:3], x[()]],
    "unfold": lambda T, x: [x.unfold(2, (x.shape[2] + 1) // 2, 1), x.contiguous().as_strided((x.shape[0], 1), (1, 0))],
}.items():
    record(name, call, CUBES, ("float32", "float64", "bool"), smooth=name != "select")
record(
    "cat",
    lambda T, x, y: [T.cat([x, y, x], -1), T.cat([x, x.new_zeros(0)])],
    [[(3, 5), (3, 12)], [(2, 0), (2, 1)]],
    EVERYTHING,
)
record("stack", lambda T, x, y: [T.stack([x, y], dim) for dim in (0, -1)], ALIKE, EVERYTHING)
record("flip", lambda T, x: [x.flip(0), x.flip(1, -1)], CUBES + EMPTY_CUBES, EVERYTHING)
record("repeat", method("repeat", 2, 1, 3, 2), CUBES + EMPTY_CUBES, EXACT)
record("tril", lambda T, x: [x.tril(), x.triu(1), x.tril(-2)], CUBES + EMPTY_CUBES, EVERYTHING)
record("F.pad", function("F.pad", (1, 2, -1, 3), value=2), CUBES, EXACT)
for mode in ("reflect", "replicate", "circular"):
    record(f"F.pad {mode}", function("F.pad", (2, 1, 0, 3), mode), [[(2, 3, 4, 5)]])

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

IMAGES = [
    [(2, 3, 7, 9), (5, 3, 3, 2), (5,)],
    [(0, 3, 5, 5), (2, 3, 3, 3)],
    [(1, 5, 5), (20, 1, 1, 1)],
    [(1, 17, 4, 5), (35, 17, 3, 3)],
]
record("F.conv2d", function("F.conv2d"), IMAGES)
record("F.conv2d strided", function("F.conv2d", stride=(2, 3), padding=(2, 1), dilation=(2, 1)), IMAGES[:2])
record("F.conv2d same", function("F.conv2d", padding="same"), IMAGES[:1])
record(
    "F.conv2d groups",
    function("F.conv2d", padding=1, groups=3),
    [[(2, 6, 4, 5), (9, 2, 3, 3), (9,)], [(2, 3, 4, 4), (3, 1, 3, 3)]],
)
record("F.conv1d", function("F.conv1d", stride=2, padding=1), [[(2, 3, 11), (4, 3, 3), (4,)]], (*FLOATS, "int64"))
record("F.conv3d", function("F.conv3d", padding=(0, 1, 1)), [[(2, 2, 3, 4, 5), (3, 2, 2, 3, 2), (3,)]], FLOATS[:2])
for rank in (1, 2, 3):
    sizes, taps = (4, 5, 3)[:rank], (3, 2, 2)[:rank]
    record(
        f"F.conv_transpose{rank}d",
        function(f"F.conv_transpose{rank}d", stride=2, padding=1, output_padding=1, groups=2),
        [[(2, 4, *sizes), (4, 3, *taps), (6,)]],
        FLOATS[:2],
    )
    sizes = (7, 9, 6)[:rank]
    POOLED = [[(2, 11, *sizes)], [(3, *sizes)], [(0, 2, *sizes)]] + [[(1, 70, 4, 4)]] * (rank == 2)
    dtypes = FLOATS if rank == 2 else FLOATS[:2]
    for name, args in {
        "max_pool": (3, 2, 1),
        "avg_pool": (3, 2, 1),
        "adaptive_max_pool": (4,),
        "adaptive_avg_pool": (4,),
    }.items():
        record(f"F.{name}{rank}d", function(f"F.{name}{rank}d", *args), POOLED, dtypes)
record(
    "F.conv_transpose2d dilated",
    function("F.conv_transpose2d", output_padding=1, dilation=2),
    [[(1, 2, 3, 4), (2, 3, 2, 2)]],
    FLOATS[:2],
)
record(
    "F.max_pool2d indices",
    function("F.max_pool2d", (2, 3), 2, 1, 2, True, True),
    [[(2, 5, 8, 9)]],
    FLOATS[:2],
    extremes=True,
)
record("F.avg_pool2d ceil", function("F.avg_pool2d", 3, 2, 1, True, False), [[(2, 5, 6, 8)]])
record("F.avg_pool2d divisor", function("F.avg_pool2d", 2, divisor_override=3), [[(2, 5, 5, 4)]])
record("F.adaptive_avg_pool2d global", function("F.adaptive_avg_pool2d", 1), [[(2, 5, 3, 4)]])
record(
    "hidden order",
    lambda T, x, w: (T.conv2d(x, w).relu() + x[:, :1]).softmax(1).flatten(1) * 2,
    [[(2, 3, 4, 5), (9, 3, 1, 1)]],
)


def batch_norm(training):
    def call(T, x, mean, variance, *affine):
        mean, variance = mean.clone(), variance.clone()
        return T.nn.functional.batch_norm(x, mean, variance, *affine, training=training), mean, variance

    return call


NORMALIZED = [
    [shape, Data(shape[1:2], learns=False), positive(shape[1], learns=False), *[shape[1:2]] * affine]
    for shape, affine in (((4, 3), 2), ((3, 19, 2, 5), 2), ((2, 1, 9), 0), ((5, 2, 3), 1))
]
record("F.batch_norm", batch_norm(True), NORMALIZED)
record("F.batch_norm eval", batch_norm(False), NORMALIZED)
record(
    "F.layer_norm",
    lambda T, x, *rest: T.nn.functional.layer_norm(x, x.shape[-1:], *rest),
    [[(3, 2, 19), (19,), (19,)], [(5,)], [(0, 4), (4,)], [(4, 3), (3,)]],
)
record(
    "F.group_norm", lambda T, x, *rest: T.nn.functional.group_norm(x, 2, *rest), [[(3, 4, 5, 2), (4,), (4,)], [(2, 6)]]
)

CLASSES = [
    [(7, 5), indices(5, 7)],
    [(5,), indices(5)],
    [(3, 19, 2, 4), indices(19, 3, 2, 4), positive(19, learns=False)],
]
for reduction in ("mean", "sum", "none"):
    options = {"reduction": reduction, "ignore_index": 1}
    record(f"F.nll_loss {reduction}", function("F.nll_loss", **options), CLASSES[::2])
    record(f"F.cross_entropy {reduction}", function("F.cross_entropy", reduction=reduction), CLASSES)
    record(
        f"F.cross_entropy smoothed {reduction}",
        function("F.cross_entropy", label_smoothing=0.2, **options),
        CLASSES[::2],
    )
record("F.cross_entropy empty", function("F.cross_entropy", reduction="sum"), [[(0, 5), indices(5, 0)]])
record(
    "F.cross_entropy soft",
    function("F.cross_entropy", label_smoothing=0.1),
    [[(7, 5), positive(7, 5), positive(5, learns=False)], [(5,), positive(5)]],
)
for name in ("mse_loss", "l1_loss", "binary_cross_entropy_with_logits"):
    record(f"F.{name}", function(f"F.{name}", reduction="sum"), ALIKE)

record(
    "constants",
    lambda T: [T.zeros(2, 3), T.ones(()), T.full((0, 2), 3), T.full((5,), 0.5), T.eye(3, 4)],
    [[]],
    ("float32",),
)
record(
    "constants like",
    lambda T, x: [T.zeros_like(x), T.ones_like(x), T.full_like(x, 2), T.empty_like(x).zero_()],
    ONE,
    EVERYTHING,
)
record(
    "arange",
    lambda T: [T.arange(19), T.arange(1, -2, -0.3), T.arange(0), T.linspace(-1, 2, 19), T.linspace(3, 9, 1)],
    [[]],
    ("float32",),
)
