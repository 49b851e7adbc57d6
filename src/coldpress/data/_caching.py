"""Keeping a pipeline's items, in memory or in a file.

The file is a line that names the format and its version, then frames, then an empty frame. A frame is its length
(8 bytes, little-endian), its CRC-32 (4 bytes) and its content. The first tells what the items were made from. Each
other is an item: a line of JSON, and then the bytes of the arrays that the JSON describes.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import io
import itertools
import json
import os
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from PIL import Image

from .._base.files import replacing
from .._core.interop import copy_of_array
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._formats.streams import bytes_left
from ._sources import Streams
from ._stage import Cursor, Failure, Run, Stage, State

_NAME, _VERSION = b"coldpress pipeline cache ", b"1\n"
_FRAME = struct.Struct("<QI")


def _described(value: Any, blobs: list[bytes]) -> Any:
    if isinstance(value, (np.ndarray, np.generic, Tensor)):
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if array.dtype.hasobject or array.dtype.names:
            raise TypeError(f"a cache file cannot hold an array of dtype {array.dtype}")
        blobs.append(array.tobytes())
        kind = "tensor" if isinstance(value, Tensor) else "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, array.dtype.name if array.dtype.kind == "V" else array.dtype.str, array.shape, len(blobs[-1])]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, bytes):
        blobs.append(value)
        return ["bytes", len(value)]
    if type(value) in (list, tuple):
        return [type(value).__name__, *(_described(each, blobs) for each in value)]
    if type(value) is dict:
        return ["dict", *(_described(pair, blobs) for pair in value.items())]
    if isinstance(value, PurePath):
        return ["path", str(value)]
    if isinstance(value, Image.Image) and value.mode not in ("P", "PA"):
        return ["picture", value.mode, value.size, _described(value.tobytes(), blobs)]
    if type(value) is Failure:
        return ["failure", str(value.error)]
    raise TypeError(
        f"a cache file cannot hold a {type(value).__name__}, only tensors, arrays, pictures without a palette, "
        "numbers, strings, bytes and paths, and lists, tuples and dicts of them"
    )


def _made(described: Any, read: Callable[[int], bytes]) -> Any:
    if not isinstance(described, list):
        return described
    match described:
        case ["tensor" | "array" | "scalar" as kind, dtype, shape, size]:
            array = np.frombuffer(read(size), dtype).reshape(shape)
            return copy_of_array(array) if kind == "tensor" else array.copy() if kind == "array" else array[()]
        case ["bytes", size]:
            return read(size)
        case ["list" | "tuple" | "dict" as kind, *parts]:
            return {"list": list, "tuple": tuple, "dict": dict}[kind]([_made(part, read) for part in parts])
        case ["path", text]:
            return Path(text)
        case ["picture", mode, size, content]:
            return Image.frombytes(mode, tuple(size), _made(content, read))
        case ["failure", message]:
            return Failure(InputError(message))
    raise ValueError("an item is of no known kind")


def _write_frame(file: IO[bytes], content: bytes) -> None:
    file.write(_FRAME.pack(len(content), zlib.crc32(content)))
    file.write(content)


def _frames(file: IO[bytes], wanted: Callable[[int], bool]) -> Iterator[bytes | None]:
    """Numbered from -1."""
    left = bytes_left(file)
    for number in itertools.count(-1):
        size, checksum = _FRAME.unpack(file.read(_FRAME.size))
        if (left := left - _FRAME.size - size) < 0:
            raise ValueError("it ends too soon")
        if not size:
            if left:
                raise ValueError("it goes on after its end")
            return
        if number >= 0 and not wanted(number):
            file.seek(size, os.SEEK_CUR)
            yield None
        elif zlib.crc32(content := file.read(size)) == checksum:
            yield content
        else:
            raise ValueError(f"item {number} fails its checksum")


def _stored(path: Path, wanted: Callable[[int], bool]) -> Generator[Any, None, None]:
    """What the items were made from, and then each of them."""
    with open(path, "rb") as file:
        if file.read(len(_NAME)) != _NAME:
            raise InputError(f"{path} exists and is not a pipeline's cache; choose another name")
        if file.readline(20) != _VERSION:
            raise InputError(f"the cache {path} was written by another version of Coldpress; delete it")
        try:
            frames = _frames(file, wanted)
            yield next(frames, None)
            for content in frames:
                item = io.BytesIO(content or b"null")
                yield _made(json.loads(item.readline()), item.read)
        except (ValueError, TypeError, struct.error, RecursionError) as error:
            raise InputError(f"the cache {path} is damaged ({error}); delete it") from None


class Cache(Streams):
    """A source of its own, which fills itself by one pass upstream. That pass is the same whenever it is made."""

    def __init__(self, source: Stage, seed: int, path: Path | None) -> None:
        self.source, self.source_seed, self.path = source, seed, path
        self.kept: list[Any] | None = None
        self.is_resumed = False
        name = ", ".join([*(stage.describe() for stage in source.chain()), "cache"])
        super().__init__(name, [self._read])

    def identity(self) -> str:
        return ", ".join([str(self.source_seed), *(stage.identity() for stage in self.source.chain())])

    def length(self) -> int | None:
        return self.source.length()

    def start(self, run: Run, state: State | None) -> Cursor:
        self.is_resumed = self.is_resumed or state is not None
        return super().start(run, state)

    def _read(self, wanted: Callable[[int], bool]) -> Generator[Any, None, None]:
        read = self._from_memory if self.path is None else self._from_file
        if self.is_resumed:  # several turns of a repeat may be wanted at once, and one filling must serve them all
            collections.deque(read(lambda _: False), 0)
            self.is_resumed = False
        yield from read(wanted)

    def _fresh(self) -> Generator[Any, None, None]:
        run = Run(self.source_seed, (0,))
        with contextlib.closing(run), contextlib.closing(self.source.start(run, None)) as cursor:
            for _, value in cursor.items:
                if type(value) is Failure and not value.may_skip:
                    raise value.error
                yield value

    def _from_memory(self, wanted: Callable[[int], bool]) -> Generator[Any, None, None]:
        if self.kept is not None:
            yield from self.kept
            return
        kept = []
        with contextlib.closing(self._fresh()) as values:
            for value in values:
                kept.append(value)
                yield value
        self.kept = kept

    def _from_file(self, wanted: Callable[[int], bool]) -> Generator[Any, None, None]:
        assert self.path is not None
        identity = hashlib.sha256(self.identity().encode(errors="replace")).hexdigest().encode()
        if self.path.exists() and self.path.stat().st_size:
            with contextlib.closing(_stored(self.path, wanted)) as stored:
                if next(stored) == identity:
                    yield from stored
                    return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as file, contextlib.closing(self._fresh()) as values:
            file.write(_NAME + _VERSION)
            _write_frame(file, identity)
            for value in values:
                blobs: list[bytes] = []
                _write_frame(file, b"".join([json.dumps(_described(value, blobs)).encode(), b"\n", *blobs]))
                yield value
            _write_frame(file, b"")
