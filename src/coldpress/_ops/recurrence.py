"""Recurrent networks. Sequences come packed: the rows of each time step in turn, with the longest sequences first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.dtypes import float32, is_half
from .._base.layout import Layout
from .._base.sizes import round_up
from .._core.dispatch import call
from .._core.interop import copy_of_array
from .._core.primitive import primitive
from .._core.state import changed, thread
from .._core.tape import is_tracked
from .._core.tensor import Tensor
from .autocasting import cast
from .creation import arange
from .fused import gradients_of, may_fuse
from .joining import cat, stack
from .products import linear
from .sampling import dropout

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
KEPT = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 5, "LSTM": 6}  # values of a unit and a step, for the gradient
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


def _step_by_step(
    mode: str, all_driven: Tensor, batch_sizes: Sequence[int], first: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    steps = all_driven.split(list(batch_sizes))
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


@primitive(outputs=("out", "last", "previous", "kept"), differentiable_outputs=2)
def time_loop(
    driven: Layout, first: Layout, weight: Layout, bias: Any, steps: Layout, *, mode: str, keeps: bool
) -> tuple[Layout, ...]:
    """`_step_by_step`, with states stacked. `previous` are the hidden values before each step.

    `steps` has each one's first row and count of rows, in order of time, between two that are empty. If it `keeps`
    what the gradient needs, that is in `kept`, in an order that is the kernel's own.
    """
    rows, units = driven.shape[0], first.shape[2]
    hidden, kept = driven.packed((rows, units)), driven.packed((rows * keeps, KEPT[mode], round_up(units, 64)))
    return hidden, first.packed(), hidden, kept


@primitive(outputs=("to_driven", "to_recalled", "to_first"))
def time_loop_gradient(
    incoming: Any, to_last: Layout, kept: Layout, weight: Layout, steps: Layout, *, mode: str
) -> tuple[Layout, ...]:
    """`to_recalled` is empty where it would equal `to_driven`."""
    rows, gates = kept.shape[0], weight.shape[0]
    return kept.packed((rows, gates)), kept.packed((rows * (mode == "GRU"), gates)), to_last.packed()


@time_loop.gradient
def _(
    grads: Any, driven: Any, first: Any, weight: Any, bias: Any, steps: Any, previous: Any, kept: Any, mode: str
) -> Any:
    def composed(driven: Tensor, first: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
        in_time, weights = steps.tolist()[1:-1], Weights(weight, weight, None, bias)
        batch_sizes, reverse = [count for _, count in sorted(in_time)], in_time[0][0] > 0
        outputs, last = _step_by_step(mode, driven, batch_sizes, tuple(first.unbind()), weights, reverse)
        return [outputs, stack(last)]

    if thread.grad_enabled:
        return gradients_of(composed, (driven, first, weight, bias), grads)
    to_last = first.new_zeros(first.shape) if grads[1] is None else grads[1]
    to_driven, to_recalled, to_first = call(time_loop_gradient, grads[0], to_last, kept, weight, steps, mode=mode)
    to_recalled = to_recalled if mode == "GRU" else to_driven
    to_weight = to_recalled.mT @ previous if is_tracked(weight) else None
    return to_driven, to_first, to_weight, None if bias is None else to_recalled.sum(0)


def _suits_time_loop(mode: str, driven: Tensor, sizes: Sequence[int], first: State, weight: Tensor, bias: Any) -> bool:
    """The kernel trusts all this. Whatever does not fit is left to the composition, whose ops say what is wrong."""
    units = first[0].shape[-1]
    gates, shapes = GATES[mode] * units, [(sizes[0], units)] * (1 + (mode == "LSTM"))
    expected = zip((driven, weight, bias, *first), ((sum(sizes), gates), (gates, units), (gates,), *shapes))
    fits = len(first) == len(shapes) and all(
        x is None or (x.shape, x.dtype) == (shape, driven.dtype) for x, shape in expected
    )
    return fits and min(sizes) > 0 and max(sizes) == sizes[0] and not is_half(driven.dtype)


def _steps_table(batch_sizes: Sequence[int], reverse: bool) -> Tensor:
    length, batch = len(batch_sizes), batch_sizes[0]
    if batch_sizes[-1] == batch and getattr(thread.mode, "is_capturing", False):  # in ops, so that sizes can be free
        times = arange(length, device="cpu")
        rows = stack([(length - 1 - times if reverse else times) * batch, times * 0 + batch], 1)
        return cat([rows.new_zeros(1, 2), rows, rows.new_zeros(1, 2)])
    steps = [(0, 0), *zip(itertools.accumulate(batch_sizes, initial=0), batch_sizes), (0, 0)]
    return copy_of_array(np.array(steps[::-1] if reverse else steps, np.int64))


def sweep(
    mode: str, rows: Tensor, batch_sizes: Sequence[int], first: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """The time loop of one layer in one direction: every step's hidden values, and each sequence's last state."""
    if thread.autocast is not None:  # errors of half precision would build up from step to step
        with changed(autocast=None):
            return sweep(
                mode,
                cast(rows, float32),
                batch_sizes,
                tuple(cast(x, float32) for x in first),
                Weights(*(cast(x, float32) for x in weights)),
                reverse,
            )
    driven, (_, weight, _, bias, projection) = linear(rows, weights.weight_ih, weights.bias_ih), weights
    is_plain = may_fuse(driven) and driven.is_cpu and projection is None
    if not (is_plain and _suits_time_loop(mode, driven, batch_sizes, first, weight, bias)):
        return _step_by_step(mode, driven, batch_sizes, first, weights, reverse)
    table = _steps_table(batch_sizes, reverse)
    outputs, last, _, _ = call(
        time_loop, driven, stack(first), weight, bias, table, mode=mode, keeps=thread.grad_enabled
    )
    return outputs, tuple(last.unbind())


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
