"""Tensors in memory that several processes can write."""

from __future__ import annotations

import ctypes
import io
import mmap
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
_WORD = ctypes.c_ssize_t
_map = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, ctypes.c_int, ctypes.c_int, ctypes.c_int, _WORD)
_unmap = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, _WORD)
_by_file: weakref.WeakValueDictionary[tuple[int, int], Storage] = weakref.WeakValueDictionary()


def anonymous_file() -> Any:
    """A file without a name, in memory where the system allows that. It goes when its last descriptor is closed."""
    if hasattr(os, "memfd_create"):
        return io.FileIO(os.memfd_create("coldpress"), "r+")
    import tempfile

    return tempfile.TemporaryFile(buffering=0)


class _Mapping:
    """Owns a mapped file. Python's `mmap` would hold a second descriptor, and a model has hundreds of tensors."""

    def __init__(self, file: Any, size: int, replaced: Any = None) -> None:
        self.file, self.replaced = file, replaced  # NumPy's arrays may still point at the memory that this replaced
        weakref.finalize(self, file.close).atexit = False
        access, length = mmap.PROT_READ | mmap.PROT_WRITE, size or 1
        self.address = _map(host.symbol_address("mmap"))(0, length, access, mmap.MAP_SHARED, file.fileno(), 0)
        if self.address == -1:
            raise OutOfMemoryError(f"share_memory_: can't map {size:,} bytes")
        weakref.finalize(self, _unmap(host.symbol_address("munmap")), self.address, length).atexit = False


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
    from multiprocessing.reduction import DupFd

    return _received_storage, (DupFd(storage.owner.file.fileno()), storage.size)


def _received_storage(handle: Any, size: int) -> Storage:
    _send_shared(Tensor)
    file = io.FileIO(handle.detach(), "r+")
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
        storage, file = input._storage, anonymous_file()
        finish_pending_reads(storage)
        storage.settle()
        file.truncate(storage.size or 1)
        mapping = _Mapping(file, storage.size, storage.owner if storage.outside >= EXPORT else None)
        ctypes.memmove(mapping.address, storage.address, storage.size)
        _adopt(storage, mapping)
    _send_shared(Tensor)
    return input
