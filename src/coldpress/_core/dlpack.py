"""Sharing memory by DLPack. NumPy makes and frees our capsules, CUDA's too, since it never reads the memory."""

from __future__ import annotations

import ctypes
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import Device, available
from .._base.layout import packed_strides, strided
from .interop import exported_without_check, from_numpy
from .storage import EXPORT, Storage
from .tensor import Tensor, make_tensor

DEVICE_CODES = {"cpu": 1, "cuda": 2, "opencl": 4}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_NAME, _USED = b"dltensor", b"used_dltensor"  # a capsule keeps only the address of its name
_LEGACY_STREAM, _NO_WAITING = 1, -1


class _Managed(ctypes.Structure):
    """DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        *(("byte_offset", ctypes.c_uint64), ("manager", ctypes.c_void_p), ("deleter", ctypes.c_void_p)),
    )


def _capsule_call(name: str, result: Any, capsule: Any, text: bytes) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))(capsule, text)


def _contents(capsule: Any) -> _Managed:
    return _Managed.from_address(_capsule_call("PyCapsule_GetPointer", ctypes.c_void_p, capsule, _NAME))


def holds_cuda(capsule: Any) -> bool:
    is_plain = _capsule_call("PyCapsule_IsValid", ctypes.c_int, capsule, _NAME)
    return bool(is_plain) and _contents(capsule).device_type == DEVICE_CODES["cuda"]


def to_capsule(tensor: Tensor, stream: Any) -> Any:
    """The default stream keeps in order with ours. For any other, the tensor is finished first."""
    if not tensor.is_cuda:
        raise BufferError(f"DLPack cannot share a tensor on {tensor.device}; copy it with .cpu()")
    array = exported_without_check(tensor)
    if stream not in (None, _LEGACY_STREAM, _NO_WAITING):
        with tensor.device._gpu as gpu:
            gpu.synchronize()
    capsule = (array.view("u2") if tensor.dtype is dtypes.bfloat16 else array).__dlpack__()
    managed = _contents(capsule)
    managed.device_type, managed.device_id = DEVICE_CODES["cuda"], tensor.device.index
    managed.code = 4 if tensor.dtype is dtypes.bfloat16 else managed.code
    return capsule


class _Borrowed:
    """Owns another library's tensor. It is handed back only once our kernels have finished with it."""

    def __init__(self, managed: _Managed, device: Device) -> None:
        weakref.finalize(self, _hand_back, ctypes.addressof(managed), managed.deleter, device._gpu).atexit = False


def _hand_back(address: int, deleter: int | None, gpu: Any) -> None:
    if deleter and not gpu.is_inherited:
        gpu.wait_unlocked()
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(deleter)(address)


def from_capsule(capsule: Any) -> Tensor:
    managed = _contents(capsule)
    kind = _KINDS.get(managed.code, f"kind {managed.code} of ")
    name, shape = (
        kind if kind == "bool" else f"{kind}{managed.bits}",
        managed.shape[: managed.ndim] if managed.ndim else [],
    )
    strides = managed.strides[: managed.ndim] if managed.strides else packed_strides(shape)
    if name not in dtypes.BY_NAME or managed.lanes != 1:
        raise BufferError(f"from_dlpack: tensors of {name} with {managed.lanes} lanes are not supported")
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides)):
        raise BufferError(f"from_dlpack: strides {tuple(strides)} are negative, which tensors do not support")
    layout = strided(dtypes.by_name(name), shape, [*map(abs, strides)], available(Device("cuda", managed.device_id)))
    _capsule_call("PyCapsule_SetName", ctypes.c_int, capsule, _USED)
    storage = Storage(layout.span_bytes, _Borrowed(managed, layout.device), (managed.data or 0) + managed.byte_offset)
    storage.outside = EXPORT  # for good: its owner may write at any time
    return make_tensor(storage, layout)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of a DLPack capsule, or of any CPU or CUDA array with a `__dlpack__` method."""
    if type(ext_tensor).__name__ == "PyCapsule":
        capsule = ext_tensor
        if holds_cuda(capsule):
            return from_capsule(capsule)
        ext_tensor = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    if not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected an array with a __dlpack__ method, not {type(ext_tensor).__name__}")
    if hasattr(ext_tensor, "__dlpack_device__") and ext_tensor.__dlpack_device__()[0] == DEVICE_CODES["cuda"]:
        return from_capsule(ext_tensor.__dlpack__(stream=_LEGACY_STREAM))
    return from_numpy(np.from_dlpack(ext_tensor))
