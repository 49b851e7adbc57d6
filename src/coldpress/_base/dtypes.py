"""Element types and PyTorch's promotion rules."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np


class DType:
    """An element type. There is one instance of each, so `is` compares them."""

    __slots__ = ("_inexact", "_name", "is_complex", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self._name, self.itemsize = name, itemsize
        self.is_floating_point, self.is_complex = kind == "f", kind == "c"
        self._inexact = kind in "fc"  # so it can have a gradient
        self.is_signed = kind in "ifc"
        BY_NAME[name] = self

    def to_real(self) -> DType:
        """The type of a complex type's parts; any other type itself."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> DType:
        """The complex type that holds this floating-point type."""
        if not self._inexact:
            raise RuntimeError(f"{self} has no complex counterpart")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"coldpress.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name, (self._name,)


BY_NAME: dict[str, DType] = {}

bool_ = DType("bool", "b", 1)
uint8 = DType("uint8", "u", 1)
uint16 = DType("uint16", "u", 2)
uint32 = DType("uint32", "u", 4)
uint64 = DType("uint64", "u", 8)
int8 = DType("int8", "i", 1)
int16 = DType("int16", "i", 2)
int32 = DType("int32", "i", 4)
int64 = DType("int64", "i", 8)
float16 = DType("float16", "f", 2)
bfloat16 = DType("bfloat16", "f", 2)
float32 = DType("float32", "f", 4)
float64 = DType("float64", "f", 8)
complex64 = DType("complex64", "c", 8)
complex128 = DType("complex128", "c", 16)

_default = float32


def by_name(name: str) -> DType:
    return BY_NAME[name]


def get_default_dtype() -> DType:
    """The dtype of new floating-point tensors."""
    return _default


def replace_default(dtype: DType) -> None:
    global _default
    _default = dtype


def canonical(dtype: Any) -> DType:
    """A dtype argument as a `DType`. Python's number types are accepted, as in PyTorch."""
    if isinstance(dtype, DType):
        return dtype
    if dtype in (bool, int, float, complex):
        return {bool: bool_, int: int64, float: float64, complex: complex128}[dtype]
    raise TypeError(f"dtype must be a coldpress.dtype such as coldpress.float32, not {dtype!r}")


def to_numpy(dtype: DType) -> np.dtype[Any]:
    if dtype is bfloat16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype._name)


_FROM_NUMPY = {to_numpy(dtype): dtype for dtype in BY_NAME.values() if dtype is not bfloat16}


def from_numpy(dtype: np.dtype[Any]) -> DType:
    found = _FROM_NUMPY.get(dtype) or BY_NAME.get(dtype.name)
    if found is None:
        raise TypeError(f"cannot convert an array of {dtype}; the supported types are {', '.join(BY_NAME)}")
    return found


def is_half(dtype: DType) -> bool:
    return dtype is float16 or dtype is bfloat16


def arithmetic_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in: half precision is for storage only."""
    return float32 if is_half(dtype) else dtype


def category(dtype: DType) -> int:
    """Booleans rank below integers, integers below floats, and floats below complex numbers."""
    return 2 + dtype.is_complex if dtype._inexact else int(dtype is not bool_)


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest value, counting infinities."""
    if dtype._inexact:
        return -math.inf, math.inf
    if dtype is bool_:
        return False, True
    bits = 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.is_signed else (0, (1 << bits) - 1)


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that is neither smaller nor of a lower category than either."""
    type1, type2 = canonical(type1), canonical(type2)
    if type1 is type2:
        return type1
    if (type1.is_complex or type2.is_complex) and type1._inexact and type2._inexact:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if category(type1) != category(type2):
        return max(type1, type2, key=category)
    if type1.is_floating_point:
        return float32 if type1.itemsize == type2.itemsize else max(type1, type2, key=lambda t: t.itemsize)
    if {type1, type2} & {uint16, uint32, uint64}:
        raise RuntimeError(f"{type1} and {type2} cannot be promoted to one type; convert one with .to()")
    if {type1, type2} == {uint8, int8}:
        return int16
    return max(type1, type2, key=lambda t: t.itemsize)


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of type `from_` may be written into a tensor of type `to`."""
    return category(canonical(from_)) <= category(canonical(to))


def of_number(kind: type) -> DType:
    return bool_ if kind is bool else int64 if kind is int else _default.to_complex() if kind is complex else _default


def result_type(operands: Iterable[Any]) -> DType:
    """The promoted type of layouts and Python number types.

    Tensors with dimensions outrank those without, which outrank numbers. A lower rank counts only when it is of a
    higher category.
    """
    ranks: dict[int, DType] = {}
    for operand in operands:
        if operand is None:
            continue
        operand = complex if getattr(operand, "is_number", False) else operand
        rank, dtype = (2, of_number(operand)) if isinstance(operand, type) else (int(not operand.shape), operand.dtype)
        ranks[rank] = promote_types(ranks.get(rank, dtype), dtype)
    ranked = [ranks[rank] for rank in sorted(ranks)]
    winner = max(ranked, key=category)
    # Floats that outrank the complex operand decide the precision.
    return next(dtype for dtype in ranked if dtype._inexact).to_complex() if winner.is_complex else winner


class finfo:
    """The limits of a floating-point dtype: `bits`, `eps`, `max`, `min`, `tiny` and `resolution`."""

    def __init__(self, type: Any = None) -> None:
        import ml_dtypes

        dtype = _default if type is None else canonical(type).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo: {dtype} is not a floating-point type; use iinfo")
        info = ml_dtypes.finfo(to_numpy(dtype))
        self.dtype, self.bits = dtype._name, info.bits
        self.eps, self.max, self.min = float(info.eps), float(info.max), float(info.min)
        self.tiny = self.smallest_normal = float(info.tiny)
        self.resolution = 10.0**-info.precision


class iinfo:
    """The limits of an integer dtype: `bits`, `max` and `min`."""

    def __init__(self, type: Any) -> None:
        dtype = canonical(type)
        if category(dtype) != 1:
            raise TypeError(f"iinfo: {dtype} is not an integer type")
        self.dtype, self.bits = dtype._name, 8 * dtype.itemsize
        self.min, self.max = value_range(dtype)


def fitted(op: str, number: Any, dtype: DType) -> Any:
    """A Python number of `dtype`'s category, refused if `dtype` cannot hold it."""
    if dtype is bool_:
        return bool(number)
    if isinstance(number, complex):
        if dtype.is_complex:
            return number
        if number.imag:
            raise RuntimeError(f"{op}: the value {number} cannot be converted to {dtype} without overflow")
        number = number.real
    dtype = dtype.to_real()
    if dtype.is_floating_point:
        fits = not math.isfinite(number) or abs(number) <= _LARGEST[dtype]
    else:
        low, high = value_range(dtype)
        fits = (low or -high) <= number <= high  # a negative number wraps round an unsigned type, as in PyTorch
    if not fits:
        raise RuntimeError(f"{op}: the value {number} cannot be converted to {dtype} without overflow")
    return float(number) if dtype.is_floating_point else int(number)


_LARGEST = {float16: 65504.0, bfloat16: (2 - 2**-7) * 2.0**127, float32: (2 - 2**-23) * 2.0**127, float64: math.inf}
