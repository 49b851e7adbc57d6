"""Memory as a kernel sees it: pointers and shaped buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, bool_, int64, uint8, uint16
from .._base.sizes import round_up
from . import control, ir
from .values import Complex, Value, as_value, constant, from_half_bits, minimum, splat, to_half_bits
from .vectors import extract, from_lanes


def is_constant(item: Any, number: int) -> bool:
    return type(item) is int and item == number


class Pointer:
    """The address of an element. Adding to it counts in elements."""

    __slots__ = ("address", "dtype")

    def __init__(self, address: ir.Operand, dtype: DType) -> None:
        self.address, self.dtype = address, dtype

    def __add__(self, count: Any) -> Pointer:
        if is_constant(count, 0):
            return self
        operands = (self.address, as_value(count).to(int64))
        return Pointer(ir.emit("offset", operands, ir.Operand(None), self.dtype.itemsize), self.dtype)

    def __getitem__(self, index: Any) -> Value:
        """One element, or one for each lane of a vector `index`."""
        if self.dtype.is_complex:
            return Complex(*[part[index * 2] for part in self._parts()])
        if isinstance(index, Value) and index.lanes > 1:
            return self._decoded(from_lanes([(self + extract(index, lane))._read(1) for lane in range(index.lanes)]))
        return (self + index).load()

    def __setitem__(self, index: Any, value: Any) -> None:
        (self + index).store(value)

    def load(self, lanes: int = 1, *, count: Any = None, stride: Any = 1) -> Value:
        """`lanes` elements, `stride` apart. Only the first `count` (at least one) are read; the rest are arbitrary."""
        if self.dtype.is_complex:
            return Complex(*[part.load(lanes, count=count, stride=stride * 2) for part in self._parts()])
        if lanes == 1 or is_constant(stride, 0):
            return splat(self._decoded(self._read(1)), lanes)
        if is_constant(stride, 1):
            return self._decoded(self._read(lanes, count))
        places = [lane if count is None else minimum(lane, count - 1) for lane in range(lanes)]
        return self._decoded(from_lanes([(self + place * stride)._read(1) for place in places]))

    def store(self, value: Any, *, count: Any = None, stride: Any = 1) -> None:
        """Write a value's lanes, `stride` apart, converting to the element type. Only the first `count` are written."""
        value = as_value(value, self.dtype).to(dtypes.arithmetic_type(self.dtype))
        if isinstance(value, Complex):
            for part, component in zip(self._parts(), (value.real, value.imag)):
                part.store(component, count=count, stride=stride * 2)
            return
        value = to_half_bits(value, self.dtype) if dtypes.is_half(self.dtype) else value.to(self._stored_type)
        if value.lanes == 1 or is_constant(stride, 1):
            ir.emit("store", (self.address, _count(count, value.lanes), value))
            return
        for lane in range(value.lanes):
            with control.when(count is None or lane < count):
                ir.emit("store", ((self + lane * stride).address, None, extract(value, lane)))

    def if_else(self, condition: Any, other: Pointer) -> Pointer:
        """This address if the scalar `condition` holds, and `other` if not."""
        if not isinstance(condition, Value):
            return self if condition else other
        return Pointer(ir.emit("choose", (condition, self.address, other.address), ir.Operand(None)), self.dtype)

    def prefetch(self) -> None:
        """Start fetching this cache line. The address may be out of bounds."""
        ir.emit("prefetch", (self.address,))

    def _parts(self) -> tuple[Pointer, Pointer]:
        real = Pointer(self.address, self.dtype.to_real())
        return real, real + 1

    @property
    def _stored_type(self) -> DType:
        return uint8 if self.dtype is bool_ else uint16 if dtypes.is_half(self.dtype) else self.dtype

    def _read(self, lanes: int, count: Any = None) -> Value:
        return ir.emit("load", (self.address, _count(count, lanes)), Value(self._stored_type, lanes))

    def _decoded(self, stored: Value) -> Value:
        return from_half_bits(stored, self.dtype) if dtypes.is_half(self.dtype) else stored.to(self.dtype)


def _count(count: Any, lanes: int) -> Value | None:
    return None if count is None or lanes == 1 or (type(count) is int and count >= lanes) else as_value(count)


class Buffer:
    """A shaped argument. Each size and stride is a Python integer if it is fixed, and otherwise a value."""

    __slots__ = ("dtype", "shape", "start", "strides")

    def __init__(self, start: Pointer, shape: Sequence[Any], strides: Sequence[Any]) -> None:
        self.start, self.dtype, self.shape, self.strides = start, start.dtype, tuple(shape), tuple(strides)

    def at(self, *index: Any) -> Pointer:
        """The address of an element. Missing trailing indices are zero."""
        return self.start + dot(index, self.strides)

    def __getitem__(self, index: Any) -> Value:
        return self.at(*(index if isinstance(index, tuple) else (index,))).load()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.at(*(index if isinstance(index, tuple) else (index,))).store(value)


def dot(index: Sequence[Any], strides: Sequence[Any]) -> Any:
    """The offset of `index`."""
    terms = [i * stride for i, stride in zip(index, strides) if not is_constant(i, 0) and not is_constant(stride, 0)]
    return sum(terms[1:], terms[0]) if terms else 0


def scratch(dtype: DType, count: int) -> Pointer:
    """Room for `count` elements that belong to the running thread, with arbitrary contents."""
    function = ir.current()
    start, size = function.scratch_bytes, count * dtype.itemsize
    function.scratch_bytes += round_up(size, 64)
    return Pointer(ir.emit("scratch", (), ir.Operand(None), (start, size)), dtype)


def table(numbers: Sequence[Any], dtype: DType) -> Pointer:
    """Constants kept with the kernel's code."""
    return Pointer(ir.emit("table", (), ir.Operand(None), constant(tuple(numbers), dtype, len(numbers))), dtype)
