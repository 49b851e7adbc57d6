"""Shifts and divisibility."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, uint64
from .._kernel import language as kl
from .._kernel.language import Value
from .elementwise import binary, elementwise

__all__ = ["bitwise_left_shift", "bitwise_right_shift", "gcd", "lcm"]


def _only_integers(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    if dtypes.category(dtype := dtypes.result_type(inputs)) != 1:
        raise NotImplementedError(f"{op} needs integer tensors, not {dtype}")
    return dtype, dtype


def _is_within_width(count: Value) -> Value:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


@elementwise(_only_integers)
def _bitwise_left_shift(x: Value, y: Value) -> Value:
    return kl.where(_is_within_width(y), x << (y & 8 * y.dtype.itemsize - 1), 0)


@elementwise(_only_integers)
def _bitwise_right_shift(x: Value, y: Value) -> Value:
    shifted = x >> kl.where(_is_within_width(y), y, 8 * y.dtype.itemsize - 1)
    return shifted if x.dtype.is_signed else kl.where(_is_within_width(y), shifted, 0)


bitwise_left_shift = binary(_bitwise_left_shift, "`input << other`. Too long a shift gives 0.", "lshift")
bitwise_right_shift = binary(_bitwise_right_shift, "`input >> other`, keeping the sign.", "rshift")


def _euclid(x: Value, y: Value) -> Value:
    """On unsigned magnitudes, so that no division can trap."""
    lanes = max(x.lanes, y.lanes)
    larger, smaller = (
        kl.Variable(kl.where(item < 0, 0 - item.to(uint64), item.to(uint64)), lanes=lanes) for item in (x, y)
    )
    with kl.forever():
        a, b = larger.value, smaller.value
        kl.leave_if(~kl.any_lane(b != 0))
        larger.value, smaller.value = kl.where(b == 0, a, b), a % kl.maximum(b, 1)
    return larger.value.to(x.dtype)


@elementwise(_only_integers)
def _gcd(x: Value, y: Value) -> Value:
    return _euclid(x, y)


@elementwise(_only_integers)
def _lcm(x: Value, y: Value) -> Value:
    divisor = _euclid(x, y)
    return abs(x // kl.where(divisor == 0, 1, divisor) * y)


gcd = binary(_gcd, "The greatest common divisor.")
lcm = binary(_lcm, "The least common multiple.")
