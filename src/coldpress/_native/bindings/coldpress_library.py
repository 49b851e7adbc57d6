"""Runs a library that Coldpress exported. This file needs only NumPy, and may be copied into any program.

model = Library("model.so")
(logits,) = model.run(images)
"""

from __future__ import annotations

import _ctypes
import ctypes
import json
import mmap
import os
import re
import tempfile
import threading
import weakref
from typing import Any

import numpy as np

_DTYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip
_BAD_TYPE, _BAD_SHAPE, _BAD_INDEX, _BAD_WEIGHTS, _NO_MEMORY, _NOT_RESERVED = 2, 3, 4, 6, 7, 8


class LibraryError(RuntimeError):
    """`status` is the C interface's."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


_ERRORS = {
    status: type(f"Library{kind.__name__}", (LibraryError, kind), {})
    for status, kind in {
        _BAD_TYPE: TypeError,
        _BAD_SHAPE: ValueError,
        _BAD_INDEX: IndexError,
        _BAD_WEIGHTS: ValueError,
    }.items()
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 8),
        ("bytes", ctypes.c_int64),
        ("data", ctypes.c_void_p),
    )


def _prefix(path: str) -> str:
    """Of the library's functions. Anything that is not a whole library is refused, since loading that could crash."""
    with open(path, "rb") as file:
        head = file.read(64)
        if len(head) == 64 and head[:5] == b"\x7fELF\x02":
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                table, count = int.from_bytes(head[40:48], "little"), int.from_bytes(head[60:62], "little")
                if table + 64 * count > len(content):
                    raise _ERRORS[_BAD_WEIGHTS](f"{path} is truncated", _BAD_WEIGHTS)
                if found := re.search(rb"\0(\w+)_create_from_memory\0", content[: 1 << 16]):
                    return found[1].decode()
    raise _ERRORS[_BAD_WEIGHTS](f"{path} is not a shared library (.so) that Coldpress exported", _BAD_WEIGHTS)


def _opened(path: str) -> ctypes.CDLL:
    """Under a new name, since for one that it has seen the loader would give back the file that was there before."""
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(os.path.abspath(path), link := os.path.join(folder, "model.so"))
        try:
            return ctypes.CDLL(link)
        except OSError as error:
            cause = str(error).replace(f"{link}: ", "")
            raise LibraryError(f"{path} cannot be loaded here; it may be for another target ({cause})") from None


def _bfloat16_bits(value: Any) -> np.ndarray[Any, Any]:
    """Rounded to the nearest, for where NumPy has not been taught this type."""
    floats = np.asarray(value, np.float32, order="C")
    bits = floats.view(np.uint32).astype(np.int64)
    return np.asarray(np.where(np.isnan(floats), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16), np.uint16)


def _is_known(dtype: str) -> bool:
    return dtype in np.sctypeDict


def _copied(tensor: _Tensor, dtype: str) -> np.ndarray[Any, Any]:
    result = np.empty(tensor.shape[: tensor.rank], dtype if _is_known(dtype) else np.uint16)
    ctypes.memmove(result.ctypes.data, tensor.data, tensor.bytes)
    return result if _is_known(dtype) else np.asarray(result.astype(np.uint32) << np.uint32(16)).view(np.float32)


def _close(free: Any, model: ctypes.c_void_p, handle: int) -> None:
    if free(model) == 0:
        _ctypes.dlclose(handle)


