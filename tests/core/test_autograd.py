import gc
import threading
import weakref

import pytest
import torch

import coldpress as T


def leaf(*values, module=T):
    return module.tensor([float(value) for value in values], requires_grad=True)


def test_gradients_accumulate_over_uses_and_passes():
    x = leaf(1, 2)
    for _ in range(2):
        (x * x + x).sum().backward()
    assert x.grad.tolist() == [6, 10] and x.grad.grad_fn is None


def test_gradients_never_share_memory():
    x, y, seed = leaf(1, 2), leaf(3, 4), T.ones(2)
    (x + y).backward(seed)
    x.grad.zero_()
    assert y.grad.tolist() == seed.tolist() == [1, 1]
    x.grad = y.grad = None
    ((x + y) * 2).sum().backward()
    x.grad.zero_()
    assert y.grad.tolist() == [2, 2]


def test_a_gradient_has_its_parameters_strides():
    weight = T.randn(5, 3).t().requires_grad_()
    (T.randn(4, 3) @ weight).sum().backward()
    assert weight.grad.stride() == weight.stride()


@pytest.mark.parametrize(
    "code",
    [
        *("y = h * h; h.add_(1)", "y = h * 2; h.add_(1)", "y = h.exp(); y.add_(1)", "y = h.log(); y.add_(1)"),
        *(
            "y = h * h; h[0] = 5",
            "y = h * h; h.detach().zero_()",
            "y = h * h; h.data.zero_()",
            "y = h.relu_(); y.mul_(2)",
        ),
        *(
            "y = h * c; c.add_(1)",
            "y = h * c; h.add_(1)",
            "y = h + c; c.add_(1)",
            "y = h.mul_(x)",
            "y = h.clamp_(0, 3)",
        ),
        *("y = h[1:]; h.mul_(x)", "y = c[:1]; c.copy_(h)", "y = h.fill_(2) * x", "y = h.clone(); y[0] = y[1] * 3"),
    ],
)
def test_an_overwritten_value_is_refused_exactly_when_pytorch_refuses(code):
    def outcome(module):
        x = leaf(1, 2, module=module)
        names = {"x": x, "h": x * 2, "c": module.ones(2)}
        exec(code, names)
        try:
            names["y"].sum().backward()
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)
        return x.grad.tolist()

    assert outcome(T) == outcome(torch)


def test_saved_values_are_freed_by_backward_unless_retained():
    x = leaf(1, 2)
    hidden = x * 2
    loss, saved = (hidden * hidden).sum(), weakref.ref(hidden._storage)
    del hidden
    loss.backward(retain_graph=True)
    assert saved() is not None
    loss.backward()
    assert saved() is None and x.grad.tolist() == [16, 32]
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_graph_needs_no_garbage_collector_and_no_recursion():
    gc.disable()
    try:
        x = y = leaf(0)
        for _ in range(30_000):
            y = y.relu() + 1
        y.backward(retain_graph=True)
        node = weakref.ref(y.grad_fn)
        del y
        assert node() is None and x.grad.item() == 0
    finally:
        gc.enable()


def test_grad_modes():
    x, seen = leaf(1), []

    @T.no_grad()
    def generate():
        yield (x * 2).requires_grad

    with T.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with T.enable_grad():
            seen.append((x * 2).requires_grad)
        seen += [(x * 2).requires_grad, x.add_(1).is_leaf]
    with T.set_grad_enabled(False):
        seen.append(T.is_grad_enabled())
    assert seen == [True, True, False, True, False] and list(generate()) == [False]
    assert not T.no_grad(lambda: x * 2)().requires_grad and not T.inference_mode()(lambda: x * 2)().requires_grad
    assert T.is_grad_enabled()


def test_hooks_and_retained_gradients():
    x, seen = leaf(1, 2), []
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda grad: grad * 2)
    x.register_hook(lambda grad: seen.append(grad.tolist()))
    x.register_hook(lambda grad: grad * 0).remove()
    (y + y).sum().backward()
    assert (y.grad.tolist(), x.grad.tolist(), seen) == ([4, 4], [12, 12], [[12, 12]])


def test_grad_leaves_the_leaves_alone():
    x, unused = leaf(3), leaf(1)
    y = x * x
    assert [g.item() for g in T.autograd.grad(y * x, [x, y], retain_graph=True)] == [27, 3] and x.grad is None
    with pytest.raises(RuntimeError, match="input 1 appears to not have been used"):
        T.autograd.grad(y, [x, unused], retain_graph=True)
    (y * unused).backward(inputs=[unused])
    assert (x.grad, unused.grad.item()) == (None, 9)
