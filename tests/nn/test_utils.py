"""`nn.utils`, `nn.init`, and what is random in `nn.functional`."""

import copy
import math
import pickle

import pytest
from support.twins import filled, in_both, values, with_gradients

import coldpress
from coldpress import nn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("order", [2, math.inf])
@in_both
def test_clipping(T, order):
    layer, utils = filled(T, T.nn.Linear(3, 2)), T.nn.utils
    layer(values(T, 4, 3)).square().sum().backward()
    totals = [utils.clip_grad_norm_(layer.parameters(), limit, order) for limit in (1000, 0.5)]
    utils.clip_grad_value_(layer.weight, 0.1)
    return totals, layer.weight.grad, layer.bias.grad, utils.get_total_norm([])


@pytest.mark.parametrize("form", ["utils", "utils.parametrizations"])
@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
@in_both
def test_weight_and_spectral_norm(T, form, kind):
    layer = getattr(eval(form, vars(T.nn).copy()), kind)(T.nn.ConvTranspose1d(3, 2, 2))
    layer.load_state_dict({key: values(T, *tensor.shape) for key, tensor in layer.state_dict().items()})
    x = values(T, 3, 4)
    results = with_gradients(T, [layer(x), layer(x), layer.eval()(x)], layer.parameters())
    state, text = copy.deepcopy(layer.state_dict()), repr(layer)
    remove = (
        getattr(T.nn.utils, f"remove_{kind}") if form == "utils" else T.nn.utils.parametrize.remove_parametrizations
    )
    return results, dict(state), dict(state._metadata), text, repr(remove(layer, "weight")), dict(layer.state_dict())


@in_both
def test_parametrize(T):
    class Doubled(T.nn.Module):
        def forward(self, x):
            calls.append(1)
            return x * 2

        def right_inverse(self, x):
            return x / 2

    calls, layer, parametrize = [], filled(T, T.nn.Linear(2, 2)), T.nn.utils.parametrize
    weight = layer.weight
    for name, function in (("weight", Doubled()), ("weight", Doubled()), ("bias", T.nn.Softplus())):
        parametrize.register_parametrization(layer, name, function)
    layer.weight = T.ones(2, 2)
    calls.clear()
    with parametrize.cached():
        result = layer(layer(values(T, 2)))
    facts = [len(calls), dict(copy.deepcopy(layer).state_dict()), with_gradients(T, result, layer.parameters())]
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    return facts, layer.weight is weight, weight, repr(layer), parametrize.is_parametrized(layer, "weight")


@pytest.mark.parametrize("trivialized", [True, False])
@pytest.mark.parametrize(("sizes", "kind"), [((3, 3), None), ((2, 4), None), ((4, 2), "cayley")])
@in_both
def test_orthogonal(T, sizes, kind, trivialized):
    layer = filled(T, T.nn.Linear(*sizes, bias=False))
    first = T.nn.utils.parametrizations.orthogonal(layer, "weight", kind, use_trivialization=trivialized).weight
    stored = layer.parametrizations.weight.original
    stored.detach().add_(values(T, *stored.shape).tril(-1) + values(T, *stored.shape).triu(1))
    if trivialized:  # its last columns are random
        layer.parametrizations.weight[0].base = T.eye(max(sizes)).flip(0)
    return first, list(layer.state_dict()), with_gradients(T, layer.weight, [stored])


def test_a_parametrized_layer_can_be_pickled():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    assert pickle.loads(pickle.dumps(layer)).weight.equal(layer.weight)


@in_both
def test_vectors_and_fusion(T):
    conv, norm = filled(T, T.nn.Conv1d(2, 3, 2, bias=False)).eval(), filled(T, T.nn.BatchNorm1d(3))
    norm(values(T, 4, 3))
    fused, linear = T.nn.utils.fuse_conv_bn_eval(conv, norm.eval()), T.nn.utils.skip_init(T.nn.Linear, 4, 3).eval()
    T.nn.utils.vector_to_parameters(T.nn.utils.parameters_to_vector(fused.parameters()), linear.parameters())
    return dict(fused.state_dict()), dict(T.nn.utils.fuse_linear_bn_eval(linear, norm).state_dict())


@in_both
def test_fixed_initial_values(T):
    return T.nn.init.eye_(T.empty(2, 3)), T.nn.init.dirac_(T.empty(6, 2, 3, 2), groups=2)


def test_orthogonal_and_sparse_initial_values():
    for shape in ((5, 3), (2, 2, 3)):
        matrix = nn.init.orthogonal_(coldpress.empty(shape), 2).flatten(1)
        gram = matrix.T @ matrix if len(matrix) > 2 else matrix @ matrix.T
        assert coldpress.allclose(gram, 4 * coldpress.eye(len(gram)), atol=1e-5)
    assert (nn.init.sparse_(coldpress.empty(10, 4), 0.25) == 0).sum(0).tolist() == [3] * 4


@pytest.mark.parametrize(("layer", "shape"), [(nn.Dropout1d, (40, 50, 3)), (nn.Dropout3d, (2000, 2, 1, 2))])
def test_channels_are_dropped_whole(layer, shape):
    channels = layer(0.2)(coldpress.ones(shape)).view(2000, -1)
    assert channels.amin(1).equal(channels.amax(1)) and set(channels[:, 0].tolist()) == {0, 1.25}
    assert channels.mean().item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("layer", [nn.AlphaDropout, nn.FeatureAlphaDropout])
def test_alpha_dropout_keeps_the_mean_and_variance(layer):
    x = coldpress.randn(200, 100, 2)
    result = layer(0.3)(x)
    assert (result == result.mode(0).values.min()).float().mean().item() == pytest.approx(0.3, abs=0.02)
    assert (result.mean().item(), result.std().item()) == pytest.approx((0, 1), abs=0.03)


def test_random_slopes_and_gumbel_samples():
    x = -coldpress.ones(5000).requires_grad_()
    slopes = -nn.RReLU(0.1, 0.3)(x)
    assert coldpress.autograd.grad(-slopes.sum(), x)[0].equal(slopes)
    assert (slopes.min().item(), slopes.max().item()) == pytest.approx((0.1, 0.3), abs=0.01)
    samples = nn.functional.gumbel_softmax(coldpress.tensor([0.2, 0.8]).log().expand(5000, 2), hard=True)
    assert samples.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.02) and samples.sum().item() == 5000


@pytest.mark.filterwarnings("ignore:trunc_normal_")
@pytest.mark.parametrize(("a", "b", "mean"), [(10, 12, 10.0981), (-12, -10, -10.0981), (1, 2, 1.3832), (50, 60, 50)])
def test_a_truncated_normal_in_a_tail(a, b, mean):
    assert nn.init.trunc_normal_(coldpress.empty(20_000), a=a, b=b).mean().item() == pytest.approx(mean, abs=0.01)


def test_only_real_convolutions_have_a_gain():
    assert nn.init.calculate_gain("conv_transpose3d") == 1
    with pytest.raises(ValueError, match="conv9d"):
        nn.init.calculate_gain("conv9d")
