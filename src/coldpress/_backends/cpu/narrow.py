"""Products of 8-bit integers or of bfloat16 numbers, by the processor's dot-product instructions.

Operands are seen as 32-bit words along their depth. Sums stay in registers through the whole depth, and then
wait in the thread's scratch for the epilogue, so that between two quantized layers only bytes reach memory.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ..._base.dtypes import DType, bfloat16, float32, int32
from ..._base.layout import channels_last_order
from ..._base.sizes import ceil_div, round_up
from ..._base.symbolic import smaller, usual
from ..._kernel import language as kl
from ..._kernel.dot_products import byte_offset, dot_bytes, dot_halves
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import copy, fill, in_order
from ..._loops.epilogue import Epilogue, finish_block, prefetch_operands
from ..._loops.formula import Formula, identity
from ..._loops.mapping import block
from ..._loops.reducing import reduce_body
from ..._ops.convolution import Geometry
from ..._ops.quantized import integer_convolution
from ..._runtime.program import Builder, Temporary
from .contraction import Axis, flat, offset_of
from .direct import as_matrices, pixels_of, window_of, with_margins
from .packing import in_panels
from .tile import LINE_BYTES, best_vectors

_MOST_COLUMNS = 256
_TASK_TILES = 12


@kl.kernel
def narrow_kernel(
    left: kl.Buffer,
    right: kl.Buffer,
    axes: Any,
    sizes: Any,
    adjustments: Any,
    finishing: Any,
    *,
    height: int,
    together: int,
    places: tuple[int, ...],
    formula: Formula,
) -> None:
    """`right` is in panels. The products take `places` among the epilogue's inputs.

    `adjustments` are a bias; or for integers, a bias, a scale, the weights' sums and the inputs' zero.
    """
    (row_offsets, depth_offsets), (rows, columns, task_columns), (bias, *of_integers) = axes, sizes, adjustments
    lanes, (depth, width) = kl.target().lanes(float32), right.shape[-2:]
    results, task_rows = kl.scratch(float32, height * _MOST_COLUMNS), _TASK_TILES * height
    for batch, column_block, row_block in kl.parallel():
        (first, stop), (top, bottom) = block(column_block, task_columns, columns), block(row_block, task_rows, rows)
        pace = kl.minimum(ceil_div(width, ceil_div(rows, height)), LINE_BYTES // 4 // together)
        for row in kl.range(top, bottom, height):
            starts = [left.at(batch) + offset_of(row_offsets, kl.minimum(row + n, bottom - 1)) for n in range(height)]
            for column in kl.range(first, stop, width):
                panel = right.at(batch, column // width)
                # The tiles of rows between them prefetch the next task's weights.
                coming = right.at(batch, (column + task_columns) // width) + row // height * pace * depth
                for below in range(height):
                    prefetch_operands(finishing, (batch, row + below, column), width)
                dtype, dot = (int32, dot_bytes) if of_integers else (float32, dot_halves)
                tile = [[kl.Variable(0, dtype, lanes) for _ in range(0, width, lanes)] for _ in starts]
                for k in kl.range(0, depth, together):
                    (coming + k * pace).prefetch()
                    offset, steps = offset_of(depth_offsets, k), range(together)
                    vectors = [
                        [(panel + (k + step) * width + lane).load(lanes) for step in steps]
                        for lane in range(0, width, lanes)
                    ]
                    for start, totals in zip(starts, tile):
                        words = [kl.splat((start + offset)[step], lanes) for step in steps]
                        for total, weights in zip(totals, vectors):
                            total.value = dot(total.value, list(zip(words, weights)))
                for number, lane in enumerate(range(0, width, lanes)):
                    shift = (bias.start + (column + lane)).load(lanes)
                    values = [totals[number].value for totals in tile]
                    if of_integers:
                        scale, sums = ((x.start + (column + lane)).load(lanes) for x in of_integers[:2])
                        excess = sums * (of_integers[2][()].to(int32) - byte_offset())
                        values = [kl.fma((value - excess).to(float32), scale, shift) for value in values]
                    for below, value in enumerate(values):
                        (results + (below * _MOST_COLUMNS + column - first + lane)).store(
                            value if of_integers else value + shift
                        )
            own = kl.Buffer(results + -(row * _MOST_COLUMNS + first), (), (0, _MOST_COLUMNS, 1))
            inputs = [own if place in places else x for place, x in enumerate(finishing[0])]
            finish_block(
                formula, (inputs, *finishing[1:]), (batch,), (row, kl.minimum(row + height, bottom)), (first, stop)
            )


def _words(view: View) -> View:
    """For a view whose last dimension is contiguous, and whose other strides are whole words."""
    each = 4 // view.dtype.itemsize
    shape, strides = (*view.shape[:-1], view.shape[-1] // each), (*(s // each for s in view.strides[:-1]), 1)
    return dataclasses.replace(view, dtype=int32, shape=shape, strides=strides)


def _width(b: Builder) -> int:
    return best_vectors(b.target) * b.target.lanes(float32)


def _by_column(b: Builder, view: View | None, dtype: DType, columns: int) -> View:
    """A vector that has room for whole tiles."""
    b = b if view is None else b.deriving(view)
    room = b.temporary(dtype, (1, 1, round_up(columns, _width(b))))
    fill(b, room)
    if view is not None:
        copy(b, view, room.narrowed(2, 0, columns))
    return room


def _finishing(out: View, epilogue: Epilogue | None) -> tuple[Epilogue, tuple[int, ...]]:
    """An epilogue that also writes the products, if they are wanted; and their places among its inputs."""
    if epilogue is None:
        return Epilogue(Formula.call(identity, 1, None, [float32]), [None], [out]), (0,)
    places = tuple(n for n, x in enumerate(epilogue.inputs) if isinstance(x, View) and x.slot == out.slot)
    formula, outputs = epilogue.formula, list(epilogue.outputs)
    if type(out.slot) is not Temporary and all(x.slot != out.slot for x in outputs):
        formula, outputs = formula._replace(outputs=(*formula.outputs, places[0])), [*outputs, out]
    return Epilogue(formula, [None if n in places else x for n, x in enumerate(epilogue.inputs)], outputs), places


def _launch(
    b: Builder,
    out: View,
    left: View,
    rows: Axis,
    depth: Axis,
    early: Builder,
    right: View,
    adjustments: Any,
    epilogue: Epilogue | None,
) -> None:
    """`out` is (batch, rows, columns). `left` is (batch, words), and `early` packs `right`, (batch, words, columns)."""
    (batch, _, columns), width = out.shape, _width(b)
    task_columns = max(width, min(_MOST_COLUMNS, b.target.l2_bytes // (16 * depth.extent)) & -width)
    # Where bytes are added in 16 bits first, two words at a time save a multiplication in four, for a row less.
    together = 2 if len(adjustments) > 1 and b.target.dots == ("pairs",) and depth.shape[-1] % 2 == 0 else 1
    tall = (5 if b.target.registers < 32 else 6) + 1 - together
    height = 1 if usual(rows.extent) < 3 else tall
    row_blocks = ceil_div(rows.extent, _TASK_TILES * height)
    task_columns = smaller(
        task_columns, round_up(ceil_div(columns, ceil_div(4 * b.threads, batch * row_blocks)), width)
    )
    finishing, places = _finishing(out, epilogue)
    panels = in_panels(early, right, width)
    b.launch(
        narrow_kernel,
        *(left, panels.restrided((*panels.shape[:-1], Fixed(width)), panels.strides)),
        *((rows.offsets(b), depth.offsets(b)), (rows.extent, columns, task_columns), adjustments, finishing.operands()),
        grid=(batch, ceil_div(columns, task_columns), row_blocks),
        work=out.numel * depth.extent // 4,
        height=height,
        together=together,
        places=places,
        formula=finishing.formula,
    )


def _in_words(axis: Axis, each: int) -> Axis:
    return Axis(axis.shape, tuple(stride // each for stride in axis.strides))


@integer_convolution.tuned("cpu")
def _(
    b: Builder, out: View, x: View, weight: View, *operands: Any, geometry: Geometry, epilogue: Epilogue | None = None
) -> Any:
    (zero, scale, bias), order, columns = operands, channels_last_order(len(x.shape)), weight.shape[0]
    finishing = epilogue and epilogue.arranged(lambda view: as_matrices(view, 1))
    if epilogue is not None and finishing is None:
        return NotImplemented
    if any(geometry.padding):
        image, interior = with_margins(b, x, geometry.padding, order)
        copy(b, zero, image)
        copy(b, x, interior)
    else:
        image = in_order(b, x, order)
    early, taps = b.deriving(weight), window_of(image, weight, geometry)
    packed = in_order(early.passing(), weight, order)
    words = _words(packed.restrided((columns, taps.extent), (taps.extent, 1)))
    sums = early.temporary(int32, (1, 1, round_up(columns, _width(b))))
    fill(early, sums)
    reduce_body(
        early,
        "sum",
        identity,
        [weight],
        [sums.restrided((columns, *[1] * len(order[1:])), (1,) * len(order))],
        cast=int32,
    )
    adjustments = (_by_column(b, bias, float32, columns), _by_column(b, scale, float32, columns), sums, zero)
    rows, depth = _in_words(pixels_of(image, out.shape[2:], geometry.stride), 4), _in_words(taps, 4)
    depth = Axis((*depth.shape[:-1], depth.shape[-1] // 4), (*depth.strides[:-1], 1))
    right = words.restrided((1, *words.shape[::-1]), (0, *words.strides[::-1]))
    matrix: Any = as_matrices(out, 1)
    _launch(b, matrix, _words(flat(image, (1, 0))), rows, depth, early, right, adjustments, finishing)
    return None


integer_convolution.takes_epilogue = integer_convolution.packs = True


def multiply_halves(b: Builder, out: View, x: View, y: View, bias: View | None) -> Any:
    """(*batch, rows, depth) times (*batch, depth, columns), if the processor has an instruction for bfloat16."""
    (*batch, rows, columns), depth, rank = out.shape, x.shape[-1], len(x.shape)
    matrices = out.reshaped((math.prod(batch), rows, columns))
    if out.dtype is not bfloat16 or "bfloat16" not in b.target.dots or depth % 2 or matrices is None:
        return NotImplemented
    early, count = b.deriving(y), matrices.shape[0]
    left = _words(in_order(b, x, tuple(range(rank))).restrided((count, rows * depth), (rows * depth, 1)))
    right = in_order(early.passing(), y, (*range(rank - 2), rank - 1, rank - 2))
    right = _words(right.restrided((count, columns, depth), (columns * depth, depth, 1))).permuted((0, 2, 1))
    axes = Axis((rows,), (depth // 2,)), Axis((depth // 2,), (1,))
    return _launch(b, matrices, left, *axes, early, right, [_by_column(b, bias, float32, columns)], None)
