"""Each GPU kernel at sizes that reach its other paths, against the CPU."""

import math

import pytest
from support.gpus import assert_close, check_against_cpu

import coldpress as T
import coldpress.nn.functional as F
from coldpress import kernels as kl
from coldpress._kernel import teams

full = pytest.mark.full


def cases(names, quick, *others):
    return pytest.mark.parametrize(names, [*quick, *(pytest.param(*case, marks=full) for case in others)], ids=str)


def test_division_by_multiplying_is_exact():
    for size in (1, 2, 3, 7, 255, 256, 257, 46341, 2**30 + 1, 2**31 - 1):
        ((_, multiplier, shift),) = teams.divisors([size])
        for number in (0, size - 1, size, 2**31 - 1, (2**31 - 1) // size * size, (2**31 - 1) // size * size - 1):
            assert number * multiplier < 2**63 and number * multiplier >> shift == number // size
    assert teams.divisors([2**16, 2**15]) == ((2**16,), (2**15,))


def test_large_map(device):
    check_against_cpu(device, lambda x, y: x.mT * y, T.randn(3, 301, 299), T.randn(301))


@cases(
    "shape, dim",
    [((3000, 70), 0), ((5, 9000), 1)],
    ((70, 3000), None),
    ((90000, 3), 0),
    ((40, 50, 60), (0, 2)),
    ((40, 300000), 0),
    ((700, 33), 1),
)
def test_reductions(device, shape, dim):
    check_against_cpu(device, lambda x: (x.sum(dim), x.detach().amax(dim or 0)), T.randn(shape))


def test_long_scan_and_sort_with_ties(device):
    check_against_cpu(
        device, lambda x: (x.cumsum(1), *x.sort(dim=1, descending=True, stable=True)), T.randint(-50, 50, (2, 20000))
    )


@cases(
    "dtype, how",
    [(T.float32, "sum")],
    (T.float64, "sum"),
    (T.int64, "sum"),
    (T.int32, "sum"),
    (T.int16, "sum"),
    (T.float32, "amax"),
    (T.int64, "amin"),
)
def test_writes_that_meet(device, dtype, how):
    values, index = T.randint(-9, 9, (3000, 5)), T.randint(7, (3000, 5))
    check_against_cpu(
        device, lambda x, i: x.new_zeros(7, 5, dtype=dtype).scatter_reduce(0, i, x.to(dtype), how), values, index
    )


def test_deterministic_writes_have_the_cpus_bits(device):
    values, index = T.randn(3000, 5), T.randint(7, (3000,))
    T.use_deterministic_algorithms(True)
    try:
        check_against_cpu(device, lambda x, i: x.new_zeros(7, 5).index_add(0, i, x), values, index, tolerance=0)
    finally:
        T.use_deterministic_algorithms(False)


@cases(
    "left, right, dtype",
    [((2, 70, 900), (2, 900, 45), T.float32)],
    ((2049, 17), (17, 2050), T.float32),
    ((3, 1, 20, 33), (2, 33, 9), T.float64),
    ((1, 700), (700, 300), T.float32),
    ((300, 5), (5, 2), T.float32),
    ((40, 0), (0, 40), T.float32),
    ((65, 130), (130, 33), T.bfloat16),
    ((65, 130), (130, 33), T.int32),
)
def test_products(device, left, right, dtype):
    x, y = ((3 * T.randn(shape)).to(dtype) for shape in (left, right))
    check_against_cpu(device, T.matmul, x, y, tolerance=1e-2 if dtype is T.bfloat16 else 1e-5)


@cases(
    "image, weight, options",
    [((3, 10, 9, 8), (12, 10, 3, 3), {"stride": 2, "padding": 1})],
    ((8, 3, 40, 37), (40, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 24, 17, 16), (24, 1, 3, 3), {"groups": 24, "padding": 1}),
    ((2, 32, 13, 15), (48, 16, 3, 2), {"groups": 2, "stride": (3, 2), "dilation": (2, 2), "padding": (2, 0)}),
    ((2, 16, 9, 9), (16, 16, 1, 1), {"stride": 2}),
    ((2, 9, 50), (11, 9, 5), {"stride": 4, "dilation": 3}),
    ((2, 8, 5, 6, 7), (9, 8, 2, 3, 3), {"stride": (1, 2, 1), "padding": 1}),
)
def test_convolutions(device, image, weight, options):
    convolve = getattr(F, f"conv{len(image) - 2}d")
    check_against_cpu(device, lambda *x: convolve(*x, **options), T.randn(image), T.randn(weight), T.randn(weight[0]))


def test_convolution_of_a_view_that_starts_anywhere(device):
    def convolve(flat, weight):
        return F.conv2d(flat[1:].view(2, 6, 6, 8).permute(0, 3, 1, 2), weight.detach())

    check_against_cpu(device, convolve, T.randn(577), T.randn(8, 8, 3, 3))


@cases("rows, length", [(9, 300)], (3, 5000), (300, 5), (33, 64))
def test_rows(device, rows, length):
    def along_rows(x, weight, bias):
        return F.layer_norm(x + 100, (length,), weight, bias), x.softmax(1), x.log_softmax(1)

    check_against_cpu(device, along_rows, T.randn(rows, length), T.randn(length), T.randn(length))


@cases(
    "queries, keys, depth, dtype, options",
    [(20, 37, 24, T.float32, {"is_causal": True, "dropout_p": 0.2})],
    (130, 70, 40, T.float32, {"is_causal": True}),
    (70, 130, 160, T.float32, {"dropout_p": 0.2}),
    (40, 40, 72, T.float64, {}),
    (128, 128, 64, T.bfloat16, {"is_causal": True}),
    (70, 90, 32, T.float16, {"scale": 0.3}),
)
def test_attention(device, queries, keys, depth, dtype, options):
    def attend(*operands):
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands), **options)

    operands = [T.randn(2, length, 2, depth).to(dtype) for length in (queries, keys, keys)]
    check_against_cpu(device, attend, *operands, tolerance=3e-2 if dtype.itemsize == 2 else 1e-5)


