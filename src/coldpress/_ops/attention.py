"""Attention. Every form of it goes through `attend`."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import DType, bool_, float32
from .._base.sizes import Shape, broadcast
from .._core.dispatch import call
from .._core.random import default_generator
from .._core.state import thread
from .._core.tape import is_tracked
from .._core.tensor import Tensor
from .autocasting import following_autocast
from .expose import optional_tensor, require_float, require_same_dtype, require_tensor
from .fused import may_fuse
from .joining import cat
from .padding import pad
from .products import linear
from .sampling import dropout
from .softmaxes import masked_softmax, softmax
from .tiled_attention import LEAST_QUERIES, MOST_DEPTH, attention, scores_of


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    dropout_p: float,
    shows_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The result, and the weights if asked. `mask` is added to the scores, or says which keys a query may see.

    A query that sees no key gives zeros; or NaN if the weights are shown, as in PyTorch.
    """
    batch = broadcast("attention", [x.shape[:-2] for x in (query, key, value)])
    shape = (*batch, query.shape[-2], key.shape[-2])
    if mask is not None and broadcast("attention mask", [mask.shape, shape]) != shape:
        raise RuntimeError(f"attention: mask {tuple(mask.shape)} does not broadcast to {shape}")
    if not shows_weights and _suits_tiles(query, key, value, mask, dropout_p):
        operands = [_by_head(x, batch) for x in (query, key, value)]
        mask = None if mask is None else _by_head(mask.expand(shape), batch)
        drawn = (default_generator._reserve(math.prod(shape)), 1.0 - dropout_p) if dropout_p else (None, None)
        keeps = thread.grad_enabled and any(map(is_tracked, operands))
        result = call(attention, *operands, mask, float(scale), *drawn, causal=bool(causal), keeps=keeps)[0]
        return result if len(batch) == 2 else result.view(*shape[:-1], value.shape[-1]), None
    scores = scores_of(query, key, mask, causal, scale)
    weights = dropout(softmax(scores, -1) if shows_weights else masked_softmax(scores), dropout_p)
    return (weights @ value.to(weights.dtype)).to(query.dtype), weights.to(query.dtype) if shows_weights else None


def _suits_tiles(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_p: float) -> bool:
    if not (all(map(may_fuse, (query, key, value))) and 0 <= dropout_p < 1) or (mask is not None and is_tracked(mask)):
        return False
    if not (query.dtype is key.dtype is value.dtype and key.shape[-2:] == (value.shape[-2], query.shape[-1])):
        return False
    is_long = query.shape[-2] >= LEAST_QUERIES or getattr(thread.mode, "serves_any_size", False)
    return is_long and max(query.shape[-1], value.shape[-1]) <= MOST_DEPTH


def _by_head(x: Tensor, batch: Shape) -> Tensor:
    """With exactly two dimensions before the matrices."""
    x = x if x.shape[:-2] == batch else x.expand(*batch, *x.shape[-2:])
    return x if len(batch) == 2 else x.reshape(-1, *(1, *batch)[-1:], *x.shape[-2:])


def _shared_heads(name: str, x: Tensor, heads: int) -> Tensor:
    own = x.shape[-3]
    if not own or heads % own:
        raise RuntimeError(f"scaled_dot_product_attention: the {name}'s {own} heads do not divide the query's {heads}")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // own, *x.shape[-2:]).flatten(-4, -3)


