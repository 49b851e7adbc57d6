"""Layers that many formats have: batch norm, recurrence, suppression of boxes and quantisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._core.dispatch import call
from .._core.tensor import Tensor
from .._ops.choosing import surviving_boxes
from .._ops.creation import arange
from .._ops.joining import cat, stack
from .._ops.recurrence import Weights, advance, recur
from ..nn import functional as F


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    *,
    training: bool,
    decay: float,
    eps: float,
    axis: int = 1,
) -> Tensor:
    """In training, the running statistics keep the share `decay` of their old values."""
    if axis % x.ndim == 1:
        return F.batch_norm(x, mean, variance, scale, shift, training, 1 - decay, eps)
    moved = x.movedim(axis, 1) if x.ndim > 1 else x[None]
    result = F.batch_norm(moved, mean, variance, scale, shift, training, 1 - decay, eps)
    return result.movedim(1, axis) if x.ndim > 1 else result[0]


def recurrent(
    mode: str,
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """One layer in one direction over `x` (time, batch, features): every step's output, the last, and an LSTM's cell.

    `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU". Weights are (gates * size, inputs) in PyTorch's order: input,
    forget, candidate, output; or reset, update, candidate, with the reset applied after the product. States are
    (batch, size), and zero if left out. Past its length, a sequence gives zeros and keeps its state.
    """
    steps, batch, size = x.shape[0], x.shape[1], weight_hh.shape[1]
    given = (hidden, cell) if mode == "LSTM" else (hidden,)
    state = tuple(x.new_zeros(batch, size) if part is None else part for part in given)
    if any(part.shape != (batch, size) for part in state):
        raise ValueError(f"a state of {tuple(state[0].shape)} does not go with {batch} sequences and {size} units")
    weights = Weights(weight_ih, weight_hh, bias_ih, bias_hh)
    if lengths is None:
        rows = (x.flip(0) if reverse else x).reshape(steps * batch, x.shape[2])
        rows, last = recur(mode, rows, [batch] * steps, tuple(part[None] for part in state), [[weights]], 0.0)
        outputs = rows.reshape(steps, batch, size)
        return outputs.flip(0) if reverse else outputs, *(part[0] for part in last)
    driven, active = F.linear(x, weight_ih, bias_ih), arange(steps)[:, None, None] < lengths[:, None]
    found = {}
    for step in reversed(range(steps)) if reverse else range(steps):
        advanced = advance(mode, driven[step], state, weights)
        state = tuple(new.where(active[step], old) for new, old in zip(advanced, state))
        found[step] = advanced[0].where(active[step], 0.0)
    return stack([found[step] for step in range(steps)]), *state


def recurrent_layers(
    mode: str,
    x: Tensor,
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    lengths: Tensor | None,
    ways: int,
    p: float,
) -> tuple[Tensor, ...]:
    """Layers of `recurrent` in `ways` directions, with dropout between them. States are (layers * ways, batch, size).

    `weights` are in cuDNN's order: both matrices of each layer and direction, and then likewise the biases.
    """
    count, ends = len(states[0]), []
    if len(weights) != 4 * count:
        raise ValueError(f"{len(weights)} weights do not go with a state of shape {tuple(states[0].shape)}")
    for layer in range(0, count, ways):
        x, swept = F.dropout(x, p, layer > 0), []
        for at in range(layer, layer + ways):
            own: Any = [*weights[2 * at :][:2], *weights[2 * (count + at) :][:2]]
            first: Any = [*(state[at].expand(x.shape[1], -1) for state in states), None]
            steps, *last = recurrent(mode, x, *own, *first[:2], lengths, at > layer)  # type: ignore[call-arg]
            swept.append(steps)
            ends.append(last)
        x = cat(swept, 2) if ways > 1 else swept[0]
    return x, *(stack(each) for each in zip(*ends))


def reorder_gates(weight: Tensor, order: tuple[int, ...], dim: int = 0) -> Tensor:
    """`order` says, for each gate of the result, which gate of `weight` it is."""
    gates = weight.chunk(len(order), dim)
    return cat([gates[index] for index in order], dim)


def non_max_suppression(
    boxes: Tensor, scores: Tensor, limit: int, iou_threshold: float, score_threshold: float | None = None
) -> Tensor:
    """Rows of (image, class, box) for the boxes that overlap no better kept one by more than `iou_threshold`.

    `boxes` is (images, boxes, 4), as two opposite corners, and `scores` is (images, classes, boxes). Rows come by image
    and class, best first, at most `limit` for each, and with scores above `score_threshold`.
    """
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes {tuple(boxes.shape)} do not go with scores {tuple(scores.shape)}")
    settings = float(iou_threshold), -math.inf if score_threshold is None else float(score_threshold)
    operands = boxes.detach().float(), scores.detach().float().contiguous()
    rows, count = call(surviving_boxes, *operands, *settings, limit=max(min(int(limit), scores.shape[2]), 0))
    return rows[: int(count)].clone()


def quantize(x: Tensor, scale: Any, zero_point: Any, dtype: dtypes.DType) -> Tensor:
    """`x / scale`, rounded half to even, plus `zero_point`, and saturated."""
    return ((x / scale).round() + zero_point).clamp(*dtypes.value_range(dtype)).to(dtype)


def dequantize(x: Tensor, scale: Any, zero_point: Any) -> Tensor:
    return (x.float() - zero_point) * scale
