"""The tuned kernels on seeded random shapes, large enough to cross their blocks."""

import itertools
import random

import numpy as np
import pytest
import torch
from support import targets
from support.seeds import seeds

import coldpress as T

pytestmark = pytest.mark.usefixtures("guarded")


@pytest.fixture(autouse=True)
def exact_algorithms(monkeypatch):
    monkeypatch.setattr(T.backends.cpu.algorithms, "winograd", False)


def agree(call, *shapes):
    rng = np.random.default_rng(0)
    arrays, results = [rng.integers(-3, 4, shape).astype("f4") for shape in shapes], []
    for module in (T, torch):  # sums of small integers are exact, so any difference is a fault
        inputs = [module.tensor(array, requires_grad=True) for array in arrays]
        out = call(module, *inputs)
        out.backward(module.tensor(np.random.default_rng(1).integers(-2, 3, tuple(out.shape)).astype("f4")))
        results.append([out.detach().numpy(), *(x.grad.numpy() for x in inputs)])
    for got, expected in zip(*results):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", range(12))
def test_matmul(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    rows, depth, columns = (rng.choice([2, 6, 7, 17, 26, 64, 129, 513, 1100]) for _ in range(3))
    agree(lambda T, x, y: x @ y, (rows, depth), (depth, columns))
    agree(lambda T, x, y, bias: T.nn.functional.linear(x.t(), y, bias), (depth, rows), (columns, depth), (columns,))


@pytest.mark.parametrize("columns", [10, 24, 41, 96, 140])
def test_matmul_in_narrower_tiles(columns):
    with targets.using(next(name for name in targets.NAMES if name.startswith("avx512"))):
        for rows, depth in ((9, 20), (211, 600)):
            agree(lambda T, x, y: x @ y, (rows, depth), (depth, columns))
            agree(lambda T, x, y: T.nn.functional.linear(x.t(), y), (depth, rows), (columns, depth))
        weight, layer = T.randint(-3, 4, (columns, 600)).float(), T.compile(lambda x, w: (x @ w.t()).relu())
        for x in T.randint(-3, 4, (4, 211, 600)).float():  # the later calls find the weight packed
            np.testing.assert_array_equal(
                layer(x, weight).numpy(), np.maximum(x.tolist() @ np.array(weight.tolist()).T, 0)
            )


@pytest.mark.parametrize("seed", seeds(6, 80))
def test_convolution(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    groups, inputs, outputs = rng.choice([1, 1, 2]), rng.choice([1, 3, 20, 64, 70]), rng.choice([1, 10, 50, 64, 150])
    kernel, stride, dilation = ((rng.randint(1, most), rng.randint(1, most)) for most in (4, 3, 2))
    padding, image = (
        (rng.randint(0, 2), rng.randint(0, 2)),
        (rng.randint(1, 9), groups * inputs, rng.randint(7, 30), rng.randint(7, 30)),
    )
    weight = (groups * outputs, inputs, *kernel)
    agree(lambda T, x, w, b: T.conv2d(x, w, b, stride, padding, dilation, groups), image, weight, weight[:1])


@pytest.mark.parametrize("seed", seeds(3, 24))
def test_products_with_few_rows_or_columns(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    rows, depth, columns = rng.choice([1, 1, 3, 4, 7]), rng.choice([2, 131, 4300]), rng.choice([5, 64, 1131])
    agree(lambda T, x, y, bias: T.nn.functional.linear(x, y, bias), (rows, depth), (columns, depth), (columns,))
    agree(lambda T, x, y: x @ y, (2, columns, depth), (2, depth, 1))


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_depthwise_convolution(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    groups, group, rank = rng.choice([2, 32, 67]), [1, 4, 8, 1, 2][seed % 5], rng.choice([1, 2, 2, 2])
    kernel, stride, dilation = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3, 2))
    padding, sizes = ([rng.randint(*bounds) for _ in range(rank)] for bounds in ((0, 3), (7, 40)))

    def call(T, x, w, b):
        return getattr(T, f"conv{rank}d")(x, w, b, stride, padding, dilation, groups)

    agree(call, (rng.randint(1, 4), groups * group, *sizes), (groups * group, group, *kernel), (groups * group,))


@pytest.mark.parametrize("seed", range(4))
def test_max_pooling_gives_ties_to_the_first(seed, each_target):
    rng = random.Random(seed)
    image = (2, rng.choice([3, 64, 133]), rng.randint(5, 20), rng.randint(5, 20))
    agree(lambda T, x: T.nn.functional.max_pool2d(x, 3, 1 + seed % 3, seed % 2, ceil_mode=seed > 1), image)


@pytest.mark.parametrize("image", [(2, 20, 8, 6), (2, 70, 7, 6), (1, 3, 2, 2)])
def test_windows_that_tile_the_image_or_nearly(image, each_target):
    for pool, stride in itertools.product(("max_pool2d", "avg_pool2d"), (1, 2)):
        agree(lambda T, x: getattr(T.nn.functional, pool)(x, 2, stride), image)


def test_long_sums_do_not_drift():
    x = T.full((3_000_000, 3), 0.1)
    for total in (x.sum(0), x.t().contiguous().sum(1), x.sum() / 3):
        assert T.allclose(total, T.tensor(300_000.0), 1e-7)
