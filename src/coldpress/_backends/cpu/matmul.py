"""The matrix product.

A thread owns a region of the result, so there are no barriers. It packs a block of the right operand into half the
second-level cache. It then holds a few rows of the left operand in the first-level cache while it sweeps the register
tile across that block.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ..._base.dtypes import DType, arithmetic_type, uint8
from ..._base.sizes import ceil_div, round_up
from ..._base.symbolic import larger, smaller, usual
from ..._base.target import Target
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.epilogue import Epilogue, finish_block, prefetch_operands
from ..._loops.formula import Formula
from ..._loops.mapping import map_body
from ..._ops.products import Flips, flipped, product
from ..._runtime.program import Builder
from . import narrow, skinny
from .packing import ROW_GROUP, in_panels, pack_panels, pack_rows, packed_row, panel_depth
from .tile import (
    LINE_BYTES,
    accumulating_into,
    best_vectors,
    depth_block,
    multiply_tile,
    prefetch,
    tile_cost,
    tile_rows,
)

_DEPTH = 512  # on two Zen 3 cores, a few percent faster than 256, since the result is revisited half as often
_MOST_COLUMNS = 1024
_TRANSPOSED_DEPTH = 256  # which leaves room in cache for a packed strip of the left operand
_STRIP_ROWS = 96
_LEAST_GAIN = 1.15  # for which a narrower tile is worth compiling
_LEFT_ROOM = _TRANSPOSED_DEPTH + 2


def tile_shape(target: Target, dtype: DType, vectors: int | None = None) -> tuple[int, int]:
    """In elements, for a width of `vectors`, or else the best."""
    vectors = vectors or best_vectors(target)
    return tile_rows(target, vectors), vectors * target.lanes(dtype)


def _vectors_for(target: Target, dtype: DType, columns: int) -> int:
    """With AVX-512 the best tile is 64 columns wide, so much of it could lie past the edge."""
    needed, best = ceil_div(usual(columns), target.lanes(dtype)), best_vectors(target)

    def cost(vectors: int) -> float:
        gain = 1 if vectors == best else _LEAST_GAIN
        return round_up(needed, vectors) * tile_cost((tile_rows(target, vectors), vectors)) * gain

    return min(range(best, 0, -1), key=cost) if target.vector_bytes == 64 else best


def _packed_elements(target: Target, dtype: DType) -> int:
    return target.l2_bytes // 2 // max(arithmetic_type(dtype).itemsize, 4)


def _write_tile(
    tile: list[list[kl.Value]], out: kl.Pointer, stride: Any, extent: Any, bias: kl.Pointer, first: Any
) -> None:
    """Adds the tile to the bias in the first block of depth, and to `out` in the others."""
    height, lanes = len(tile), tile[0][0].lanes
    width = len(tile[0]) * lanes
    whole = (extent[0] >= height) & (extent[1] >= width)
    for condition, base, base_stride in ((first, bias, 0), (~first, out, stride)):
        with kl.when(whole & condition):
            for row, vectors in enumerate(tile):
                for lane, vector in zip(range(0, width, lanes), vectors):
                    (out + row * stride + lane).store((base + row * base_stride + lane).load(lanes) + vector)
    with kl.when(~whole):
        spilled = kl.scratch(out.dtype, height * width)
        for index, vector in enumerate(vector for vectors in tile for vector in vectors):
            (spilled + index * lanes).store(vector)
        for row, lane in kl.nest(kl.minimum(extent[0], height), (0, kl.minimum(extent[1], width), lanes)):
            goal, count = out + row * stride + lane, extent[1] - lane
            base = kl.where(first, (bias + lane).load(lanes), goal.load(lanes, count=count))
            goal.store(base + (spilled + row * width + lane).load(lanes), count=count)


def _ahead(
    y: kl.Buffer, width: int, prepacked: bool, corner: Any, column: Any, sweeps_left: Any, depth: Any, is_short: Any
) -> tuple[Any, Any]:
    """Where a tile starts to prefetch the right operand's next block, and how many bytes it moves on for each step.

    The last few sweeps share the work, so that the block comes from memory while the FMA units are busy.
    """
    (*batch, k, left), size = corner, y.dtype.itemsize
    if prepacked:
        pace = kl.where(is_short, 16, 8)
        sharers = kl.where(is_short, width * size // 16, width * size // 8)
        start = y.at(*batch, (left + column) // width, k) + sweeps_left * depth * pace // size
    elif kl.is_constant(y.strides[-2], 1):
        sharers, pace, start = width, size, y.at(*batch, k, left + column + sweeps_left)
    else:
        lines = ceil_div(width * size, LINE_BYTES)
        start = y.at(
            *batch, k + sweeps_left // lines * (depth >> 2), left + column + sweeps_left % lines * (width // lines)
        )
        sharers, pace = 4 * lines, y.strides[-2] * size >> 2
    return kl.Pointer(start.if_else(sweeps_left < sharers, y.start).address, uint8), kl.where(
        sweeps_left < sharers, pace, 0
    )


def _regions(
    out: kl.Buffer, height: int, width: int, band_size: Any, by_rows: Any, most_columns: Any
) -> Iterator[tuple[Any, ...]]:
    """This thread's part of the result, as (batch, rows, columns) with at most `most_columns` at a time.

    A task is one tile's rows of a band of columns if `by_rows`, and otherwise one tile's columns of a band of rows.
    """
    for *batch, band, first, stop in kl.parallel_runs():
        across = (band * band_size, (band + 1) * band_size)
        top, bottom = (kl.where(by_rows != 0, tile * height, edge) for tile, edge in zip((first, stop), across))
        left, right = (kl.where(by_rows != 0, edge, tile * width) for tile, edge in zip((first, stop), across))
        right = kl.minimum(right, out.shape[-1])
        even = round_up(ceil_div(right - left, ceil_div(right - left, most_columns)), width)
        for start in kl.range(left, right, even):
            yield batch, (top, kl.minimum(bottom, out.shape[-2])), (start, kl.minimum(start + even, right))


@kl.kernel
def matmul_kernel(
    x: kl.Buffer,
    y: kl.Buffer,
    bias: Any,
    out: kl.Buffer,
    division: Any,
    block_depth: Any,
    finishing: Any,
    *,
    vectors: int,
    prepacked: bool,
    formula: Formula | None,
) -> None:
    """`bias` may be empty. If `prepacked`, `y` is in panels already. `formula` is an epilogue over `finishing`."""
    target, dtype = kl.target(), out.dtype
    lanes, (height, width) = target.lanes(dtype), tile_shape(target, dtype, vectors)
    packed_right = kl.scratch(dtype, _packed_elements(target, dtype) + _MOST_COLUMNS)
    packed_left, packed_bias = kl.scratch(dtype, (_STRIP_ROWS + 8) * _LEFT_ROOM), kl.scratch(dtype, _MOST_COLUMNS)
    reads_in_place = kl.is_constant(x.strides[-1], 1) and x.dtype is dtype
    for batch, (top, bottom), (left, right) in _regions(out, height, width, *division):
        columns = right - left
        for column in kl.range(columns):
            packed_bias[column] = 0
        for column in kl.range(kl.minimum(columns, bias.shape[0])):
            packed_bias[column] = bias[left + column]
        for start in kl.range(0, x.shape[-1], block_depth):
            depth = kl.minimum(block_depth, x.shape[-1] - start)
            if not prepacked:
                pack_panels(y.at(*batch, start, left), y.strides[-2:], depth, columns, packed_right, width)
            is_last = start + depth == x.shape[-1]
            next_k, next_column = kl.where(is_last, 0, start + depth), kl.where(is_last, right, left)
            following = (*batch, next_k, next_column)

            def sweep(row: Any, tall: int) -> None:
                if reads_in_place:
                    starts = [x.at(*batch, kl.minimum(row + below, bottom - 1), start) for below in range(tall)]
                else:
                    place = (row - top) % _STRIP_ROWS
                    with kl.when(place == 0):
                        strip = kl.minimum(_STRIP_ROWS, bottom - row)
                        pack_rows(
                            lambda i, k: x.at(*batch, row + i, start + k),
                            x.strides[-2],
                            depth,
                            strip,
                            packed_left,
                            _LEFT_ROOM,
                        )
                    starts = [
                        packed_row(packed_left, kl.minimum(place + below, place + bottom - row - 1), _LEFT_ROOM)
                        for below in range(tall)
                    ]
                for column in kl.range(0, columns, width):
                    if prepacked:
                        panel = y.at(*batch, (left + column) // width, start)
                    else:
                        panel = packed_right + column * panel_depth(depth, lanes)
                    corner = out.at(*batch, row, left + column)
                    sweeps_left = (bottom - 1 - row) // height
                    coming, pace = _ahead(
                        y, width, prepacked, following, column, sweeps_left, depth, bottom - top < 8 * height
                    )
                    for below in range(tall):
                        if formula is None:
                            prefetch(corner + below * out.strides[-2], width)
                        prefetch_operands(finishing, (*batch, row + below, left + column), width)
                        if reads_in_place:  # the next rows' first lines, after which the processor follows them itself
                            x.at(*batch, row + height + below, start + column // width * 16).prefetch()
                    tile = multiply_tile(
                        dtype,
                        (tall, vectors),
                        (0, depth),
                        lambda k: lambda below: starts[below][k if reads_in_place else k * ROW_GROUP],
                        lambda k: [(panel + k * width + lane).load(lanes) for lane in range(0, width, lanes)],
                        lambda k: [coming + k * pace],
                    )
                    extent = (bottom - row, columns - column)
                    _write_tile(tile, corner, out.strides[-2], extent, packed_bias + column, start == 0)

            # Tiles of 4 rows still keep the FMA units busy, and one or two of them cover what tiles of 6 leave over.
            # They are a third of the compile time, which a training step's many epilogues do not repay.
            has_short_tiles = reads_in_place and height > 4 and (formula is None or prepacked)
            spare = (bottom - top) % height if has_short_tiles else 0
            short = kl.where((spare == 0) | (spare > 4), 0, kl.where(spare > 2, spare, spare + height))
            reached = kl.Variable(top)
            with kl.forever():
                row = reached.value
                kl.leave_if(row >= bottom)
                with kl.when(row < bottom - short):
                    sweep(row, height)
                if has_short_tiles:
                    with kl.when(row >= bottom - short):
                        sweep(row, 4)
                reached.value = kl.minimum(row + kl.where(row < bottom - short, height, 4), bottom)
                if formula is not None:
                    with kl.when(is_last):
                        finish_block(formula, finishing, batch, (row, reached.value), (left, right))


def _bands(threads: int, batch: int, along: int, across: int, prefers_one: bool) -> int:
    """Into how many bands to cut `across`, so that each thread's region is square enough to repay its packing."""

    def packing(count: int) -> float:
        sharers = max(1, threads / (batch * count))
        return (sharers / along + count / across) * (0.25 if prefers_one and count == 1 else 1)

    return min((count for count in range(1, threads + 1) if threads % count == 0), key=packing)


