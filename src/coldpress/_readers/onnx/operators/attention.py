"""Attention and rotary embeddings."""

from __future__ import annotations

import math
from typing import Any

import coldpress as cp

from ...._base.sizes import broadcast
from ...._core.tensor import Tensor
from ....nn import functional as F
from ... import windows
from ...graph import Node
from ...table import Frozen, only
from ._table import operator
from .reductions import softmax


@operator("coldpress.Attention")
def _recognised(
    query: Tensor,
    keys: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    opset: int,
    axis: Any = None,
) -> Tensor:
    """Two products round a softmax, as `fusing.py` finds them. `keys` are transposed."""
    is_last = axis in (-1, query.ndim - 1) or (axis is None and opset >= 13)
    if is_last and query.ndim > 2 and query.shape[:-2] == keys.shape[:-2] == value.shape[:-2]:
        scores = (*query.shape[:-1], keys.shape[-1])
        if mask is None or (mask.ndim > 1 and broadcast("attention", (mask.shape, scores)) == scores):
            return F.scaled_dot_product_attention(query, keys.transpose(-1, -2), value, mask, scale=scale)
    scaled = query @ keys * scale
    return softmax(scaled if mask is None else scaled + mask, opset=opset, axis=axis) @ value


def _heads(x: Tensor, count: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def _bias(query: Tensor, length: int, mask: Tensor | None, rules: list[Tensor]) -> Tensor | None:
    """What is added to the scores. Each rule says which keys a query may see."""
    bias = None
    if mask is not None and mask.dtype is cp.bool:
        rules = [*rules, windows.pad(mask, [(0, length - mask.shape[-1])], value=False)]
    elif mask is not None:
        bias = windows.pad(mask.to(query.dtype), [(0, length - mask.shape[-1])], value=-math.inf)
    for rule in rules:
        bias = cp.where(rule, query.new_zeros(()) if bias is None else bias, -math.inf)
    return bias


@operator("Attention", check=only(qk_matmul_output_mode=range(4)))
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    node: Node,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> tuple[Any, ...]:
    is_flat = query.ndim == 3
    query, key, value = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    offset: Any = 0
    if past_key is not None and past_value is not None:
        offset, key, value = past_key.shape[2], cp.cat((past_key, key), 2), cp.cat((past_value, value), 2)
    rules, places = [], cp.arange(key.shape[2])
    if lengths is not None:
        rules.append(places < lengths.reshape(-1, 1, 1, 1))
        offset = lengths.reshape(-1, 1, 1, 1) - query.shape[2]
    ahead = places - (cp.arange(query.shape[2])[:, None] + offset)
    if is_causal or right_window_size >= 0:
        rules.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        rules.append(ahead >= -left_window_size)
    bias, copies = _bias(query, key.shape[2], mask, rules), query.shape[1] // key.shape[1]
    keys, values = (each.repeat_interleave(copies, 1) if copies > 1 else each for each in (key, value))
    if softcap or len(node.outputs) > 3 or values.dtype is not query.dtype:
        raw = query @ keys.transpose(2, 3) * (query.shape[3] ** -0.5 if scale is None else scale)
        capped = (raw / softcap).tanh() * softcap if softcap else raw
        biased = capped if bias is None else capped + bias
        is_blind = (biased == -math.inf).all(-1, True)
        chances = biased.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
        result = (chances.to(values.dtype) @ values).to(query.dtype)
        shown = (raw, capped, biased, chances)[qk_matmul_output_mode]
    else:
        result, shown = F.scaled_dot_product_attention(query, keys, values, bias, scale=scale), None
    return result.transpose(1, 2).flatten(2) if is_flat else result, key, value, shown


@operator("RotaryEmbedding")
def _rotate(
    x: Tensor,
    cos: Frozen,
    sin: Frozen,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _heads(x, num_heads)
    size = rotary_embedding_dim or heads.shape[3]
    cos, sin = ((each if positions is None else each[positions])[:, None, :, : size // 2] for each in (cos, sin))
    first, second = (heads[..., 0:size:2], heads[..., 1:size:2]) if interleaved else heads[..., :size].chunk(2, -1)
    turned = cp.stack((first * cos - second * sin, first * sin + second * cos), -1 if interleaved else -2)
    result = cp.cat((turned.flatten(3), heads[..., size:]), 3)
    return result if x.ndim == 4 else result.transpose(1, 2).flatten(2)