@following_autocast
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, for (*, L, E), (*, S, E) and (*, S, Ev).

    A bool mask is true where a query may see a key. `scale` is `1 / sqrt(E)` unless given. With `enable_gqa`, groups
    of the query's heads share a head of the key and the value. A query that sees no key gives zeros.
    """
    op, operands = "scaled_dot_product_attention", {"query": query, "key": key, "value": value}
    shapes = [tuple(require_tensor(op, name, x).shape) for name, x in operands.items()]
    require_same_dtype(op, **operands)
    require_float(op, query.dtype)
    if min(map(len, shapes)) < 2 + enable_gqa or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise RuntimeError(f"{op}: query {shapes[0]}, key {shapes[1]} and value {shapes[2]} do not go together")
    mask = optional_tensor(op, "attn_mask", attn_mask)
    if mask is not None and mask.dtype not in (bool_, float32, query.dtype):
        raise RuntimeError(f"{op}: attn_mask must be bool, float32 or {query.dtype}, not {mask.dtype}")
    if enable_gqa:
        key, value = _shared_heads("key", key, query.shape[-3]), _shared_heads("value", value, query.shape[-3])
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    return attend(query, key, value, mask, is_causal, scale, dropout_p)[0]


class ShapeMismatch(AssertionError, RuntimeError):
    """PyTorch raises one or the other, depending on the argument."""


def _expect(name: str, x: Tensor, *shapes: tuple[int, ...]) -> None:
    if x.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ShapeMismatch(f"multi-head attention: {name} must have shape {wanted}, not {tuple(x.shape)}")


def _additive(name: str, mask: Tensor, dtype: DType) -> Tensor:
    """Here a bool mask is true where attention is forbidden."""
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise ShapeMismatch(f"multi-head attention: {name} must be bool or floating point, not {mask.dtype}")
    return mask.to(dtype)


def _merged_masks(attn_mask: Tensor | None, padding_mask: Tensor | None, shape: tuple[int, ...], dtype: DType) -> Any:
    """What is added to scores of `shape`: (N, heads, L, S)."""
    (samples, heads, queries, keys), mask = shape, None
    if attn_mask is not None:
        _expect("attn_mask", attn_mask, (queries, keys), (samples * heads, queries, keys))
        mask = _additive("attn_mask", attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(shape), dtype)
    if padding_mask is not None:
        _expect("key_padding_mask", padding_mask, (samples, keys))
        padding = _additive("key_padding_mask", padding_mask, dtype)[:, None, None]
        mask = padding if mask is None else mask + padding
    return mask


def _projected(inputs: tuple[Tensor, ...], weights: Any, bias: Tensor | None) -> Any:
    """`weights` is one for each input, or one matrix that stacks them."""
    if isinstance(weights, Tensor) and inputs[0] is inputs[1] is inputs[2]:
        return linear(inputs[0], weights, bias).chunk(3, -1)
    weights = weights.chunk(3) if isinstance(weights, Tensor) else weights
    return [linear(*each) for each in zip(inputs, weights, [None] * 3 if bias is None else bias.chunk(3))]


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for a query of (L, N, E) or (L, E): the result, and perhaps the weights.

    A bool mask is true where attention is forbidden. `is_causal` only promises that `attn_mask` is the causal one.
    """
    op, inputs, width = "multi-head attention", (query, key, value), embed_dim_to_check
    shapes = [tuple(require_tensor(op, "each input", x).shape) for x in inputs]
    batch_dim = 0 if batch_first else 1
    ranks_fit = query.ndim == key.ndim in (2, 3) and shapes[1][:-1] == shapes[2][:-1]
    if not ranks_fit or shapes[0][-1] != width or (query.ndim == 3 and shapes[0][batch_dim] != shapes[1][batch_dim]):
        raise ShapeMismatch(f"{op}: query {shapes[0]}, key {shapes[1]} and value {shapes[2]} do not fit width {width}")
    if num_heads < 1 or width % num_heads or (bias_k is None) != (bias_v is None):
        raise ShapeMismatch(f"{op}: {num_heads} heads must divide width {width}, and bias_k must come with bias_v")
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{op}: is_causal needs attn_mask; Transformer.generate_square_subsequent_mask makes one")
    depth = width // num_heads

    def by_head(x: Tensor) -> Tensor:
        x = x.unsqueeze(0) if x.ndim == 2 else x.movedim(batch_dim, 0)
        return x.unflatten(2, (num_heads, depth)).transpose(1, 2)

    weights = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else in_proj_weight
    q, *memory = map(by_head, _projected(inputs, weights, in_proj_bias))
    for number, (name, static) in enumerate((("static_k", static_k), ("static_v", static_v))):
        if static is not None:
            _expect(name, static, (len(q) * num_heads, static.shape[1], depth))
            memory[number] = static.unflatten(0, (len(q), num_heads))
    if key_padding_mask is not None and query.ndim == 2:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    keys = memory[0].shape[2]
    mask = _merged_masks(attn_mask, key_padding_mask, (*q.shape[:3], keys), query.dtype)
    if bias_k is not None and bias_v is not None:
        extras = [bias.view(num_heads, 1, depth).expand(len(q), -1, -1, -1) for bias in (bias_k, bias_v)]
        memory = [cat(pair, 2) for pair in zip(memory, extras)]
    if add_zero_attn:
        memory = [pad(x, (0, 0, 0, 1)) for x in memory]
    causal = is_causal and key_padding_mask is None and not need_weights
    if mask is not None and memory[0].shape[2] > keys:
        mask = pad(mask, (0, memory[0].shape[2] - keys))
    rate = dropout_p if training else 0.0
    mixed, shown = attend(q, memory[0], memory[1], None if causal else mask, causal, depth**-0.5, rate, need_weights)
    joined = mixed.permute(0, 2, 1, 3) if batch_first else mixed.permute(2, 0, 1, 3)
    if shown is not None:
        shown = shown.mean(1) if average_attn_weights else shown
        shown = shown if query.ndim == 3 else shown.squeeze(0)
    return linear(joined.reshape(query.shape), out_proj_weight, out_proj_bias), shown
