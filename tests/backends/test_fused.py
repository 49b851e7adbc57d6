"""Kernels that round otherwise than their compositions do, against those and PyTorch's in float64, on seeded shapes."""

import random

import numpy as np
import pytest
import torch
from support.seeds import seeds

import coldpress as T
from coldpress._backends.cpu import convolution, tuning, winograd_costs
from coldpress._backends.cpu.winograd_transforms import Filtering
from coldpress._core import eager
from coldpress._ops import attention, recurrence

pytestmark = pytest.mark.usefixtures("guarded")


def outcome(module, call, arrays, dtype):
    inputs = [module.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    out = call(module, *inputs)
    out.backward(module.tensor(np.random.default_rng(1).standard_normal(tuple(out.shape)), dtype=dtype))
    return [out.detach().numpy(), *(x.grad.numpy() for x in inputs)]


def normals(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype("f4") for shape in shapes]


def near(call, *shapes, within=1e-5):
    """No error is more than `within` of the root mean square of its tensor."""
    arrays = normals(*shapes)
    for got, expected in zip(outcome(T, call, arrays, T.float32), outcome(torch, call, arrays, torch.float64)):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=within * np.sqrt(np.mean(expected**2)) + 3e-7)


@pytest.fixture
def winograd(monkeypatch):
    """Forces a filtering, with a blocking drawn from all that the cost model considers."""

    def force(filtering, rng):
        def gradient_options(problem, _):
            monkeypatch.setattr(winograd_costs.Problem, "filterings", lambda _: [filtering])
            return [rng.choice(list(winograd_costs._gradient_blockings(problem)))[1]]

        def forward_options(problem, *_):
            return [rng.choice(list(winograd_costs._blockings(problem, filtering)))]

        monkeypatch.setattr(convolution, "forward_options", forward_options)
        monkeypatch.setattr(convolution, "gradient_options", gradient_options)

    return force


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_winograd_is_within_its_stated_error(seed, each_target, threads, winograd):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    filtering = Filtering(*[(4, 3), (4, 5), (6, 3), (2, 3), (2, 5), (3, 4), (5, 2), (2, 7)][seed % 8])
    winograd(filtering, rng)
    inputs, outputs, padding = rng.choice([16, 20, 70, 144]), rng.choice([16, 50, 200]), rng.choices(range(4), k=2)
    image, weight = (
        (rng.randint(1, 5), inputs, rng.randint(7, 30), rng.randint(7, 30)),
        (outputs, inputs, *[filtering.taps] * 2),
    )
    within = 1e-4 if filtering.side == 8 else 2e-5
    near(lambda T, x, w, b: T.conv2d(x, w, b, 1, padding), image, weight, weight[:1], within=within)


def test_winograd_is_chosen_for_wide_layers_and_has_a_switch(monkeypatch, threads):
    x, w = (T.randint(-3, 4, shape).float() for shape in ((4, 64, 16, 16), (64, 64, 3, 3)))
    fast = T.conv2d(x, w)
    threads(5)
    assert T.equal(fast, T.conv2d(x, w)) and not T.equal(fast, fast.round())
    monkeypatch.setattr(T.backends.cpu.algorithms, "winograd", False)
    assert T.equal(T.conv2d(x, w), fast.round())


