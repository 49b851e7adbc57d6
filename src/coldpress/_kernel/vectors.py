"""Work across the lanes of a vector."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from .._base.dtypes import DType, int64
from . import ir
from .values import Complex, Value, constant


def lane_numbers(lanes: int, dtype: DType = int64) -> Value:
    return constant(tuple(range(lanes)) if lanes > 1 else 0, dtype, lanes)


def extract(vector: Value, lane: int) -> Value:
    return vector if vector.lanes == 1 else ir.emit("extract", (vector,), Value(vector.dtype), lane)


def from_lanes(scalars: Sequence[Value]) -> Value:
    if len(scalars) == 1:
        return scalars[0]
    vector = constant(0, scalars[0].dtype, len(scalars))
    for lane, scalar in enumerate(scalars):
        vector = ir.emit("insert", (vector, scalar), Value(vector.dtype, vector.lanes), lane)
    return vector


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    """The vector of the lanes `picks` out of `a` followed by `b`."""
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(shuffle(a.real, b.real, picks), shuffle(a.imag, b.imag, picks))
    if len(picks) == 1:
        return extract((a, b)[picks[0] // a.lanes], picks[0] % a.lanes)
    return ir.emit("shuffle", (a, b), Value(a.dtype, len(picks)), tuple(picks))


def fold_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes combined into one, pairwise."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, vector, range(half)), shuffle(vector, vector, range(half, 2 * half)))
    return vector


def any_lane(mask: Value) -> Value:
    return fold_lanes(mask, operator.or_)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """A square block transposed in registers.

    Rows are first interleaved within each 128-bit part of a vector, where shuffles are cheapest, and then the parts
    are exchanged.
    """
    size = len(rows)
    part = min(size, max(2, 16 // rows[0].dtype.itemsize))

    def interleave(block: list[Value], width: int, group: int) -> list[Value]:
        """One step of a perfect shuffle: units of `width` lanes, inside groups of `group` lanes."""
        half, result = len(block) // 2, []
        for a, b in zip(block[:half], block[half:]):
            for start in (0, group // 2):
                units = [base + start + unit for base in range(0, size, group) for unit in range(0, group // 2, width)]
                picks = [side + unit + lane for unit in units for side in (0, size) for lane in range(width)]
                result.append(shuffle(a, b, picks))
        return result

    result = list(rows)
    for start in range(0, size, part):
        for _ in range(part.bit_length() - 1):
            result[start : start + part] = interleave(result[start : start + part], 1, part)
    for first in range(part):
        for _ in range((size // part).bit_length() - 1):
            result[first::part] = interleave(result[first::part], part, size)
    return result
