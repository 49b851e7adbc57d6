"""Seeded random programs of views, writes, aliases, branches, layers and gradients: compiled must equal eager.

That is bit for bit, except in the programs that may meet a pass that rounds. Those are in float64.
"""

import random

import numpy as np
import pytest
from support.compiling import least_budget

import coldpress as T
from coldpress._compiler import history
from coldpress._runtime.memory import OutOfMemoryError

F = T.nn.functional
PROGRAMS, SLICE, QUICK = 10_000, 20, 40
BATCHES = (2, 2, 3, 2)  # at each call
WIDTH = 4


def rounds(seed):
    return seed % 3 == 2


def view_of(x, rng):
    if not x.ndim:
        return x.detach()
    dim = rng.randrange(x.ndim)
    start = int(rng.random() * x.shape[dim])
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


def layer(x, y, weights, number, rng, may_round):
    """A differentiable function of `x` that keeps its shape."""
    matrix, kernel, vector = weights
    choices = [
        lambda: x * y + number,
        lambda: T.where(x > y, x, y).tanh(),
        lambda: (x + number).tanh() * (x + 1.5).tanh(),  # the same subexpression, in some calls
    ]
    if x.ndim:
        dim = rng.randrange(x.ndim)
        choices += [
            lambda: x - x.mean(-1, keepdim=True),
            lambda: x + (x * y).sum(dim, keepdim=True) / 4,
            lambda: x - x.abs().amax(dim, keepdim=True),
            lambda: x.softmax(dim) * number,
            lambda: F.layer_norm(x, x.shape[-1:], eps=0.1),
        ]
    if x.ndim > 1 and x.shape[-1] == WIDTH:
        choices += [lambda: x @ matrix, lambda: F.linear(x, matrix * number, vector).relu(), lambda: x @ matrix + y]
    if x.ndim > 1 and may_round:
        choices += [
            lambda: (x @ x.mT / 8).softmax(-1) @ x,
            lambda: F.scaled_dot_product_attention(x.tanh(), x, x, is_causal=True),
        ]
    if x.ndim == 4 and x.shape[1] == WIDTH:
        choices += [
            lambda: T.conv2d(x, kernel, padding=1),
            lambda: T.conv2d(x, kernel, vector, padding=1).relu(),
            lambda: T.conv2d(x, matrix[..., None, None]) + y,
        ]
        if may_round:
            mean = vector.detach()
            choices += [lambda: F.batch_norm(T.conv2d(x, kernel, padding=1), mean, mean.exp(), vector)] * 2
    return rng.choice(choices)()


def program(seed, pool, weights, number, rows):
    rng, pool = random.Random(seed), list(pool)

    def assign(x, key, value):
        x[key] = value
        return x

    def gradient(x, y):
        leaves = [item.detach().requires_grad_() for item in (x, *weights)]
        out = leaves[0]
        for _ in range(rng.randrange(1, 4)):
            out = layer(out, y, leaves[1:], number, rng, rounds(seed))
        out.backward(x)
        return rng.choice([leaf.grad for leaf in leaves if leaf.grad is not None])

    def some_weights():
        """Mostly those that last from call to call."""
        fresh = next((x for x in pool if x.numel() >= WIDTH**2), None)
        if fresh is None or rng.random() < 0.7:
            return weights
        return fresh.flatten()[: WIDTH**2].view(WIDTH, WIDTH).tanh(), *weights[1:]

    for _ in range(rng.randrange(3, 14)):
        x = rng.choice(pool)
        y = fitted(rng.choice(pool), x)
        actions = [
            *[lambda: view_of(x, rng)] * 4,
            *[lambda: layer(x, y, some_weights(), number, rng, rounds(seed))] * 7,
            lambda: gradient(x, y),
            lambda: x.clone(),
            lambda: x.add_(y),
            lambda: x.mul_(number),
            lambda: x.copy_(y),
            lambda: x.add_(y.double()),
            lambda: x.zero_(),
            lambda: x + T.rand(x.shape, dtype=x.dtype),
            lambda: x + 1 if x.sum().item() > 0.123 else x - 1,  # sums of exactly 0 are common
            lambda: x[rows % len(x)] if x.ndim else x,
            lambda: assign(x, rows % len(x), number) if x.ndim else x,
            lambda: x.index_add_(0, rows % len(x), x[:1].expand(2, *x.shape[1:])) if x.ndim else x,
            lambda: (weights[0].mul_(0.5), x)[1] if rng.random() < 0.3 else x,
        ]
        pool.append(rng.choice(actions)())
        if rng.random() < 0.3:
            del pool[rng.randrange(len(pool))]
    return [pool[-1] * 2, *rng.sample(pool, 2)]


def outcomes(function, seed, before_call=lambda call: None):
    T.manual_seed(seed)
    dtype, found = T.float64 if rounds(seed) else T.float32, []
    weights = [T.randn(shape, dtype=dtype) / 3 for shape in ((WIDTH, WIDTH), (WIDTH, WIDTH, 3, 3), (WIDTH,))]
    for call, batch in enumerate(BATCHES):
        shape = (batch, WIDTH, WIDTH, WIDTH)
        big, plain = T.randn(3, *shape, dtype=dtype), T.randn(shape, dtype=dtype)
        hidden, array = T.conv2d(plain, weights[1], padding=1), np.ones(shape, "f8" if rounds(seed) else "f4")
        pool = [big[call % 3 * (seed % 5 == 0)], plain, big[1], hidden, *[T.from_numpy(array)] * (seed % 4 == 0)]
        if call == 3:
            weights[seed // 2 % 3].data.mul_(-1)
        before_call(call)
        results = function(seed, pool, weights, 1.5 if call < 2 or seed % 7 < 3 else 0.5, T.tensor([call, 1]))
        results[1].add_(1)  # shows whether the results alias what they should
        found += [x.clone().numpy() for x in (*results, *pool, big, *weights)]
    return found


def compiled_outcomes(seed, counts, monkeypatch):
    """Every call is planned, but for the first of an odd seed, which shows the compiler what is steady."""
    budget = 0 if seed % 10 == 4 else None

    def before_call(call):
        monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", seed % 2 if call == 0 else 0)
        if call <= seed % 2:
            counts.clear()

    while True:
        try:
            found = outcomes(T.compile(program, memory_budget=budget), seed, before_call)
        except OutOfMemoryError as error:
            least = least_budget(error)
            assert least > budget
            budget = least
        else:
            assert counts["plan runs"] == counts["flushes"] >= len(BATCHES) - seed % 2 and counts["plans"]
            return found


@pytest.mark.parametrize(
    "first", [pytest.param(n, marks=[pytest.mark.full] * (n >= QUICK)) for n in range(0, PROGRAMS, SLICE)]
)
def test_compiled_equals_eager(first, planned, guarded, monkeypatch):
    for seed in range(first, first + SLICE):
        for got, expected in zip(compiled_outcomes(seed, planned, monkeypatch), outcomes(program, seed), strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), f"seed {seed}"
            if rounds(seed):
                np.testing.assert_allclose(
                    got, expected, 0, 1e-9 * abs(expected).max(initial=1), err_msg=f"seed {seed}"
                )
            elif got.tobytes() != expected.tobytes():
                np.testing.assert_array_equal(got, expected, f"seed {seed}")
