"""Writing a file so that a reader sees the old content or the new, never a part."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
            temporary.chmod(final.stat().st_mode & 0o7777)
        os.replace(temporary, final)
    except OSError as error:
        is_full = error.filename is None and error.errno in _NO_ROOM  # a failed write names no file
        if is_full or error.filename == os.fspath(temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: str | os.PathLike[str], data: bytes, *, durable: bool = True) -> None:
    try:
        with replacing(path, durable=durable) as file:
            file.write(data)
    except OSError as error:  # a full disk names no file
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
