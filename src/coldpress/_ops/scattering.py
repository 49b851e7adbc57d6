"""Writes at indices that combine, copy or fill, and writes into one region of a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import bool_, int64
from .._base.layout import Layout
from .._base.sizes import broadcast, dimension
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.copying import copy
from .._loops.formula import Cursor, Formula
from .._loops.mapping import map_formula
from .._runtime.program import Builder
from .checks import ensure
from .comparison import where
from .expose import Operand, method, method_only, operand, require_same_dtype, require_tensor, with_in_place
from .indexing import (
    Lookup,
    at_least_1d,
    checked_offset,
    put,
    scatter_operands,
    slices,
    source_slices,
    take,
    untouched,
    write,
)

__all__ = [
    "as_strided_scatter", "diagonal_scatter", "fill", "index_copy", "index_fill", "index_put", "index_reduce",
    "masked_scatter", "scatter", "scatter_reduce", "select_scatter", "slice_scatter",
]  # fmt: skip
_COMBINERS = {"prod": "prod", "amax": "max", "amin": "min"}


@primitive(checked=True)
def _combine_at(base: Layout, values: Layout, index: Layout, *, lookup: Lookup, how: str) -> Layout:
    return base.packed(order=base.order)


def _combine(value: kl.Value, cursor: Cursor, *triple: kl.Value, how: str) -> tuple[()]:
    cursor.combine(checked_offset(triple, wraps=False), value, _COMBINERS[how])
    return ()


@_combine_at.kernel
def _(b: Builder, out: View, base: View, values: View, index: View, *, lookup: Lookup, how: str) -> None:
    copy(b, base, out)
    operands = [values, *lookup.operands(out, [index])]
    formula = Formula.call(_combine, len(operands), None, [], how=how)
    map_formula(
        b, formula, operands, [], lookup.shape, complaint=lookup.complaint(), scatters_by=[index], combines=True
    )


@_combine_at.gradient
def _(grad: Tensor, base: Tensor, values: Tensor, index: Tensor, out: Tensor, lookup: Lookup, how: str) -> Any:
    def total(start: Tensor, terms: Tensor) -> Tensor:
        return call(put, start, terms, index, lookup=lookup, adds=True)

    def at_values(x: Tensor) -> Tensor:
        return call(take, x, index, lookup=lookup)

    if how != "prod":
        base_ties, value_ties = (base == out).to(grad.dtype), (values == at_values(out)).to(grad.dtype)
        share = grad / total(base_ties, value_ties)
        return base_ties * share, value_ties * at_values(share), None

    def others(x: Tensor, product: Tensor, zeros: Tensor, sum_of_zeros: Tensor) -> Tensor:
        """A lone zero among the other factors stays in their product, to keep its derivative."""
        rest, other_zeros = product / where(x == 0, 1, x), zeros - (x == 0).long()
        return where(other_zeros == 0, rest, where(other_zeros == 1, rest * (sum_of_zeros - where(x == 0, x, 0)), 0))

    parts = (
        grad
        * call(_combine_at, where(base == 0, 1, base), where(values == 0, 1, values), index, lookup=lookup, how=how),
        total((base == 0).long(), (values == 0).long()),
        total(where(base == 0, base, 0), where(values == 0, values, 0)),
    )
    return others(base, *parts), others(values, *map(at_values, parts)), None


def _reduced(input: Tensor, values: Tensor, index: Tensor, lookup: Lookup, how: str, include_self: bool) -> Tensor:
    require_same_dtype(lookup.op, input=input, source=values)
    base, (lowest, highest) = at_least_1d(input), dtypes.value_range(input.dtype)
    if not include_self:
        neutral = {"prod": 1, "amax": lowest, "amin": highest}.get(how, 0)
        base = call(put, base, base.new_full((), neutral), index, lookup=lookup, adds=False)
    if how in _COMBINERS:
        return call(_combine_at, base, values, index, lookup=lookup, how=how).view(input.shape)
    result = call(put, base, values, index, lookup=lookup, adds=True)
    if how == "mean":
        counts = base.new_full(base.shape, int(include_self), dtype=int64)
        write(counts, counts.new_ones(()), (index,), lookup, True).clamp_(min=1)
        result = result / counts if dtypes.category(input.dtype) > 1 else (result // counts).to(input.dtype)
    return result.view(input.shape)


def _require_one_of(op: str, reduce: str, *choices: str) -> None:
    if reduce not in choices:
        raise RuntimeError(f"{op}: reduce must be one of {', '.join(choices)}, not {reduce!r}")


@with_in_place
@method
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter`, but what meets at one place is reduced by "sum", "prod", "mean", "amax" or "amin"."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    _require_one_of("scatter_reduce", reduce, "sum", "mean", *_COMBINERS)
    values, lookup = scatter_operands("scatter_reduce", input, dim, index, require_tensor("scatter_reduce", "src", src))
    return _reduced(input, values, index, lookup, reduce, include_self) if index.numel() else untouched(input, src)


@method_only
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    _require_one_of("scatter", reduce or "add", "add", "multiply")
    values, lookup = scatter_operands("scatter", input, dim, index, value if src is None else src)
    if index.numel() and reduce == "multiply":
        input.copy_(_reduced(input.clone(), values, index, lookup, "prod", True))
    elif index.numel():
        write(at_least_1d(input), values, (index,), lookup, reduce == "add")
    elif getattr(src, "requires_grad", False):
        input.copy_(untouched(input, src))
    return input


@method
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """A copy in which, for `dim` 1, `out[i, index[i, j]] = src[i, j]`. `reduce` may be "add" or "multiply"."""
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


@with_in_place
@method
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `index_add`, but reducing by "prod", "mean", "amax" or "amin"."""
    _require_one_of("index_reduce", reduce, "mean", *_COMBINERS)
    return _reduced(input, source, *source_slices("index_reduce", input, dim, index, source), reduce, include_self)


