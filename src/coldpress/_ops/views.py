"""Views: the same memory under another shape and strides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType
from .._base.layout import Layout, broadcast_strides, reshaped_strides, span
from .._base.sizes import Shape, broadcast, ceil_div, dimension, dimensions, integer, integers, with_item
from .._core import dispatch, tape
from .._core.dispatch import ViewOp
from .._core.state import thread
from .._core.tensor import Tensor, make_tensor
from .expose import attach, method, method_only, named, on_tensor, require_tensor
from .joining import cat, stack
from .memory import reinterpreted

__all__ = [
    "as_strided", "broadcast_tensors", "broadcast_to", "chunk", "diagonal", "flatten", "movedim", "narrow", "permute",
    "reshape", "select", "split", "squeeze", "t", "transpose", "unbind", "unflatten", "unsqueeze",
]  # fmt: skip
Viewed = tuple[Layout, int]


def view_op(gradient: Callable[..., Tensor] | None = None) -> Callable[[Callable[..., Viewed]], ViewOp]:
    """Make a view op from its rule. With no `gradient`, it must pick each element at most once."""

    def make(rule: Callable[..., Viewed]) -> ViewOp:
        def scattered_into_zeros(grad: Tensor, source: Layout, *arguments: Any) -> Tensor:
            result = grad.new_zeros(source.shape)
            dispatch.view(op, result, *arguments).copy_(grad)
            return result

        op = ViewOp(rule)
        op.gradient = gradient or scattered_into_zeros
        return op

    return make


def _reshaped_back(grad: Tensor, source: Layout, *_: Any) -> Tensor:
    return reshape(grad, source.shape)


class _NeedsCopy(RuntimeError):
    pass


def _resolved(shape: Shape, x: Layout) -> Shape:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known > 0 and x.numel % known == 0:
        shape = with_item(shape, shape.index(-1), x.numel // known)
    if any(size < 0 for size in shape) or math.prod(shape) != x.numel:
        raise RuntimeError(f"view: shape {list(shape)} is invalid for input of size {x.numel}, shape {tuple(x.shape)}")
    return shape


@view_op(_reshaped_back)
def _view(x: Layout, shape: Shape) -> Viewed:
    shape = _resolved(shape, x)
    strides = x.strides if shape == x.shape else reshaped_strides(x.shape, x.strides, shape)
    if strides is None:
        raise _NeedsCopy(f"view: size {shape} is not compatible with the strides of {x}; use .reshape(...) instead")
    return x.viewed(shape, strides), 0


@method_only
def view(input: Tensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The same memory with another shape, of which one size may be -1; or as another dtype."""
    if dtype is not None or (shape and isinstance(shape[0], DType)):
        return reinterpreted(input, dtypes.canonical(dtype or shape[0]))
    return dispatch.view(_view, input, integers("view", "shape", shape if size is None else size))


@method
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """Another shape: a view if the strides allow, and otherwise a copy. One size may be -1."""
    target = integers("reshape", "shape", sizes if shape is None else shape)
    try:
        return dispatch.view(_view, input, target)
    except _NeedsCopy:
        return dispatch.view(_view, input.contiguous(), target)


@method_only
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, require_tensor("view_as", "other", other).shape)


@method_only
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, require_tensor("reshape_as", "other", other).shape)


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The dimensions from `start_dim` to `end_dim` as one."""
    shape = tuple(input._layout.shape)
    start, end = dimension("flatten", start_dim, len(shape)), dimension("flatten", end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Dimension `dim` as several."""
    dim = dimension("unflatten", dim, input.ndim)
    inner = _resolved(integers("unflatten", "sizes", sizes), input._layout.packed(input.shape[dim : dim + 1]))
    return view(input, (*input.shape[:dim], *inner, *input.shape[dim + 1 :]))


@view_op(_reshaped_back)
def _unsqueeze(x: Layout, dim: int) -> Viewed:
    dim, shape, strides = dimension("unsqueeze", dim, len(x.shape) + 1), list(x.shape), list(x.strides)
    strides.insert(dim, shape[dim] * strides[dim] if dim < len(shape) else 1)
    shape.insert(dim, 1)
    return x.viewed(shape, strides), 0


