"""Padding with a constant, or with the tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import integers
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel.kernel import View
from .._loops.copying import copy, fill
from .._runtime.program import Builder
from .creation import arange
from .expose import on_tensor, operand
from .images import image_layout

Edges = tuple[tuple[int, int, int], ...]  # a dimension, and what is added before and after it


@primitive()
def _pad(x: Layout, value: type, *, edges: Edges) -> Layout:
    shape = list(x.shape)
    for dim, before, after in edges:
        if shape[dim] + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: ({before}, {after}) crops more than dimension {dim} of {tuple(x.shape)} holds")
        shape[dim] = shape[dim] + before + after
    return image_layout(shape, x)


@_pad.kernel
def _(b: Builder, out: View, x: View, value: Any, *, edges: Edges) -> None:
    for dim, before, after in edges:
        start, kept = max(before, 0), x.shape[dim] + min(before, 0) + min(after, 0)
        fill(b, out.narrowed(dim, 0, start), value)
        fill(b, out.narrowed(dim, start + kept, max(after, 0)), value)
        x, out = x.narrowed(dim, max(-before, 0), kept), out.narrowed(dim, start, kept)
    copy(b, x, out)


_pad.allow_complex(holomorphic=False)
_pad.gradients(x=lambda grad, edges: call(_pad, grad, 0.0, edges=tuple((dim, -a, -b) for dim, a, b in edges)))


def _sources(mode: str, input: Tensor, dim: int, before: int, after: int) -> Tensor:
    """For each place along a padded dimension, the place that it copies."""
    size = input.shape[dim]
    widest = {"reflect": size - 1, "circular": size, "replicate": max(before, after) if size else -1}.get(mode)
    if widest is None:
        raise NotImplementedError(f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}")
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    if max(before, after) > widest or (kept if mode == "circular" else size + before + after) < 1:
        raise RuntimeError(f"pad: {mode} padding of ({before}, {after}) does not fit a dimension of size {size}")
    places = arange(-before, size + after, device=input.device)
    if mode == "circular":
        return (places - first) % kept + first
    return places.clamp(0, size - 1) if mode == "replicate" else size - 1 - abs(size - 1 - abs(places))


@on_tensor
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` gives what to add before and after each dimension, from the last. A negative amount crops.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    amounts = integers("pad", "pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: {amounts} must hold a pair for each of at most {input.ndim} dimensions")
    edges = tuple(zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2]))
    number = operand("pad", 0 if value is None else value.item() if isinstance(value, Tensor) else value)
    if mode == "constant":
        return call(_pad, input, dtypes.fitted("pad", number, input.dtype), edges=edges)
    if number:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, but {value} was given")
    for dim, before, after in edges:
        input = input.index_select(dim, _sources(mode, input, dim, before, after))
    return input
