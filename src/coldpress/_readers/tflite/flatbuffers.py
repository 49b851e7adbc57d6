"""FlatBuffers and FlexBuffers, with every offset checked. Their own library for Python checks none."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..arrays import Cursor
from ..graph import Array
from ..limits import MAX_NESTING, within


def _number(data: Any, position: int, code: str) -> Any:
    if not 0 <= position <= len(data) - struct.calcsize(code):
        raise InputError(f"it is truncated or damaged: it refers to byte {position:,} of {len(data):,}")
    return struct.unpack_from(f"<{code}", data, position)[0]


class Table:
    """Its fields are known by their place in the schema. One that is absent has a default, or is empty."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data, self.position = data, pointer + _number(data, pointer, "I")
        self._directory = self.position - _number(data, self.position, "i")
        self._fields = _number(data, self._directory, "H") // 2 - 2

    def _place(self, field: int) -> int:
        offset = _number(self.data, self._directory + 4 + 2 * field, "H") if field < self._fields else 0
        return offset and self.position + offset

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        """`code` is that of the `struct` module."""
        place = self._place(field)
        return _number(self.data, place, code) if place else default

    def table(self, field: int) -> Table | None:
        place = self._place(field)
        return Table(self.data, place) if place else None

    def _items(self, field: int, size: int) -> tuple[int, memoryview]:
        if not (place := self._place(field)):
            return 0, memoryview(b"")
        start = place + _number(self.data, place, "I")
        return start + 4, Cursor(self.data, start + 4).take(_number(self.data, start, "I") * size)

    def bytes(self, field: int) -> memoryview:
        return self._items(field, 1)[1]

    def text(self, field: int) -> str:
        return str(self.bytes(field)[:4096], "utf-8", "replace")

    def vector(self, field: int, dtype: Any = np.int32) -> Array:
        return np.frombuffer(self._items(field, np.dtype(dtype).itemsize)[1], dtype)

    def tables(self, field: int) -> list[Table]:
        start, pointers = self._items(field, 4)
        return [Table(self.data, start + offset) for offset in range(0, len(pointers), 4)]


_INTEGER, _UNSIGNED, _FLOAT, _KEY, _STRING, _MAP, _VECTOR, _BOOL = 1, 2, 3, 4, 5, 9, 10, 26
_TYPED_VECTORS = {11: _INTEGER, 12: _UNSIGNED, 13: _FLOAT, 14: _KEY, 36: _BOOL}


class _Flexible:
    def __init__(self, data: bytes) -> None:
        self.data, self.count = data, 0

    def unsigned(self, position: int, width: int) -> int:
        return _number(self.data, position, {1: "B", 2: "H", 4: "I", 8: "Q"}[width])

    def value(self, position: int, width: int, tag: int, depth: int = 0) -> Any:
        """What is held in, or pointed to by, `width` bytes. `tag` has its kind, and the width of its own items."""
        kind, inner = tag >> 2, 1 << (tag & 3)
        self.count = within(self.count + 1, len(self.data), "the number of values in an operator's options")
        within(depth, MAX_NESTING, "the nesting of an operator's options")
        if kind in (_INTEGER, _FLOAT):
            return _number(
                self.data, position, ({4: "f", 8: "d"} if kind == _FLOAT else dict(zip((1, 2, 4, 8), "bhiq")))[width]
            )
        stored = self.unsigned(position, width)
        if kind in (0, _UNSIGNED, _BOOL):
            return stored if kind == _UNSIGNED else bool(stored) if kind else None
        start = position - stored
        if kind == _KEY:
            return self.data[start : start + 256].partition(b"\0")[0].decode(errors="replace")
        count = within(self.unsigned(start - inner, inner), len(self.data), "a length in an operator's options")
        if kind == _STRING:
            return Cursor(self.data, start).take(count)
        if kind in (_MAP, _VECTOR):
            tags = list(Cursor(self.data, start + count * inner).take(count))
        else:
            tags = [_TYPED_VECTORS[kind] << 2] * count
        items = [self.value(start + index * inner, inner, each, depth + 1) for index, each in enumerate(tags)]
        if kind != _MAP:
            return items
        keys = self.value(start - 3 * inner, inner, 14 << 2 | self.unsigned(start - 2 * inner, inner).bit_length() - 1)
        return dict(zip(keys, items))


def flexible(data: bytes) -> Any:
    """The value in a FlexBuffer. A string is left as bytes, since some hold a protobuf message."""
    return _Flexible(data).value(len(data) - 2 - data[-1], data[-1], data[-2])