@method_only
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    index, lookup = source_slices("index_copy", input, dim, index, source)
    write(at_least_1d(input), source, (index,), lookup, False)
    return input


@method
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy in which the slices that `index` lists are those of `source`."""
    return index_copy_(input.clone(), dim, index, source)


@method_only
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    (index, lookup), value = slices("index_fill", input, dim, index), operand("index_fill", value)
    lookup = lookup._replace(wraps=True)
    if not isinstance(value, Tensor):
        write(at_least_1d(input), input.new_full((), value), (index,), lookup, False)
        return input
    if value.ndim:
        raise RuntimeError(f"index_fill: the value must have no dimensions, not shape {tuple(value.shape)}")
    # Through a mask, so that a repeated index counts once in the value's gradient.
    chosen = input.new_zeros(at_least_1d(input).shape, dtype=bool_)
    return input.masked_fill_(write(chosen, chosen.new_ones(()), (index,), lookup, False).view(input.shape), value)


@method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy in which the slices that `index` lists are filled with `value`."""
    return index_fill_(input.clone(), dim, index, value)


@method
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `values` written at `indices`, or added there."""
    return input.clone().index_put_(indices, values, accumulate)


@with_in_place
@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where `mask` holds take the elements of `source`, in order."""
    require_same_dtype("masked_scatter", input=input, source=require_tensor("masked_scatter", "source", source))
    if require_tensor("masked_scatter", "mask", mask).dtype is not bool_:
        raise RuntimeError(f"masked_scatter: the mask must be a bool tensor, not {mask.dtype}")
    chosen = mask.expand(broadcast("masked_scatter", [input.shape, mask.shape]))
    ensure(chosen.sum() <= source.numel(), "masked_scatter: the mask has more ones than source has elements")
    ranks = (chosen.reshape(-1).cumsum(0) - 1).clamp(min=0)
    supply = source.reshape(-1) if source.numel() else source.sum(dtype=source.dtype).view(1)
    return where(chosen, supply.index_select(0, ranks).view(chosen.shape), input)


def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input`, filled with `value`."""
    return require_tensor("fill", "input", input).clone().fill_(value)


def _replace(op: str, region: Tensor, src: Tensor) -> None:
    if require_tensor(op, "src", src).shape != region.shape:
        raise RuntimeError(f"{op}: src must have the region's shape {tuple(region.shape)}, not {tuple(src.shape)}")
    region.copy_(src)


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy in which `select(dim, index)` is `src`."""
    result = input.clone()
    _replace("select_scatter", result.select(dim, index), src)
    return result


@method
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy in which the slice `start:end:step` of `dim` is `src`."""
    result, before = input.clone(), [slice(None)] * dimension("slice_scatter", dim, input.ndim)
    _replace("slice_scatter", result[*before, start:end:step], src)
    return result


@method
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy in which `diagonal(offset, dim1, dim2)` is `src`."""
    result = input.clone()
    _replace("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


@method
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy in which `as_strided(size, stride, storage_offset)` is `src`."""
    start = input.storage_offset()
    whole = input.as_strided((input._storage.size // input.itemsize,), (1,), 0).clone()
    _replace(
        "as_strided_scatter", whole.as_strided(size, stride, start if storage_offset is None else storage_offset), src
    )
    return whole.as_strided(input.shape, input.stride(), start)
