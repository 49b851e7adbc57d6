"""Having glibc give freed memory back to the system. With another C library, these do nothing."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

_M_ARENA_MAX = -8


@functools.cache
def _glibc() -> Any:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "gnu_get_libc_version") else None


def use_one_heap() -> None:
    """A thread's own heap keeps up to 64 MB at its top, even when it is trimmed. Call this before any thread starts."""
    if _glibc() is not None:
        _glibc().mallopt(_M_ARENA_MAX, 1)


def return_memory() -> None:
    if _glibc() is not None:
        _glibc().malloc_trim(0)
