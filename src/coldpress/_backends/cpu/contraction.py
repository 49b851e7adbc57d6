"""A matrix product whose left operand and result are addressed through tables of offsets:

    out[row_offset + column] = sum over k of left[row_offset + depth_offset] * right[k, column]

A convolution and both its gradients are this one product with different tables, so none needs an im2col buffer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import arithmetic_type, float32, int64, uint8
from ..._base.layout import merge_dimensions
from ..._base.sizes import Shape, ceil_div, round_up
from ..._base.symbolic import larger, smaller, usual
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import copy
from ..._loops.epilogue import Epilogue, finish_block, prefetch_operands
from ..._loops.formula import Formula, Positions
from ..._loops.mapping import block, map_body
from ..._runtime.program import Builder
from .packing import ROW_GROUP, pack_rows, packed_row
from .tile import best_tile, best_vectors, depth_block, lines_from, multiply_tile, prefetch, tile_rows

TASK_ROWS = 120  # a multiple of every tile height; a depth block of them is a quarter of the second-level cache
_TASK_COLUMNS = 128
DEPTH = 256  # a panel this deep stays in the first-level cache
_LEFT_ROOM = DEPTH + 2


class Axis(NamedTuple):
    """Several dimensions of an operand, counted as one."""

    shape: Shape
    strides: Shape
    start: int = 0

    @property
    def extent(self) -> int:
        return math.prod(self.shape)

    def offsets(self, b: Builder) -> View | int:
        """One stride if that describes the axis, and otherwise a table, filled when the program runs."""
        loops = merge_dimensions(self.shape, [self.strides]) or [(1, (1,))]
        if len(loops) == 1 and not self.start:
            return Fixed(1) if loops[0][1] == (1,) else loops[0][1][0]
        table = b.temporary(int64, self.shape)
        map_body(b, lambda step, start: step + start, [Positions(self.strides), self.start], [table])
        return table.restrided((self.extent,), (Fixed(1),))


def offset_of(axis: Any, index: Any) -> Any:
    return axis[index] if isinstance(axis, kl.Buffer) else index * axis


class Panels(NamedTuple):
    """Columns of the right operand from `start`, as (groups, panels, depth, width)."""

    start: int
    view: View


def panels_of(b: Builder, right: View, segment_rank: int = 0) -> list[Panels]:
    """`right`, as (groups, *segments, *depth, columns), cut into panels of one tile's width and a remainder.

    Panels are counted segment by segment. They are packed, unless there is only one and it is packed already.
    """
    b, lanes, best = b.deriving(right), b.target.lanes(right.dtype), best_vectors(b.target)
    groups, *middle, columns = right.shape
    segments, depth = middle[:segment_rank], math.prod(middle[segment_rank:])
    count = columns // (best * lanes)
    if count and 0 < columns - count * best * lanes <= lanes:  # one vector alone would leave the tile waiting for loads
        count -= 1
    split = count * best * lanes
    matrix = None if segments or count else right.reshaped((groups, depth, columns))
    if matrix is not None and matrix.strides[1:] == (columns, 1):
        return [
            Panels(
                0,
                matrix.restrided((groups, 1, depth, Fixed(columns)), (matrix.strides[0], 0, Fixed(columns), Fixed(1))),
            )
        ]
    result = []
    for start, number, width in ((0, count, best * lanes), (split, 1, columns - split)):
        if not number or not width:
            continue
        rank, place, pitch = len(right.shape), 1 + segment_rank, round_up(width, lanes)
        parts = right.narrowed(rank - 1, start, number * width).split(rank - 1, number, width)
        parts = parts.permuted([*range(place), rank - 1, *range(place, rank - 1), rank])
        packed = b.temporary(arithmetic_type(right.dtype), (*parts.shape[:-1], pitch))
        copy(b, parts, packed.narrowed(rank, 0, width))
        shape = (groups, number * math.prod(segments), depth, Fixed(width))
        result.append(
            Panels(start, packed.restrided(shape, (packed.strides[0], depth * pitch, Fixed(pitch), Fixed(1))))
        )
    return result


@kl.kernel
def contraction_kernel(
    left: kl.Buffer,
    right: kl.Buffer,
    bias: Any,
    out: kl.Buffer,
    axes: Any,
    sizes: Any,
    finishing: Any,
    *,
    height: int,
    adds: bool,
    packs_left: bool,
    formula: Formula | None,
) -> None:
    """`left` is (groups, anything) and `out` is (groups, splits, anything); `axes` give the offsets within them.

    `formula` is an epilogue over `finishing`, whose operands are (groups, rows, columns).
    """
    left_rows, left_depth, out_rows, out_panels, row_numbers = axes
    rows, task_rows, task_panels, split_depth, block_depth = sizes
    lanes, (_, panels, depth, width) = kl.target().lanes(out.dtype), right.shape
    parts = [(lane, width - lane) for lane in range(0, width, lanes)]
    pitch = right.strides[2]
    packed = kl.scratch(out.dtype, (TASK_ROWS + 8) * _LEFT_ROOM * packs_left)
    for group, split, row_block, panel_block in kl.parallel():
        top, bottom = block(row_block, task_rows, rows)
        first, last = block(split, split_depth, depth)
        pace = ceil_div(pitch * out.dtype.itemsize, kl.maximum(4, ceil_div(bottom - top, height)))  # bytes a step
        first_panel, last_panel = block(panel_block, task_panels, panels)
        for start, panel, row in kl.nest((first, last, block_depth), (first_panel, last_panel), (top, bottom, height)):
            numbers = [kl.minimum(row + below, bottom - 1) for below in range(height)]
            stop, columns, column = (
                kl.minimum(start + block_depth, last),
                right.at(group, panel),
                offset_of(out_panels, panel),
            )
            if packs_left:
                with kl.when((panel == first_panel) & (row == top)):
                    pack_rows(
                        lambda i, k: (
                            left.at(group) + (offset_of(left_rows, top + i) + offset_of(left_depth, start + k))
                        ),
                        *(1, stop - start, bottom - top, packed, _LEFT_ROOM),
                    )
                starts = [packed_row(packed, number - top, _LEFT_ROOM) + -start * ROW_GROUP for number in numbers]
            else:
                starts = [left.at(group) + offset_of(left_rows, number) for number in numbers]
            # The tiles of rows between them prefetch the next panel, which may be far off in memory.
            wraps = right.at(group, first_panel, stop).if_else(stop < last, right.at(group, last_panel, first))
            coming = right.at(group, panel + 1, start).if_else(panel + 1 < last_panel, wraps)
            coming = kl.Pointer(coming.address, uint8) + ((row - top) // height * block_depth - start) * pace
            with kl.when(stop == last):
                for number in kl.range(row, numbers[-1] + 1):
                    if formula is None:
                        prefetch(out.at(group, split) + column + offset_of(out_rows, number), width)
                    prefetch_operands(finishing, (group, offset_of(row_numbers, number), column), width)

            def scalars(k: Any) -> Any:
                offset = k * ROW_GROUP if packs_left else offset_of(left_depth, k)
                return lambda below: starts[below][offset]

            tile = multiply_tile(
                out.dtype,
                (height, len(parts)),
                (start, stop),
                scalars,
                lambda k: [(columns + k * pitch + lane).load(lanes, count=count) for lane, count in parts],
                lambda k: lines_from(coming + k * pace, pitch * out.dtype.itemsize),
            )

            def write(base: Any) -> None:
                for below, vectors in enumerate(tile):
                    with kl.when(row + below < bottom):
                        goal = out.at(group, split) + column + offset_of(out_rows, row + below)
                        bases = base or [(goal + lane).load(lanes, count=count) for lane, count in parts]
                        for (lane, count), vector, addend in zip(parts, vectors, bases):
                            (goal + lane).store(vector + addend, count=count)

            if adds:
                write(None)
                continue
            with kl.when(start == first):
                write(
                    [0 if bias is None else (bias.at(group, column) + lane).load(lanes, count=n) for lane, n in parts]
                )
            with kl.when(start != first):
                write(None)
        if formula is not None:
            reached = (first_panel * width, last_panel * width)
            finish_block(
                formula,
                finishing,
                (group,),
                (top, bottom),
                reached,
                row_block,
                width % kl.target().lanes(float32) > 0,
                numbered=lambda row: offset_of(row_numbers, row),
            )


def flat(view: View, *leading: tuple[int, int]) -> View:
    """All of `view`'s memory as a last dimension, after leading ones given as (extent, stride)."""
    rest = view.span_bytes // view.dtype.itemsize - sum((extent - 1) * stride for extent, stride in leading)
    return view.restrided((*(extent for extent, _ in leading), rest), (*(stride for _, stride in leading), Fixed(1)))


