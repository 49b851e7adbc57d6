"""Every sample of PyTorch's own database of modules: keys, `repr`, outputs, gradients and updated buffers."""

import copy
import importlib
import inspect

import pytest
import torch
from support.twins import assert_same, tensors_in, with_gradients

import coldpress

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def database():
    """Imported late, since that takes seconds."""
    entries = importlib.import_module("torch.testing._internal.common_modules").module_db
    return {entry.module_cls.__name__: entry for entry in entries}


def translated(T, value, copies):
    """A private copy of an argument. One that was given twice still is."""
    if isinstance(value, torch.Tensor):
        if id(value) not in copies:
            copies[id(value)] = T.from_numpy(copy.deepcopy(value.detach()).numpy()).requires_grad_(value.requires_grad)
        return copies[id(value)]
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return T.nn.utils.rnn.PackedSequence(*translated(T, tuple(value), copies))
    if isinstance(value, dict):
        return {key: translated(T, item, copies) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(translated(T, item, copies) for item in value)
    if isinstance(value, torch.dtype):
        return getattr(T, str(value).removeprefix("torch."))
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        sizes = value.linear1.in_features, value.self_attn.num_heads, value.linear1.out_features, value.dropout.p
        options = value.norm1.eps, value.self_attn.batch_first, value.norm_first, value.linear1.bias is not None
        return T.nn.TransformerEncoderLayer(*sizes, translated(T, value.activation, copies), *options)
    if inspect.isroutine(value) and hasattr(torch.nn.functional, value.__name__):
        return getattr(T.nn.functional, value.__name__)
    return value


def run(T, name, sample, training, state=None):
    def arguments(given):
        return translated(T, (given.args, given.kwargs), {})

    args, kwargs = arguments(sample.constructor_input)
    module = getattr(T.nn, name)(*args, **kwargs).float().train(training)
    text = repr(module)
    for layer in module.modules():  # no two frameworks drop the same elements
        for setting in ("p", "dropout") if "Dropout" in repr(type(layer)) or hasattr(layer, "batch_first") else ():
            if isinstance(getattr(layer, setting, None), float):
                setattr(layer, setting, 0.0)
    args, kwargs = arguments(sample.forward_input)
    if state is None:
        if name.startswith("Lazy"):
            module(*args, **kwargs)
        state = copy.deepcopy(module.state_dict())
    module.load_state_dict(translated(T, state, {}))
    leaves = [x for x in tensors_in([args, list(kwargs.values())]) if x.is_leaf]
    result = module(*args, **kwargs)
    return state, [text, with_gradients(T, result, [*leaves, *module.parameters()]), dict(module.state_dict())]


NAMES = sorted(name for name, item in vars(torch.nn).items() if inspect.isclass(item))


@pytest.mark.parametrize("name", NAMES)
def test_a_module_agrees_with_pytorchs_on_every_sample(name, database):
    entry = database.get(name)
    assert entry or hasattr(coldpress.nn, name) or name in ("Container", "CrossMapLRN2d", "NLLLoss2d")
    for training in (True, False) if entry else ():
        torch.manual_seed(0)
        samples = entry.module_inputs_func(entry, "cpu", torch.float32, requires_grad=True, training=training)
        for number, sample in enumerate(samples):
            state, expected = run(torch, name, sample, training)
            _, got = run(coldpress, name, sample, training, state)
            assert_same(got, expected, f"sample {number} {sample.desc} training={training}", 1e-3)
