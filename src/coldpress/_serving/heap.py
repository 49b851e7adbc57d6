"""Having glibc give freed memory back to the system. With another C library, these do nothing."""

from __future__ import annotations

import ctypes
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """A thread's own heap keeps up to 64 MB at its top, even when it is trimmed. Call this before any thread starts."""
    if _LIBC is not None:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def return_memory() -> None:
    if _LIBC is not None:
        _LIBC.malloc_trim(0)
