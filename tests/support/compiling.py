"""Running a function both compiled and eagerly, and looking at its plan."""

import re

import numpy as np

import coldpress as T

F = T.nn.functional


def latest_plan(compiled):
    entry, live = compiled._history.planned[-1]
    return entry.plans[live]


def steps_of(compiled):
    """Each kernel of the latest plan, as "relu" or, if it is fused, "epilogue: matmul relu"."""
    return [
        (f"{step.kind}: " if len(step.members) > 1 else "") + " ".join(node.primitive.name for node in step.members)
        for step in latest_plan(compiled).graph.steps
    ]


def kinds_of(compiled):
    return [step.partition(":")[0] for step in steps_of(compiled)]


def assert_same(got, expected, tolerance=0.0):
    """Tensors, or sequences of them. The tolerance is relative to the largest finite element."""
    if not isinstance(expected, T.Tensor):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, tolerance)
        return
    assert (got.shape, got.dtype, got.stride()) == (expected.shape, expected.dtype, expected.stride())
    got, expected = (x.detach().to(T.complex128 if x.is_complex() else T.float64).numpy() for x in (got, expected))
    np.testing.assert_allclose(got, expected, 0, tolerance * abs(expected[np.isfinite(expected)]).max(initial=0))


def compared(function, *inputs, steady=(), tolerance=0.0):
    """The compiled function, once it has been planned and found right, with new copies of `inputs` at each call."""
    compiled = T.compile(function)
    for _ in range(2):
        expected = function(*map(copy_of, inputs), *steady)
        assert_same(compiled(*map(copy_of, inputs), *steady), expected, tolerance)
    assert latest_plan(compiled).schedule
    return compiled


def copy_of(x):
    if not isinstance(x, T.Tensor):
        return x
    return x.detach().clone().requires_grad_(x.requires_grad)


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def least_budget(error):
    return int(re.search(r"run in is ([\d,]+)", str(error))[1].replace(",", ""))
