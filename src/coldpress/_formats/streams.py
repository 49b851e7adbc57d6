"""Moving large amounts of data between files and storages, without a second copy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from .._core.storage import Storage

_CHUNK = 4 << 20


class _Memory:
    def __init__(self, storage: Storage) -> None:
        storage.settle()
        self.storage = storage
        self.__array_interface__ = {
            "version": 3, "data": (storage.address, False), "typestr": "|u1", "shape": (storage.size,),
        }  # fmt: skip


def bytes_of(storage: Storage) -> memoryview:
    """The storage's memory, which this keeps alive. Records do not know of it, so only new storages may be written."""
    return np.asarray(_Memory(storage)).data


def storage_of(memory: Any) -> Storage:
    """The inverse of `bytes_of`."""
    return memory.obj.base.storage


def chunks(memory: memoryview) -> Iterator[memoryview]:
    return (memory[start : start + _CHUNK] for start in range(0, len(memory), _CHUNK))


def read_into(file: Any, memory: memoryview) -> None:
    """Fill `memory`, or raise EOFError."""
    filled = 0
    while filled < len(memory):
        count = file.readinto(memory[filled : filled + _CHUNK])
        if not count:
            raise EOFError(f"{len(memory) - filled:,} bytes are missing")
        filled += count


def bytes_left(file: IO[bytes]) -> int:
    position = file.tell()
    file.seek(0, os.SEEK_END)
    end = file.tell()
    file.seek(position)
    return end - position


def most_when_expanded(size: int, allowance: int = 64 << 20) -> int:
    """The bytes that `size` of a compressed model may hold. Descriptions shrink tenfold, but a bomb a thousandfold."""
    return allowance + 30 * size
