"""`autograd.Function`, hooks on nodes, anomaly mode, `gradcheck` and checkpoints."""

import gc
import weakref

import pytest
from support.twins import assert_same_as_pytorch, doubles

import coldpress
from coldpress import autograd
from coldpress.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def functions(T):
    class Scaled(T.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, w):
            y = (x * w * scale).exp()
            ctx.save_for_backward(x, w, y)
            ctx.scale, order = scale, x.argmax()
            ctx.mark_non_differentiable(order)
            return y, order, "note", x * 2

        @staticmethod
        def backward(ctx, grad, _, __, doubled):
            x, w, y = ctx.saved_tensors
            return grad * y * w * ctx.scale + 2 * doubled, None, grad * y * x * ctx.scale

    class Reversed(T.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, strength=3):
            return x.view_as(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.strength = inputs[1]

        @staticmethod
        def backward(ctx, grad):
            return -ctx.strength * grad, None

    class Tripled(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(3))
            return x

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad

    return Scaled, Reversed, Tripled


def test_first_and_second_derivatives():
    def program(T):
        x, w = doubles(T, 3, 4, learns=True), doubles(T, 4, learns=True)
        y, order, note, _ = functions(T)[0].apply(x, 0.5, w)
        first = T.autograd.grad(y.sum(), (x, w), create_graph=True)
        return (
            y,
            order,
            note,
            order.requires_grad,
            y.grad_fn.name(),
            first,
            T.autograd.grad((first[0] ** 2).sum(), (x, w)),
        )

    assert_same_as_pytorch(program)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_input_that_is_returned_or_overwritten(compiled, planned):
    def program(T):
        _, Reversed, Tripled = functions(T)

        def step(x):
            h = x * x
            Tripled.apply(h[1])
            kept = Tripled.apply(h)
            (Reversed.apply(h) + h.sin()).sum().backward()
            return kept is h, h, x.grad

        step = T.compile(step) if compiled and T is coldpress else step
        return [step(doubles(T, 3, 4, seed=seed, learns=True)) for seed in range(3)]

    assert_same_as_pytorch(program)


def one_input(forward, backward):
    return type(
        "Mine", (autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ).apply


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, grad: (grad, grad), "incorrect number of gradients"),
        (lambda ctx, grad: grad[:2], "invalid gradient at index 0"),
        (lambda ctx, grad: 1.0, "returned a float"),
    ],
)
def test_a_wrong_gradient_is_named(backward, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        one_input(lambda ctx, x: x * 2, backward)(coldpress.ones(3, requires_grad=True)).sum().backward()


def test_saved_tensors_are_checked_and_freed_without_the_collector():
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    exp = one_input(forward, lambda ctx, grad: grad * ctx.saved_tensors[0])
    x = coldpress.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        exp(x).add_(1).sum().backward()
    y = exp(x).sum()
    y.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    gc.disable()
    try:
        result = weakref.ref(exp(x)._storage)
        assert result() is None
    finally:
        gc.enable()


def test_a_gradient_that_the_function_keeps_is_not_accumulated_into():
    kept, x = coldpress.ones(3), coldpress.ones(3, requires_grad=True)
    for _ in range(2):
        one_input(lambda ctx, x: x * 2, lambda ctx, grad: kept)(x).sum().backward()
    assert (kept.tolist(), x.grad.tolist()) == ([1] * 3, [2] * 3)


def test_once_differentiable():
    double = one_input(lambda ctx, x: x * 2, autograd.function.once_differentiable(lambda ctx, grad: grad * 2))
    x = coldpress.ones(3, requires_grad=True)
    (first,) = autograd.grad((double(x) ** 2).sum(), x, create_graph=True)
    assert first.tolist() == [8] * 3
    with pytest.raises(RuntimeError, match="differentiate twice"):
        first.sum().backward()


def test_hooks_on_nodes_and_after_accumulating():
    def program(T):
        x, seen = doubles(T, 3, learns=True), []
        y = x.sin()
        y.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
        y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + outputs[0],))
        x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
        y.retain_grad()
        for _ in range(2):
            y.sum().backward(retain_graph=True)
        return seen, y.retains_grad, y.grad_fn.next_functions[0][0].variable is x

    assert_same_as_pytorch(program)


def test_batched_and_materialized_gradients():
    def program(T):
        x, unused = doubles(T, 3, learns=True), doubles(T, 2, learns=True)
        return (
            T.autograd.grad(x.sin(), (x, unused), doubles(T, 5, 3), is_grads_batched=True, allow_unused=True),
            T.autograd.grad(x.sum(), (x, unused), materialize_grads=True),
        )

    assert_same_as_pytorch(program)


