"""Distinct values, membership and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import bool_, float32, float64, int64
from .._base.sizes import dimension, integer, with_item
from .._core.tensor import Tensor
from .checks import ensure
from .comparison import where
from .creation import full, linspace
from .expose import Number, Operand, method, on_tensor, operand, require_float, require_same_dtype, require_tensor
from .joining import cat
from .results import named_result
from .sorting import argsort, searchsorted, sort

__all__ = [
    "bincount", "count_nonzero", "histc", "histogram", "histogramdd", "isin", "unique", "unique_consecutive",
]  # fmt: skip


@method
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    return input.to(bool_).sum(dim)


def _row_order(rows: Tensor) -> Tensor:
    """The lexicographic order of a matrix's rows. Pairs of columns merge into their joint rank, till one is left."""
    keys = rows.T
    while len(keys) > 1:
        ordered, places = sort(keys)
        ranks = places.scatter(1, places, (ordered != ordered.roll(1, 1)).cumsum(1))
        pairs = len(keys) // 2 * 2
        keys = cat([ranks[0:pairs:2] * (len(rows) + 1) + ranks[1:pairs:2], ranks[pairs:]])
    return argsort(keys[0])


def _distinct(op: str, input: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_counts: bool) -> Any:
    x = input.detach().reshape(-1) if dim is None else input.detach()
    along = dimension(op, dim or 0, x.ndim)
    length, width = x.size(along), math.prod(with_item(x.shape, along, 1))
    if not width:
        raise RuntimeError(f"{op}: the slices along dimension {dim} of shape {tuple(x.shape)} have no elements")
    rows = x.movedim(along, 0).reshape(length, width)
    order = _row_order(rows) if sorts else None
    rows = rows if order is None else rows[order]
    is_new = cat([rows.new_ones(min(length, 1), dtype=bool_), (rows[1:] != rows[:-1]).any(1)])
    starts = is_new.nonzero().view(-1)
    results = [x.index_select(along, starts if order is None else order[starts])]
    if return_inverse:
        groups = is_new.cumsum(0) - 1
        groups = groups if order is None else groups.scatter(0, order, groups)
        results.append(groups.view(input.shape) if dim is None else groups)
    if return_counts:
        results.append(starts.diff(append=starts.new_full((1,), length)))
    return tuple(results) if len(results) > 1 else results[0]


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted; on request, which each one is, and their counts."""
    return _distinct("unique", input, dim, True, return_inverse, return_counts)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but only neighbours that are equal are merged."""
    return _distinct("unique_consecutive", input, dim, False, return_inverse, return_counts)


def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    x, known = operand("isin", elements), operand("isin", test_elements)
    if not isinstance(x, Tensor):
        found = (require_tensor("isin", "test_elements", known) == x).any()
    elif not isinstance(known, Tensor):
        found = x == known
    elif not known.numel():
        found = x.new_zeros(x.shape, dtype=bool_)
    else:
        known = sort(known.detach().reshape(-1)).values
        found = known.take(searchsorted(known, x).clamp(max=len(known) - 1)) == x
    return ~found if invert else found


