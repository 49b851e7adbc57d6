"""Copies between any two layouts."""

from __future__ import annotations

import dataclasses
from typing import Any

from .._base.dtypes import float32, float64, uint8, uint16
from .._base.layout import memory_order, merge_dimensions
from .._base.sizes import ceil_div
from .._base.symbolic import larger, smaller
from .._kernel import language as kl
from .._kernel.kernel import View
from .._runtime.program import Builder
from .formula import identity
from .mapping import block, map_body

_BITS = {1: uint8, 2: uint16, 4: float32, 8: float64}  # one kernel copies all types of a size
_BLOCK = 64  # a block's rows and columns stay in the first-level cache


@kl.kernel
def transpose_kernel(source: kl.Buffer, out: kl.Buffer, layers_per_task: Any, *, lanes: int) -> None:
    """`source` is contiguous along its last dimension, and `out` along the one before.

    A tile at an edge moves back to overlap its neighbour, which needs no masks.
    """
    layers, rows, columns = source.shape[-3:]
    for *outer, layer_block, row_block, column_block in kl.parallel():
        for layer, top, left in kl.nest(
            block(layer_block, layers_per_task, layers),
            (*block(row_block, _BLOCK, rows), lanes),
            (*block(column_block, _BLOCK, columns), lanes),
        ):
            corner = (*outer, layer, kl.minimum(top, rows - lanes), kl.minimum(left, columns - lanes))
            start, goal = source.at(*corner), out.at(*corner)
            tile = kl.transpose([(start + row * source.strides[-2]).load(lanes) for row in range(lanes)])
            for column, vector in enumerate(tile):
                (goal + column * out.strides[-1]).store(vector)


def copy(b: Builder, source: View, out: View) -> None:
    """`source` broadcasts to `out`, and is converted to its dtype."""
    if source.dtype is out.dtype and out.dtype.itemsize in _BITS:
        bits = _BITS[out.dtype.itemsize]
        source, out = dataclasses.replace(source, dtype=bits), dataclasses.replace(out, dtype=bits)
        if bits.itemsize >= 4 and b.gpu is None and out.numel and _copy_by_tiles(b, source.expanded(out.shape), out):
            return
    map_body(b, identity, [source], [out])


def _copy_by_tiles(b: Builder, source: View, out: View) -> bool:
    loops = merge_dimensions(out.shape, [source.strides, out.strides], memory_order(out.shape, [out.strides]))
    across = next((loop for loop in loops[:-1] if loop[1][0] == 1), None)
    if across is None or loops[-1][1][1] != 1 or smaller(across[0], loops[-1][0]) < 4:
        return False
    loops.remove(across)
    loops = [(1, (0, 0))] * (2 - len(loops)) + loops + [across]
    *outer, layers, rows, columns = shape = [extent for extent, _ in loops]
    source, out = (view.restrided(shape, [steps[i] for _, steps in loops]) for i, view in enumerate((source, out)))
    layers_per_task = larger(1, _BLOCK**2 // (smaller(rows, _BLOCK) * smaller(columns, _BLOCK)))
    b.launch(
        transpose_kernel,
        source.with_fixed_stride(-1),
        out.with_fixed_stride(-2),
        layers_per_task,
        grid=(*outer, ceil_div(layers, layers_per_task), ceil_div(rows, _BLOCK), ceil_div(columns, _BLOCK)),
        work=2 * out.numel,
        lanes=next(lanes for lanes in (16, 8, 4, 2) if b.target.lanes(out.dtype) >= lanes <= smaller(rows, columns)),
    )
    return True


def fill(b: Builder, out: View, number: float = 0) -> None:
    map_body(b, identity, [number], [out])


def in_order(b: Builder, source: View, order: tuple[int, ...]) -> View:
    """`source` packed with its dimensions nested in `order`: itself if it is already, and otherwise a copy."""
    packed = b.temporary(source.dtype, source.shape, order)
    if all(size == 1 or a == c for size, a, c in zip(source.shape, source.strides, packed.strides)):
        return source.restrided(source.shape, packed.strides)
    copy(b, source, packed)
    return packed
