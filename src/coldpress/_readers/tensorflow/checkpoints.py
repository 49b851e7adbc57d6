"""Tensor bundles: an index from names to places, and the data files that it points into.

The index is a LevelDB table. Its last 48 bytes locate a block that lists the other blocks. A block is a run of entries,
each sharing the start of its key with the one before, and then offsets for searching, which we do not need.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._formats.errors import InputError
from .. import arrays
from ..arrays import Cursor
from ..files import Source
from ..graph import Array
from ..limits import within
from .messages import SCHEMA, dtype_of, sizes_of

_FOOTER, _MAGIC = 48, (0xDB4775248B80FB57).to_bytes(8, "little")
_MAX_KEY = 4096


def _number(cursor: Cursor) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = cursor.integer(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise InputError("its checkpoint's index is damaged")


def _block(data: bytes, handle: Cursor) -> memoryview:
    cursor = Cursor(data, _number(handle))
    block = cursor.take(_number(handle))
    if cursor.integer(1):
        raise InputError("its checkpoint's index is compressed, which is not supported")
    return block


def _entries(block: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    cursor, key = Cursor(block[: max(len(block) - 4 - 4 * int.from_bytes(block[-4:], "little"), 0)]), b""
    while cursor.left:
        shared, own, size = _number(cursor), _number(cursor), _number(cursor)
        within(shared + own, _MAX_KEY, "the length of a variable's name")
        key = key[:shared] + bytes(cursor.take(own))
        yield key, cursor.take(size)


class Checkpoint:
    def __init__(self, index: Source) -> None:
        data = index.data
        if len(data) < _FOOTER or not data.endswith(_MAGIC):
            raise InputError(f"{index} is truncated, or is not the .index file of a TensorFlow checkpoint")
        footer = Cursor(data[-_FOOTER:])
        _block(data, footer)
        self.index, self.entries, left = index, {}, len(data)
        for _, handle in _entries(_block(data, footer)):
            block = _block(data, Cursor(handle))
            if (left := left - len(block)) < 0:
                raise InputError(f"{index} is damaged: its blocks overlap")
            self.entries.update({key.decode(errors="replace"): value for key, value in _entries(block)})
        self.header = SCHEMA.binary("BundleHeader", self.entries.pop(""))
        self._taken: dict[Any, int] = {}

    def read(self, key: str) -> Array:
        entry, data = self._stored(key)
        return arrays.from_bytes(key, data, dtype_of(entry.dtype), sizes_of(entry.shape) or ())

    def objects(self) -> memoryview:
        """The message that lists the saved objects. It is one string: a length, a checksum, and the bytes."""
        cursor = Cursor(self._stored("_CHECKPOINTABLE_OBJECT_GRAPH")[1])
        return cursor.take(_number(cursor) + 4)[4:]

    def _stored(self, key: str) -> tuple[Any, bytes]:
        entry = SCHEMA.binary("BundleEntry", self.entries[key])
        if entry.slices or self.header.endianness:
            raise InputError(
                f"the variable {key!r} is {'partitioned' if entry.slices else 'big-endian'}, which is not supported"
            )
        path = self.index.path.with_suffix(f".data-{entry.shard_id:05}-of-{self.header.num_shards:05}")
        if len(Source(path).head) < min(entry.size, 1) or min(entry.offset, entry.size) < 0:
            raise InputError(f"{path} is empty, or its index is damaged")
        # Entries that overlap would let a small file ask for any amount of memory.
        self._taken[path] = self._taken.get(path, 0) + entry.size
        if (needed := max(entry.offset + entry.size, self._taken[path])) > (size := path.stat().st_size):
            raise InputError(f"{path} is truncated: it has {size:,} bytes, but its index needs at least {needed:,}")
        with path.open("rb") as file:
            file.seek(entry.offset)
            return entry, file.read(entry.size)
