"""Seeded random programs of views, in-place writes, aliases and branches: compiled must equal eager, bit for bit."""

import random

import numpy as np
import pytest

import coldpress as T
from coldpress._compiler import history

SHAPE = (2, 4, 4, 4)


def view_of(x, rng):
    if not x.ndim:
        return x.detach()
    dim = rng.randrange(x.ndim)
    start = rng.randrange(x.shape[dim])
    return rng.choice(
        [
            lambda: x,
            lambda: x.transpose(dim, -1),
            lambda: x.select(dim, start),
            lambda: x.narrow(dim, start, x.shape[dim] - start),
            lambda: x[..., ::2],
            lambda: x.reshape(-1).reshape(x.shape),
        ]
    )()


def fitted(y, x):
    """`y`, or a part of it, that broadcasts to `x`."""
    while y.ndim > x.ndim:
        y = y[0]
    sizes = x.shape[x.ndim - y.ndim :]
    return y[tuple(slice(size if have >= size else 1) for have, size in zip(y.shape, sizes))]


def program(seed, pool, number, rows):
    rng, pool = random.Random(seed), list(pool)
    weight = pool[1].flatten()[:16].view(4, 4, 1, 1)

    def assign(x, key, value):
        x[key] = value
        return x

    for _ in range(rng.randrange(3, 16)):
        x = rng.choice(pool)
        y = fitted(rng.choice(pool), x)
        actions = [
            *[lambda: view_of(x, rng)] * 4,
            lambda: x * y + number,
            lambda: T.where(x > y, x, y).tanh(),
            lambda: x.clone(),
            lambda: x.add_(y),
            lambda: x.mul_(number),
            lambda: x.copy_(y),
            lambda: x.add_(y.double()),
            lambda: x.zero_(),
            lambda: x - x.mean(-1, keepdim=True),
            lambda: x + T.rand(x.shape),
            lambda: x + 1 if x.sum().item() > 0 else x - 1,
            lambda: x[rows % len(x)] if x.ndim else x,
            lambda: assign(x, rows % len(x), number) if x.ndim else x,
            lambda: x.index_add_(0, rows % len(x), x[:1].expand(2, *x.shape[1:])) if x.ndim else x,
            *[lambda: T.conv2d(x, weight) if x.ndim == 4 and x.shape[1] == 4 else x] * 3,
        ]
        pool.append(rng.choice(actions)())
        if rng.random() < 0.3:
            del pool[rng.randrange(len(pool))]
    return rng.sample(pool, 2)


def outcome(function, seed, call):
    T.manual_seed(call)
    big = T.randn(3, *SHAPE)
    hidden = T.conv2d(T.randn(SHAPE), T.randn(4, 4, 1, 1))
    array = np.ones(SHAPE, np.float32)
    pool = [big[call % 3], T.randn(SHAPE), big[1], hidden, *[T.from_numpy(array)] * (seed % 4 == 0)]
    results = function(seed, pool, 0.5 + call, T.tensor([call, 1]))
    results[0].add_(1)  # shows whether the results alias what they should
    return [x.tolist() for x in (*results, *pool, big)]


@pytest.mark.parametrize("replays", [0, 1])
@pytest.mark.parametrize("first", [0, 30, *(pytest.param(n, marks=pytest.mark.full) for n in range(60, 1500, 30))])
def test_compiled_equals_eager(first, replays, planned, guarded, monkeypatch):
    monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", replays)
    for seed in range(first, first + 30):
        compiled = T.compile(program)
        for call in (0, 3, 1):
            np.testing.assert_equal(outcome(compiled, seed, call), outcome(program, seed, call), f"seed {seed}")
    assert planned["plan runs"] >= 20 and bool(planned["replays"]) == bool(replays)
