"""The memory behind a tensor: seeing it as bytes, and changing which memory that is."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import Device, available
from .._base.layout import MemoryFormat, format_order, packed, packed_strides, strided
from .._base.sizes import integer, integers
from .._core.interop import copy_of_array, export, from_numpy
from .._core.state import changed, thread
from .._core.storage import Storage
from .._core.tape import is_tracked
from .._core.tensor import Tensor, alias, make_tensor, uninitialised
from .._core.transfers import Pinned
from .._runtime.gpu import devices
from .expose import method, method_only, require_tensor

__all__ = ["TypedStorage", "UntypedStorage", "get_device", "is_storage"]


@method_only
def resize_(
    input: Tensor, *sizes: Any, size: Any = None, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> Tensor:
    """Another shape, over the same memory if that is large enough. Elements past the old end are arbitrary."""
    layout = input._layout.packed(integers("resize_", "size", sizes if size is None else size))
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


def reinterpreted(input: Tensor, dtype: dtypes.DType) -> Tensor:
    """The same bytes as another dtype, off the tape. The last dimension grows or shrinks to hold them."""
    old, new = input.itemsize, dtype.itemsize
    shape, strides = tuple(input.shape), input.stride()
    if old != new:
        spans = (*strides[:-1], *shape[-1:], input.storage_offset())
        if not shape or strides[-1] != 1 or any(span * old % new for span in spans):
            raise RuntimeError(
                f"view: {input._layout} cannot be viewed as {dtype}; its last dimension must be contiguous, "
                f"and its rows must start and end at multiples of {new} bytes"
            )
        shape, strides = (*shape[:-1], shape[-1] * old // new), (*(step * old // new for step in strides[:-1]), 1)
    result = alias(input)
    result._layout = strided(dtype, shape, strides, input.device)
    return result


class UntypedStorage:
    """The bytes that tensors view. Slicing it gives a stretch of the same bytes."""

    def __init__(self, contents: Any = 0, *, device: Any = None) -> None:
        """`contents` is a size, or a sequence of bytes."""
        if isinstance(contents, int):
            self._bytes = uninitialised(packed(dtypes.uint8, (contents,), device=available(device)))
        else:
            self._bytes = copy_of_array(np.array(list(contents), np.uint8)).to(available(device))

    @classmethod
    def _over(cls, bytes_: Tensor) -> UntypedStorage:
        storage = object.__new__(cls)
        storage._bytes = bytes_
        return storage

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The file's first `nbytes`, mapped. Writes reach the file only if it is `shared`."""
        size = os.path.getsize(filename)
        if not 0 <= nbytes <= size:
            raise RuntimeError(f"from_file: {filename} has {size} bytes, not the {nbytes} that were asked for")
        if not nbytes:
            return cls()
        return cls._over(from_numpy(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes)))

    @property
    def device(self) -> Device:
        return self._bytes.device

    def nbytes(self) -> int:
        return len(self._bytes)

    size = __len__ = nbytes

    def untyped(self) -> UntypedStorage:
        return self

    def element_size(self) -> int:
        return 1

    def data_ptr(self) -> int:
        return self._bytes.data_ptr()

    def tolist(self) -> list[int]:
        return self._bytes.tolist()

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice) and index.step not in (None, 1):
            raise RuntimeError(f"a storage can only be sliced with a step of 1, not {index.step}")
        part = self._bytes[index]
        # A storage of its own, so that it can be viewed as any dtype wherever it starts.
        return self._over(from_numpy(export(part))) if isinstance(index, slice) else part.item()


@method_only
def untyped_storage(input: Tensor) -> UntypedStorage:
    return UntypedStorage._over(make_tensor(input._storage, input._layout.packed((input._storage.size,), dtypes.uint8)))


class TypedStorage:
    """The same memory as elements of one dtype, as older programs see it."""

    def __init__(self, *, wrap_storage: UntypedStorage, dtype: dtypes.DType) -> None:
        self._untyped, self.dtype, self.device = wrap_storage, dtype, wrap_storage.device
        self._elements = reinterpreted(
            wrap_storage._bytes[: len(wrap_storage) // dtype.itemsize * dtype.itemsize], dtype
        )

    def untyped(self) -> UntypedStorage:
        return self._untyped

    def size(self) -> int:
        return len(self._elements)

    __len__ = size

    def nbytes(self) -> int:
        return self._untyped.nbytes()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return self._untyped.data_ptr()

    def tolist(self) -> list[Any]:
        return self._elements.tolist()

    def __getitem__(self, index: int) -> Any:
        return self._elements[integer("storage", "index", index)].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements[index] = value


@method_only
def storage(input: Tensor) -> Any:
    return TypedStorage(wrap_storage=untyped_storage(input), dtype=input.dtype)


def is_storage(obj: Any, /) -> bool:
    return isinstance(obj, (TypedStorage, UntypedStorage))


@method_only
def set_(input: Tensor, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None) -> Tensor:
    """Make the tensor a view of `source`, a tensor or a storage; or empty, with no `source`."""
    if is_tracked(input) and thread.grad_enabled:
        raise RuntimeError("set_: the tensor requires grad; do it under coldpress.no_grad()")
    if source is None:
        source = input.new_empty(0)
    elif is_storage(source):
        source = TypedStorage(wrap_storage=source.untyped(), dtype=input.dtype)._elements[
            storage_offset if size is None else 0 :
        ]
    elif require_tensor("set_", "source", source).dtype is not input.dtype:
        raise RuntimeError(f"set_: the source must be of dtype {input.dtype}, not {source.dtype}")
    if size is not None:
        strides = packed_strides(size) if stride is None else stride
        source = source.as_strided(size, strides, source.storage_offset() + storage_offset)
    input._storage, input._layout, input._offset, input._base = source._storage, source._layout, source._offset, None
    return input


@method_only
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether the two view the same memory in the same way."""
    return (input._storage, input._layout, input._offset) == (tensor._storage, tensor._layout, tensor._offset)


@method_only
def as_subclass(input: Tensor, cls: Any) -> Tensor:
    """The same tensor as an instance of `cls`. Results of ops on it are plain tensors."""
    result = input.view_as(input)
    result.__class__ = type(alias(input, cls))  # which a class that can have no instances refuses
    return result


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    return alias(data, cls).requires_grad_(require_grad)


Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[attr-defined]


@method
def get_device(input: Tensor) -> int:
    """The device's number, which for the CPU is -1."""
    return -1 if input.device.index is None else input.device.index


@method_only
def is_pinned(input: Tensor, device: Any = None) -> bool:
    return type(input._storage.owner) is Pinned


@method_only
def pin_memory(input: Tensor, device: Any = None) -> Tensor:
    """A copy that `to("cuda", non_blocking=True)` sends while the GPU works; or with no CUDA, the tensor itself."""
    if not input.is_cpu:
        raise RuntimeError(f"pin_memory: only a tensor on the CPU can be pinned, not one on {input.device}")
    if is_pinned(input) or not devices.count("cuda"):
        return input
    layout = input._layout.packed(order=input._layout.order)
    memory, address = available("cuda")._gpu.pinned_memory(layout.span_bytes)
    with changed(mode=None):
        return make_tensor(Storage(layout.span_bytes, Pinned(memory), address), layout).copy_(input)


@method_only
def record_stream(input: Tensor, stream: Any) -> None:
    """Needs to do nothing, since a device runs all its kernels in one order."""


@method_only
def to_dense(input: Tensor) -> Tensor:
    """The tensor itself, since every tensor is dense."""
    return input
