"""Recurrent layers, packed sequences, attention and the Transformer, against PyTorch's."""

import pytest
from support.twins import filled, in_both, values, with_gradients

import coldpress
from coldpress import nn

RECURRENT = [
    "RNN(3, 4, 2, 'relu', bias=False, batch_first=True)",
    "GRU(3, 4, 2, bidirectional=True)",
    "LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2)",
    "LSTM(3, 4, 2, dropout=1.0)",
]
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:enable_nested_tensor")


def built(T, code):
    return filled(T, eval(code, vars(T.nn).copy()))


@pytest.mark.parametrize("code", RECURRENT)
@in_both
def test_recurrent_layers_padded_unbatched_and_packed(T, code):
    layer, x, rnn = built(T, code), values(T, 4, 4, 3).requires_grad_(), T.nn.utils.rnn
    output, state = layer(x)
    packed, last = layer(rnn.pack_padded_sequence(x, [2, 4, 1, 3], layer.batch_first, enforce_sorted=False), state)
    results = [output, state, layer(x[0]), tuple(packed), last, rnn.pad_packed_sequence(packed, True, -1, 5)]
    return repr(layer), dict(layer.state_dict()), with_gradients(T, results, [x, *layer.parameters()])


@pytest.mark.parametrize("code", ["RNNCell(3, 4, False, 'relu')", "GRUCell(3, 4)", "LSTMCell(3, 4)"])
@in_both
def test_cells(T, code):
    cell, x = built(T, code), values(T, 2, 3)
    return repr(cell), with_gradients(T, [cell(x, cell(x)), cell(x[0])], cell.parameters())


@in_both
def test_padding_and_packing(T):
    rnn, parts = T.nn.utils.rnn, [values(T, length, 2, seed=length) for length in (3, 2, 2, 1)]
    packed = rnn.pack_sequence(parts)
    return tuple(packed.double()), rnn.unpack_sequence(packed), rnn.pad_sequence(parts, True, 7, "left")


@pytest.mark.parametrize("options", ["batch_first=True", "add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=3"])
@in_both
def test_multihead_attention(T, options):
    layer = built(T, f"MultiheadAttention(6, 2, {options})")
    query, memory = values(T, 3, 3, 6).requires_grad_(), values(T, 3, 3, layer.kdim, seed=1)
    padding, causal = T.arange(3) > T.arange(3).unsqueeze(1), T.nn.Transformer.generate_square_subsequent_mask(3)
    results = [
        layer(query, memory, memory, padding, attn_mask=padding, average_attn_weights=False),
        layer(query, memory, memory, need_weights=False, attn_mask=causal, is_causal=True),
        layer(query[0], memory[0], memory[1], attn_mask=values(T, 2, 3, 3)),
    ]
    return dict(layer.state_dict()), with_gradients(T, results, [query, *layer.parameters()])


@pytest.mark.parametrize("options", ["activation='gelu'", "norm_first=True, batch_first=True, bias=False"])
@in_both
def test_transformer(T, options):
    model = built(T, f"Transformer(4, 2, 2, 1, 6, 0.0, {options})")
    source, target, padding = values(T, 3, 3, 4), values(T, 3, 3, 4, seed=1), T.arange(3) > T.arange(3).unsqueeze(1)
    result = model(source, target, None, model.generate_square_subsequent_mask(3), None, padding, None, padding)
    return repr(model), dict(model.state_dict()), with_gradients(T, result, model.parameters())


def test_a_compiled_recurrent_step_matches_eager(planned):
    layer, x = nn.LSTM(3, 4, bidirectional=True), coldpress.randn(3, 2, 3)
    assert coldpress.allclose(coldpress.compile(layer)(x)[0], layer(x)[0]) and planned["plan runs"] == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("nn.LSTM(3, 4)(T.ones(5, 2, 4))", r"LSTM: input \(5, 2, 4\) must end with input_size 3"),
        ("nn.GRU(3, 4)(T.ones(5, 2, 3), T.ones(1, 1, 4))", r"GRU: .*\(1, 2, 4\).*\(1, 1, 4\)"),
        ("nn.RNN(3, 4)(T.ones(0, 2, 3))", "RNN: .* at least one step"),
        ("nn.utils.rnn.pack_padded_sequence(T.ones(3, 2), [1, 2])", r"\[1, 2\] must be sorted"),
        ("nn.utils.rnn.pack_padded_sequence(T.ones(3, 2), [4, 2])", r"\[4, 2\] must be positive and fit"),
        ("nn.MultiheadAttention(4, 2)(*[T.ones(3, 2, 4)] * 3, T.ones(3, 2))", r"key_padding_mask .*\(2, 3\)"),
    ],
)
def test_bad_input_is_named(code, message):
    with pytest.raises(RuntimeError, match=message):
        eval(code, {"T": coldpress, "nn": nn})
