import numpy as np
import pytest
import torch

import coldpress as T

CALLS = {
    "linear": lambda T, x, w: T.nn.functional.linear(x, w, w[0]),
    "operator": lambda T, x, w: x @ w + 1,
    "methods": lambda T, x, w: x.mm(w).addmm(x, w),
    "convolutions": lambda T, x, w: T.conv_transpose1d(T.conv1d(x[..., None], w[..., None]), w[..., None]),
    "attention": lambda T, x, w: T.nn.functional.scaled_dot_product_attention(x[None], w[None], w[None].bfloat16()),
    "norms": lambda T, x, w: T.nn.functional.layer_norm(
        T.nn.functional.batch_norm(x @ w, None, None, w[0], None, True), (8,), w[1]
    ),
    "losses": lambda T, x, w: T.nn.functional.cross_entropy(x @ w, T.arange(6)) + T.nn.functional.mse_loss(x @ w, x),
    "double": lambda T, x, w: x.double() @ w.double(),
}


@pytest.mark.parametrize("name", CALLS)
def test_types_and_values_are_pytorchs(name, planned):
    def run(lib, x, w):
        x, w = lib.tensor(x, requires_grad=True), lib.tensor(w, requires_grad=True)
        with lib.autocast("cpu"):
            out = CALLS[name](lib, x, w)
        return out, *lib.autograd.grad((out.float() * lib.arange(out.numel()).view(out.shape).cos()).sum(), (x, w))

    arrays = [np.random.default_rng(size).standard_normal((size, 8), "f4") for size in (6, 8)]
    for got, compiled, expected in zip(run(T, *arrays), T.compile(run)(T, *arrays), run(torch, *arrays)):
        assert str(got.dtype).split(".")[1] == str(expected.dtype).split(".")[1] and T.equal(got, compiled)
        expected = expected.detach().float().numpy()
        np.testing.assert_allclose(got.detach().float().numpy(), expected, atol=0.04 * abs(expected).max())


def test_it_nests_decorates_and_is_kept_for_a_checkpoint():
    x, layer = T.randn(4, 8, requires_grad=True), T.nn.Sequential(T.nn.Linear(8, 8), T.nn.GELU(), T.nn.LSTM(8, 3))
    assert T.autocast("cpu", T.float16)(T.mm)(x, x.t()).dtype is T.float16 and not T.is_autocast_enabled("cpu")
    with T.autocast("cpu"):
        with T.autocast("cpu", enabled=False):
            assert (x @ x.t()).dtype is T.float32
        assert T.is_autocast_enabled("cpu")
        outputs = layer(x)[0], T.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)[0]
    assert T.equal(*(T.autograd.grad(out.sum(), x)[0] for out in outputs))
