"""Looking up rows of a table, one by one or in bags."""

from __future__ import annotations

import math
import warnings

from .._base.dtypes import arithmetic_type, int32, int64
from .._core.state import no_grad
from .._core.tensor import Tensor
from .checks import ensure
from .comparison import where
from .creation import arange
from .expose import on_tensor, require_same_dtype, require_tensor
from .indexing import embedding as rows_at
from .padding import pad


def _limit_norms(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        rows = rows_at(indices.flatten(), weight)
        norms = rows.norm(norm_type, 1, True)
        weight[indices.flatten()] = rows * where(norms > max_norm, max_norm / (norms + 1e-7), 1)


@on_tensor
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient.

    Those longer than `max_norm` are first shortened, in place. With `scale_grad_by_freq`, a row's gradient is divided
    by how often it is listed.
    """
    if sparse and require_tensor("embedding", "weight", weight).requires_grad:
        raise NotImplementedError("embedding: sparse gradients are not supported; pass sparse=False")
    if max_norm is not None:
        _limit_norms(weight, input, max_norm, norm_type)
    rows = rows_at(input, weight, padding_idx)
    if not (scale_grad_by_freq and rows.requires_grad):
        return rows
    flat, plain = input.flatten(), rows.detach()
    counts = flat.new_zeros(len(weight)).index_add_(0, flat, flat.new_ones(len(flat)))
    return where(plain.isfinite(), plain + (rows - plain) / counts[flat].view(*input.shape, 1), rows)


def _bag_numbers(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and how many bags there are. An index in none has the number after the last."""
    op, count = "embedding_bag", input.numel()
    if input.ndim == 2 and offsets is None:
        return arange(count, device=input.device) // max(input.shape[1], 1), len(input)
    if input.ndim != 1 or offsets is None or require_tensor(op, "offsets", offsets).ndim != 1:
        raise ValueError(f"{op}: give a matrix of indices, or a vector of them and a vector of offsets")
    if offsets.dtype not in (int32, int64) or len(offsets) < include_last_offset:
        raise RuntimeError(f"{op}: the offsets must be integers that include the last if asked, not {offsets._layout}")
    in_order = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all() & (offsets <= count).all()
    ensure(in_order, f"{op}: the offsets must rise from 0 to at most {count}")
    starts = offsets.new_zeros(count + 1).index_add_(0, offsets, offsets.new_ones(len(offsets)))
    return (starts[:count].cumsum(0) - 1).clamp(min=0), len(offsets) - bool(include_last_offset)


def _largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Each bag's maxima, or zeros if it is empty. The first of tied values gets the gradient."""
    shape, owners = (count, rows.shape[1]), bags.unsqueeze(1).expand_as(rows)
    best = rows.new_full(shape, -math.inf).scatter_reduce_(0, owners, rows.detach(), "amax")
    places = where((rows == best[bags]) | rows.isnan(), arange(len(rows), device=rows.device).unsqueeze(1), len(rows))
    winners = places.new_full(shape, len(rows)).scatter_reduce_(0, owners, places, "amin")
    return pad(rows, (0, 0, 0, 1)).gather(0, winners)


@on_tensor
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag of rows. A bag is a row of `input`, or starts at one of `offsets`."""
    op = "embedding_bag"
    if input.is_floating_point() and require_tensor(op, "weight", weight).dtype is int64:
        warnings.warn(f"{op}: giving the weight before the input is deprecated", stacklevel=3)
        input, weight = weight, input
    if mode not in ("sum", "mean", "max") or (mode == "max" and (scale_grad_by_freq or sparse)):
        raise ValueError(f"{op}: mode must be 'sum', 'mean', or 'max' with plain gradients, not {mode!r}")
    (bags, count), indices = _bag_numbers(input, offsets, include_last_offset), input.flatten()
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows.to(arithmetic_type(weight.dtype))
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise ValueError(f"{op}: per_sample_weights must have the input's shape {tuple(input.shape)}")
        if mode != "sum":
            raise NotImplementedError(f"{op}: per_sample_weights is only for mode 'sum', not {mode!r}")
        require_same_dtype(op, weight=weight, per_sample_weights=per_sample_weights)
        rows = rows * per_sample_weights.reshape(len(rows), 1)
    if padding_idx is not None:
        bags = where(indices == padding_idx % len(weight), count, bags)
    if mode == "max":
        result = _largest(rows, bags, count + 1)
    else:
        result = rows.new_zeros(count + 1, rows.shape[1]).index_add_(0, bags, rows)
    if mode == "mean":
        result = result / bags.new_zeros(count + 1).index_add_(0, bags, bags.new_ones(len(bags))).clamp(min=1)[:, None]
    return result[:count].to(weight.dtype)