@method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A dimension of size 1 inserted at `dim`."""
    return dispatch.view(_unsqueeze, input, integer("unsqueeze", "dim", dim))


def _picked(x: Layout, dims: Sequence[int]) -> Viewed:
    return x.viewed([x.shape[dim] for dim in dims], [x.strides[dim] for dim in dims]), 0


@view_op(_reshaped_back)
def _squeeze(x: Layout, dims: Shape) -> Viewed:
    chosen = dimensions("squeeze", dims, len(x.shape))
    return _picked(x, [dim for dim, size in enumerate(x.shape) if size != 1 or dim not in chosen])


@method
def squeeze(input: Tensor, dim: Any = None, *more: int) -> Tensor:
    """Without the dimensions of size 1, or those of them that are in `dim`."""
    dims = range(input.ndim) if dim is None else (dim, *more)
    return dispatch.view(_squeeze, input, integers("squeeze", "dim", dims))


def _permuted_back(grad: Tensor, source: Layout, dims: Shape) -> Tensor:
    return permute(grad, sorted(range(len(dims)), key=lambda place: dims[place] % len(dims)))


@view_op(_permuted_back)
def _permute(x: Layout, dims: Shape) -> Viewed:
    if len(dims) != len(x.shape):
        raise RuntimeError(f"permute: {dims} does not order the {len(x.shape)} dimensions of shape {tuple(x.shape)}")
    return _picked(x, dimensions("permute", dims, len(dims)))


@method
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """The dimensions in a new order."""
    return dispatch.view(_permute, input, integers("permute", "dims", order if dims is None else dims))


@view_op(lambda grad, source, first, second: grad.transpose(first, second))
def _transpose(x: Layout, first: int, second: int) -> Viewed:
    first, second = (dimension("transpose", dim, len(x.shape)) for dim in (first, second))
    return _picked(x, [{first: second, second: first}.get(dim, dim) for dim in range(len(x.shape))])


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Two dimensions exchanged."""
    return dispatch.view(_transpose, input, integer("transpose", "dim0", dim0), integer("transpose", "dim1", dim1))


@method
def t(input: Tensor) -> Tensor:
    """A matrix transposed."""
    if len(input._layout.shape) > 2:
        raise RuntimeError(f"t: expected a tensor with at most 2 dimensions, not shape {tuple(input.shape)}")
    return dispatch.view(_transpose, input, 0, -1)


def _reversed_dimensions(input: Tensor) -> Tensor:
    return permute(input, range(input.ndim - 1, -1, -1))


def _matrices_transposed(input: Tensor) -> Tensor:
    return dispatch.view(_transpose, input, -2, -1)


attach(property(_reversed_dimensions), "T")
attach(property(_matrices_transposed), "mT")


