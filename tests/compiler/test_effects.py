"""Effects run once each and in order, eagerly and in plans, and early ones move up."""

import pytest

import coldpress
from coldpress._core import eager, engine
from coldpress._ops.conversion import convert
from coldpress._ops.effects import effect, effect_into


def fill(value, log):
    def action(inputs, outputs):
        log.append(value)
        for out in outputs:
            eager.execute(convert, (float(value),), (("like", out._layout.packed()),), (out,))

    return action


def test_effects_are_steps_of_one_plan(planned):
    log = []

    @coldpress.compile
    def step(x, number):
        effect(lambda inputs, _: log.append(inputs[0].tolist()), [x * 2])
        effect(fill(0, log), like=[x._layout])  # though nothing reads it
        (made,) = effect(fill(number, log), like=[x._layout])
        effect_into(fill(number + 1, log), [x[1:]])
        return made + x

    for number in (1, 5, 9):
        log.clear()
        assert step(coldpress.ones(2), number).tolist() == [number + 1, 2 * number + 1]
        assert log == [[2, 2], 0, number, number + 1]
    assert (planned["flushes"], planned["plans"]) == (3, 1)


def test_early_effects_move_up_in_their_own_order(planned):
    log = []

    @coldpress.compile
    def step(x):
        first = x @ x
        effect(fill(1, log))
        second = first @ x
        effect(fill(2, log))
        for number, tensor in ((3, first * 2 + 1), (4, second), (5, first)):
            effect(fill(number, log), [tensor], early=True)

    step(coldpress.ones(2, 2))
    assert log == [3, 1, 4, 5, 2]


def test_a_memory_budget_never_repeats_an_effect():
    log = []

    def step(x):
        y = effect(fill(0.5, log), like=[x._layout])[0] * x
        for _ in range(12):
            y = y.softmax(1) * 3
        return coldpress.autograd.grad(y.square().sum(), x)[0]

    x = coldpress.randn(2048, 8, requires_grad=True)
    assert coldpress.allclose(coldpress.compile(step, memory_budget=10 * x.nbytes)(x), step(x), atol=1e-6)
    assert log == [0.5, 0.5]
    with pytest.raises(RuntimeError, match="only once"):
        coldpress.compile(step, check=True)(x)


def test_a_follower_hears_of_each_gradient_once_it_is_complete():
    log = []

    class Follower:
        def before_backward(self):
            log.append("before")

        def gradient_ready(self, leaf, grad):
            log.append(grad.item())

        def after_backward(self, leaf_ids):
            log.append(leaf_ids and set(leaf_ids))

    a, b = coldpress.tensor(2.0, requires_grad=True), coldpress.tensor(5.0, requires_grad=True)
    engine.followers[follower := Follower()] = None
    (a * a * b).backward()
    failing = a * 1
    failing.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        failing.backward()
    del engine.followers[follower]
    assert log == ["before", 4, 20, {id(a), id(b)}, "before", None]
