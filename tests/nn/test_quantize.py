from pathlib import Path

import pytest

import coldpress as T
from coldpress import nn

SAMPLE = Path(__file__).parents[1] / "samples" / "quantized-v1.pt"


def network():
    T.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 20, 3, 2, 1), nn.BatchNorm2d(20), nn.ReLU()]
    nn.init.normal_(layers[3].weight), nn.init.normal_(layers[3].running_mean)
    return nn.Sequential(*layers, nn.Conv2d(20, 12, 1), nn.Flatten(2), nn.Linear(16, 5))


def batches():
    return [T.randn(6, 3, 9, 9) for _ in range(3)]


def test_a_quantized_model_is_near_the_original_and_leaves_it_alone(planned):
    model, data = network(), batches()
    quantized = T.quantize(model, data)
    assert model.training and [type(layer).__name__ for layer in quantized].count("QuantizedLayer") == 3
    assert type(quantized[3]) is nn.Identity
    with T.no_grad():
        expected, got = model.eval()(data[0]), quantized(data[0])
        assert (got - expected).norm() < 0.02 * expected.norm()
        assert (T.compile(quantized)(data[0]) - got).norm() < 0.005 * got.norm()
        assert T.allclose(T.vmap(quantized)(data[0][:, None])[:, 0], got, atol=0.01)
        assert "3 epilogue (8 ops in all)" in str(T.explain(quantized, data[0]))


def test_a_result_that_the_next_layer_quantizes_is_still_whole_if_it_is_kept(planned):
    x = T.randn(9, 8)
    layer = T.quantize(nn.Linear(8, 8), x)
    for function in (lambda x: (y := layer(x), layer(y)), lambda x: (layer(x).relu() + x,)):
        assert all(map(T.equal, T.compile(function)(x), function(x)))


def test_a_norm_stays_if_what_it_normalizes_is_used_elsewhere_too():
    class Branching(nn.Sequential):
        def forward(self, x):
            return self[1](y := self[0](x)) + y

    model, x = Branching(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)), T.randn(5, 4, 3)
    nn.init.constant_(model[1].weight, -3)
    quantized = T.quantize(model, x)
    assert type(quantized[1]) is nn.BatchNorm1d and T.allclose(quantized(x), model.eval()(x), atol=0.1)


def test_the_stored_sample_opens():
    stored = T.load(SAMPLE)
    restored = T.quantize(network(), state_dict=stored["state"])
    assert T.allclose(restored(stored["input"]), stored["output"], atol=5e-3)


def test_layers_can_be_skipped_and_batches_can_be_arguments():
    quantized = T.quantize(network(), [(batches()[0],), {"input": batches()[1]}], skip=["2"])
    assert type(quantized[2]) is nn.Conv2d and quantized[5].weight.dtype is T.int8


def test_mistakes_are_named():
    state = T.quantize(network(), batches()).state_dict()
    for arguments, message in (
        ({"calibration": []}, "reached none"),
        ({"calibration": [T.full((1, 3, 9, 9), T.nan)]}, "layer '2' an input that is not finite"),
        ({"calibration": batches(), "skip": ["head"]}, "not layers of the model"),
        ({}, "give either"),
        ({"state_dict": {**state, "2.weight": state["2.weight"].float()}}, "before quantizing"),
        ({"state_dict": {**state, "2.weight": T.full_like(state["2.weight"], 100)}}, "neighbours"),
    ):
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            T.quantize(network(), **arguments)
    with pytest.raises(RuntimeError, match="has 12 channels"):
        T.quantize(nn.Linear(8, 2), T.ones(1, 8))(T.ones(1, 12))
