"""The description, its tables, and the module that runs them, apart from any real format."""

from __future__ import annotations

import copy
import pickle

import numpy as np
import pytest
import torch
from google.protobuf import json_format

import coldpress
from coldpress import Tensor
from coldpress._formats.errors import InputError
from coldpress._readers import arrays, layers, registry, windows
from coldpress._readers.graph import Graph, Input, Node
from coldpress._readers.linking import choose_outputs
from coldpress._readers.module import LoadedModel
from coldpress._readers.protobuf import Schema
from coldpress._readers.table import Frozen, Ints, Operators, Value

TOY = Operators(ignored=["engine"])
TOY.add("Mul", host=np.multiply)(lambda x, y: x * y)
TOY.add("Shape")(lambda x: np.array(x.shape))


@TOY.add("Reshape")
def _reshape(x: Tensor, shape: Ints):
    return x.reshape(shape)


@TOY.add("Centre")
def _centre(x: Tensor, mean: Frozen, *, training):
    return x - (x.mean(0) if training else mean)


@TOY.add("Call")
def _call(*inputs: Value, body):
    return tuple(body(*inputs))


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setattr(registry, "operators", lambda name: TOY)


def network():
    body = Graph([Input("a")], ["b"], [Node("Mul", ["a", "layer/gain"], ["b"])])
    nodes = [
        Node("Centre", ["x", "layer/mean"], ["x"], {"engine": 1}, name="centre"),
        Node("Call", ["x"], ["y"], {"body": body}),
        Node("Shape", ["y"], ["shape"]),
        Node("Mul", ["shape", "flip"], ["target"]),
        Node("Reshape", ["y", "target"], ["z"]),
    ]
    weights = {"layer/gain": np.float32([2, 3]), "layer/mean": np.float32([1, 1]), "flip": np.array([-1, 1])}
    return Graph([Input("x", np.dtype("float32"), [None, 2])], ["z"], nodes, weights)


def test_weights_take_their_roles_from_their_uses():
    model = LoadedModel(network(), "toy")
    assert [name for name, _ in model.named_parameters()] == ["layer.gain"]
    assert list(model.state_dict()) == ["layer.gain", "layer.mean"]
    assert model(coldpress.tensor([[2.0, 2.0]])).tolist() == [[2, 3]]
    assert model.train()(x=np.float64([[2, 2]])).tolist() == [[0, 0]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_weights(duplicate):
    model = LoadedModel(network(), "toy")
    other = duplicate(model)
    other.layer.gain.data.zero_()
    assert [each(coldpress.full((1, 2), 2.0)).sum().item() for each in (model, other)] == [5, 0]


def test_outputs_prune_and_missing_operators_are_listed_together():
    graph = network()
    graph.nodes += [Node("Odd", ["z"], ["u"]), Node("Mul", ["u", "u"], ["v"], {"mode": 2}), Node("Odd", ["v"], ["w"])]
    graph.outputs = graph.unconsumed()
    with pytest.raises(InputError, match=r"Mul \(mode\), Odd x2"):
        LoadedModel(graph, "toy")
    with pytest.raises(InputError, match="the nearest are 'centre'"):
        choose_outputs(graph, ["center"])
    choose_outputs(graph, ["centre"])
    assert list(LoadedModel(graph, "toy").state_dict()) == ["layer.mean"]


def test_nesting_and_expansion_are_limited():
    def nested(depth, calls):
        graph = Graph([Input("x")], ["x"])
        for _ in range(depth):
            graph = Graph([Input("x")], ["x"], [Node("Call", ["x"], ["x"], {"body": graph})] * calls)
        return graph

    with pytest.raises(InputError, match="nesting"):
        LoadedModel(nested(40, 1), "toy")
    with pytest.raises(InputError, match="number of its nodes"):
        LoadedModel(nested(30, 2), "toy")


def test_declared_sizes_are_checked_first():
    with pytest.raises(InputError, match="but it has 8"):
        arrays.from_bytes("w", bytes(8), np.float32, [1 << 20, 1 << 20])
    with pytest.raises(InputError, match="size in bytes"):
        arrays.filled("w", 0, np.float32, [1 << 20, 1 << 20])
    with pytest.raises(InputError, match="truncated"):
        arrays.Cursor(bytes(8)).array("w", np.float32, [3])


def test_a_compact_schema_reads_text_and_binary():
    schema = Schema("""
        Phase = TRAIN 0, TEST 1
        Blob: 7 shape Shape, 5 data float*, 1 count int32 = 4,
            2 phase Phase = TEST
        Shape: 1 dim int64*
    """)
    blob = schema.text("Blob", "shape { dim: [2, 3] } data: 0.5 phase: TRAIN")
    assert blob.count == 4
    stored = blob.SerializeToString()
    read = json_format.MessageToDict(schema.binary("Blob", stored))  # which spells 64-bit integers as text
    assert read == {"shape": {"dim": ["2", "3"]}, "data": [0.5], "phase": "TRAIN"}
    with pytest.raises(InputError, match="it is truncated"):
        schema.binary("Blob", stored[:-1])
    with pytest.raises(InputError, match="it is truncated"):
        schema.text("Blob", "shape { dim: 2")


@pytest.mark.parametrize("reverse", [False, True])
def test_recurrence_stops_at_each_length(reverse):
    peer, x, lengths = torch.nn.LSTM(3, 4, bidirectional=True), torch.randn(5, 2, 3), torch.tensor([5, 3])
    packed, (_, cell) = peer(torch.nn.utils.rnn.pack_padded_sequence(x, lengths))
    expected = torch.nn.utils.rnn.pad_packed_sequence(packed)[0].chunk(2, 2)[reverse].detach().numpy()
    ours = [coldpress.tensor(each.detach().numpy()) for each in (x, *peer.all_weights[reverse])]
    outputs, _, last = layers.recurrent("LSTM", *ours, lengths=coldpress.tensor([5, 3]), reverse=reverse)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    np.testing.assert_allclose(last, cell[int(reverse)].detach().numpy(), atol=1e-5)
    np.testing.assert_allclose(layers.recurrent("LSTM", *ours, reverse=reverse)[0][:, 0], expected[:, 0], atol=1e-5)


def test_same_padding_puts_the_odd_element_where_it_is_asked():
    x = coldpress.arange(4.0).reshape(1, 1, 4)
    assert windows.average_pool(x, [3], [2], "same_upper")[0, 0].tolist() == pytest.approx([1, 2.5])
    assert windows.max_pool(x, [3], [2], "same_lower").tolist() == [[[1, 3]]]
    assert windows.convolve(x, coldpress.ones(1, 1, 3), None, [2], "same_upper").tolist() == [[[3, 5]]]