def test_tuning_times_the_options_once_and_keeps_its_choice(monkeypatch):
    x, w, runs, kept = T.randn(2, 32, 16, 16), T.randn(32, 32, 3, 3), [], {}
    expected, timed = T.conv2d(x, w), tuning._timed
    monkeypatch.setattr(tuning, "_timed", lambda run: runs.append(run) or timed(run))
    monkeypatch.setattr(tuning, "disk_cache", type("Cache", (), {"read": kept.get, "write": kept.__setitem__}))
    counts = []
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(T.backends.cpu.algorithms, "tune", True)
            assert T.allclose(T.conv2d(x, w), expected, atol=2e-3)
        counts.append(len(runs))
    assert len(set(runs)) > 1 and counts[0] == counts[1]


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_attention(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    batch, queries, keys = (
        rng.choice([(1, 2), (3, 6), (2,), ()]),
        rng.choice([5, 64, 131, 300]),
        rng.choice([3, 97, 290]),
    )
    depth, value_depth = rng.choice([(8, 8), (64, 64), (21, 50), (256, 130)])
    kind = ["causal", "bool", "additive", "none", "padding"][seed % 5]
    allowed = np.random.default_rng(seed).random((queries, keys)) < 0.7
    allowed[: queries // 2, : keys // 2], allowed[-1] = False, False  # whole blocks, and a whole row

    def call(T, q, k, v):
        mask = {
            "bool": lambda: T.tensor(allowed),
            "additive": lambda: T.tensor(np.where(allowed, normals(allowed.shape)[0], -np.inf), dtype=q.dtype),
            "padding": lambda: T.tensor(allowed[:1]),
        }.get(kind, lambda: None)()
        return T.nn.functional.scaled_dot_product_attention(q, k.mT, v, mask, is_causal=kind == "causal")

    near(call, (*batch, queries, depth), (*batch, depth, keys), (*batch, keys, value_depth), within=3e-5)


def test_attention_drops_the_weights_that_its_composition_does(monkeypatch):
    def call(T, q, k, v):
        T.manual_seed(3)
        return T.nn.functional.scaled_dot_product_attention(q, k, v, None, 0.3, True) + T.rand(())

    arrays = normals(*[(2, 3, 70, 16)] * 3)
    fused = outcome(T, call, arrays, T.float32)
    monkeypatch.setattr(attention, "may_fuse", lambda _: False)
    for got, expected in zip(fused, outcome(T, call, arrays, T.float32)):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_attention_has_second_derivatives_and_its_result_may_be_overwritten():
    x = T.randn(1, 2, 5, 3, dtype=T.float64, requires_grad=True)

    def call(x):
        T.manual_seed(0)
        return T.nn.functional.scaled_dot_product_attention(x, x, x * 2, None, 0.2, True).add_(1)

    assert T.autograd.gradcheck(call, x) and T.autograd.gradgradcheck(call, x)


def test_attention_never_stores_the_scores():
    x = T.randn(1, 1, 2048, 8, requires_grad=True)
    eager._programs.clear()
    T.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
    sizes = [
        size
        for program, results in eager._programs.values()
        for size in (program.arena_bytes, *(r[0].span_bytes for r in results))
    ]
    assert max(sizes) < 2048 * 2048


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_recurrent_layers(seed, each_target, threads):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5]))
    kind, units, batch = ["LSTM", "GRU", "RNN"][seed % 3], rng.choice([5, 32, 70, 270]), rng.choice([1, 2, 7, 70])
    lengths, gates = [rng.randint(1, 6) for _ in range(batch)], recurrence.GATES.get(kind, 1) * units
    shapes = [(gates, 9), (gates, units), (gates,), (gates,)] * 2

    def call(T, x, first, *weights):
        layer, rnn = getattr(T.nn, kind)(9, units, bidirectional=True).to(x.dtype), T.nn.utils.rnn
        named = {name: weight / units**0.5 for (name, _), weight in zip(layer.named_parameters(), weights)}
        packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        out, last = T.func.functional_call(layer, named, (packed, tuple(first) if kind == "LSTM" else first.sum(0)))
        return T.cat([part.flatten() for part in (rnn.pad_packed_sequence(out)[0], *last)])

    near(call, (6, batch, 9), (2, 2, batch, units), *shapes, within=2e-5)


def test_recurrent_layers_refuse_rows_or_weights_that_do_not_fit():
    layer, x = T.nn.GRU(2, 3), T.randn(4, 2)
    with pytest.raises(RuntimeError):
        layer(T.nn.utils.rnn.PackedSequence(x, T.tensor([3, 3])))
    with pytest.raises(RuntimeError):
        T.func.functional_call(layer, {"weight_hh_l0": T.randn(6, 3)}, x)


