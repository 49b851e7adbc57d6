"""Recurrent networks. Sequences come packed: the rows of each time step in turn, with the longest sequences first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.tensor import Tensor
from .joining import cat, stack
from .products import linear
from .sampling import dropout

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
State = tuple[Tensor, ...]  # the hidden values, and for an LSTM also the cell's


class Weights(NamedTuple):
    """Of one layer in one direction."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


def advance(mode: str, driven: Tensor, state: State, weights: Weights) -> State:
    """One step. `driven` is the input's share of the gates."""
    recalled = linear(state[0], weights.weight_hh, weights.bias_hh)
    if mode == "GRU":
        (reset, update, new), (past_reset, past_update, past_new) = driven.chunk(3, -1), recalled.chunk(3, -1)
        candidate = (new + (reset + past_reset).sigmoid() * past_new).tanh()
        return (candidate + (update + past_update).sigmoid() * (state[0] - candidate),)
    gates = driven + recalled
    if mode != "LSTM":
        return (gates.tanh() if mode == "RNN_TANH" else gates.relu(),)
    admit, keep, candidate, emit = gates.chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    hidden = emit.sigmoid() * cell.tanh()
    return hidden if weights.weight_hr is None else linear(hidden, weights.weight_hr), cell


def sweep(
    mode: str, rows: Tensor, batch_sizes: Sequence[int], first: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """The time loop of one layer in one direction: every step's hidden values, and each sequence's last state."""
    steps = linear(rows, weights.weight_ih, weights.bias_ih).split(list(batch_sizes))
    steps = steps[::-1] if reverse else steps
    state, outputs, finished = tuple(part[: len(steps[0])] for part in first), [], []
    for driven in steps:
        active, before = len(driven), len(state[0])
        if active < before:
            finished.append(tuple(part[active:] for part in state))
            state = tuple(part[:active] for part in state)
        elif active > before:
            state = tuple(cat((part, start[before:active])) for part, start in zip(state, first))
        state = advance(mode, driven, state, weights)
        outputs.append(state[0])
    last = tuple(cat(parts) for parts in zip(state, *reversed(finished))) if finished else state
    return cat(outputs[::-1] if reverse else outputs), last


def recur(
    mode: str,
    rows: Tensor,
    batch_sizes: Sequence[int],
    first: State,
    layers: Sequence[Sequence[Weights]],
    dropout_p: float,
) -> tuple[Tensor, State]:
    """All the layers, each with weights for one direction or two. States are (layers * directions, N, size)."""
    starts, ends = zip(*(part.unbind() for part in first)), []
    for number, directions in enumerate(layers):
        rows = dropout(rows, dropout_p) if number else rows
        swept = [sweep(mode, rows, batch_sizes, next(starts), each, bool(way)) for way, each in enumerate(directions)]
        rows = cat([outputs for outputs, _ in swept], 1) if len(swept) > 1 else swept[0][0]
        ends += [last for _, last in swept]
    return rows, tuple(stack(parts) for parts in zip(*ends))
