"""The right operand of a product, rearranged so that a register tile reads it in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._base.dtypes import arithmetic_type
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import copy, fill
from ..._loops.epilogue import in_vectors
from ..._runtime.program import Builder

ROW_GROUP = 8
_ROWS_AHEAD = 16  # how far packing prefetches, since the processor does not across pages


def in_panels(b: Builder, y: View, width: int, depth_rank: int = 1) -> View:
    """(*batch, *depth, columns) as (*batch, panels, *depth, width), with zeros past the last column."""
    rank, columns = len(y.shape), y.shape[-1]
    place, (whole, rest) = rank - 1 - depth_rank, divmod(columns, width)
    shape = (*y.shape[:place], ceil_div(columns, width), *y.shape[place:-1], width)
    panels = b.temporary(arithmetic_type(y.dtype), shape)
    for first, count, filled in ((0, whole, width), (whole, int(rest > 0), rest)):
        goal = panels.narrowed(place, first, count)
        if filled < width:
            fill(b, goal)
        source = y.narrowed(rank - 1, first * width, count * filled).split(rank - 1, count, filled)
        order = [*range(place), rank - 1, *range(place, rank - 1), rank]
        copy(b, source.permuted(order), goal.narrowed(rank, 0, filled))
    return panels.restrided(panels.shape, (*panels.strides[:-2], Fixed(width), Fixed(1)))


def panel_depth(depth: Any, lanes: int) -> Any:
    """Room for a whole last vector, and one row more, which keeps the panels out of each other's cache sets."""
    return ((depth + lanes - 1) & -lanes) + 1


def pack_panels(source: kl.Pointer, strides: Any, depth: Any, columns: Any, packed: kl.Pointer, width: int) -> None:
    """`packed[column // width][k][column % width] = source[k, column]`, with copies or zeros past the last column."""
    lanes = kl.target().lanes(packed.dtype)
    (depth_stride, column_stride), room = strides, panel_depth(depth, lanes)

    def panel_of(column: Any) -> Any:
        """Its first column."""
        return column // width * width if width & width - 1 else column & -width

    def place(k: Any, column: Any) -> kl.Pointer:
        return packed + (panel_of(column) * (room - 1) + k * width + column)

    if kl.is_constant(depth_stride, 1) and not kl.is_constant(column_stride, 1):

        def transpose(rows: list[kl.Pointer], k: Any, column: Any, count: Any) -> None:
            corner = place(k, column)
            for ahead, vector in enumerate(kl.transpose([(row + k).load(lanes, count=count) for row in rows])):
                (corner + ahead * width).store(vector)

        tail = depth & -lanes
        for column in kl.range(0, panel_of(columns + width - 1), lanes):
            rows = [source + kl.minimum(column + lane, columns - 1) * column_stride for lane in range(lanes)]
            for k in kl.range(0, tail, lanes):
                transpose(rows, k, column, None)
            with kl.when(tail < depth):
                transpose(rows, tail, column, depth - tail)
        return
    tail = panel_of(columns)
    for k in kl.range(depth):
        row = source + k * depth_stride
        for column in kl.range(0, tail, width):
            (row + (column + _ROWS_AHEAD * depth_stride)).prefetch()
            for lane in range(0, width, lanes):
                (place(k, column) + lane).store(
                    (row + (column + lane) * column_stride).load(lanes, stride=column_stride)
                )
        with kl.when(tail < columns):
            for column in kl.range(tail, tail + width, lanes):
                start = kl.minimum(column, columns - 1)
                place(k, column).store(
                    (row + start * column_stride).load(lanes, count=columns - start, stride=column_stride)
                )


def unpack_panel(
    source: kl.Pointer, pitch: Any, depth: Any, columns: Any, goal: kl.Pointer, stride: Any, factor: Any = None
) -> None:
    """`goal[column * stride + k] = source[k * pitch + column] * factor[column]`, for at most a vector of columns."""
    lanes = kl.target().lanes(source.dtype)
    rows = [goal + kl.minimum(lane, columns - 1) * stride for lane in range(lanes)]

    def move(k: Any, count: Any) -> None:
        block = [(source + (k + step) * pitch).load(lanes) for step in range(lanes)]
        block = kl.transpose(block if factor is None else [vector * factor for vector in block])
        for row, vector in zip(rows[::-1], block[::-1]):  # one past the edge goes where the last is then written
            (row + k).store(vector, count=count)

    in_vectors(0, depth, lanes, move)


def pack_rows(
    source: Callable[[Any, Any], kl.Pointer], stride: Any, depth: Any, rows: Any, packed: kl.Pointer, room: Any
) -> None:
    """For a left operand that is not contiguous along its depth: `packed[row // 8][k][row % 8] = source(row, k)`.

    Each group of rows has `room` steps, and its elements are `stride` apart in the source.
    """
    for k in kl.range(depth):

        def move(row: Any, count: Any) -> None:
            source(row, kl.minimum(k + _ROWS_AHEAD, depth - 1)).prefetch()
            (packed + (row * room + k * ROW_GROUP)).store(source(row, k).load(ROW_GROUP, count=count, stride=stride))

        in_vectors(0, rows, ROW_GROUP, move)


def packed_row(packed: kl.Pointer, row: Any, room: Any) -> kl.Pointer:
    return packed + ((row & -ROW_GROUP) * room + (row & ROW_GROUP - 1))
