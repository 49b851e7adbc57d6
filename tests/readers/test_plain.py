"""The plain operators, as each format's table gives them."""

import numpy as np
import pytest

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers import registry
from coldpress._readers.graph import Graph, Input, Node
from coldpress._readers.module import LoadedModel


def entry(name, operator):
    return registry.operators(name).entries[operator].function


@pytest.mark.parametrize(("name", "operator"), [("onnx", "CumSum"), ("tensorflow", "Cumsum"), ("paddle", "cumsum")])
def test_an_exclusive_sum_owes_nothing_to_its_own_element(name, operator):
    scan, x = entry(name, operator), coldpress.tensor([1, 2**30, np.inf])
    assert scan(x, [0], exclusive=True).tolist() == [0, 1, 2**30]
    assert scan(x.flip(0), [-1], exclusive=True, reverse=True).tolist() == [2**30, 1, 0]
    assert scan(x[:0], [0], exclusive=True).shape == (0,)


def test_a_fractional_filling_round_a_diagonal_is_not_taken_for_zero():
    def diagonal(filling):
        numbers = {"offset": np.array(0), "size": np.array(-1), "filling": np.float32(filling)[...]}
        nodes = [Node("MatrixDiagV3", ["x", "offset", "size", "size", "filling"], ["y"])]
        return LoadedModel(Graph([Input("x")], ["y"], nodes, numbers), "tensorflow")(coldpress.ones(2))

    assert diagonal(0).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match="zeros off the diagonal"):
        diagonal(0.5)


def test_sequences_are_reversed_up_to_their_lengths():
    x, lengths = coldpress.arange(6).reshape(2, 3, 1), coldpress.tensor([2, 3], dtype=coldpress.int32)
    by_time = x.transpose(0, 1)
    for found in (
        entry("onnx", "ReverseSequence")(x, lengths, batch_axis=0, time_axis=1),
        entry("tensorflow", "ReverseSequence")(x, lengths, seq_dim=1),
        entry("mxnet", "SequenceReverse")(by_time, lengths.float(), use_sequence_length=True).transpose(0, 1),
    ):
        assert found[..., 0].tolist() == [[1, 0, 2], [5, 4, 3]]


@pytest.mark.parametrize(
    ("name", "operator"), [("onnx", "Div"), ("caffe2", "Div"), ("tensorflow", "Div"), ("paddle", "divide")]
)
def test_only_a_quotient_of_integers_is_cut(name, operator):
    divide, x, y = entry(name, operator), coldpress.tensor([7, -7]), coldpress.tensor([2, 2])
    assert divide(x, y).tolist() == [3, -3]
    assert divide(x.float(), y.float()).tolist() == [3.5, -3.5]


def test_depth_goes_to_space_by_place_and_then_by_channel():
    x = coldpress.arange(8).reshape(1, 8, 1, 1)
    spread = entry("mxnet", "depth_to_space")(x, block_size=2)
    assert spread.tolist() == [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]
    assert entry("mxnet", "space_to_depth")(spread, block_size=2).tolist() == x.tolist()
