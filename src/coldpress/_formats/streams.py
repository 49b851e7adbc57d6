"""Moving large amounts of data between files and storages, without a second copy."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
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


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block succeeds. A device or a pipe is simply written to.

    `durable` also survives a power cut, at the cost of waiting for the disk.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(final, temporary)
        os.replace(temporary, final)
    except OSError as error:
        if error.filename == os.fspath(temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
