"""Tensors out of a file's bytes. A declared size is checked against what is there before anything is allocated."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._formats.errors import InputError
from .graph import Array
from .limits import MAX_FILLED_BYTES, MAX_RANK, within

_MAX_ELEMENTS = 1 << 48


def checked_shape(name: str, sizes: Iterable[Any]) -> tuple[int, ...]:
    shape = tuple(map(operator.index, sizes))
    within(len(shape), MAX_RANK, f"the number of dimensions of {name!r}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise InputError(f"{name!r} is declared with the impossible shape {shape}")
    return shape


def from_bytes(name: str, data: Any, dtype: Any, sizes: Iterable[Any]) -> Array:
    """A read-only view of `data`, which must be exactly as long as the shape needs."""
    shape, kind = checked_shape(name, sizes), np.dtype(dtype)
    if (needed := math.prod(shape) * kind.itemsize) != len(data):
        raise InputError(
            f"{name!r} is declared as {kind.name} {shape}, which is {needed:,} bytes, but it has {len(data):,}; "
            "the file is truncated or damaged"
        )
    array = np.frombuffer(data, kind).reshape(shape)
    return array.view(np.uint8) != 0 if kind.kind == "b" else array


def from_numbers(name: str, numbers: Sequence[Any], dtype: Any, sizes: Iterable[Any]) -> Array:
    """From a list, or a repeated field of protobuf."""
    shape = checked_shape(name, sizes)
    if math.prod(shape) != len(numbers):
        raise InputError(f"{name!r} is declared with the shape {shape}, but it has {len(numbers):,} values")
    return np.asarray(numbers).astype(dtype, copy=False).reshape(shape)


def filled(name: str, value: Any, dtype: Any, sizes: Iterable[Any]) -> Array:
    """One value, repeated without taking memory yet."""
    shape, kind = checked_shape(name, sizes), np.dtype(dtype)
    within(math.prod(shape) * kind.itemsize, MAX_FILLED_BYTES, f"the size in bytes of {name!r}")
    return np.broadcast_to(np.asarray(value).astype(kind), shape)


class Cursor:
    """Reads a binary file from front to back, little-endian."""

    def __init__(self, data: Any, position: int = 0) -> None:
        self.data, self.position = memoryview(data), position

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= self.left:
            raise InputError(f"it is truncated or damaged: {count:,} bytes should follow, but only {self.left:,} do")
        self.position += count
        return self.data[self.position - count : self.position]

    def integer(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def array(self, name: str, dtype: Any, sizes: Iterable[Any]) -> Array:
        shape = checked_shape(name, sizes)
        return from_bytes(name, self.take(math.prod(shape) * np.dtype(dtype).itemsize), dtype, shape)
