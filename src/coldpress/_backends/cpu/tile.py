"""The register tile at the heart of matrix products and convolutions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._base import dtypes
from ..._base.dtypes import DType
from ..._base.sizes import ceil_div, round_up
from ..._base.target import Target
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.copying import copy
from ..._runtime.program import Builder

_UNROLL = 4


def best_vectors(target: Target) -> int:
    """The tile's width in vectors: 6 rows of 2 with 16 registers, and 6 rows of 4 with 32."""
    return target.registers // 8


def tile_rows(target: Target, vectors: int) -> int:
    """As many as the registers hold beside a row of the right operand and one broadcast; at most 8 row pointers."""
    return min(8, (target.registers - vectors - 1) // vectors)


def depth_block(depth: int, most: int) -> int:
    """How many terms to sum at a time, which keeps operands in cache and bounds rounding error.

    Blocks are of about equal size, so that the last is not too short to be efficient.
    """
    return min(most, round_up(ceil_div(depth, ceil_div(depth, most)), 16))


def multiply_tile(
    dtype: DType,
    shape: tuple[int, int],
    depth: tuple[Any, Any],
    left: Callable[[Any], Callable[[int], kl.Value]],
    right: Callable[[Any], Sequence[kl.Value]],
) -> list[list[kl.Value]]:
    """`tile[row][v]` = the sum over `k` in `depth` of the scalar `left(k)(row)` times the vector `right(k)[v]`."""
    lanes = kl.target().lanes(dtype)
    tile = [[kl.Variable(0, dtype, lanes) for _ in range(shape[1])] for _ in range(shape[0])]

    def step(k: Any) -> None:
        vectors, scalar_of = right(k), left(k)
        for row, totals in enumerate(tile):
            scalar = kl.splat(scalar_of(row), lanes)
            for total, vector in zip(totals, vectors):
                total.value = kl.fma(scalar, vector, total.value)

    start, stop = depth
    tail = start + ((stop - start) & -_UNROLL)
    for k in kl.range(start, tail, _UNROLL):
        for ahead in range(_UNROLL):
            step(k + ahead)
    for k in kl.range(tail, stop):
        step(k)
    return [[total.value for total in totals] for totals in tile]


@contextlib.contextmanager
def accumulating_into(b: Builder, out: View, order: Sequence[int] | None = None) -> Iterator[View]:
    """`out`; or for half precision a float32 stand-in, which is rounded into it once, at the end."""
    wide = b.temporary(dtypes.float32, out.shape, order) if dtypes.is_half(out.dtype) else out
    yield wide
    if wide is not out:
        copy(b, wide, out)
