"""Changes of shape composed from the views: NumPy's names, copying forms and in-place forms."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import int64
from .._base.layout import MemoryFormat
from .._base.sizes import Size, broadcast, dimension, integer, integers
from .._core import tape
from .._core.state import enable_grad, thread
from .._core.tensor import Tensor
from . import views
from .expose import attach, method, method_only, named, on_tensor, require_tensor, synonyms
from .joining import cat, tensor_list

__all__ = [
    "alias_copy", "as_strided_copy", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "column_stack",
    "detach_copy", "diagonal_copy", "dsplit", "dstack", "expand_copy", "hsplit", "hstack", "moveaxis", "narrow_copy",
    "permute_copy", "ravel", "row_stack", "select_copy", "slice_copy", "split_copy", "split_with_sizes",
    "split_with_sizes_copy", "squeeze_copy", "swapaxes", "swapdims", "t_copy", "tensor_split", "transpose_copy",
    "unbind_copy", "unfold_copy", "unsafe_chunk", "unsafe_split", "unsqueeze_copy", "view_copy", "vsplit", "vstack",
]  # fmt: skip


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that all of `shapes` stretch to."""
    sizes = [integers("broadcast_shapes", "each shape", shape) for shape in shapes]
    if any(size < 0 for shape in sizes for size in shape):
        raise RuntimeError(f"broadcast_shapes: sizes must not be negative, but the shapes are {sizes}")
    return Size(broadcast("broadcast_shapes", sizes))


@method
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return input.contiguous().view(-1)


def _raised(x: Tensor, rank: int) -> Tensor:
    """With at least `rank` dimensions, added where NumPy adds them."""
    for dim in (0, 0, -1)[x.ndim : rank]:
        x = x.unsqueeze(dim)
    return x


