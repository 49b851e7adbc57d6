"""Memory shared with NumPy."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import CPU, defaults
from .._base.layout import packed, strided
from .storage import BORROWED, EXPORT, READ_ONLY, Storage, finish_pending_reads
from .tensor import Tensor, make_tensor, uninitialised
from .transfers import copy_on, transferred


class _Loan:
    """The base of a NumPy array over a tensor's memory. It keeps the storage alive."""

    def __init__(self, tensor: Tensor, writable: bool) -> None:
        self.storage, layout = tensor._storage, tensor._layout
        self.storage.settle()
        self.__array_interface__ = {
            "version": 3,
            "data": (self.storage.address + tensor._offset, not writable or bool(self.storage.outside & READ_ONLY)),
            "typestr": "<u2" if layout.dtype is dtypes.bfloat16 else dtypes.to_numpy(layout.dtype).str,
            "shape": tuple(layout.shape),
            "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
        }

    def array(self, dtype: dtypes.DType) -> np.ndarray[Any, Any]:
        array = np.asarray(self)
        return array.view(dtypes.to_numpy(dtype)) if dtype is dtypes.bfloat16 else array


class _Export(_Loan):
    def __init__(self, tensor: Tensor) -> None:
        self.storage = tensor._storage
        self.storage.outside += EXPORT
        finish_pending_reads(self.storage)
        super().__init__(tensor, writable=True)

    def __del__(self) -> None:
        self.storage.outside -= EXPORT
        self.storage.writes += 1  # for all that we know


def peek(tensor: Tensor) -> np.ndarray[Any, Any]:
    """A read-only array for looking at the values now. It must not be kept."""
    on_host = tensor if tensor._layout.device is CPU else copy_on(CPU, tensor)
    return _Loan(on_host, writable=False).array(tensor._layout.dtype)


_C_TYPES: dict[Any, Any] = {
    dtypes.float32: ctypes.c_float,
    dtypes.float64: ctypes.c_double,
    dtypes.int64: ctypes.c_int64,
}


def only_element(tensor: Tensor) -> Any:
    """`peek(tensor).item()`, without making an array in the common cases."""
    kind = _C_TYPES.get(tensor._layout.dtype)
    if kind is None or tensor._layout.device is not CPU:
        return peek(tensor).item()
    tensor._storage.settle()
    return kind.from_address(tensor._storage.address + tensor._offset).value


def export(tensor: Tensor) -> np.ndarray[Any, Any]:
    """An array that shares the tensor's memory."""
    if tensor._layout.device is not CPU:
        raise TypeError(
            f"can't convert {tensor.device} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return exported_without_check(tensor)


def exported_without_check(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Of a GPU's tensor, the array must never be read."""
    return _Export(tensor).array(tensor._layout.dtype)


def copy_of_array(array: np.ndarray[Any, Any], dtype: dtypes.DType | None = None) -> Tensor:
    dtype = dtype or dtypes.from_numpy(array.dtype)
    tensor = uninitialised(packed(dtype, array.shape))
    with np.errstate(all="ignore"):
        np.copyto(_Loan(tensor, writable=True).array(dtype), array, casting="unsafe")
    return tensor


def on_default_device(array: np.ndarray[Any, Any]) -> Tensor:
    tensor = copy_of_array(array)
    return tensor if defaults.device is CPU else transferred(tensor, defaults.device)


def from_numpy(array: np.ndarray[Any, Any], /) -> Tensor:
    """A tensor that shares the array's memory. If the array is read-only, so is the tensor."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray, not {type(array).__name__}")
    dtype = dtypes.from_numpy(array.dtype)
    if not array.dtype.isnative:
        raise ValueError(f"from_numpy: the byte order of {array.dtype} is not this machine's; convert it with astype")
    if any((stride < 0 or stride % dtype.itemsize) and size > 1 for size, stride in zip(array.shape, array.strides)):
        raise ValueError(
            f"from_numpy: strides {array.strides} are negative or not whole elements, "
            "which tensors do not support; use array.copy()"
        )
    layout = strided(dtype, array.shape, [abs(stride) // dtype.itemsize for stride in array.strides])
    if not array.size:
        return uninitialised(layout.packed())
    storage = Storage(layout.span_bytes, array, array.__array_interface__["data"][0])
    storage.outside = BORROWED if array.flags.writeable else BORROWED | READ_ONLY
    return make_tensor(storage, layout)
