"""Dot products within 32-bit lanes, each of which holds four bytes or two bfloat16 numbers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._base.dtypes import float32, int32
from . import ir
from .values import Value, fma


def byte_offset() -> int:
    """What `dot_bytes` subtracts from each unsigned byte, since Arm's instruction takes both sides signed."""
    return 128 if "sdot" in ir.current().target.dots else 0


def dot_bytes(total: Value, words: Sequence[tuple[Value, Value]]) -> Value:
    """`total` plus four products in each lane, for one or two pairs of an unsigned and a signed word.

    Without VNNI, x86 adds the products of the same half of each word in 16 bits. So of those signed bytes, the positive
    ones must add up to at most 128, and so must the negative ones.
    """
    dots = ir.current().target.dots
    how = next((name for name in ("vnni", "sdot", "pairs") if name in dots), None)
    if how == "pairs":
        return ir.emit("dot", (total, *itertools.chain(*words)), Value(int32, total.lanes), how)
    for unsigned, signed in words:
        if how is not None:
            unsigned = unsigned ^ -0x7F7F7F80 if how == "sdot" else unsigned
            total = ir.emit("dot", (total, unsigned, signed), Value(int32, total.lanes), how)
        for shift in range(0, 32, 8) if how is None else ():
            total += (unsigned >> shift & 255) * (signed << 24 - shift >> 24)
    return total


def dot_halves(total: Value, words: Sequence[tuple[Value, Value]]) -> Value:
    """`total` plus two products of bfloat16 numbers in each lane, for each pair of words."""
    for a, b in words:
        if "bfloat16" in ir.current().target.dots:
            total = ir.emit("dot", (total, a, b), Value(float32, total.lanes), "bfloat16")
        else:
            total = fma((a & -65536).bitcast(float32), (b & -65536).bitcast(float32), total)
            total = fma((a << 16).bitcast(float32), (b << 16).bitcast(float32), total)
    return total
