"""The register tile at the heart of matrix products and convolutions."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._base import dtypes
from ..._base.dtypes import DType
from ..._base.sizes import ceil_div, round_up
from ..._base.symbolic import smaller, usual
from ..._base.target import Target
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.copying import copy
from ..._loops.epilogue import LINE_BYTES
from ..._runtime.program import Builder

Tile = tuple[int, int]
_UNROLL = 4
# V8 does all of a loop's loads before its arithmetic, so WebAssembly's tiles hold every broadcast at once, and spill
# if they are unrolled. The rows for each width in vectors are those that then fit x86's registers.
_WASM_ROWS = {1: 6, 2: 4, 3: 2}


def best_vectors(target: Target) -> int:
    """The tile's width in vectors: 6 rows of 2 with 16 registers, and 6 rows of 4 with 32."""
    return target.registers // 8


def tile_rows(target: Target, vectors: int) -> int:
    """As many as the registers hold beside a row of the right operand and one broadcast; at most 8 row pointers."""
    if target.name == "wasm":
        return _WASM_ROWS[vectors]
    return min(8, (target.registers - vectors - 1) // vectors)


def depth_block(depth: int, most: int) -> int:
    """How many terms to sum at a time, which keeps operands in cache and bounds rounding error.

    Blocks are of about equal size, so that the last is not too short to be efficient.
    """
    return smaller(most, round_up(ceil_div(depth, ceil_div(depth, most)), 16))


def tile_shapes(target: Target) -> tuple[Tile, ...]:
    """The few that kernels are compiled for, as (rows, vectors). Each keeps two FMA units of latency 4 busy."""
    if target.name == "wasm":
        return ((_WASM_ROWS[2], 2),)
    return ((6, 2), (4, 3), (5, 2), (4, 2)) if target.registers < 32 else ((6, 4), (8, 3), (4, 4), (8, 2), (8, 1))


def tile_cost(tile: Tile) -> float:
    """The time of one multiply-add, against the ideal. Loads and loop overhead weigh more on a small tile."""
    return 1 + 0.25 * (sum(tile) + 1) / math.prod(tile) + 0.2 * (tile[1] == 1)


def best_tile(target: Target, dtype: DType, rows: int, columns: int, wide: int | None = None) -> Tile:
    """The one that covers a matrix soonest, counting what it computes past the edges. It may have to be `wide`."""
    vectors = ceil_div(usual(columns), target.lanes(dtype))
    shapes = [shape for shape in tile_shapes(target) if wide in (None, shape[1])]
    return min(shapes, key=lambda t: round_up(usual(rows), t[0]) * round_up(vectors, t[1]) * tile_cost(t))


def new_tile(dtype: DType, shape: Tile) -> list[list[kl.Variable]]:
    return [[kl.Variable(0, dtype, kl.target().lanes(dtype)) for _ in range(shape[1])] for _ in range(shape[0])]


def add_products(
    tile: list[list[kl.Variable]],
    depth: tuple[Any, Any],
    left: Callable[[Any], Callable[[int], kl.Value]],
    right: Callable[[Any], Sequence[kl.Value]],
    ahead: Callable[[Any], Sequence[kl.Pointer]] | None = None,
) -> list[list[kl.Value]]:
    """`tile[row][v]` += the sum over `k` in `depth` of the scalar `left(k)(row)` times the vector `right(k)[v]`.

    The lines `ahead(k)` are prefetched at every fourth step.
    """

    def step(k: Any) -> None:
        vectors, scalar_of = right(k), left(k)
        for row, totals in enumerate(tile):
            scalar = kl.splat(scalar_of(row), vectors[0].lanes)
            for total, vector in zip(totals, vectors):
                total.value = kl.fma(scalar, vector, total.value)

    start, stop = depth
    if kl.target().name != "wasm":
        first, start = start, start + ((stop - start) & -_UNROLL)
        for k in kl.range(first, start, _UNROLL):
            for line in ahead(k) if ahead else ():
                line.prefetch()
            for further in range(_UNROLL):
                step(k + further)
    for k in kl.range(start, stop):
        step(k)
    return [[total.value for total in totals] for totals in tile]


def multiply_tile(dtype: DType, shape: Tile, *terms: Any) -> list[list[kl.Value]]:
    """`add_products`, from zero."""
    return add_products(new_tile(dtype, shape), *terms)


def zero_scratch(dtype: DType, count: int) -> kl.Pointer:
    zeros, lanes = kl.scratch(dtype, count), kl.target().lanes(dtype)
    for start in kl.range(0, count, lanes):
        (zeros + start).store(kl.constant(0, dtype, lanes))
    return zeros


def lines_from(start: kl.Pointer, count: int) -> list[kl.Pointer]:
    """The cache lines that hold `count` elements."""
    return [start + skip for skip in range(0, count, LINE_BYTES // start.dtype.itemsize)]


def prefetch(start: kl.Pointer, count: int) -> None:
    for line in lines_from(start, count):
        line.prefetch()


class Stream:
    """Within a kernel: memory that will soon be needed, prefetched a little at a time so that arithmetic hides it."""

    def __init__(self, first: Any, stop: Any, turns: Any, fetch: Callable[[Any], None]) -> None:
        """`fetch` is called for each number of a range, within `turns` calls of `advance`."""
        self.reached, self.stop, self.share, self.fetch = kl.Variable(first), stop, ceil_div(stop - first, turns), fetch

    def advance(self) -> None:
        stop = kl.minimum(self.reached.value + self.share, self.stop)
        for number in kl.range(self.reached.value, stop):
            self.fetch(number)
        self.reached.value = stop


class Rows(NamedTuple):
    """A matrix within a kernel."""

    start: kl.Pointer
    row_stride: Any
    column_stride: Any = 1


def multiply_blocks(
    shape: Tile,
    left: Rows,
    right: Rows,
    out: Rows,
    extents: tuple[Any, Any, Any],
    adds: Any,
    ahead: Callable[[Any, Any], kl.Pointer] | None = None,
    by_rows: bool = False,
    streams: Sequence[Stream] = (),
    scale: Any = None,
    bounded: bool = False,
) -> None:
    """`out = left @ right * scale`, or `+=` if `adds`, for (rows, depth, columns).

    Each has room for whole tiles, except `left` if it is `bounded`. A column's stride in `right` is that of its
    panel's first. The tile at (row, column) prefetches from `ahead` on.
    """
    (rows, depth, columns), lanes = extents, kl.target().lanes(out.start.dtype)
    height, width = shape[0], shape[1] * lanes
    order = 1 if by_rows else -1
    for place in kl.nest(*[(0, rows, height), (0, columns, width)][::order]):
        row, column = place[::order]
        tile, panel = new_tile(out.start.dtype, shape), right.start + column * right.column_stride
        corner = out.start + (row * out.row_stride + column)
        places = [
            corner + (below * out.row_stride + lane) for below in range(height) for lane in range(0, width, lanes)
        ]
        totals = [total for line in tile for total in line]
        if adds is not False and scale is None:
            with kl.when(adds):
                for total, goal in zip(totals, places):
                    total.value = goal.load(lanes)
        starts = [
            left.start + (kl.minimum(row + below, rows - 1) if bounded else row + below) * left.row_stride
            for below in range(height)
        ]
        for stream in streams:
            stream.advance()
        coming: Any = ahead and ahead(row, column)
        add_products(
            tile,
            (0, depth),
            lambda k: lambda below: starts[below][k * left.column_stride],
            lambda k: [(panel + k * right.row_stride + lane).load(lanes) for lane in range(0, width, lanes)],
            coming and (lambda k: lines_from(coming + k * (width // _UNROLL), width)),
        )
        for total in () if scale is None else totals:
            total.value *= scale
        if adds is not False and scale is not None:
            with kl.when(adds):
                for total, goal in zip(totals, places):
                    total.value += goal.load(lanes)
        for total, goal in zip(totals, places):
            goal.store(total.value)


@contextlib.contextmanager
def accumulating_into(b: Builder, out: View, order: Sequence[int] | None = None) -> Iterator[View]:
    """`out`; or for half precision a float32 stand-in, which is rounded into it once, at the end."""
    wide = b.temporary(dtypes.float32, out.shape, order) if dtypes.is_half(out.dtype) else out
    yield wide
    if wide is not out:
        copy(b, wide, out)