def fixed_splits(rows: int, columns: int, depth: int) -> int:
    """Into how many parts to cut the depth when the result is too small to share out. It ignores the thread count."""
    tasks = ceil_div(rows, TASK_ROWS) * ceil_div(columns, _TASK_COLUMNS)
    splits = max(1, min(ceil_div(64, tasks), depth // 512))
    return ceil_div(depth, ceil_div(depth, splits))


def contract(
    b: Builder,
    left: View,
    rows: Axis,
    depth: Axis,
    right: Sequence[Panels],
    out: View,
    out_rows: Axis,
    *,
    bias: View | None = None,
    segments: Axis | None = None,
    rows_that_overlap: int | None = None,
    epilogue: Epilogue | None = None,
    row_numbers: Axis | None = None,
) -> None:
    """`bias` is (groups, columns). `segments` says where in `out` each segment of the panels starts.

    With `rows_that_overlap`, results are added to `out`, and each run of that many rows goes to one task.
    `row_numbers` are the epilogue's rows. Its sums have a row for every `TASK_ROWS`.
    """
    groups, splits = out.shape[:2]
    axes = [axis.offsets(b) for axis in (rows, depth, out_rows)]
    numbers = row_numbers.offsets(b) if epilogue and row_numbers else Fixed(1)
    # A weight's gradient has rows that are contiguous and a depth that is not, so each step would touch a new line.
    run = merge_dimensions(rows.shape, [rows.strides])[-1:] or [(1, (0,))]
    packs_left = run[0][1] == (1,) and run[0][0] % ROW_GROUP == 0 and not rows_that_overlap
    split_depth, segments = ceil_div(depth.extent, splits), segments or Axis((), ())
    for start, view in right:
        panels, width = view.shape[1], int(view.shape[3])
        height = tile_rows(b.target, vectors := ceil_div(width, b.target.lanes(out.dtype)))
        if usual(rows.extent) < TASK_ROWS and vectors == best_vectors(b.target) and not packs_left:
            height = best_tile(b.target, out.dtype, rows.extent, width, vectors)[0]
        if rows_that_overlap:
            runs = rows.extent // rows_that_overlap
            task_rows = rows_that_overlap * larger(
                1, smaller(TASK_ROWS // rows_that_overlap, ceil_div(runs, b.threads))
            )
            task_panels = panels
        else:
            task_rows = round_up(
                ceil_div(rows.extent, ceil_div(rows.extent, TASK_ROWS)),
                math.lcm(height, ROW_GROUP if packs_left else 1),
            )
            others = groups * splits * ceil_div(rows.extent, task_rows)
            task_panels = larger(1, smaller(_TASK_COLUMNS // width, panels * others // (12 * b.threads)))
        places = Axis((*segments.shape, panels // segments.extent), (*segments.strides, width))
        row_blocks = ceil_div(rows.extent, task_rows)
        finishing = epilogue and epilogue.arranged(lambda x: x.narrowed(2, start, panels * width))
        b.launch(
            contraction_kernel,
            left,
            view,
            bias and bias.narrowed(1, start, panels * width),
            out.narrowed(2, start, out.shape[2] - start),
            (*axes, places.offsets(b), numbers),
            (rows.extent, task_rows, task_panels, split_depth, depth_block(split_depth, DEPTH)),
            finishing and finishing.operands(),
            grid=(groups, splits, row_blocks, ceil_div(panels, task_panels)),
            work=groups * rows.extent * panels * max(width, 8) * depth.extent // 8,
            height=height,
            adds=bool(rows_that_overlap),
            packs_left=packs_left,
            formula=epilogue and epilogue.formula,
        )
