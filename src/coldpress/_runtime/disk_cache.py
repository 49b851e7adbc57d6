"""Machine code kept between processes. Any trouble with the disk costs only a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from pathlib import Path

from .._base.files import write_atomically
from . import host

MAX_BYTES = 256 << 20
_HEADER = b"coldpress code 1\n"
_PRUNE_EVERY = 256  # writes; a process also prunes at its first
_writes = 0


@functools.cache
def source_digest() -> str:
    """A digest of the source that shapes machine code, so that a hit needs no IR to be trusted."""
    package, digest = Path(__file__).parents[1], hashlib.blake2b()
    for folder in ("_base", "_kernel", "_runtime", "_loops", "_core", "_ops", "_backends", "_compiler"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _path(key: str) -> Path:
    return host.cache_folder() / "code" / f"{hashlib.blake2b(key.encode(), digest_size=20).hexdigest()}.bin"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + payload, digest_size=16).digest()


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[len(_HEADER) + 16 :]
    if not data.startswith(_HEADER + _checksum(key, payload)):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as used
    return payload


def write(key: str, payload: bytes) -> None:
    global _writes
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, _HEADER + _checksum(key, payload) + payload, durable=False)
        if _writes % _PRUNE_EVERY == 0:
            prune(path.parent)
        _writes += 1


def prune(folder: Path) -> None:
    """Remove the entries longest unused until the rest fit, and what killed writers left."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            status = entry.stat()
            if entry.name.endswith(".bin"):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif entry.name.endswith(".tmp") and status.st_mtime < time.time() - 3600:
                os.unlink(entry.path)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)
