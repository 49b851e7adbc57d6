"""Dot products within 32-bit lanes, each of which holds four bytes or two bfloat16 numbers."""

from __future__ import annotations

from .._base.dtypes import float32, int32
from . import ir
from .values import Value, fma


def byte_offset() -> int:
    """What `dot_bytes` subtracts from each unsigned byte, since Arm's instruction takes both sides signed."""
    return 128 if "sdot" in ir.current().target.dots else 0


def dot_bytes(total: Value, unsigned: Value, signed: Value) -> Value:
    """`total` plus four products in each lane.

    Without VNNI, x86 adds neighbouring products in 16 bits. So a pair of `signed` must sum to within 128 of zero.
    """
    dots = ir.current().target.dots
    if how := next((name for name in ("vnni", "sdot", "pairs") if name in dots), None):
        unsigned = unsigned ^ -0x7F7F7F80 if how == "sdot" else unsigned
        return ir.emit("dot", (total, unsigned, signed), Value(int32, total.lanes), how)
    for shift in range(0, 32, 8):
        total += (unsigned >> shift & 255) * (signed << 24 - shift >> 24)
    return total


def dot_halves(total: Value, a: Value, b: Value) -> Value:
    """`total` plus two products of bfloat16 numbers in each lane."""
    if "bfloat16" in ir.current().target.dots:
        return ir.emit("dot", (total, a, b), Value(float32, total.lanes), "bfloat16")
    total = fma((a & -65536).bitcast(float32), (b & -65536).bitcast(float32), total)
    return fma((a << 16).bitcast(float32), (b << 16).bitcast(float32), total)
