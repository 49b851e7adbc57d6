"""Reading and writing at indices that come from data. Two primitives, `take` and `put`, serve every such op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.dtypes import bool_, int32, int64
from .._base.layout import Layout
from .._base.sizes import Shape, dimension, integer, with_item
from .._core.dispatch import apply, apply_into, call
from .._core.primitive import primitive
from .._core.state import thread
from .._core.tape import is_tracked
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.copying import copy
from .._loops.formula import Cursor, Formula, Window
from .._loops.mapping import map_formula
from .._runtime.program import Builder, Complaint
from .creation import arange
from .expose import Operand, method, method_only, on_tensor, operand, require_same_dtype, require_tensor

__all__ = ["gather", "index_add", "index_select", "nonzero", "scatter_add"]
SELECT = "select"  # the op of a lookup that would be a view, if its index were known


class IndexOutOfRange(IndexError, RuntimeError):
    """PyTorch raises one or the other, depending on the op."""


class Lookup(NamedTuple):
    """Which element of the source goes with each place in `shape`. The index tensors broadcast to `shape`."""

    op: str
    shape: Shape
    carried: tuple[int | None, ...]  # for each dimension of `shape`, the source's dimension that moves with it
    indexed: Shape  # for each index tensor, the source's dimension that it picks along
    wraps: bool = False  # whether a negative index counts from the end

    def operands(self, source: View, indices: Sequence[View]) -> list[Any]:
        window = Window(source, tuple(0 if dim is None else source.strides[dim] for dim in self.carried))
        dims = zip(indices, self.indexed)
        return [window, *(item for index, dim in dims for item in (index, source.shape[dim], source.strides[dim]))]

    def complaint(self) -> Complaint:
        where = f"dimension {self.indexed[0]}" if len(self.indexed) == 1 else "a dimension"
        return lambda index, size: IndexOutOfRange(
            f"{self.op}: index {index} is out of bounds for {where} with size {size}"
        )


def checked_offset(triples: Sequence[kl.Value], wraps: bool) -> Any:
    offset: Any = 0
    for start in range(0, len(triples), 3):
        given, size, stride = triples[start].to(int64), triples[start + 1], triples[start + 2]
        index = kl.where(given < 0, given + size, given) if wraps else given
        kl.check((index >= 0) & (index < size), given, size)
        offset = index * stride + offset
    return offset


@primitive(checked=True)
def take(source: Layout, *indices: Layout, lookup: Lookup) -> Layout:
    return source.packed(lookup.shape)


def _load(cursor: Cursor, *triples: kl.Value, wraps: bool) -> kl.Value:
    return cursor.load(checked_offset(triples, wraps))


@take.kernel
def _(b: Builder, out: View, source: View, *indices: View, lookup: Lookup) -> None:
    operands = lookup.operands(source, indices)
    formula = Formula.call(_load, len(operands), None, [out.dtype], wraps=lookup.wraps)
    map_formula(b, formula, operands, [out], complaint=lookup.complaint())


take.gradients(
    source=lambda grad, indices, layouts, lookup: write(grad.new_zeros(layouts[0].shape), grad, indices, lookup, True)
)


@primitive(checked=True, updates=True)
def put(base: Layout, values: Layout, *indices: Layout, lookup: Lookup, adds: bool) -> Layout:
    require_same_dtype(lookup.op, input=base, values=values)
    return base.packed(order=base.order)


def _store(value: kl.Value, cursor: Cursor, *triples: kl.Value, wraps: bool, adds: bool) -> tuple[()]:
    offset = checked_offset(triples, wraps)
    if adds:
        cursor.combine(offset, value, "sum")
    else:
        cursor.store(offset, value)
    return ()


@put.kernel
def _(b: Builder, out: View, base: View, values: View, *indices: View, lookup: Lookup, adds: bool) -> None:
    if out != base:
        copy(b, base, out)
    operands = [values, *lookup.operands(out, indices)]
    formula = Formula.call(_store, len(operands), None, [], wraps=lookup.wraps, adds=adds)
    map_formula(
        b, formula, operands, [], lookup.shape, complaint=lookup.complaint(), scatters_by=indices, combines=adds
    )


put.gradients(
    base=lambda grad, indices, lookup, adds: (
        grad if adds else call(put, grad, grad.new_zeros(()), *indices, lookup=lookup, adds=False)
    ),
    values=lambda grad, indices, lookup: call(take, grad, *indices, lookup=lookup),
)


def write(base: Tensor, values: Tensor, indices: Sequence[Tensor], lookup: Lookup, adds: bool) -> Tensor:
    return apply_into(put, (base, values, *indices), (("lookup", lookup), ("adds", adds)), base)


def _index_tensor(op: str, index: Any) -> Tensor:
    if require_tensor(op, "index", index).dtype not in (int64, int32) and index.numel():
        raise RuntimeError(f"{op}: the index must be of dtype int64 or int32, not {index.dtype}")
    return index


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x.unsqueeze(0)


def _along(op: str, input: Tensor, dim: int, index: Tensor) -> Lookup:
    """The lookup of `gather` and `scatter`: `index` replaces each element's coordinate along `dim`."""
    dim, shape, bounds = dimension(op, dim, input.ndim), _index_tensor(op, index).shape or (1,), input.shape or (1,)
    fits = len(shape) == len(bounds) and all(a <= b for a, b in zip(with_item(shape, dim, 0), bounds))
    if index.numel() and not fits:
        raise RuntimeError(
            f"{op}: an index of shape {tuple(shape)} does not fit shape {tuple(bounds)} apart from dimension {dim}"
        )
    carried = with_item(range(len(shape)), dim, None) if fits else (None,) * len(shape)
    return Lookup(op, tuple(shape), carried, (dim,))


