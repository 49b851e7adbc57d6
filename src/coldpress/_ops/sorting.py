"""Sorting, and searching what is sorted. The kernels find only indices; `gather` gives the values and gradients."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.dtypes import int32, int64
from .._base.layout import Layout
from .._base.sizes import dimension, integer, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.formula import Cursor, Formula, Window
from .._loops.mapping import map_formula
from .._loops.sorting import sort_places
from .._runtime.program import Builder
from .creation import full
from .expose import Operand, common_dtype, method, operand, require_tensor
from .results import named_result

__all__ = ["argsort", "bucketize", "kthvalue", "msort", "searchsorted", "sort", "topk"]


def require_ordered(op: str, *dtypes_given: dtypes.DType) -> None:
    if any(dtype.is_complex for dtype in dtypes_given):
        raise NotImplementedError(f"{op}: complex numbers have no order")


@primitive()
def _sorted_places(x: Layout, *, count: int | None, descending: bool) -> Layout:
    """Along the middle of three dimensions, where the first `count` values are, or all of them."""
    return x.packed(x.shape if count is None else with_item(x.shape, 1, count), int64)


@_sorted_places.kernel
def _(b: Builder, out: View, x: View, *, count: int | None, descending: bool) -> None:
    sort_places(b, x, out, descending)


def length_along(input: Tensor, dim: int) -> int:
    return input.shape[dim] if input.ndim else 1


def _places(op: str, input: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    require_ordered(op, input.dtype)
    dim, shape = dimension(op, dim, input.ndim), input.shape
    lines = input.detach().reshape(math.prod(shape[:dim]), length_along(input, dim), math.prod(shape[dim + 1 :]))
    places = call(_sorted_places, lines, count=count, descending=bool(descending))
    return places.view(shape if count is None else with_item(shape, dim, count))


@method
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal values always keep their order, and NaN counts as the largest."""
    return _places("argsort", input, dim, descending)


@method
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Any:
    """The (values, indices) sorted along `dim`. Equal values always keep their order, and NaN counts as the largest."""
    places = _places("sort", input, dim, descending)
    return named_result("sort", input.gather(dim, places), places)


@method
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first dimension."""
    return sort(input, 0).values


def _count(op: str, input: Tensor, k: int, dim: int, least: int) -> int:
    length = length_along(input, dimension(op, dim, input.ndim))
    if not least <= integer(op, "k", k) <= length:
        raise RuntimeError(f"{op}: selected index k out of range: {k} for a dimension of size {length}")
    return int(k)


@method
def topk(input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The (values, indices) of the `k` largest or smallest elements along `dim`, always in order."""
    dim = -1 if dim is None else dim
    count = _count("topk", input, k, dim, 0)
    places = _places("topk", input, dim, largest, count if input.ndim else None)
    return named_result("topk", input.gather(dim, places), places)


def picked(op: str, input: Tensor, dim: int, places: Tensor, keepdim: bool) -> Any:
    """The (values, indices) of a reduction that chose one place along `dim`."""
    places = places.contiguous()
    pair = input.gather(dim, places), places
    return named_result(op, *(pair if keepdim else (item.squeeze(dim) for item in pair)))


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """The (values, indices) of the `k`th smallest element along `dim`, counting from 1."""
    count = _count("kthvalue", input, k, dim, 1)
    places = _places("kthvalue", input, dim, False, count)
    return picked("kthvalue", input, dim, places.narrow(dim, count - 1, 1) if input.ndim else places, keepdim)


@primitive()
def _search(sequence: Layout, values: Layout, *, right: bool) -> Layout:
    return values.packed(dtype=int64)


def _bisect(sequence: Cursor, value: kl.Value, length: kl.Value, stride: kl.Value, *, right: bool) -> kl.Value:
    low, high = kl.Variable(0, int64, sequence.lanes), kl.Variable(length, lanes=sequence.lanes)
    with kl.forever():
        open_ = low.value < high.value
        kl.leave_if(~kl.any_lane(open_))
        middle = (low.value + high.value) >> 1
        entry = sequence.load(kl.where(open_, middle, 0) * stride)
        beyond = (entry > value if right else entry >= value) | (kl.isnan(entry) & ~kl.isnan(value))
        low.value, high.value = kl.where(open_ & ~beyond, middle + 1, low.value), kl.where(beyond, middle, high.value)
    return low.value


@_search.kernel
def _(b: Builder, out: View, sequence: View, values: View, *, right: bool) -> None:
    steps = (*sequence.strides[:-1], 0) if len(sequence.shape) > 1 else (0,) * len(out.shape)
    operands = [Window(sequence, steps), values, sequence.shape[-1], sequence.strides[-1]]
    map_formula(b, Formula.call(_bisect, 4, None, [int64], right=right), operands, [out])


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go along the last dimension of `sorted_sequence`: before its equals, or after them."""
    sequence = require_tensor("searchsorted", "sorted_sequence", sorted_sequence).detach()
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    values = operand("searchsorted", input)
    dtype = common_dtype(sequence, values)
    require_ordered("searchsorted", dtype)
    values = (
        values.detach().to(dtype)
        if isinstance(values, Tensor)
        else full((), values, dtype=dtype, device=sequence.device)
    )
    if sequence.ndim != 1 and (not sequence.ndim or sequence.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"searchsorted: the sequence {tuple(sequence.shape)} must be a vector, "
            f"or match the values {tuple(values.shape)} in all but the last dimension"
        )
    if sorter is not None:
        if require_tensor("searchsorted", "sorter", sorter).shape != sequence.shape:
            raise RuntimeError(f"searchsorted: sorter {tuple(sorter.shape)} must have shape {tuple(sequence.shape)}")
        sequence = sequence.gather(-1, sorter)
    places = call(_search, sequence.to(dtype), values, right=bool(right) or side == "right")
    return places.to(int32) if out_int32 else places


def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of `boundaries` below each value; with `right`, of those that are not above it."""
    if require_tensor("bucketize", "boundaries", boundaries).ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, not shape {tuple(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
