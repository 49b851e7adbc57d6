"""IDX files, the format of MNIST: two zero bytes, a type code, a rank, big-endian sizes, and then the values."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._runtime import host
from .errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 4 << 20


def read_idx(path: Path) -> np.ndarray[Any, Any]:
    """The content, not the name, says whether the file is gzipped: browsers unpack a download and keep its name."""
    try:
        with open(path, "rb") as file:
            zipped = file.peek(2)[:2] == _GZIP_MAGIC
            return _parse(path, gzip.GzipFile(fileobj=file) if zipped else file)
    except EOFError:
        raise InputError(f"{path} is truncated: its gzip stream ends early. Download it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None


def _parse(path: Path, file: IO[bytes] | gzip.GzipFile) -> np.ndarray[Any, Any]:
    magic = file.read(4)
    if len(magic) < 4:
        raise InputError(f"{path} is truncated: it has only {len(magic)} bytes")
    if magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 8:
        what = "has been gzipped twice" if magic.startswith(_GZIP_MAGIC) else f"starts with the bytes {magic.hex(' ')}"
        raise InputError(f"{path} is not an IDX file: it {what}")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{path} is truncated: it ends within its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
    expected, described = math.prod(shape) * dtype.itemsize, "x".join(map(str, shape))
    if expected > host.usable_memory() // 2:
        raise InputError(
            f"{path} is damaged or too large: its header promises {described} values, over half the memory"
        )
    data = bytearray()  # grown as it is read, so that a header that lies costs nothing
    while len(data) < expected and (chunk := file.read(min(_CHUNK, expected - len(data)))):
        data += chunk
    if len(data) < expected:
        raise InputError(
            f"{path} is truncated: its header promises {described} values ({expected:,} bytes), "
            f"but it holds {len(data):,} bytes"
        )
    if file.read(1):
        raise InputError(f"{path} holds more than the {described} values that its header promises")
    if not expected:
        raise InputError(f"{path} holds no values: its header gives the shape {described}")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