@method
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    """The dimensions `source` moved to the places `destination`; the rest keep their order."""
    moved, places = (dimensions("movedim", dims, input.ndim) for dims in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(f"movedim: source {source} and destination {destination} differ in length")
    others = (dim for dim in range(input.ndim) if dim not in moved)
    return permute(
        input, [moved[places.index(place)] if place in places else next(others) for place in range(input.ndim)]
    )


@view_op(lambda grad, source, shape: grad)  # the engine sums it back
def _expand(x: Layout, shape: Shape) -> Viewed:
    extra = len(shape) - len(x.shape)
    sizes = [x.shape[dim - extra] if size == -1 and dim >= extra >= 0 else size for dim, size in enumerate(shape)]
    if extra < 0 or min(sizes, default=0) < 0 or any(a != 1 and a != b for a, b in zip(x.shape, sizes[extra:])):
        raise RuntimeError(f"expand: shape {tuple(x.shape)} cannot be expanded to {shape}; only sizes of 1 can grow")
    return x.viewed(sizes, broadcast_strides(x.shape, x.strides, sizes)), 0


@method_only
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """Dimensions of size 1 repeated, without a copy. A size of -1 is kept."""
    return dispatch.view(_expand, input, integers("expand", "sizes", sizes if size is None else size))


@method_only
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, require_tensor("expand_as", "other", other).shape)


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(input, size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors expanded to one shape."""
    shape = broadcast("broadcast_tensors", [require_tensor("broadcast_tensors", "each", x).shape for x in tensors])
    return tuple(expand(x, shape) for x in tensors)


@view_op()
def subscript(x: Layout, picks: tuple[Any, ...]) -> Viewed:
    """One pick for each leading dimension: an index, or (start, length, step). None inserts a dimension."""
    shape, strides, skip, dim = [], [], 0, 0
    for pick in picks:
        if pick is None:
            shape.append(1)
            strides.append(x.shape[dim] * x.strides[dim] if dim < len(x.shape) else 1)
            continue
        if type(pick) is tuple:
            pick, length, step = pick
            shape.append(length)
            strides.append(x.strides[dim] * (step if step == 1 or length > 1 else 1))
        elif not -x.shape[dim] <= pick < x.shape[dim]:
            raise IndexError(f"index {pick} is out of bounds for dimension {dim} with size {x.shape[dim]}")
        skip += (pick + x.shape[dim] if pick < 0 else pick) * x.strides[dim]
        dim += 1
    return x.viewed([*shape, *x.shape[dim:]], [*strides, *x.strides[dim:]]), skip


def _along(input: Tensor, dim: int, pick: Any) -> Tensor:
    return dispatch.view(subscript, input, (*[(0, size, 1) for size in input.shape[:dim]], pick))


def _existing(op: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError) -> int:
    if not input.ndim:
        raise error(f"{op} cannot be applied to a 0-dim tensor")
    return dimension(op, dim, input.ndim)


@method
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    return _along(input, _existing("select", input, dim, IndexError), integer("select", "index", index))


@method
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` entries along `dim`, from `start`."""
    dim, start, length = (
        _existing("narrow", input, dim),
        integer("narrow", "start", start),
        integer("narrow", "length", length),
    )
    size = input.shape[dim]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start ({start}) + length ({length}) does not lie in a dimension of size {size}")
    return _along(input, dim, (start, length, 1))


class _PartsNode(tape.Node):
    """One node for all of a tensor's parts, so that their gradients are joined once, not each padded with zeros."""

    def __init__(self, whole: Tensor, parts: Sequence[Tensor], dim: int) -> None:
        self.dim, self.shape = dim, whole.shape
        super().__init__("split", (tape.edge_of(whole),), tuple(part._layout for part in parts), (dim, self.shape))

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        some = next(grad for grad in grads if grad is not None)
        parts = [some.new_zeros(layout.shape) if grad is None else grad for grad, layout in zip(grads, self.outputs)]
        return ((cat if some.ndim == len(self.shape) else stack)(parts, self.dim),)


def _parts(input: Tensor, dim: int, picks: Iterable[Any]) -> tuple[Tensor, ...]:
    parts = tuple(_along(input, dim, pick) for pick in picks)
    if parts and not parts[0]._is_deferred and parts[0]._edge is not None:
        node = _PartsNode(input, parts, dim)
        for index, part in enumerate(parts):
            tape.attach(part, node, index)
    return parts


@method
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`."""
    dim = _existing("unbind", input, dim, IndexError)
    return _parts(input, dim, range(input.shape[dim]))


@on_tensor
def split(input: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Parts along `dim`: of one size (the last may be smaller), or of the sizes listed."""
    dim = _existing("split", input, dim)
    total, sizes = input.shape[dim], integers("split", "the sizes", split_size_or_sections)
    if not isinstance(split_size_or_sections, (tuple, list)) and sizes[0] > 0:
        sizes = tuple(min(sizes[0], total - start) for start in range(0, max(total, 1), sizes[0]))
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: sizes {split_size_or_sections} do not divide a dimension of size {total}")
    return _parts(input, dim, [(stop - size, size, 1) for size, stop in zip(sizes, itertools.accumulate(sizes))])


def _split_method(
    input: Tensor, split_size: Any = None, dim: int = 0, *, split_size_or_sections: Any = None
) -> tuple[Tensor, ...]:
    return split(input, split_size_or_sections if split_size is None else split_size, dim)


attach(named(_split_method, "split", split.__doc__))


@method
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` parts of equal size along `dim`; the last may be smaller."""
    if integer("chunk", "chunks", chunks) <= 0:
        raise RuntimeError(f"chunk: chunks must be positive, not {chunks}")
    total = input.shape[_existing("chunk", input, dim)]
    return split(input, ceil_div(total, chunks) or [0] * chunks, dim)


@view_op()
def _diagonal(x: Layout, offset: int, dim1: int, dim2: int) -> Viewed:
    rows, columns = dimensions("diagonal", (dim1, dim2), len(x.shape))
    top, left = max(-offset, 0), max(offset, 0)
    length = max(0, min(x.shape[rows] - top, x.shape[columns] - left))
    others = _picked(x, [dim for dim in range(len(x.shape)) if dim not in (rows, columns)])[0]
    layout = x.viewed([*others.shape, length], [*others.strides, x.strides[rows] + x.strides[columns]])
    return layout, top * x.strides[rows] + left * x.strides[columns] if length else 0


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of the matrices in `dim1` and `dim2`, as a new last dimension."""
    return dispatch.view(_diagonal, input, *integers("diagonal", "its arguments", (offset, dim1, dim2)))


@method
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """Any view of the tensor's storage that stays within it."""
    shape, strides = integers("as_strided", "size", size), integers("as_strided", "stride", stride)
    start = (
        input.storage_offset() if storage_offset is None else integer("as_strided", "storage_offset", storage_offset)
    )
    held = input._storage.size // input.itemsize
    extent = span(shape, strides)
    if len(shape) != len(strides) or min((start, *shape, *strides)) < 0 or (extent and start + extent > held):
        raise RuntimeError(
            f"as_strided: size {shape}, stride {strides} and offset {start} do not fit a storage of {held} elements"
        )
    result = make_tensor(input._storage, input._layout.viewed(shape, strides), start * input.itemsize)
    result._counter = input._counter
    if thread.grad_enabled or not tape.is_tracked(input):
        result._base = input if input._base is None else input._base  # the tape makes its node when it is first used
    return result


@method_only
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Every window of `size` along a dimension, `step` apart. The window is a new last dimension."""
    shape, strides = input.shape or (1,), input.stride() or (1,)
    dim = dimensions("unfold", dimension, input.ndim)[0]
    if not (0 <= size <= shape[dim] and step > 0):
        raise RuntimeError(f"unfold: windows of {size} in steps of {step} do not fit a dimension of size {shape[dim]}")
    outer_shape = with_item(input.shape, dim, (shape[dim] - size) // step + 1)
    return as_strided(input, (*outer_shape, size), (*with_item(input.stride(), dim, strides[dim] * step), strides[dim]))
