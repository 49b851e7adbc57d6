"""Scalar and vector values, and their arithmetic.

A Python number takes the type of the value that it meets, and a scalar stretches to a vector. Nothing else converts
unasked. Integer `//` and `%` truncate toward zero, so for sizes they agree with Python's.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, int64, uint16, uint32
from . import ir

_BOOLEAN_FORMS = {"add": "or", "mul": "and"}


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        if not isinstance(other, (Value, int, float)) or (isinstance(other, Complex) and not reflected):
            return NotImplemented
        a, b = alike(other, self) if reflected else alike(self, other)
        actual = _BOOLEAN_FORMS.get(name, name) if a.dtype is bool_ else name
        return ir.emit(actual, (a, b), Value(a.dtype, a.lanes))

    return method


def _comparison(name: str) -> Any:
    def method(self: Value, other: Any) -> Value:
        a, b = alike(self, other)
        return ir.emit(name, (a, b), Value(bool_, a.lanes))

    return method


class Value(ir.Operand):
    """A number, or a vector of numbers, that exists when the kernel runs."""

    __slots__ = ()
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__ = _operator("shr")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return _unary("neg", self) if self.dtype.is_floating_point else 0 - self

    def __abs__(self) -> Value:
        if self.dtype.is_floating_point:
            return _unary("abs", self)
        return where(self < 0, -self, self) if self.dtype.is_signed else self

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known until it runs; use kl.where or kl.when instead of `if`")

    def to(self, dtype: DType) -> Value:
        """This value converted. Half precision is rounded, and then held as float32."""
        if dtypes.is_half(dtype):
            return from_half_bits(to_half_bits(self.to(float32), dtype), dtype)
        if dtype is self.dtype:
            return self
        if dtype is bool_:
            return self != 0
        if dtype.is_complex:
            return Complex(self.to(dtype.to_real()), 0)
        if self.dtype.is_floating_point and not dtype.is_floating_point and dtype.itemsize < 4:
            return self.to(int32).to(dtype)  # wraps round, as PyTorch does
        return ir.emit("convert", (self,), Value(dtype, self.lanes))

    def bitcast(self, dtype: DType) -> Value:
        if dtype.itemsize != self.dtype.itemsize:
            raise TypeError(f"cannot reinterpret {self.dtype} as {dtype}, which has another size")
        return self if dtype is self.dtype else ir.emit("bitcast", (self,), Value(dtype, self.lanes))


class Complex(Value):
    """A pair of real values. It exists only while a kernel is traced: the IR sees the parts."""

    __slots__ = ("imag", "real")
    is_pair = True

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = alike(real, imag)
        super().__init__(self.real.dtype.to_complex(), self.real.lanes)

    def _paired(self, other: Any) -> Complex:
        if isinstance(other, Complex):
            return other
        return Complex(other, 0) if isinstance(other, Value) else as_value(other, self.dtype)  # type: ignore[return-value]

    def __add__(self, other: Any) -> Complex:
        other = self._paired(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Complex:
        return self + -self._paired(other)

    def __rsub__(self, other: Any) -> Complex:
        return -self + other

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, (Complex, complex)):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Any) -> Complex:
        """Smith's method, which overflows only where the quotient does."""
        if not isinstance(other, (Complex, complex)):
            return Complex(self.real / other, self.imag / other)
        other = self._paired(other)
        upright = abs(other.real) >= abs(other.imag)
        x, y = (where(upright, z, Complex(z.imag, -z.real)) for z in (self, other))
        ratio = where(y.real == 0, 0, y.imag / y.real)
        return Complex(x.real + x.imag * ratio, x.imag - x.real * ratio) / (y.real + y.imag * ratio)

    def __rtruediv__(self, other: Any) -> Complex:
        return self._paired(other) / self

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Value:
        a, b = abs(self.real), abs(self.imag)
        large, small = maximum(a, b), minimum(a, b)
        ratio = where(large == 0, 0, small / large)
        return where((a == math.inf) | (b == math.inf), math.inf, large * sqrt(fma(ratio, ratio, 1.0)))

    def __eq__(self, other: Any) -> Any:
        other = self._paired(other)
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    __radd__, __rmul__ = __add__, __mul__

    def to(self, dtype: DType) -> Value:
        """A real type takes the real part."""
        if dtype.is_complex:
            return Complex(self.real.to(dtype.to_real()), self.imag.to(dtype.to_real()))
        return self != 0 if dtype is bool_ else self.real.to(dtype)