def _batched(matrix: View) -> View:
    """With two batch dimensions at least, so that one kernel serves linear layers and attention."""
    missing = max(0, 4 - len(matrix.shape))
    return matrix.restrided((1,) * missing + matrix.shape, (0,) * missing + matrix.strides)


def _with_fixed_strides(matrix: View) -> View:
    """Compiled for whichever of its last two dimensions is contiguous."""
    unit = next((dim for dim in (-1, -2) if matrix.strides[dim] == 1), None)
    return matrix if unit is None else matrix.with_fixed_stride(unit)


def _complex_sum(rr: kl.Value, ri: kl.Value, ir: kl.Value, ii: kl.Value, bias: kl.Value | None) -> kl.Value:
    total = kl.Complex(rr - ii, ri + ir)
    return total if bias is None else total + bias


def _by_four_real_products(b: Builder, result: View, x: View, y: View, bias: View | None) -> None:
    terms = []
    for left, right in itertools.product(x.parts(), y.parts()):
        terms.append(b.temporary(left.dtype, result.shape))
        product.lower(b, terms[-1:], (left, right, None), (("flips", (False, False)),))
    map_body(b, _complex_sum, [*terms, bias], [result])


@product.tuned("cpu")
def _(
    b: Builder, result: View, x: View, y: View, bias: View | None, *, flips: Flips, epilogue: Epilogue | None = None
) -> Any:
    x, y = flipped(x, flips[0]), flipped(y, flips[1])
    *_, rows, columns = result.shape
    depth = x.shape[-1]
    if not depth or not result.numel or larger(rows, columns) == 1:
        return NotImplemented
    if epilogue is not None and (result.dtype.is_complex or result.dtype is not arithmetic_type(result.dtype)):
        return NotImplemented
    if result.dtype.is_complex:
        return _by_four_real_products(b, result, x, y, bias)
    if columns == 1 and (bias or epilogue):
        return NotImplemented
    if columns == 1:
        result, x, y, rows = flipped(result, True), flipped(y, True), flipped(x, True), 1
    if rows == 1 and not skinny.suits(rows, y):  # nothing is used twice, so tiles gain nothing
        return NotImplemented
    if skinny.suits(rows, y) or narrow.multiply_halves(b, result, x, y, bias) is NotImplemented:
        multiply(b, result, x, y, bias, epilogue)
    return None