class Library:
    """One instance. Calls from several threads take turns; make one for each thread to run them at once."""

    max_memory: int | None = None  # the most working memory that large inputs may have reserved, in bytes

    def __init__(self, path: Any, weights: Any = None, threads: int = 0) -> None:
        """`weights` is looked for beside the library, if it has a file of them. With `threads` 0, all are used."""
        path = os.fsdecode(path)
        prefix, library = _prefix(path), _opened(path)
        names = "interface_version", "description", "create", "reserve", "run", "last_error", "free"
        self._c = {name: library[f"{prefix}_{name}"] for name in names}
        self._c["description"].restype = self._c["last_error"].restype = ctypes.c_char_p
        if self._c["interface_version"]() != 1:
            raise LibraryError(f"{path} has a later interface than this file reads")
        self.description = json.loads(self._c["description"]())
        if weights is None and (name := self.description["weights"]["file"]):
            beside = f"{path}.weights", os.path.join(os.path.dirname(path), os.path.basename(name))
            weights = next(filter(os.path.exists, beside), beside[0])
        self._model, self._lock = ctypes.c_void_p(), threading.Lock()
        file, count = None if weights is None else os.fsencode(weights), min(max(int(threads), -1), 1 << 30)
        status = self._c["create"](ctypes.byref(self._model), file, count)
        self._closer = weakref.finalize(self, _close, self._c["free"], self._model, library._handle)
        self._check(status, f"{os.fsdecode(weights or path)}: ")

    def _check(self, status: int, start: str = "") -> None:
        if status:
            message = self._c["last_error"](self._model).decode(errors="replace")
            raise _ERRORS.get(status, LibraryError)(start + message, status)

    def _check_working_memory(self) -> None:
        needed = int(re.findall(rb"\d+", self._c["last_error"](self._model))[0])
        if self.max_memory is not None and needed > self.max_memory:
            message = f"these inputs need {needed:,} bytes of working memory, and the limit is {self.max_memory:,}"
            raise LibraryError(message, _NO_MEMORY)

    @staticmethod
    def _array(value: Any, wanted: dict[str, Any]) -> np.ndarray[Any, Any]:
        """Floats are converted to other floats, and integers to any type that holds them."""
        given = np.asarray(value)
        if given.dtype.name == wanted["dtype"] and given.dtype.isnative:
            return np.asarray(given, order="C")
        if not _is_known(wanted["dtype"]):
            return _bfloat16_bits(Library._array(given, {**wanted, "dtype": "float32"}))
        goal = np.dtype(wanted["dtype"])
        if given.dtype.kind in "biu" or (given.dtype.kind in "fV" and goal.kind in "fV") or not given.size:
            array = np.asarray(given, goal, order="C")
            if goal.kind in "fV" or np.array_equal(array, given):
                return array
        raise _ERRORS[_BAD_TYPE](f"the input {wanted['name']!r} must be of {goal}, not {given.dtype}", _BAD_TYPE)

    def run(self, *inputs: Any) -> list[np.ndarray[Any, Any]]:
        """The outputs, which belong to the caller. Unless ml_dtypes is imported, bfloat16 is given as float32."""
        wanted, given = self.description["inputs"], self.description["outputs"]
        if len(inputs) != len(wanted):
            names = [each["name"] for each in wanted]
            raise _ERRORS[_BAD_TYPE](f"the model takes the inputs {names}, but it was given {len(inputs)}")
        arrays = list(map(self._array, inputs, wanted))
        ins, outs = (_Tensor * len(wanted))(), (_Tensor * len(given))()
        for tensor, array, each in zip(ins, arrays, wanted):
            tensor.dtype, tensor.rank, tensor.bytes = _DTYPES[each["dtype"]], array.ndim, array.nbytes
            tensor.shape[: min(array.ndim, 8)], tensor.data = array.shape[:8], array.ctypes.data
        with self._lock:
            if not self._closer.alive:
                raise LibraryError("the library has been closed")
            status = self._c["run"](self._model, ins, len(ins), outs, len(outs))
            if status == _NOT_RESERVED:
                self._check_working_memory()
                status = self._c["reserve"](self._model, ins, len(ins))
                status = status or self._c["run"](self._model, ins, len(ins), outs, len(outs))
            self._check(status)
            return [_copied(out, each["dtype"]) for out, each in zip(outs, given)]

    def __call__(self, *inputs: Any) -> Any:
        """One array, or a tuple if the model has several outputs."""
        results = self.run(*inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def close(self) -> None:
        with self._lock:
            self._closer()

    def __enter__(self) -> Library:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
