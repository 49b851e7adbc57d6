"""Random numbers have the right distribution, and depend only on the seed."""

import math

import numpy as np
import pytest

import coldpress as T
from coldpress._core.random import scramble

pytestmark = pytest.mark.usefixtures("guarded")
COUNT = 100_003


def largest_gap(samples, distribution):
    """Kolmogorov and Smirnov's statistic; for a right distribution it passes 2 once in a thousand times."""
    ordered = np.sort(samples.double().numpy())
    return np.abs(distribution(ordered) - np.arange(len(ordered)) / len(ordered)).max() * math.sqrt(len(ordered))


@pytest.mark.parametrize("dtype", [T.float32, T.float64], ids=str)
def test_distributions(dtype):
    assert largest_gap(T.rand(COUNT, dtype=dtype), lambda x: x) < 2
    assert largest_gap(T.empty(COUNT, dtype=dtype).uniform_(-2, 6), lambda x: (x + 2) / 8) < 2
    normal = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    assert largest_gap(T.randn(COUNT, dtype=dtype), normal) < 2
    assert largest_gap(T.empty(COUNT, dtype=dtype).normal_(3, 2), lambda x: normal((x - 3) / 2)) < 2


@pytest.mark.parametrize("dtype", [T.float16, T.bfloat16], ids=str)
def test_half_precision_never_reaches_the_open_end(dtype):
    assert T.rand(COUNT, dtype=dtype).max() < 1 and T.empty(COUNT, dtype=dtype).uniform_(1, 2).max() < 2


def test_discrete_distributions():
    assert np.abs(np.bincount(T.randint(-2, 3, (COUNT,)).numpy() + 2) / COUNT - 0.2).max() < 0.005
    assert T.allclose(T.tensor([0, 0.3, 1]).expand(COUNT, 3).bernoulli().mean(0), T.tensor([0, 0.3, 1]), atol=0.005)
    assert sorted(T.randperm(1000).tolist()) == list(range(1000)) and T.randperm(0).shape == (0,)
    orders = [tuple(T.randperm(3).tolist()) for _ in range(1200)]
    assert len(set(orders)) == 6 and all(150 < orders.count(order) < 250 for order in set(orders))


def test_dropout():
    x = T.ones(200, 50, 3, 3, requires_grad=True)
    y = T.nn.functional.dropout(x, 0.2)
    y.sum().backward()
    assert set(y.flatten().tolist()) == {0, 1.25} and abs(y.mean() - 1) < 0.01 and T.equal(x.grad, y)
    channels = T.nn.functional.dropout2d(x).flatten(2)
    assert T.equal(channels.amin(2), channels.amax(2)) and abs(channels.mean() - 1) < 0.05
    assert T.nn.functional.dropout(x, training=False) is x and not T.nn.functional.dropout(x, 1.0).any()


def test_neighbouring_draws_and_seeds_are_unrelated():
    first, second = T.rand(COUNT), T.rand(COUNT)
    other = T.rand(COUNT, generator=T.Generator().manual_seed(1))
    correlations = np.corrcoef([first[1:], first[:-1], second[1:], other[1:]])
    assert np.abs(correlations - np.eye(4)).max() < 0.015


def test_a_seed_gives_the_same_values_at_any_width_layout_and_thread_count(each_target, threads):
    threads(3)
    T.manual_seed(7)
    whole = T.rand(300, 301)
    assert whole[0, :19].tolist() == [(scramble(scramble(8) + place) >> 40) / 2**24 for place in range(19)]
    assert scramble(1) == 0xE220A8397B1DCDAF  # SplitMix64's first value from a state of zero
    T.manual_seed(7)
    assert T.equal(T.empty(301, 600).t()[::2].uniform_(), whole)


def test_state_can_be_saved_and_generators_are_separate():
    state, generator = T.get_rng_state(), T.Generator().manual_seed(5)
    first = T.randn(5)
    T.set_rng_state(state)
    T.randn(9, generator=generator)
    assert T.equal(T.randn(5), first) and generator.initial_seed() == 5


def test_one_bound_is_the_end_but_with_none_after_it_the_start():
    x = T.empty(1000, dtype=T.int8)
    assert x.random_(3).unique().tolist() == x.random_(to=3).unique().tolist() == [0, 1, 2]
    assert x.random_(125, None).unique().tolist() == [125, 126, 127]
