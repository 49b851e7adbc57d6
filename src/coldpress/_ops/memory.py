"""Changing which memory a tensor stands for."""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._base.layout import MemoryFormat, format_order
from .._base.sizes import integers
from .._core.tape import is_tracked
from .._core.tensor import Tensor, make_tensor, uninitialised
from .expose import method_only

__all__: list[str] = []


@method_only
def resize_(input: Tensor, *size: Any, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """Another shape, over the same memory if that is large enough. Elements past the old end are arbitrary."""
    layout = input._layout.packed(integers("resize_", "size", size))
    layout = layout.packed(order=format_order("resize_", memory_format, layout))
    if layout.shape == input.shape and memory_format is MemoryFormat.contiguous_format:
        return input
    if is_tracked(input):
        raise RuntimeError("resize_: cannot resize variables that require grad")
    held = input._storage.size - input._offset
    if layout.span_bytes > held:
        grown, as_bytes = uninitialised(layout), layout.packed((max(held, 0),), dtypes.uint8)
        make_tensor(grown._storage, as_bytes).copy_(make_tensor(input._storage, as_bytes, input._offset))
        input._storage, input._offset, input._base = grown._storage, 0, None
    input._layout = layout
    return input