@pytest.mark.parametrize("compiled", [False, True])
def test_anomaly_mode_names_the_forward_line(compiled):
    def step(x):
        root = (x * 0).sqrt()  # the culprit
        (root * 0).sum().backward()

    with autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"SqrtBackward0.*nan.*py:\d+: .*the culprit"):
        coldpress.compile(step, disable=not compiled)(coldpress.ones(2, requires_grad=True))
    assert not coldpress.is_anomaly_enabled()


def test_anomaly_mode_explains_other_errors():
    with autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="inplace") as caught:
        y = coldpress.ones(2, requires_grad=True).exp()  # saved here
        y.add_(1).sum().backward()
    assert "saved here" in caught.value.__notes__[0]


def test_gradcheck_accepts_right_gradients_and_refuses_wrong_ones():
    x, z = doubles(coldpress, 2, 3, learns=True), doubles(coldpress, 3, learns=True, dtype="complex128")
    assert autograd.gradcheck(lambda x, n, z: (x.sin() * z**n, x.argmax(), z.abs()), (x, 2, z))
    assert autograd.gradgradcheck(lambda x, z: (x * z).exp(), (x, z))
    wrong = one_input(lambda ctx, x: x * 2, lambda ctx, grad: grad * 2.01)
    with pytest.raises(autograd.GradcheckError, match="output 0 with respect to input 0"):
        autograd.gradcheck(wrong, x)
    assert not autograd.gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    assert not autograd.gradgradcheck(lambda x: x * x.detach(), x, raise_exception=False)


def test_saved_tensors_hooks():
    x, shelf = doubles(coldpress, 3, learns=True), []
    with autograd.graph.saved_tensors_hooks(
        lambda t: shelf.append(t.tolist()) or len(shelf) - 1, lambda n: x.new_tensor(shelf[n])
    ):
        y = (x.exp() * x).sum()
    (first,) = autograd.grad(y, x, create_graph=True)
    assert len(shelf) == 3
    assert autograd.grad(first.sum(), x)[0].allclose(x.exp() * (x + 2))


def network():
    coldpress.manual_seed(1)
    nn = coldpress.nn
    return nn.Sequential(*[layer for _ in range(4) for layer in (nn.Linear(6, 6), nn.Dropout(0.3), nn.Tanh())]).double()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "run",
    [
        lambda net, x: checkpoint(net, x, use_reentrant=False),
        lambda net, x: checkpoint_sequential(net, 3, x),
        lambda net, x: checkpoint(lambda h: net[6:](checkpoint(net[:6], h)), x),
    ],
)
def test_a_checkpoint_changes_no_gradient_and_no_random_draw(run, compiled, planned):
    def results(forward):
        net = network()
        first = autograd.grad(forward(net, doubles(coldpress, 5, 6)).sum(), list(net.parameters()), create_graph=True)
        sum((grad**2).sum() for grad in first).backward()
        return [*first, *(p.grad for p in net.parameters()), coldpress.rand(3)]

    expected = results(lambda net, x: net(x))
    assert all(map(coldpress.allclose, coldpress.compile(results, disable=not compiled)(run), expected))


def test_a_checkpoint_frees_what_is_inside_it():
    inner = []

    def block(x):
        h = x.exp()
        inner.append(weakref.ref(h._storage))
        return h.sin()

    y = checkpoint(block, coldpress.ones(3, requires_grad=True))
    assert inner[0]() is None
    y.sum().backward()
    assert len(inner) == 2 and inner[1]() is None


def test_a_checkpoint_refuses_a_changed_input_or_function():
    x = coldpress.ones(3, requires_grad=True) * 2
    y = checkpoint(coldpress.sin, x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()
    steps = iter([coldpress.sin, lambda x: x.sin().sin()])
    with pytest.raises(CheckpointError):
        checkpoint(lambda x: next(steps)(x), x).sum().backward()


def test_a_gradient_that_a_function_has_seen_is_not_kept_for_the_rest_of_the_pass():
    seen, alive = [], []

    class Doubled(coldpress.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            alive.append(sum(reference() is not None for reference in seen))
            seen.append(weakref.ref(grad._storage))
            return grad * 2

    y = x = coldpress.ones(3, requires_grad=True)
    for _ in range(6):
        y = Doubled.apply(y)
    y.sum().backward()
    assert x.grad.tolist() == [64] * 3 and max(alive) <= 1