@method
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For `dim` 1: `out[i, j] = input[i, index[i, j]]`."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse gradients are not supported")
    result = call(take, at_least_1d(input), index, lookup=_along("gather", input, dim, index))
    return result if index.ndim else result.squeeze(0)


def scatter_operands(op: str, input: Tensor, dim: int, index: Tensor, src: Operand) -> tuple[Tensor, Lookup]:
    """The part of `src` that a scatter writes, and the lookup of where it goes."""
    lookup, src = _along(op, input, dim, index), operand(op, src)
    if not isinstance(src, Tensor):
        return input.new_full((), src), lookup
    if not index.numel():
        return src, lookup
    if max(src.ndim, 1) != len(lookup.shape) or any(a > b for a, b in zip(lookup.shape, src.shape or (1,))):
        raise RuntimeError(f"{op}: an index of shape {lookup.shape} does not fit src of shape {tuple(src.shape)}")
    return src[tuple(map(slice, lookup.shape))] if src.ndim else src, lookup


def untouched(input: Tensor, src: Any) -> Tensor:
    """The result of a scatter to no places: a copy, through which `src` gets a gradient of zero."""
    if not is_tracked(src):
        return input.clone()
    return input - src.flatten()[:0].sum().to(input.dtype)


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, adds: bool) -> Tensor:
    values, lookup = scatter_operands(op, input, dim, index, src)
    if index.numel():
        write(at_least_1d(input), values, (index,), lookup, adds)
    elif is_tracked(src):
        input.copy_(untouched(input, src))
    return input


@method_only
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter("scatter_add", input, dim, index, src, True)


@method
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but adding."""
    return scatter_add_(input.clone(), dim, index, src)


def slices(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Lookup]:
    """The index and the lookup that pick whole slices along `dim`."""
    dim, bounds = dimension(op, dim, input.ndim), input.shape or (1,)
    if _index_tensor(op, index).ndim > 1:
        raise IndexError(f"{op}: the index must be a vector, not shape {tuple(index.shape)}")
    lookup = Lookup(op, with_item(bounds, dim, index.numel()), with_item(range(len(bounds)), dim, None), (dim,))
    return index.view(with_item([1] * len(bounds), dim, index.numel())), lookup


@method
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that the vector `index` lists."""
    index, lookup = slices("index_select", input, dim, index)
    result = call(take, at_least_1d(input), index, lookup=lookup)
    return result if input.ndim else result.view(())


def source_slices(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Lookup]:
    """`slices`, for an op that writes those of `source` there."""
    index, lookup = slices(op, input, dim, index)
    if (require_tensor(op, "source", source).shape or (1,)) != lookup.shape:
        raise RuntimeError(f"{op}: source must have shape {lookup.shape}, not {tuple(source.shape)}")
    return index, lookup


@method_only
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    index, lookup = source_slices("index_add", input, dim, index, source)
    scaled = source if alpha == 1 else source * dtypes.fitted("index_add", alpha, source.dtype)
    write(at_least_1d(input), scaled, (index,), lookup, True)
    return input


@method
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """A copy with `alpha * source` added to the slices that `index` lists."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def _rows(input: Tensor, weight: Tensor) -> Tensor:
    if require_tensor("embedding", "weight", weight).ndim != 2:
        raise RuntimeError(f"embedding: weight must be a matrix, not shape {tuple(weight.shape)}")
    index = _index_tensor("embedding", input).unsqueeze(-1)
    lookup = Lookup("embedding", (*input.shape, weight.shape[1]), (*[None] * input.ndim, 1), (0,))
    return apply(take, (weight, index), (("lookup", lookup),))


@on_tensor
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient."""
    rows = _rows(input, weight) if thread.folding is None else thread.folding.looked_up(_rows, input, weight)
    if padding_idx is None:
        return rows
    if not -len(weight) <= padding_idx < len(weight):
        raise IndexError(f"embedding: padding_idx {padding_idx} is not one of {len(weight)} rows")
    return rows.where(input.unsqueeze(-1) != padding_idx % len(weight), rows.detach())


@on_tensor
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index and 0 elsewhere. By default it is just long enough."""
    count = integer("one_hot", "num_classes", num_classes)
    result = input.new_zeros((*input.shape, int(input.max()) + 1 if count == -1 else count), dtype=int64)
    return _scatter("one_hot", result, -1, input.unsqueeze(-1), 1, False)


@method
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not zero: one row for each, or one vector for each dimension."""
    mask = input.detach().to(bool_).reshape(-1)
    count = int(mask.sum())
    # Each chosen position is written at its rank among them, and all the others at one spare place.
    places = (mask.cumsum(0) - 1).where(mask, count)
    flat = places.new_zeros(count + 1).scatter_(0, places, arange(len(mask), device=mask.device))[:count]
    shape = input.shape or ((1,) if as_tuple else ())
    result = flat.new_zeros(count, len(shape))
    for dim in reversed(range(len(shape) if count else 0)):
        result[:, dim], flat = (flat % shape[dim], flat // shape[dim]) if dim else (flat, flat)
    return result.unbind(1) if as_tuple else result