def test_no_result_depends_on_the_number_of_threads(threads):
    nn = T.nn
    convolutions = [nn.Conv2d(64, 96, 3), nn.BatchNorm2d(96), nn.Conv2d(96, 96, 3, 2, groups=96), nn.Conv2d(96, 32, 1)]
    rest = [nn.Flatten(2), nn.TransformerEncoderLayer(64, 2, 64, 0.0, batch_first=True), nn.LSTM(64, 40)]
    model, x, found = nn.Sequential(*convolutions, *rest), T.randn(6, 64, 20, 20), []
    for count in (1, 64):
        threads(count)
        step = T.compile(lambda: T.autograd.grad(model(x)[0].square().sum(), list(model.parameters())))
        found.append([step(), step()][1])
    assert all(map(T.equal, *found))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_have_second_derivatives(kind):
    layer, x = (
        getattr(T.nn, kind)(2, 3, bidirectional=True).double(),
        T.randn(3, 2, 2, dtype=T.float64, requires_grad=True),
    )
    assert T.autograd.gradgradcheck(lambda x: layer(x)[0], x)


@pytest.mark.parametrize("shape", [(3, 5), (70, 64), (2, 100, 33), (3, 5000)])
def test_kernels_along_rows(shape, each_target):
    target = np.random.default_rng(0).integers(0, shape[-1], shape[:-1]).ravel()
    near(lambda T, x, w, b: T.nn.functional.layer_norm(x + 3, shape[-1:], w, b), shape, shape[-1:], shape[-1:])
    near(lambda T, x: x.softmax(-1) + x.log_softmax(-1), shape)
    near(
        lambda T, x: T.nn.functional.cross_entropy(x.flatten(0, -2) * 4, T.tensor(target), ignore_index=target[0]),
        shape,
    )


def test_gelu_is_accurate_in_both_tails():
    x = np.concatenate([np.linspace(-14, 14, 20001), [0, 1e-20, 1e30, -1e30]]).astype("f4")
    for got, expected in zip(
        *(outcome(m, lambda T, x: T.nn.functional.gelu(x), [x], d) for m, d in ((T, T.float32), (torch, torch.float64)))
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=5e-7)


@pytest.mark.parametrize("groups, kernel, stride", [(1, 3, 1), (1, 1, 1), (1, 3, 2), (36, 3, 2), (2, 3, 1)])
def test_batch_norm_fused_into_convolutions_follows_eager(groups, kernel, stride, planned):
    nn = T.nn
    layers = [
        [nn.Conv2d(36, 36, kernel, stride, kernel // 2, groups=groups), nn.BatchNorm2d(36), nn.ReLU()] for _ in "ab"
    ]
    model, x = nn.Sequential(*layers[0], *layers[1]), T.randn(9, 36, 15, 14) + 5

    def step(x):
        return T.autograd.grad((model(x) * T.arange(36.0).view(-1, 1, 1)).square().mean(), [*model.parameters()][::2])

    assert "moments" in str(T.explain(step, x)).split("epilogue")[1]
    for got, expected in zip(T.compile(step)(x), step(x)):
        assert T.allclose(got, expected, 1e-4, 1e-5 * float(expected.abs().max()))


@pytest.mark.parametrize("shape", [(3, 5), (2, 5, 4, 3)])
def test_batch_norm_in_evaluation_is_the_same_without_a_gradient(shape, planned):
    norm, x = T.nn.BatchNorm1d(5) if len(shape) == 2 else T.nn.BatchNorm2d(5), T.randn(shape)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    expected = norm.eval()(x)
    with T.no_grad():
        assert T.equal(norm(x), expected) and T.equal(T.compile(norm)(x), expected)
        with pytest.raises(RuntimeError, match=r"running_mean must have shape \(4,\)"):
            norm(x[:, :4])


@pytest.mark.parametrize("pool", [T.nn.MaxPool2d(3, 2, 1), T.nn.AvgPool2d(2)])
def test_pools_take_the_work_that_follows_them_forward_and_backward(pool, planned):
    model, x = (
        T.nn.Sequential(T.nn.Conv2d(3, 70, 3), T.nn.BatchNorm2d(70), T.nn.ReLU(), pool, T.nn.Tanh()),
        T.randn(3, 3, 9, 8),
    )

    def step(x):
        return T.autograd.grad(model(x).square().sum(), [*model.parameters()][::2])

    groups = str(T.explain(step, x)).split("epilogue")
    assert any("_pool + tanh" in text for text in groups)
    assert any("_pool_gradient + where_positive + moments" in text for text in groups)
    for got, expected in zip(T.compile(step)(x), step(x)):
        assert T.allclose(got, expected, 1e-5, 1e-6)
