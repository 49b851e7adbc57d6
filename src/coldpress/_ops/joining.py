"""New tensors made by rearranging others: joining, repeating, flipping, padding and masking."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import Shape, dimension, dimensions, integer, integers, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.state import thread
from .._core.tensor import Tensor
from .._kernel.kernel import View
from .._loops.copying import copy
from .._loops.formula import Window
from .._loops.mapping import map_body
from .._runtime.program import Builder
from .creation import arange
from .expose import method, method_only, require_tensor, with_in_place

__all__ = ["cat", "concat", "concatenate", "flip", "stack", "tril", "triu"]


@primitive()
def _cat(*parts: Layout, dim: int) -> Layout:
    first = parts[0]
    for number, part in enumerate(parts):
        if len(part.shape) != len(first.shape) or with_item(part.shape, dim, 0) != with_item(first.shape, dim, 0):
            raise RuntimeError(
                f"cat: sizes must match except in dimension {dim}, but tensor 0 has shape {tuple(first.shape)} "
                f"and tensor {number} has {tuple(part.shape)}"
            )
    dtype = functools.reduce(dtypes.promote_types, (part.dtype for part in parts))
    return first.packed(with_item(first.shape, dim, sum(part.shape[dim] for part in parts)), dtype)


@_cat.kernel
def _(b: Builder, out: View, *parts: View, dim: int) -> None:
    for part, stop in zip(parts, itertools.accumulate(part.shape[dim] for part in parts)):
        copy(b, part, out.narrowed(dim, stop - part.shape[dim], part.shape[dim]))


_cat.gradient(lambda grad, layouts, dim: grad.split([layout.shape[dim] for layout in layouts], dim))


def tensor_list(op: str, tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{op}: expected a list or tuple of tensors, not {type(tensors).__name__}")
    if not tensors:
        raise (ValueError if op == "cat" else RuntimeError)(f"{op}: expected a non-empty list of tensors")
    return [item if isinstance(item, Tensor) else require_tensor(op, "each item", item) for item in tensors]


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along an existing dimension."""
    return _joined(tensors, dim) if thread.folding is None else thread.folding.joined(_joined, tensors, dim)


def _joined(tensors: Sequence[Tensor], dim: int) -> Tensor:
    parts = tensor_list("cat", tensors)
    if not all(part._layout.shape for part in parts):
        raise RuntimeError("cat: zero-dimensional tensors cannot be concatenated; use stack")
    model = next((part for part in parts if part._layout.shape != (0,)), None)
    if model is None:
        return call(_cat, *parts, dim=0)
    dim = dimension("cat", dim, model.ndim)
    # PyTorch lets a tensor of shape (0,) stand for an empty part of any shape.
    parts = [part.view(with_item(model.shape, dim, 0)) if part._layout.shape == (0,) else part for part in parts]
    return call(_cat, *parts, dim=dim)


concat = concatenate = cat


@primitive()
def _stack(*parts: Layout, dim: int) -> Layout:
    shape = parts[0].shape
    for number, part in enumerate(parts):
        if part.shape != shape:
            raise RuntimeError(
                f"stack: the shapes must be equal, but tensor 0 has {tuple(shape)} "
                f"and tensor {number} has {tuple(part.shape)}"
            )
    dtype = functools.reduce(dtypes.promote_types, (part.dtype for part in parts))
    return parts[0].packed((*shape[:dim], len(parts), *shape[dim:]), dtype)


@_stack.kernel
def _(b: Builder, out: View, *parts: View, dim: int) -> None:
    for number, part in enumerate(parts):
        copy(b, part, out.restrided(part.shape, out.strides[:dim] + out.strides[dim + 1 :], number * out.strides[dim]))


_stack.gradient(lambda grad, dim: grad.unbind(dim))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along a new dimension."""
    parts = tensor_list("stack", tensors)
    return call(_stack, *parts, dim=dimension("stack", dim, parts[0].ndim + 1))


@primitive()
def _flip(x: Layout, *, dims: Shape) -> Layout:
    return x.packed(order=x.order)


@_flip.kernel
def _(b: Builder, out: View, x: View, *, dims: Shape) -> None:
    backwards = tuple(-stride if dim in dims else stride for dim, stride in enumerate(x.strides))
    last = sum((size - 1) * stride for dim, (size, stride) in enumerate(zip(x.shape, x.strides)) if dim in dims)
    map_body(b, lambda cursor, start: cursor.load(start), [Window(x, backwards), last], [out])


_flip.gradients(x=lambda grad, dims: call(_flip, grad, dims=dims))


@method
def flip(input: Tensor, *which: Any, dims: Any = None) -> Tensor:
    """A copy with the given dimensions reversed."""
    return call(_flip, input, dims=dimensions("flip", which if dims is None else dims, input.ndim))


@method_only
def repeat(input: Tensor, *times: Any, repeats: Any = None) -> Tensor:
    """A copy tiled that many times along each dimension."""
    counts = integers("repeat", "repeats", times if repeats is None else repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: {counts} must give a count, not negative, for each of {input.ndim} dimensions")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + tuple(input.shape)))
    spread = input.reshape([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return spread._laid_out_like(spread._layout.packed()).view([count * size for count, size in pairs])


def _band(op: str, input: Tensor, diagonal: int) -> Tensor:
    """How far each element of a matrix is above the given diagonal."""
    if input.ndim < 2:
        raise RuntimeError(f"{op}: the input must have at least 2 dimensions, not shape {tuple(input.shape)}")
    return (
        arange(input.shape[-1], device=input.device)
        - arange(input.shape[-2], device=input.device).unsqueeze(1)
        - integer(op, "diagonal", diagonal)
    )


@with_in_place
@method
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    return input.masked_fill(_band("tril", input, diagonal) > 0, 0)


@with_in_place
@method
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    return input.masked_fill(_band("triu", input, diagonal) < 0, 0)
