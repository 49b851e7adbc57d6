"""Running one piece of code in Coldpress and in PyTorch, and comparing what comes back."""

import functools

import numpy as np
import torch

import coldpress


def assert_same(ours, theirs, where="result", tolerance=1e-4):
    """Nested containers of tensors and plain values."""
    if isinstance(theirs, torch.Tensor):
        kinds = [(str(x.dtype).rpartition(".")[2], tuple(x.shape)) for x in (ours, theirs)]
        assert kinds[0] == kinds[1], where
        ours, theirs = ours.detach().numpy(), theirs.detach().resolve_conj().numpy()
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale / 10, err_msg=where)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]", tolerance)
    elif isinstance(theirs, (list, tuple)):
        assert isinstance(ours, (list, tuple)) and len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs)):
            assert_same(*pair, f"{where}[{index}]", tolerance)
    else:
        assert ours == theirs, where


def assert_same_as_pytorch(script, tolerance=1e-8):
    assert_same(script(coldpress), script(torch), tolerance=tolerance)


def in_both(script):
    """Makes a test of `script(T, ...)`, which must return the same in both frameworks."""

    def test(**arguments):
        expected = script(torch, **arguments)
        assert expected is not None
        assert_same(script(coldpress, **arguments), expected)

    functools.update_wrapper(test, script)
    test.__wrapped__ = functools.partial(script, None)  # pytest reads the other parameters from here
    return test


def values(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).standard_normal(shape), dtype=T.float32)


def doubles(T, *shape, seed=0, learns=False, dtype="float64"):
    """Between -2 and 2, in both parts if `dtype` is complex."""
    rng = np.random.default_rng([seed, *shape])
    array = rng.uniform(-2, 2, shape) + (1j * rng.uniform(-2, 2, shape) if "complex" in dtype else 0)
    return T.tensor(np.asarray(array).astype(dtype), requires_grad=learns)


def filled(T, module):
    """`module`, with parameters that depend only on their order and shapes."""
    for seed, parameter in enumerate(module.parameters(), 100):
        parameter.detach().copy_(values(T, *parameter.shape, seed=seed) / 2)
    return module


def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in tensors_in(item)]
    return [value] if hasattr(value, "requires_grad") else []


def with_gradients(T, result, leaves):
    """`result`, and the gradients of a weighted sum of it."""
    live = [x for x in tensors_in(result) if x.requires_grad]
    leaves = [x for x in leaves if x.requires_grad]
    if not live or not leaves:
        return result, []
    total = sum((x * values(T, *x.shape, seed=seed)).sum() for seed, x in enumerate(live, 50))
    grads = T.autograd.grad(total, leaves, allow_unused=True)
    return result, [T.zeros_like(x) if grad is None else grad for x, grad in zip(leaves, grads)]