def constant(number: Any, dtype: DType, lanes: int = 1) -> Value:
    """A constant: one number for every lane, or a tuple with one for each."""
    if dtype.is_complex:
        return Complex(constant(number.real, dtype.to_real(), lanes), number.imag)

    def exact(item: Any) -> Any:
        if dtype is bool_:
            return bool(item)
        if dtype.is_floating_point:
            with np.errstate(over="ignore"):
                return float(item) if dtype is float64 else float(np.float32(item))
        if item != int(item):
            raise TypeError(f"{item} is not a value of {dtype}")
        low, high = dtypes.value_range(dtype)
        return (int(item) - low) % (high - low + 1) + low

    value = tuple(map(exact, number)) if isinstance(number, tuple) else exact(number)
    return Value(dtypes.arithmetic_type(dtype), lanes, value)


def as_value(item: Any, dtype: DType | None = None) -> Value:
    if isinstance(item, Value):
        return item
    return constant(item, dtype or (bool_ if type(item) is bool else int64 if isinstance(item, int) else float64))


def splat(value: Value, lanes: int) -> Value:
    """`value` in every one of `lanes` lanes."""
    if value.lanes == lanes:
        return value
    if isinstance(value, Complex):
        return Complex(splat(value.real, lanes), value.imag)
    if value.lanes != 1:
        raise TypeError(f"vectors of {value.lanes} and {lanes} lanes do not mix")
    if value.constant is not None:
        return Value(value.dtype, lanes, value.constant)
    return ir.emit("splat", (value,), Value(value.dtype, lanes))


def alike(*items: Any) -> list[Value]:
    """The items as values of one type and width."""
    values = [item for item in items if isinstance(item, Value)] or [as_value(items[0])]
    dtype, lanes = values[0].dtype, max(value.lanes for value in values)
    for value in values:
        if value.dtype is not dtype:
            raise TypeError(f"{dtype} and {value.dtype} do not mix in a kernel; convert one with .to()")
    return [splat(as_value(item, dtype), lanes) for item in items]


def where(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Value):
        return a if condition else b
    a, b = alike(a, b)
    if isinstance(a, Complex):
        return Complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    lanes = max(condition.lanes, a.lanes)
    return ir.emit("select", (splat(condition, lanes), splat(a, lanes), splat(b, lanes)), Value(a.dtype, lanes))


def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, with one rounding where the processor has the instruction."""
    x, y, z = alike(a, b, c)
    return ir.emit("fma", (x, y, z), Value(x.dtype, x.lanes)) if x.dtype.is_floating_point else x * y + z


def isnan(x: Any) -> Any:
    return x != x


def _is_float(*items: Any) -> bool:
    return builtins.any(isinstance(item, Value) and item.dtype.is_floating_point for item in items)


def maximum(a: Any, b: Any) -> Any:
    """The larger, or NaN if either is NaN."""
    larger = where(a > b, a, b)
    return where(isnan(a), a, larger) if _is_float(a, b) else larger


def minimum(a: Any, b: Any) -> Any:
    """The smaller, or NaN if either is NaN."""
    smaller = where(a < b, a, b)
    return where(isnan(a), a, smaller) if _is_float(a, b) else smaller


def _unary(name: str, x: Value) -> Value:
    return ir.emit(name, (x,), Value(x.dtype, x.lanes))


def sqrt(x: Value) -> Value:
    return _unary("sqrt", x)


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: _unary(name, x) if x.dtype.is_floating_point else x


floor, ceil, trunc, rint = _rounding("floor"), _rounding("ceil"), _rounding("trunc"), _rounding("rint")


def copysign(magnitude: Any, sign: Any) -> Value:
    a, b = alike(magnitude, sign)
    return ir.emit("copysign", (a, b), Value(a.dtype, a.lanes))


# Half precision converts through integer arithmetic, since LLVM would call helper functions on some targets.


def from_half_bits(bits: Value, dtype: DType) -> Value:
    wide = bits.to(uint32)
    if dtype is bfloat16:
        return (wide << 16).bitcast(float32)
    magnitude = wide & 0x7FFF
    rebased = (magnitude << 13) + where(magnitude >= 0x7C00, constant(224 << 23, uint32), 112 << 23)
    subnormal = magnitude.bitcast(int32).to(float32) * math.ldexp(1, -24)
    return (where(magnitude < 0x400, subnormal.bitcast(uint32), rebased) | (wide & 0x8000) << 16).bitcast(float32)


def to_half_bits(x: Value, dtype: DType) -> Value:
    """Rounds to nearest, ties to even."""
    bits = x.bitcast(uint32)
    if dtype is not float16:
        return where(isnan(x), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(uint16)
    size = abs(x)
    magnitude = size.bitcast(uint32)
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    subnormal = rint(size * math.ldexp(1, 24)).to(int32).bitcast(uint32)
    finite = where(size < math.ldexp(1, -14), subnormal, where(size >= 65536.0, 0x7C00, normal))
    return (where(isnan(x), 0x7E00, finite) | bits >> 16 & 0x8000).to(uint16)
