"""`x[...]` and `x[...] = value`: integers and slices make a view, and tensors then pick from it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.dtypes import bool_, int32, int64, uint8
from .._base.sizes import broadcast
from .._core import dispatch
from .._core.state import thread
from .._core.tensor import Tensor
from .control import is_marking
from .creation import tensor
from .expose import method_only, operand
from .indexing import SELECT, Lookup, take, write
from .views import subscript

__all__: list[str] = []
_WHOLE = slice(None)


def _canonical(item: Any) -> Any:
    """None, Ellipsis, a slice, an integer, an integer tensor or a bool tensor."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        item = tensor(item, device="cpu")
        item = item if item.numel() or item.dtype is bool_ else item.long()
        item = item if item.is_floating_point() or item.dtype in (bool_, uint8) else item.long()
    if isinstance(item, Tensor):
        if item.dtype in (bool_, uint8):
            return item.to(bool_)
        if not item.ndim and not item.is_floating_point():
            return item.item()
        if item.dtype not in (int64, int32):
            raise IndexError(f"tensors used as indices must be long, int, byte or bool tensors, not {item.dtype}")
        return item
    try:
        return operator.index(item)
    except TypeError:
        raise IndexError(
            f"an index must be an integer, slice, ellipsis, None, or integer or bool tensor, not {type(item).__name__}"
        ) from None


def _stands_for_tuple(key: Any) -> bool:
    """NumPy's old rule, which PyTorch keeps: a short list of anything but numbers holds an index for each dimension."""
    nested = (Tensor, list, tuple, range, np.ndarray, slice, type(None), type(Ellipsis))
    return type(key) is list and len(key) < 32 and any(isinstance(item, nested) for item in key)


def _has_only_numbers(items: Sequence[Any]) -> bool:
    """Whether each array among them is one integer. An export then picks by it on the device, and so gets a copy."""
    arrays = [item for item in items if isinstance(item, (Tensor, list, tuple, range, np.ndarray, bool))]
    return all(isinstance(item, Tensor) and not item.ndim and item.dtype in (int64, int32) for item in arrays)


def _dimensions_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is bool_:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def sliced(input: Tensor, parts: list[Any]) -> Tensor:
    """By an integer, a slice or None for each leading dimension. Export takes it whole, to see the clipping."""
    picks, sizes = [], iter(input._layout.shape)
    for part in parts:
        size = 0 if part is None else next(sizes)
        if type(part) is slice:
            start, stop, step = part.indices(size)
            if step <= 0:
                raise ValueError(f"the step of a slice must be greater than zero, not {step}; use flip to reverse")
            part = start, len(range(start, stop, step)), step
        picks.append(part)
    return dispatch.view(subscript, input, tuple(picks))


def _beside(input: Tensor, index: Tensor) -> Tensor:
    """An index on the CPU serves any device."""
    return index.to(input.device) if index.is_cpu and not input.is_cpu else index


def _split(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the key's plain parts give, and its tensors by the first dimension of that view that each uses."""
    items = key if isinstance(key, tuple) or _stands_for_tuple(key) else (key,)
    if thread.mode is not None and is_marking() and _has_only_numbers(items):
        items = [item.long() if isinstance(item, Tensor) else _canonical(item) for item in items]
    else:
        items = [_canonical(item) for item in items]
    shape = input._layout.shape
    spare = len(shape) - sum(map(_dimensions_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {tuple(shape)}")
    parts: list[Any] = []
    tensors: dict[int, Tensor] = {}
    dim = view_dim = 0
    for item in items:
        if type(item) is int:
            parts.append(item)
            dim += 1
            continue
        slices: Sequence[Any] = (item,)
        if item is Ellipsis:
            slices, spare = [_WHOLE] * spare, 0
        elif isinstance(item, Tensor):
            if item.dtype is bool_ and item.shape != shape[dim : dim + item.ndim]:
                raise IndexError(
                    f"a mask of shape {tuple(item.shape)} does not match shape {tuple(shape)} at dimension {dim}"
                )
            tensors[view_dim], slices = _beside(input, item), [_WHOLE] * _dimensions_used(item) or [None]
        for part in slices:
            parts.append(part)
            dim, view_dim = dim + (part is not None), view_dim + 1
    return sliced(input, parts), tensors


def _lookup(source: Tensor, tensors: dict[int, Tensor]) -> tuple[list[Tensor], Lookup]:
    """NumPy's rule: the indices' common shape stands where they stood if they were adjacent, and otherwise first."""
    indices: dict[int, Tensor] = {}
    for dim, item in tensors.items():
        indices.update(enumerate(item.nonzero(as_tuple=True) if item.dtype is bool_ else (item,), dim))
    try:
        common = broadcast("index", [index.shape for index in indices.values()])
    except RuntimeError as error:
        raise IndexError(str(error)) from None
    dims = tuple(indices)
    others = [dim for dim in range(source.ndim) if dim not in indices]
    place = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    carried = (*others[:place], *[None] * len(common), *others[place:])
    shape = (*(source.shape[dim] for dim in others[:place]), *common, *(source.shape[dim] for dim in others[place:]))
    trailing = (1,) * (len(others) - place)
    aligned = [index.view((*index.shape, *trailing)) if trailing else index for index in indices.values()]
    return aligned, Lookup("index" if common else SELECT, shape, carried, dims, wraps=True)


@method_only
def __getitem__(input: Tensor, key: Any) -> Tensor:
    if type(key) is int and input._layout.shape:
        return dispatch.view(subscript, input, (key,))
    source, tensors = _split(input, key)
    if not tensors:
        return source
    indices, lookup = _lookup(source, tensors)
    return dispatch.call(take, source, *indices, lookup=lookup)


def _assign(input: Tensor, key: Any, value: Any, adds: bool) -> None:
    region, tensors = _split(input, key)
    value = operand("index assignment", value)
    if not isinstance(value, Tensor):
        if not tensors:
            region.fill_(value)
            return
        value = input.new_full((), value)
    if len(tensors) == 1 and not value.ndim and not adds:
        ((dim, mask),) = tensors.items()
        if mask.dtype is bool_ and mask.ndim:  # needs no count of the mask, so it does not interrupt a record
            region.masked_fill_(mask.view((*mask.shape, *[1] * (region.ndim - dim - mask.ndim))), value)
            return
    indices, lookup = _lookup(region, tensors) if tensors else ([], None)
    shape = tuple(region.shape) if lookup is None else lookup.shape
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    if broadcast("index assignment", [shape, value.shape]) != shape:
        raise RuntimeError(f"index assignment: a value of shape {tuple(value.shape)} does not broadcast to {shape}")
    if lookup is not None:
        write(region, value if value.ndim else value.to(input.dtype), indices, lookup, adds)
    elif adds:
        region.add_(value)
    else:
        region.copy_(value)


@method_only
def __setitem__(input: Tensor, key: Any, value: Any) -> None:
    _assign(input, key, value, adds=False)


@method_only
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`; or `+=`, with a repeated index counted each time."""
    _assign(input, tuple(indices), values, accumulate)
    return input
