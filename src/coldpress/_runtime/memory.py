"""Allocation, and the cache of large buffers: touching fresh pages costs more than most kernels."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from . import host, native

ALIGNMENT = 64
_TINY_BYTES = 256  # too few vectors for their alignment to matter
_SMALL_BYTES = 16 << 10
_HUGE_PAGE = 2 << 20
_TIDYING_SECONDS = 5
_free: dict[int, list[tuple[Any, int]]] = {}  # by size class, the class least recently used first
_cached_bytes, _tidied_at = 0, time.monotonic()
_owned_bytes = _most_in_use = 0  # of large buffers; the first counts those in the cache too


class OutOfMemoryError(RuntimeError):
    """A tensor, or the working memory of an op, could not be allocated."""


def cache_limit() -> int:
    """Tied to the most ever in use, or changing shapes would leave a working set in every size class."""
    return min(host.usable_memory() // 8, 4 << 30, 2 * _most_in_use + (32 << 20))


def cached_bytes() -> int:
    return _cached_bytes


class _Block:
    """Owns a large buffer, and gives it to the cache when dropped.

    The cache takes no lock, since a finaliser can run anywhere. A buffer enters and leaves by one atomic list call.
    """

    __slots__ = ("buffer", "size")

    def __init__(self, size: int, buffer: tuple[Any, int]) -> None:
        self.size, self.buffer = size, buffer

    def __del__(self) -> None:
        global _cached_bytes
        if _free is None:  # the interpreter is shutting down
            return
        buffers = _free[self.size] = _free.pop(self.size, [])
        buffers.append(self.buffer)
        _cached_bytes += self.size
        if _cached_bytes > _limit:
            trim(_limit)


_limit = 0


def trim(keep_bytes: int = 0) -> None:
    """Give cached buffers back to the system, those longest unused first."""
    global _cached_bytes, _owned_bytes
    before = total = sum(size * len(buffers) for size, buffers in list(_free.items()))
    for size in list(_free):
        if total <= keep_bytes:
            break
        total -= size * len(_free.pop(size, ()))
    _cached_bytes, _owned_bytes = total, _owned_bytes - (before - total)


def tidy_heap() -> None:
    """Compiling and new shapes leave holes in each thread's heap, whose pages would otherwise stay for good.

    Only new programs call it, so a steady loop never pays for it.
    """
    global _tidied_at
    if (now := time.monotonic()) - _tidied_at > _TIDYING_SECONDS:
        _tidied_at = now
        host.return_memory()


def allocate(size: int) -> tuple[Any, int]:
    """An owner that keeps the memory alive, and its address. The contents are arbitrary."""
    global _cached_bytes
    if size <= _TINY_BYTES:
        owner = bytearray(size or 1)
        return owner, native.address_of(owner)
    if size <= _SMALL_BYTES:
        owner = bytearray(size + ALIGNMENT)
        return owner, (native.address_of(owner) + ALIGNMENT - 1) & -ALIGNMENT
    step = 1 << size.bit_length() - 4  # eight classes for each doubling
    size = (size + step - 1) & -step
    try:
        buffer = _free[size].pop()
        _cached_bytes -= size
    except LookupError:
        buffer = _fresh(size)
    return _Block(size, buffer), buffer[1]


def allocate_arena(size: int) -> tuple[Any, int]:
    """Memory that its owner keeps from call to call, and that goes back to the system, not to the cache."""
    if size < _HUGE_PAGE:
        return allocate(size)
    trim()  # what a replay of the same work left there
    return _from_system(size)


def _fresh(size: int) -> tuple[Any, int]:
    global _limit, _owned_bytes, _most_in_use
    buffer = _from_system(size)
    _owned_bytes += size
    _most_in_use = max(_most_in_use, _owned_bytes - _cached_bytes)
    _limit = cache_limit()
    return buffer


def _from_system(size: int) -> tuple[Any, int]:
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else ALIGNMENT  # NumPy asks for huge pages, which must be aligned
    require_possible(size)
    for _ in range(2):
        try:
            array = np.empty(size + alignment, np.uint8)
            return array, (array.ctypes.data + alignment - 1) & -alignment
        except MemoryError:
            trim()
    raise _shortage(size)


def require_possible(size: int) -> None:
    """The system would promise more than it has, and kill the process when the pages are touched."""
    if size > _HUGE_PAGE and size - size // 9 > host.usable_memory():
        raise _shortage(size)


def _shortage(size: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"can't allocate memory: about {size / 2**30:,.1f} GiB was asked for, "
        f"and this process may use {host.usable_memory() / 2**30:,.1f} GiB"
    )
