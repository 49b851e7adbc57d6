"""Recurrent layers, over (batch, time, ...). Each gives every step's output, and then its last states.

An LSTM's gates are input, forget, candidate, output; a GRU's are update, reset, candidate. At a masked step the states
stay as they were, and the output repeats the one before, or is zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import layers
from ...plain import floats
from .images import convolve
from .table import OPERATORS, activate, activation_name, unknown_activation

add = OPERATORS.add
States = tuple[Tensor, ...]

add("Backwards")(lambda x: x.flip(1))
add("LastStep")(lambda x: x[:, -1])


def _sweep(
    step: Callable[[Tensor, States], States], driven: Tensor, mask: Tensor | None, states: States, zeroed: bool
) -> States:
    outputs, output = [], states[0].new_zeros(states[0].shape)
    for time, row in enumerate(driven.unbind(1)):
        advanced = step(row, states)
        if mask is None:
            states, output = advanced, advanced[0]
        else:
            active = mask[:, time].bool().reshape(-1, *[1] * (output.ndim - 1))
            states = tuple(new.where(active, old) for new, old in zip(advanced, states))
            output = advanced[0].where(active, 0.0 if zeroed else output)
        outputs.append(output)
    return stack(outputs, 1), *states


def _noise(like: Tensor, rate: float, training: bool) -> Callable[[Tensor], Tensor]:
    """Dropout that is the same at every step."""
    if not (training and rate):
        return lambda x: x
    kept = F.dropout(like.new_ones(like.shape), rate)
    return lambda x: x * kept


def _lstm_step(gates: Tensor, cell: Tensor, dim: int, squash: Any, gate: Any) -> States:
    admit, keep, candidate, emit = gates.chunk(4, dim)
    cell = gate(keep) * cell + gate(admit) * squash(candidate)
    return gate(emit) * squash(cell), cell


def _fused(mode: str, x: Tensor, states: States, *weights: Any) -> States:
    """`weights` are the two kernels and the two biases, as Keras keeps them."""
    ordered = [part if part is None or mode != "GRU" else layers.reorder_gates(part, (1, 0, 2), -1) for part in weights]
    kernels = [kernel.mT for kernel in ordered[:2]]
    outputs, *last = layers.recurrent(mode, x.transpose(0, 1), *kernels, *ordered[2:], *states)  # type: ignore[arg-type]
    return outputs.transpose(0, 1), *last


def _layer(mode: str) -> Callable[..., States]:
    def run(
        x: Tensor,
        mask: Tensor | None,
        hidden: Tensor | None,
        cell: Tensor | None,
        kernel: Tensor,
        recurrent: Tensor,
        bias: Tensor | None,
        *,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = False,
        zero_output_for_mask: bool = False,
        version: int,
        training: bool,
    ) -> States:
        x, size = floats(x), recurrent.shape[0]
        given = (hidden, cell) if mode == "LSTM" else (hidden,)
        states = tuple(x.new_zeros(x.shape[0], size) if part is None else part for part in given)
        bias, late_bias = bias.unbind() if bias is not None and bias.ndim == 2 else (bias, None)
        x = _noise(x[:, :1], dropout, training)(x)
        is_usual = (activation_name(activation), activation_name(recurrent_activation)) == ("tanh", "sigmoid")
        if is_usual and mask is None and not (training and recurrent_dropout) and (mode != "GRU" or reset_after):
            return _fused(mode, x, states, kernel, recurrent, bias, late_bias)
        squash, gate = (lambda y, name=name: activate(y, name, version) for name in (activation, recurrent_activation))
        drop = _noise(states[0], recurrent_dropout, training)

        def step(driven: Tensor, states: States) -> States:
            seen = drop(states[0])
            if mode == "LSTM":
                return _lstm_step(driven + seen @ recurrent, states[1], 1, squash, gate)
            if mode != "GRU":
                return (squash(driven + seen @ recurrent),)
            recalled = F.linear(seen, recurrent.mT, late_bias) if reset_after else seen @ recurrent[:, : 2 * size]
            update, reset = gate(driven[:, : 2 * size] + recalled[:, : 2 * size]).chunk(2, 1)
            past = reset * recalled[:, 2 * size :] if reset_after else (reset * seen) @ recurrent[:, 2 * size :]
            return (update * states[0] + (1 - update) * squash(driven[:, 2 * size :] + past),)

        return _sweep(step, F.linear(x, kernel.mT, bias), mask, states, zero_output_for_mask)

    return run


add("SimpleRNN", "SimpleRNNCell", check=unknown_activation)(_layer("RNN_TANH"))
_gru = add("GRU", "GRUCell", check=unknown_activation)(_layer("GRU"))
_lstm = add("LSTM", "LSTMCell", check=unknown_activation)(_layer("LSTM"))


def _from_cudnn(gates: int, layer: Callable[..., States]) -> Callable[..., States]:
    """cuDNN keeps each gate's matrix transposed, and two biases."""

    def run(x: Tensor, mask: Any, hidden: Any, cell: Any, kernel: Tensor, recurrent: Tensor, bias: Tensor) -> States:
        kernels = (
            cat([part.reshape(part.shape[::-1]).mT for part in each.chunk(gates, 1)], 1) for each in (kernel, recurrent)
        )
        return layer(
            x,
            mask,
            hidden,
            cell,
            *kernels,
            bias.reshape(2, -1) if gates == 3 else bias.reshape(2, -1).sum(0),
            reset_after=True,
            version=2,
            training=False,
        )

    return run


add("CuDNNGRU")(_from_cudnn(3, _gru))
add("CuDNNLSTM")(_from_cudnn(4, _lstm))


@add("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", check=unknown_activation)
def _convolutional_lstm(
    x: Tensor,
    mask: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    *,
    strides: Any = 1,
    padding: str = "valid",
    dilation_rate: Any = 1,
    data_format: str = "",
    activation: Any = "tanh",
    recurrent_activation: Any = "sigmoid",
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    zero_output_for_mask: bool = False,
    version: int,
    training: bool,
) -> States:
    place = 2 - x.ndim if data_format == "channels_first" else -1  # of the channels, from the end
    frames = _noise(x[:, :1], dropout, training)(x).flatten(0, 1).movedim(place, 1)
    driven = convolve(frames, kernel, bias, strides, padding, dilation_rate).unflatten(0, x.shape[:2])
    blank = x.new_zeros(x.shape[0], recurrent.shape[-2], *driven.shape[3:])
    states = tuple(blank if part is None else part.movedim(place, 1) for part in (hidden, cell))
    squash, gate = (lambda y, name=name: activate(y, name, version) for name in (activation, recurrent_activation))
    drop = _noise(blank, recurrent_dropout, training)

    def step(row: Tensor, states: States) -> States:
        return _lstm_step(row + convolve(drop(states[0]), recurrent, None, 1, "same"), states[1], 1, squash, gate)

    return tuple(
        part.movedim(1 - blank.ndim, place) for part in _sweep(step, driven, mask, states, zero_output_for_mask)
    )
