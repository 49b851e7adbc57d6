"""Attention as one primitive, which never stores the scores; and the composition that it stands for."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import arithmetic_type, bool_
from .._base.layout import Layout
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.state import thread
from .._core.tensor import Tensor
from .comparison import where
from .creation import arange
from .fused import gradients_of
from .sampling import _bernoulli
from .softmaxes import masked_softmax

MOST_DEPTH = 256  # of a head
LEAST_QUERIES = 4  # vectors run along them


def scores_of(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    wide = arithmetic_type(query.dtype)
    scores = (query.to(wide) * scale) @ key.to(wide).mT
    if causal:
        scores = where(
            arange(scores.shape[-2], device=scores.device).unsqueeze(1)
            >= arange(scores.shape[-1], device=scores.device),
            scores,
            -math.inf,
        )
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype is bool_ else scores + mask
    return scores


@primitive(outputs=("out", "result", "statistics"))
def attention(
    q: Layout,
    k: Layout,
    v: Layout,
    mask: Layout | None,
    scale: type,
    start: Any,
    chance: Any,
    *,
    causal: bool,
    keeps: bool,
) -> tuple[Layout, ...]:
    """For (N, heads, length, depth). Each weight is kept with `chance`, by the random numbers from `start`, if given.

    `statistics` are each row's largest score, and one over its sum of exponentials. If it `keeps` one, `result`
    is the gradient's own copy of the output, which the caller may then overwrite.
    """
    out = q.packed((*q.shape[:3], v.shape[3]))
    return (
        out,
        out if keeps else q.packed((0, 1, 1, 1)),
        q.packed((*q.shape[:2], 2, q.shape[2]), arithmetic_type(q.dtype)),
    )


@primitive(outputs=("to_query", "to_key", "to_value"))
def attention_gradient(
    incoming: Layout,
    result: Layout,
    statistics: Layout,
    q: Layout,
    k: Layout,
    v: Layout,
    mask: Layout | None,
    scale: type,
    start: Any,
    chance: Any,
    *,
    causal: bool,
) -> tuple[Layout, ...]:
    """Heads lie inside positions wherever they did in the inputs, so that undoing their views needs no copy."""
    return tuple(x.packed(order=(0, 2, 1, 3) if 0 < x.strides[1] < x.strides[2] else None) for x in (q, k, v))


@attention.gradient
def _(
    grad: Tensor,
    result: Any,
    statistics: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    scale: Any,
    start: Any,
    chance: Any,
    causal: bool,
) -> Any:
    def composed(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        weights = masked_softmax(scores_of(q, k, mask, causal, scale))
        if start is not None:
            like = weights._layout.packed(dtype=bool_)
            weights = weights * call(_bernoulli, start, chance, like=like, dtype=bool_) / chance
        return [(weights @ v.to(weights.dtype)).to(v.dtype)]

    if thread.grad_enabled:
        return gradients_of(composed, (q, k, v), [grad])
    return call(attention_gradient, grad, result, statistics, q, k, v, mask, scale, start, chance, causal=causal)