@full
@pytest.mark.parametrize("additive", [False, True])
def test_attention_with_rows_that_see_nothing(device, additive):
    seen = (T.rand(2, 1, 50, 45) > 0.3).index_fill(2, T.tensor([0, 33]), False)

    def attend(q, k, v, seen):
        return F.scaled_dot_product_attention(q, k, v, T.where(seen, 0.5, -math.inf) if additive else seen)

    check_against_cpu(device, attend, T.randn(2, 3, 50, 8), T.randn(2, 3, 45, 8), T.randn(2, 3, 45, 8), seen)


def test_random_numbers_are_the_cpus(device):
    def draw(x):
        return T.randn_like(x), T.randint(10**12, (9,), device=x.device), T.randperm(50, device=x.device), F.dropout(x)

    check_against_cpu(device, draw, T.ones(300), tolerance=1e-6)


def test_users_ops_with_vectors_scratch_and_tables(device):
    @kl.pointwise
    def soft(x, y):
        return kl.tanh(x) * y

    @kl.op(outputs=lambda x: kl.Spec(x.shape[:1], x.dtype), tasks=lambda x: x.shape[:1])
    def weighed(x, out):
        room, weights = kl.scratch(x.dtype, 4), kl.table([1.0, -2.0, 0.5, -math.inf], x.dtype)
        for (row,) in kl.parallel():
            room.store(x.at(row, 0).load(4, count=x.shape[1]) * weights.load(4), count=3)
            room[3] = kl.exp(weights[3])
            out[row] = kl.fold_lanes(room.load(4), lambda a, b: a + b)

    x = T.randn(300, 3)
    got = weighed(soft(x.to(device), 2.0))
    assert_close([got], [(2 * x.tanh() * T.tensor([1, -2, 0.5])).sum(1)])


def test_more_arguments_than_fit_in_a_launch(device):
    def add(*parts):
        return sum(x.permute(*range(n % 7, 7), *range(n % 7)) for n, x in enumerate(parts))

    inputs = [T.randn([2] * 7) for _ in range(20)]
    assert_close([T.compile(add, check=True)(*(x.to(device) for x in inputs))], [add(*inputs)])
