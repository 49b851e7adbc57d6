"""The cache's folder, locks, and files that processes share as memory."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import hashlib
import io
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._base import settings
from .machine import symbol_address

_WORD = ctypes.c_ssize_t
_map = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, ctypes.c_int, ctypes.c_int, ctypes.c_int, _WORD)
_unmap = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, _WORD)


def cache_folder() -> Path:
    if chosen := settings.cache_dir():
        return Path(os.path.expanduser(chosen))
    if sys.platform == "darwin":
        return Path(os.path.expanduser("~/Library/Caches/coldpress"))
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local"), "coldpress", "Cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "coldpress")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Lock a folder until the block or the process ends. Gives False if another process has it."""
    with contextlib.ExitStack() as stack:
        try:
            if sys.platform == "win32":  # a folder cannot be locked, so a file among the temporary ones stands for it
                import msvcrt
                import tempfile

                name = hashlib.blake2b(os.fsencode(os.path.normcase(folder.resolve())), digest_size=16).hexdigest()
                path = Path(tempfile.gettempdir(), f"coldpress-{name}.lock")
                stack.callback(os.close, handle := os.open(path, os.O_CREAT | os.O_RDWR | os.O_TEMPORARY))
                msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except OSError as error:  # any other is a file system without locks
            is_ours = error.errno not in (errno.EAGAIN, errno.EACCES)
        yield is_ours


def anonymous_file() -> Any:
    """A file without a name, in memory where the system allows that. It goes when its last descriptor is closed."""
    if hasattr(os, "memfd_create"):
        return io.FileIO(os.memfd_create("coldpress"), "r+")
    import tempfile

    return tempfile.TemporaryFile(buffering=0)


def map_shared(file: Any, size: int) -> tuple[int, Callable[[], object]]:
    """Where the file now is in memory, and a function that unmaps it."""
    if sys.platform == "win32":
        mapped = mmap.mmap(file.fileno(), size)
        return ctypes.addressof(ctypes.c_char.from_buffer(mapped)), mapped.close
    # Python's `mmap` would hold a second descriptor, and a model has hundreds of tensors.
    address = _map(symbol_address("mmap"))(0, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    unmap = _unmap(symbol_address("munmap"))
    return address, lambda: unmap(address, size)


def sendable_file(file: Any) -> Any:
    """What `multiprocessing` can pickle, for `received_file` in another process."""
    from multiprocessing import reduction

    if sys.platform == "win32":
        import _winapi
        import msvcrt

        return reduction.DupHandle(msvcrt.get_osfhandle(file.fileno()), _winapi.GENERIC_READ | _winapi.GENERIC_WRITE)
    return reduction.DupFd(file.fileno())


def received_file(sent: Any) -> io.FileIO:
    if sys.platform == "win32":
        import msvcrt

        return io.FileIO(msvcrt.open_osfhandle(sent.detach(), os.O_RDWR), "r+")
    return io.FileIO(sent.detach(), "r+")
