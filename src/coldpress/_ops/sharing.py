"""Tensors in memory that several processes can write."""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Any

from .._base.layout import strided
from .._core.storage import BORROWED, EXPORT, READ_ONLY, Storage, finish_pending_reads
from .._core.tensor import Tensor, make_tensor
from .._runtime import host
from .._runtime.memory import OutOfMemoryError
from .expose import method_only

__all__: list[str] = []
_by_file: weakref.WeakValueDictionary[tuple[int, int], Storage] = weakref.WeakValueDictionary()


class _Mapping:
    """Owns a mapped file."""

    def __init__(self, file: Any, size: int, replaced: Any = None) -> None:
        self.file, self.replaced = file, replaced  # NumPy's arrays may still point at the memory that this replaced
        weakref.finalize(self, file.close).atexit = False
        try:
            self.address, unmap = host.map_shared(file, size or 1)
        except OSError:
            raise OutOfMemoryError(f"share_memory_: can't map {size:,} bytes") from None
        weakref.finalize(self, unmap).atexit = False


def _identity(file: Any) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _adopt(storage: Storage, mapping: _Mapping) -> None:
    storage.owner, storage.address = mapping, mapping.address
    storage.outside = (storage.outside & ~(BORROWED | READ_ONLY)) + EXPORT  # for good: others may write at any time
    _by_file[_identity(mapping.file)] = storage


def _send_shared(cls: type[Tensor]) -> None:
    """Have `multiprocessing` pass a shared tensor's descriptor, instead of its values."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Storage, _reduced_storage)
    ForkingPickler.register(cls, _reduced_tensor)
    for subclass in cls.__subclasses__():
        _send_shared(subclass)


def _reduced_storage(storage: Storage) -> Any:
    return _received_storage, (host.sendable_file(storage.owner.file), storage.size)


def _received_storage(handle: Any, size: int) -> Storage:
    _send_shared(Tensor)
    file = host.received_file(handle)
    storage = _by_file.get(_identity(file))
    if storage is None:
        _adopt(storage := Storage(size, None, 0), _Mapping(file, size))
    else:
        file.close()
    return storage


def _reduced_tensor(tensor: Tensor) -> Any:
    if not is_shared(tensor):
        return tensor.__reduce_ex__(2)
    view = (tensor.dtype, tuple(tensor.shape), tensor.stride())
    return _received_tensor, (type(tensor), tensor._storage, view, tensor._offset, tensor.requires_grad)


def _received_tensor(cls: type[Tensor], storage: Storage, view: Any, offset: int, requires_grad: bool) -> Tensor:
    return make_tensor(storage, strided(*view), offset, cls).requires_grad_(requires_grad)


@method_only
def is_shared(input: Tensor) -> bool:
    return type(input._storage.owner) is _Mapping


@method_only
def share_memory_(input: Tensor) -> Tensor:
    """Move the tensor's storage to shared memory. Processes that are forked, or are sent it, then see each write."""
    if not is_shared(input) and input.is_cpu:
        storage, file = input._storage, host.anonymous_file()
        finish_pending_reads(storage)
        storage.settle()
        file.truncate(storage.size or 1)
        mapping = _Mapping(file, storage.size, storage.owner if storage.outside >= EXPORT else None)
        ctypes.memmove(mapping.address, storage.address, storage.size)
        _adopt(storage, mapping)
    _send_shared(Tensor)
    return input
