"""`Module`'s hooks, state dicts and containers, against PyTorch's."""

import copy
import pickle
from collections import OrderedDict

import pytest
from support.twins import filled, in_both, values, with_gradients

import coldpress
from coldpress import nn


@in_both
def test_forward_hooks_with_every_option(T):
    class Scale(T.nn.Module):
        def forward(self, x, by=1):
            return x / by

    layer, calls, everywhere = Scale(), [], T.nn.modules.module
    layer.register_forward_pre_hook(lambda _, args, kwargs: (args, {"by": kwargs["by"] * 2}), with_kwargs=True)
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1, prepend=True)
    layer.register_forward_hook(lambda _, args, kwargs, out: out + kwargs["by"], with_kwargs=True)
    layer.register_forward_hook(lambda _, args, out: calls.append(out), prepend=True, always_call=True)
    with everywhere.register_module_forward_pre_hook(lambda _, args: args[0] * 10):
        calls.append(layer(1, by=2))
    with everywhere.register_module_forward_hook(lambda _, args, out: -out):
        calls.append(layer(1, by=2))
    with pytest.raises(ZeroDivisionError):
        layer(1, by=0)
    return calls


@pytest.mark.filterwarnings("ignore:Full backward hook")
@in_both
def test_backward_hooks(T):
    class Pair(T.nn.Module):
        def forward(self, x, count, y):
            return x * y * count, count, x + y

    calls, first, pair = [], filled(T, T.nn.Linear(2, 2)), Pair()
    first.register_full_backward_hook(lambda _, *grads: calls.append(grads))
    pair.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 2, *grads[1:]))
    pair.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] + 1, *inputs[1:]))
    pair.register_full_backward_hook(lambda _, *grads: calls.append(grads), prepend=True)
    pair(first(values(T, 2)), 3, values(T, 2, seed=1))[0].sum().backward()
    return calls, first.weight.grad


@in_both
def test_state_dict_hooks_overrides_and_extra_state(T):
    class Renamed(T.nn.Linear):
        _version = 3

        def get_extra_state(self):
            return {"note": 1}

        def set_extra_state(self, state):
            calls.append(state)

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            state[f"{prefix}weight"] = state.pop(f"{prefix}kernel") * metadata["version"]
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    def rename(module, state, prefix, metadata):
        state[f"{prefix}kernel"] = state.pop(f"{prefix}weight")

    calls, model = [], filled(T, T.nn.Sequential(Renamed(2, 2), T.nn.BatchNorm1d(2)))
    model[0].register_state_dict_post_hook(rename)
    model[0].register_state_dict_pre_hook(lambda _, *args: calls.append(args))
    model[1].register_load_state_dict_pre_hook(lambda _, state, prefix, *rest: calls.append(sorted(state)))
    model[1]._register_load_state_dict_pre_hook(lambda state, prefix, *rest: calls.append(prefix))
    model.register_load_state_dict_post_hook(lambda _, keys: keys.unexpected_keys.remove("spare"))
    state = copy.deepcopy(model.state_dict())
    del state["1.num_batches_tracked"]
    state.update({"spare": 0, "1.weight.inner": 0, "2.bias": 0})
    keys = model.load_state_dict(state, strict=False)
    return calls, dict(state._metadata), repr(keys), dict(model.state_dict())


@in_both
def test_assigning_old_checkpoints_and_paths(T):
    model, weight = T.nn.Sequential(OrderedDict(norm=T.nn.BatchNorm1d(2))), values(T, 2).double()
    state = {name: tensor for name, tensor in model.state_dict().items() if "batches" not in name}
    keys = model.load_state_dict(state | {"norm.weight": weight}, assign=True)
    shares = model.get_parameter("norm.weight").data_ptr() == weight.data_ptr()
    model.set_submodule("norm.inner", T.nn.ReLU())
    model.norm.kept, model.norm.spare = T.nn.Buffer(T.ones(1)), T.nn.Buffer(T.ones(1), persistent=False)
    model.norm.spare = T.zeros(2)
    buffers = dict(model.type(T.float64).named_buffers())
    return repr(keys), shares, repr(model), list(model.state_dict()), buffers, model.get_buffer("norm.spare")


