"""The recurrent layers that run over a whole sequence. Each gate has weights of its own, and the states start at 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import layers
from ...graph import Node
from ...table import only
from ..schema import ACTIVATIONS
from .builtin import OPERATORS, add


def _activate(x: Tensor, activation: int) -> Tensor:
    return OPERATORS.entries[ACTIVATIONS[activation]].function(x) if activation else x


@add("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    state: Tensor | None,
    *,
    time_major: bool,
    activation: int,
) -> Tensor:
    time, outputs = int(not time_major), []
    for driven in F.linear(x, weight, bias).unbind(time):
        state = _activate(driven if state is None else driven + F.linear(state, recurrent), activation)
        outputs.append(state)
    return stack(outputs, time)


def _sweep(
    x: Tensor, weights: Sequence[Any], norms: Sequence[Any], activation: int, cell_clip: float, projection_clip: float
) -> Tensor:
    """Over (time, batch, features). The gates are input, forget, cell and output. A missing first is 1 - forget."""
    kernels, recurrents, biases, (projection, offset) = weights[:4], weights[4:8], weights[11:15], weights[15:17]
    peepholes = *weights[8:10], None, weights[10]
    extras = (*peepholes, projection, *norms)
    is_usual = kernels[0] is not None and ACTIVATIONS[activation] == "TANH" and all(each is None for each in extras)
    if is_usual and not 0 < cell_clip < len(x):  # a step adds less than 1 to the cell
        return layers.recurrent("LSTM", x, cat(kernels), cat(recurrents), cat(biases))[0]
    driven = [None if kernel is None else F.linear(x, kernel).unbind() for kernel in kernels]
    hidden, cell = (x.new_zeros(x.shape[1], size) for size in reversed(recurrents[1].shape))

    def gate(number: int, step: int) -> Tensor:
        total = driven[number][step] + F.linear(hidden, recurrents[number])  # type: ignore[index]
        total = total if peepholes[number] is None else total + cell * peepholes[number]
        if norms and norms[number] is not None:
            return F.layer_norm(total, total.shape[1:], norms[number], biases[number], 1e-8)
        return total + biases[number]

    outputs = []
    for step in range(len(x)):
        keep = gate(1, step).sigmoid()
        admit = 1 - keep if kernels[0] is None else gate(0, step).sigmoid()
        cell = keep * cell + admit * _activate(gate(2, step), activation)
        cell = cell.clamp(-cell_clip, cell_clip) if cell_clip > 0 else cell
        hidden = gate(3, step).sigmoid() * _activate(cell, activation)
        if projection is not None:
            hidden = F.linear(hidden, projection, offset)
            hidden = hidden.clamp(-projection_clip, projection_clip) if projection_clip > 0 else hidden
        outputs.append(hidden)
    return stack(outputs)


@add("UNIDIRECTIONAL_SEQUENCE_LSTM", check=only(diagonal=(0,)))
def _lstm(x: Tensor, *weights: Tensor, time_major: bool, diagonal: bool, **options: Any) -> Tensor:
    time = int(not time_major)
    return _sweep(x.movedim(time, 0), weights[:17], weights[19:], **options).movedim(0, time)


def _has_second_input(node: Node) -> str | None:
    return "an auxiliary input" if any(node.inputs[39:]) else None


@add("BIDIRECTIONAL_SEQUENCE_LSTM", check=_has_second_input)
def _two_way_lstm(x: Tensor, *weights: Tensor, time_major: bool, merge_outputs: bool, **options: Any) -> Any:
    time = int(not time_major)
    x = x.movedim(time, 0)
    both = _sweep(x, weights[:17], (), **options), _sweep(x.flip(0), weights[17:34], (), **options).flip(0)
    return cat(both, 2).movedim(0, time) if merge_outputs else tuple(each.movedim(0, time) for each in both)
