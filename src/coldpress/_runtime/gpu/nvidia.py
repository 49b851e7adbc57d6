"""NVIDIA's libraries that have no bindings of their own here. Tests hold each table to the library's header."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from ..memory import OutOfMemoryError

# A prototype has a letter for each parameter. An enumeration is an int, and a handle is a pointer.
C_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_int64, "z": ctypes.c_size_t}


class LibraryError(RuntimeError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Library:
    """Its attributes are its functions, which raise if they fail."""

    def __init__(self, name: str, prototypes: dict[str, Any], explainer: str, shortage: int | None = None) -> None:
        """`explainer` turns a status into text, and `shortage` is the status for a lack of memory."""
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
        self._explain, self._shortage = getattr(self._library, explainer), shortage
        self._explain.restype, self._explain.argtypes = ctypes.c_char_p, [ctypes.c_int]
        for function, parameters in prototypes.items():
            setattr(self, function, self._checked(function, [C_TYPES.get(each, each) for each in parameters]))

    def _checked(self, name: str, parameters: list[Any]) -> Callable[..., None]:
        function = getattr(self._library, name)
        function.argtypes = parameters

        def call(*arguments: Any) -> None:
            if status := function(*arguments):
                message = f"{name} failed with {self._explain(status).decode()}"
                raise OutOfMemoryError(message) if status == self._shortage else LibraryError(message, status)

        return call

    def version(self, function: str) -> int:
        return getattr(self._library, function)()

    def __getattr__(self, name: str) -> Callable[..., None]:
        raise AttributeError(name)


def created(create: Callable[..., None], *arguments: Any) -> Any:
    """The handle that `create` writes to its last parameter."""
    handle = ctypes.c_void_p()
    create(*arguments, ctypes.byref(handle))
    return handle.value