@in_both
def test_containers(T):
    nn = T.nn
    chain = nn.Sequential(nn.ReLU(), nn.Tanh()) * 2 + nn.Sequential(nn.GELU())
    layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), chain.pop(1)]) + nn.ModuleList([nn.Tanh(), nn.Identity()])
    named = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh(), "c": nn.GELU()})
    listed = nn.ParameterList([T.ones(2, 3), "text"]).append(nn.Parameter(T.ones(1)))
    keyed = nn.ParameterDict({"z": T.ones(2), "y": T.ones(1)}) | nn.ParameterDict([("a", T.zeros(3))])
    facts = [repr(named.pop("a")), "b" in named, list(named.keys()), len(listed[1:]), keyed.pop("z"), keyed.get("z")]
    whole = nn.DataParallel(nn.ModuleDict({"chain": chain, "layers": layers, "named": named, "listed": listed}))
    return facts, repr(whole).replace("coldpress.", "torch."), list(whole.state_dict()), dict(keyed.items())


@pytest.mark.parametrize(
    "code",
    [
        "LazyLinear(3)",
        "LazyConv2d(3, 2)",
        "LazyConvTranspose2d(4, 2, groups=2)",
        "LazyBatchNorm2d()",
        "LazyBatchNorm2d(bias=False)",
    ],
)
@in_both
def test_lazy_layers_learn_their_sizes_or_load_them(T, code):
    layer, other, x = eval(code, vars(T.nn).copy()), eval(code, vars(T.nn).copy()).double(), values(T, 2, 4, 3, 5)
    before, weight = repr(layer), layer.weight
    layer(x)
    other.load_state_dict(filled(T, layer).state_dict())
    return before, repr(layer), weight is layer.weight, other(x.double()), with_gradients(T, layer(x), [weight])


def double_it(module, args, output):
    return output * 2


def test_a_module_compiled_in_place_keeps_its_keys_and_hooks_and_can_be_pickled(planned):
    layer, x = nn.Linear(2, 2), coldpress.ones(2)
    layer.register_forward_hook(double_it)
    expected = layer(x).tolist()
    layer.compile()
    assert layer(x).tolist() == expected and planned["plan runs"] == 1
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert pickle.loads(pickle.dumps(layer))(x).tolist() == expected


def test_a_backward_hook_runs_at_every_compiled_step_and_allows_writes_in_place(planned):
    layer, seen = nn.Linear(2, 1), []
    layer.register_full_backward_hook(lambda _, inputs, outputs: seen.append(outputs[0].item()))
    step = coldpress.compile(lambda factor: layer(coldpress.ones(2)).mul_(factor).sum().backward())
    for factor in (2.0, 3.0, 4.0):
        step(factor)
    assert seen == [2, 3, 4] and layer.bias.grad.item() == 9


def test_a_new_hook_never_takes_the_number_of_an_unpickled_one():
    layer = nn.Identity()
    layer._forward_hooks[layer.register_forward_hook(double_it).id + 1] = double_it
    layer.register_forward_hook(double_it)
    assert layer(1) == 8


def test_converting_batch_norms_keeps_their_tensors():
    model, x = nn.Sequential(nn.BatchNorm1d(2)), coldpress.randn(4, 2)
    expected, weight = model(x), model[0].weight
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(converted[0]) is nn.SyncBatchNorm and converted[0].weight is weight
    assert converted(x).equal(expected) and converted[0].num_batches_tracked == 2


@in_both
def test_a_copy_of_a_model_has_no_gradients_but_that_of_a_tensor_has(T):
    layer, x = filled(T, T.nn.Linear(3, 2)), values(T, 3).requires_grad_()
    layer(x).sum().backward()
    twin = copy.deepcopy(layer)
    return twin.weight, twin.weight.requires_grad, twin.weight.grad is None, layer.weight.grad, copy.deepcopy(x).grad


@in_both
def test_a_dict_of_modules_can_be_walked_backwards(T):
    layers = T.nn.ModuleDict({"a": T.nn.ReLU(), "b": T.nn.Tanh()})
    return [repr(list(reversed(view))) for view in (layers.keys(), layers.values(), layers.items())]


@in_both
def test_a_frozen_table_may_hold_integers(T):
    return T.nn.Embedding.from_pretrained(T.arange(6).view(3, 2))(T.tensor([2, 0]))
