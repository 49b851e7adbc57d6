"""Attention layers. A query that may see no key gets even weights or, on some paths of later releases, none."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ....nn import functional as F
from .table import OPERATORS, listed

add = OPERATORS.add


def _allowed(*masks: Tensor | None) -> Tensor | None:
    present = [mask.bool() for mask in masks if mask is not None]
    return functools.reduce(operator.and_, present) if present else None


def _distances(query: Tensor, value: Tensor) -> Tensor:
    """How far back each key is from each query."""
    return (arange(query.shape[1])[:, None] - arange(value.shape[1]))[None]


def _weights(scores: Tensor, allowed: Tensor | None, blanks: bool) -> Tensor:
    if allowed is None:
        return scores.softmax(-1)
    weights = scores.where(allowed, -1e9).softmax(-1)
    return weights * allowed if blanks else weights


def _project(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, kernel.flatten(1).mT, bias if bias is None else bias.flatten()).unflatten(-1, kernel.shape[1:])


@add("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
def _many_heads(
    query: Tensor,
    value: Tensor,
    key: Tensor,
    query_mask: Tensor | None,
    value_mask: Tensor | None,
    key_mask: Tensor | None,
    mask: Tensor | None,
    *weights: Tensor,
    attention_axes: Any = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    causal: bool,
    wants_scores: bool,
    release: Any,
    training: bool,
) -> tuple[Tensor, ...]:
    for_query, for_key, for_gate, for_value, (kernel, bias) = zip(weights[::2], weights[1::2])
    axes = [axis % query.ndim for axis in listed(attention_axes or range(1, query.ndim - 1))]
    ends = list(range(query.ndim - len(axes), query.ndim))  # where they go, to lie between the heads and the features
    q, k, v = (
        _project(x, *pair).movedim(axes, ends) for x, pair in ((query, for_query), (key, for_key), (value, for_value))
    )
    query_sizes, key_sizes = q.shape[ends[0] : -1], k.shape[ends[0] : -1]
    q, k, v = (x.flatten(ends[0], -2) for x in (q, k, v))
    if (repeats := q.shape[-3] // k.shape[-3]) > 1:
        k, v = k.repeat_interleave(repeats, -3), v.repeat_interleave(repeats, -3)
    allowed = _allowed(
        mask,
        None if query_mask is None else query_mask[..., None],
        *(None if each is None else each[..., None, :] for each in (value_mask, key_mask)),
        _distances(query, value) >= 0 if causal else None,
        _distances(query, value).abs() < sliding_window if sliding_window else None,
    )
    if allowed is not None:
        if len(axes) > 1:
            lead = allowed.shape[: -2 * len(axes)]
            allowed = allowed.expand(*lead, *query_sizes, *key_sizes).reshape(*lead, q.shape[-2], k.shape[-2])
        while allowed.ndim < q.ndim:
            allowed = allowed.unsqueeze(-3)
    blanks = release >= (3, 10) and bool(dropout or wants_scores or query.ndim != 3)
    scores = _weights((q / math.sqrt(q.shape[-1])) @ k.mT, allowed, blanks)
    heads = (F.dropout(scores, dropout, training) @ v).unflatten(-2, query_sizes).movedim(ends, axes)
    heads = heads if for_gate[0] is None else heads * _project(query, *for_gate).sigmoid()
    output = _project(heads.flatten(-2), kernel.flatten(0, 1), bias)
    return output, scores.reshape(*scores.shape[:-2], *query_sizes, *key_sizes)


def _attend(
    scores: Tensor, value: Tensor, masks: Any, causal: bool, dropout: float, release: Any
) -> tuple[Tensor, Tensor]:
    query_mask, value_mask = masks
    allowed = _allowed(
        None if value_mask is None else value_mask[:, None], _distances(scores, value) >= 0 if causal else None
    )
    weights = F.dropout(_weights(scores, allowed, release >= (3, 16)), dropout, bool(dropout))
    return weights @ value if query_mask is None else (weights @ value) * query_mask[..., None], weights


@add("Attention")
def _luong(
    query: Tensor,
    value: Tensor,
    key: Tensor,
    query_mask: Tensor | None,
    value_mask: Tensor | None,
    scale: Tensor | None,
    score_weight: Tensor | None,
    *,
    score_mode: str = "dot",
    dropout: float = 0.0,
    causal: bool,
    release: Any,
    training: bool,
    wants_scores: bool,
) -> tuple[Tensor, Tensor]:
    paired = query @ key.mT if score_weight is None else query[..., None, :] + key[..., None, :, :]
    paired = paired if scale is None else paired * scale
    scores = paired if score_weight is None else score_weight * paired.tanh().sum(-1)
    return _attend(scores, value, (query_mask, value_mask), causal, dropout * training, release)


@add("AdditiveAttention")
def _bahdanau(
    query: Tensor,
    value: Tensor,
    key: Tensor,
    query_mask: Tensor | None,
    value_mask: Tensor | None,
    scale: Tensor | None,
    *,
    dropout: float = 0.0,
    causal: bool,
    release: Any,
    training: bool,
    wants_scores: bool,
) -> tuple[Tensor, Tensor]:
    paired = (query[..., None, :] + key[..., None, :, :]).tanh()
    scores = paired.sum(-1) if scale is None else paired @ scale
    return _attend(scores, value, (query_mask, value_mask), causal, dropout * training, release)