def _at_least(rank: int) -> Callable[..., Any]:
    name = f"atleast_{rank}d"

    def function(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return _raised(tensors[0], rank)
        items = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors
        return tuple(_raised(require_tensor(name, "each item", item), rank) for item in items)

    return named(function, name, f"Each tensor viewed with at least {rank} dimensions.")


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Vectors joined end to end, and other tensors along their second dimension."""
    parts = atleast_1d(tensor_list("hstack", tensors))
    return cat(parts, int(parts[0].ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along the first dimension, with vectors as rows."""
    return cat(atleast_2d(tensor_list("vstack", tensors)))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along the third dimension."""
    return cat(atleast_3d(tensor_list("dstack", tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along the second dimension, with vectors as columns."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensor_list("column_stack", tensors)], 1)


row_stack = vstack


@method
def tensor_split(input: Tensor, indices_or_sections: Any = None, dim: int = 0, **spelled: Any) -> tuple[Tensor, ...]:
    """Parts along `dim`: that many, as equal as can be, or those between the listed indices."""
    cuts = spelled.pop("sections", spelled.pop("indices", indices_or_sections))
    if spelled:
        raise TypeError(f"tensor_split: unexpected keyword arguments {list(spelled)}")
    if not input.ndim or (isinstance(cuts, Tensor) and (cuts.dtype is not int64 or cuts.ndim > 1)):
        raise RuntimeError(
            "tensor_split: the input needs a dimension, and a tensor of cuts must be int64 with at most one"
        )
    cuts, dim = cuts.tolist() if isinstance(cuts, Tensor) else cuts, dimension("tensor_split", dim, input.ndim)
    if isinstance(cuts, (list, tuple, range)):
        bounds = itertools.pairwise([0, *integers("tensor_split", "indices", cuts), None])
        return tuple(input[*[slice(None)] * dim, start:stop] for start, stop in bounds)
    if integer("tensor_split", "sections", cuts) <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, not {cuts}")
    size, longer = divmod(input.shape[dim], cuts)
    return views.split(input, [size + (part < longer) for part in range(cuts)], dim)


def _splitter(name: str, dim: int, least_rank: int) -> Callable[..., tuple[Tensor, ...]]:
    def function(input: Tensor, indices_or_sections: Any = None, **spelled: Any) -> tuple[Tensor, ...]:
        along, count = min(dim, input.ndim - 1), spelled.get("sections", indices_or_sections)
        if input.ndim < least_rank:
            raise RuntimeError(f"{name}: the input needs at least {least_rank} dimensions, not {tuple(input.shape)}")
        if isinstance(count, int) and count > 0 and input.shape[along] % count:
            raise RuntimeError(f"{name}: a dimension of size {input.shape[along]} is not divisible by {count}")
        return tensor_split(input, indices_or_sections, along, **spelled)

    return method(named(function, name, f"`tensor_split` along dimension {dim}; a number of parts must divide it."))


vsplit, hsplit, dsplit = _splitter("vsplit", 0, 2), _splitter("hsplit", 1, 1), _splitter("dsplit", 2, 3)


@method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Parts of the listed sizes along `dim`."""
    return views.split(input, list(split_sizes), dim)


@method
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    return views.split(input, split_size, dim)


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Two dimensions exchanged."""
    return views.transpose(input, axis0, axis1)


def _copying(name: str, view: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(view, updated=())
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        viewed = view(input, *args, **kwargs)
        copy = functools.partial(Tensor.clone, memory_format=MemoryFormat.contiguous_format)
        return copy(viewed) if isinstance(viewed, Tensor) else tuple(map(copy, viewed))

    return on_tensor(named(function, f"{name}_copy", f"What `{name}` gives, in memory of its own."))


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input[*[slice(None)] * dimension("slice_copy", dim, input.ndim), start:end:step]


def _alias(input: Tensor) -> Tensor:
    return input


def _detach(input: Tensor) -> Tensor:
    return input.detach()


alias_copy, detach_copy, slice_copy = _copying("alias", _alias), _copying("detach", _detach), _copying("slice", _slice)
split_with_sizes_copy, view_copy = _copying("split_with_sizes", split_with_sizes), _copying("view", views.reshape)
as_strided_copy, diagonal_copy = _copying("as_strided", views.as_strided), _copying("diagonal", views.diagonal)
expand_copy, narrow_copy = _copying("expand", views.expand), attach(_copying("narrow", views.narrow))
permute_copy, select_copy = _copying("permute", views.permute), _copying("select", views.select)
split_copy, squeeze_copy = _copying("split", views.split), _copying("squeeze", views.squeeze)
t_copy, transpose_copy = _copying("t", views.t), _copying("transpose", views.transpose)
unbind_copy, unfold_copy = _copying("unbind", views.unbind), _copying("unfold", views.unfold)
unsqueeze_copy = _copying("unsqueeze", views.unsqueeze)


def _attach_in_place(view: Callable[..., Tensor]) -> None:
    """The tensor takes on its view's layout and history. Its other views see that its edge has changed."""
    name = f"{view.__name__}_"

    @functools.wraps(view, updated=())
    def become(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        has_history = not input.is_leaf
        if thread.grad_enabled and input.requires_grad and not has_history:
            raise RuntimeError(f"{name}: a leaf Variable that requires grad is being used in an in-place operation")
        with enable_grad():
            viewed = view(input, *args, **kwargs)
        if has_history:
            input._edge = tape.edge_of(viewed)
        input._layout, input._offset = viewed._layout, viewed._offset
        (input._counter or input._storage).version += 1
        return input

    attach(named(become, name))


for _view in (views.as_strided, views.squeeze, views.t, views.transpose, views.unsqueeze, swapaxes):
    _attach_in_place(_view)

swapdims, moveaxis = synonyms(views.transpose, "swapdims"), synonyms(views.movedim, "moveaxis")
unsafe_chunk = synonyms(views.chunk, "unsafe_chunk")


@method_only
def resize_as_(
    input: Tensor, tensor: Tensor, *, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> Tensor:
    return input.resize_(require_tensor("resize_as_", "tensor", tensor).shape, memory_format=memory_format)