def _tally(places: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """The total weight at each of `count` places, in int64 or float64. What is at place `count` is left out."""
    terms = places.new_ones(()).expand(places.shape) if weights is None else weights.detach().reshape(-1).double()
    return terms.new_zeros(count + 1).index_add_(0, places, terms)[:count]


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of the `weights` that go with it."""
    if input.ndim != 1 or dtypes.category(input.dtype) != 1 or integer("bincount", "minlength", minlength) < 0:
        raise RuntimeError(
            f"bincount: expected a vector of integers and minlength >= 0, not {input._layout} and {minlength}"
        )
    if weights is not None and require_tensor("bincount", "weights", weights).shape != input.shape:
        raise RuntimeError(f"bincount: weights {tuple(weights.shape)} must have the input's shape {tuple(input.shape)}")
    if not len(input):
        return input.new_zeros(minlength, dtype=int64)
    ensure(input >= 0, "bincount: the input must not be negative")
    totals = _tally(input.long(), max(int(input.max()) + 1, minlength), weights)
    return totals.float() if weights is not None and weights.dtype is float32 else totals


def _range(op: str, x: Tensor, given: Sequence[Number] | None, margin: float) -> tuple[float, float]:
    """The given range or else the data's, widened by `margin` if it is one point."""
    low, high = map(float, given if given is not None else (x.min(), x.max()) if x.numel() else (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"{op}: the range [{low}, {high}] must be finite and in order")
    return (low, high) if low < high else (low - margin, high + margin)


def _bin_count(op: str, bins: int) -> int:
    if integer(op, "bins", bins) <= 0:
        raise RuntimeError(f"{op}: bins must be positive, not {bins}")
    return int(bins)


@method
def histc(input: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    """How many elements fall in each of `bins` equal parts of [min, max]; if the two are equal, of the data's range."""
    require_float("histc", input.dtype)
    x, count = input.detach().reshape(-1).to(dtypes.arithmetic_type(input.dtype)), _bin_count("histc", bins)
    low, high = _range("histc", x, None if min == max and len(x) else (min, max), 1.0)
    places = ((x - low) * count / (high - low)).long().clamp(0, count - 1)
    return _tally(where((x >= low) & (x <= high), places, count), count).to(input.dtype)


@on_tensor
def histogramdd(
    input: Tensor, bins: Any, range: Sequence[float] | None = None, weight: Tensor | None = None, density: bool = False
) -> Any:
    """The (hist, bin_edges) of points whose coordinates are the last dimension. `bins` gives counts or edges."""
    return named_result("histogramdd", *_histogram("histogramdd", input, bins, range, weight, density))


@method
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """The (hist, bin_edges) of all the elements. `bins` is a count of equal bins, or their edges."""
    counts, (edges,) = _histogram("histogram", input.reshape(-1, 1), [bins], range, weight, density)
    return named_result("histogram", counts, edges)


def _histogram(op: str, input: Tensor, bins: Any, limits: Any, weight: Tensor | None, density: bool) -> Any:
    require_float(op, input.dtype)
    require_same_dtype(op, input=input, weight=weight)
    rank = input.size(-1)
    bins, points = bins if isinstance(bins, (list, tuple)) else [bins] * rank, input.shape[:-1].numel()
    if input.ndim < 2 or len(bins) != rank or (limits is not None and len(limits) != 2 * rank):
        raise RuntimeError(
            f"{op}: points of shape {tuple(input.shape)} need {rank} bins settings and {2 * rank} limits"
        )
    if weight is not None and weight.numel() != points:
        raise RuntimeError(f"{op}: there are {points} points, but weight has shape {tuple(weight.shape)}")
    all_edges, volumes = [], full((), 1.0, dtype=float64, device=input.device)
    places, inside = full((points,), 0, device=input.device), full((points,), True, device=input.device)
    for dim, (x, edges) in enumerate(zip(input.detach().reshape(points, rank).unbind(1), bins)):
        if not isinstance(edges, Tensor):
            ends = _range(op, x, None if limits is None else limits[2 * dim : 2 * dim + 2], 0.5)
            edges = linspace(*ends, _bin_count(op, edges) + 1, dtype=x.dtype, device=x.device)
        elif edges.ndim != 1 or len(edges) < 2 or edges.dtype is not x.dtype:
            raise RuntimeError(f"{op}: bin edges must be a vector of at least two {x.dtype}, not {edges._layout}")
        edges, count = edges.detach().clone(), len(edges) - 1
        places = places * count + (searchsorted(edges, x, right=True) - 1).clamp(max=count - 1)
        inside &= (x >= edges[0]) & (x <= edges[-1])
        volumes = volumes.unsqueeze(-1) * edges.diff()
        all_edges.append(edges)
    counts = _tally(where(inside, places, volumes.numel()), volumes.numel(), weight).view(volumes.shape)
    return (counts.double() / counts.sum() / volumes if density else counts).to(input.dtype), tuple(all_edges)