def multiply(
    b: Builder, result: View, x: View, y: View, bias: View | None, epilogue: Epilogue | None, most_depth: int = _DEPTH
) -> None:
    """For real matrices that are not empty. Terms are added up at most `most_depth` at a time."""
    (*_, rows, columns), depth = result.shape, x.shape[-1]
    with accumulating_into(b, result) as out:
        epilogue, bias = epilogue and epilogue.arranged(_batched), bias or x.restrided((0,), (0,))
        if skinny.suits(rows, y):
            return skinny.multiply(b, _batched(out), _batched(x), _batched(y), bias, epilogue)
        height, width = tile_shape(b.target, out.dtype, vectors := _vectors_for(b.target, out.dtype, columns))
        deep = depth_block(depth, most_depth if x.strides[-1] == 1 and x.dtype is out.dtype else _TRANSPOSED_DEPTH)
        most_columns = smaller(_packed_elements(b.target, out.dtype) // deep, _MOST_COLUMNS) // width * width
        # A thread should own whole rows of the largest matrix, as it does in the elementwise kernels round this one.
        by_rows = usual(rows) > usual(depth)
        (along, unit), (across, other_unit) = [(rows, height), (columns, width)][:: 1 if by_rows else -1]
        batch = _batched(out).shape[:-2]
        bands = _bands(b.threads, usual(math.prod(batch)), usual(along), usual(across), by_rows)
        band_size = round_up(ceil_div(across, bands), other_unit)
        prepacked = b.deriving(y) is not b and not any(stride == 0 for stride in y.strides)
        b.launch(
            matmul_kernel,
            _with_fixed_strides(_batched(x)),
            in_panels(b.deriving(y), _batched(y), width) if prepacked else _with_fixed_strides(_batched(y)),
            bias,
            _batched(out).with_fixed_stride(),
            (band_size, int(by_rows), most_columns),
            deep,
            epilogue and epilogue.operands(),
            grid=(*batch, ceil_div(across, band_size), ceil_div(along, unit)),
            in_bulk=True,
            work=out.numel * depth // 8,
            vectors=vectors,
            prepacked=prepacked,
            formula=epilogue and epilogue.formula,
        )
    return None


product.takes_epilogue = product.packs = True
