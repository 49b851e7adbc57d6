"""Products whose batch, rows, columns and depth each span several dimensions. Matmul and convolutions are such."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import DType, arithmetic_type, float32
from ..._base.sizes import Shape, ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._kernel.kernel import Fixed, View
from ..._loops.formula import identity
from ..._loops.gpu.reducing import BUSY
from ..._loops.reducing import reduce_body
from ..._ops.products import Flips, flipped, product
from ..._runtime.program import Builder
from .tile import SIDE, Panel, accumulate, guarded, own_columns, own_rows, zeros

_THIN = 8  # with fewer rows or columns, a tile would be mostly padding
_LEAST_DEPTH = 256  # of each part, where the depth is split to make more tasks
_BUSY_TEAMS = BUSY // teams.TEAM


class Bound(NamedTuple):
    """An element is padding unless `own[own_dim] * own_step + depth[depth_dim] * depth_step + corner` is in `size`."""

    own_dim: Fixed
    depth_dim: Fixed
    own_step: int
    depth_step: int
    corner: int
    size: int


class Factor(NamedTuple):
    """A view over (*batch, *own, *depth), where its own dimensions are the rows or the columns."""

    view: View
    skip: int = 0  # elements; padding makes it negative
    bounds: tuple[Bound, ...] = ()


def _element(factor: Any, batch: Any, own: Any, depth: Any, wanted: Any, dtype: DType) -> kl.Value:
    buffer, skip, bounds = factor
    for own_dim, depth_dim, own_step, depth_step, corner, size in bounds:
        position = own[own_dim] * own_step + corner + depth[depth_dim] * depth_step
        wanted = (position >= 0) & (position < size) & wanted
    line = buffer.at(*batch, *own) + skip
    return guarded(wanted, dtype, lambda: line[kl.dot(depth, buffer.strides[len(batch) + len(own) :])])


def _finish(out: kl.Buffer, bias: Any, split: Any, index: Sequence[Any], total: kl.Value) -> None:
    out[split, *index] = total if bias is None else total + kl.where(split == 0, bias[*index], 0)


@kl.kernel
def tiled_kernel(
    shapes: Any, sizes: Any, factors: Any, bias: Any, out: kl.Buffer, *, tile: Shape, along_depth: tuple[bool, bool]
) -> None:
    (split, matrix, *blocks), member = teams.team()
    (*extents, depth, part), dtype = sizes, arithmetic_type(out.dtype)
    batch, totals = teams.coordinates(matrix, shapes[0]), zeros(dtype, *tile)
    panels = [Panel.of(member, dtype, count, along) for count, along in zip(tile, along_depth)]

    def places(side: int, lines: Sequence[Any]) -> list[tuple[Any, Any]]:
        """The coordinates of rows or columns of this tile, and whether each exists."""
        numbers, extent = [blocks[side] * (SIDE * tile[side]) + line for line in lines], extents[side]
        return [(teams.coordinates(kl.minimum(n, extent - 1), shapes[1 + side]), n < extent) for n in numbers]

    fetched, stop = (
        [places(side, panel.lines) for side, panel in enumerate(panels)],
        kl.minimum(split * part + part, depth),
    )
    for start in kl.range(split * part, stop, SIDE):
        for factor, panel, lines in zip(factors, panels, fetched):
            step = start + panel.step
            where = teams.coordinates(kl.minimum(step, stop - 1), shapes[3])
            panel.fill([_element(factor, batch, own, where, exists & (step < stop), dtype) for own, exists in lines])
        accumulate(totals, member, *panels)
    columns = places(1, own_columns(member, tile[1]))
    for (row, has_row), line in zip(places(0, own_rows(member, tile[0])), totals):
        for (column, has_column), total in zip(columns, line):
            with kl.when(has_row & has_column):
                _finish(out, bias, split, (*batch, *row, *column), total.value)


@kl.kernel
def thin_kernel(shapes: Any, sizes: Any, factors: Any, bias: Any, out: kl.Buffer, *, by_batch: bool) -> None:
    """A thread for each result. Neighbours differ in their matrix if `by_batch`, as a depthwise layer's channels do."""
    (*_, depth, part), dtype = sizes, arithmetic_type(out.dtype)
    for split, *numbers in kl.parallel():
        batch, *sides = map(teams.coordinates, (numbers[2], *numbers[:2]) if by_batch else numbers, shapes)
        total = kl.Variable(0, dtype)
        for step in kl.range(split * part, kl.minimum(split * part + part, depth)):
            where = teams.coordinates(step, shapes[3])
            x, y = (_element(factor, batch, own, where, True, dtype) for factor, own in zip(factors, sides))
            total.value = kl.fma(x, y, total.value)
        _finish(out, bias, split, (*batch, *sides[0], *sides[1]), total.value)


def _lies_along_depth(view: View, depth: Shape) -> bool:
    return bool(depth) and view.strides[-1] == 1 and depth[-1] > 1


def multiply(b: Builder, out: View, left: Factor, right: Factor, bias: View | None, shapes: Sequence[Shape]) -> None:
    """`shapes` are the batch, rows, columns and depth. `out` is over the first three, and `bias` broadcasts to it."""
    matrices, rows, columns, depth = map(math.prod, shapes)
    if not out.numel:
        return
    kernel, constants, dtype = thin_kernel, dict[str, Any](), arithmetic_type(out.dtype)
    if min(rows, columns) < _THIN:
        constants["by_batch"], busy = matrices > 1 and out.strides[len(shapes[0]) - 1] <= columns, BUSY
        grid = (rows, columns, matrices) if constants["by_batch"] else (matrices, rows, columns)
    else:
        is_large = dtype is float32 and min(rows, columns) >= 128 and out.numel >= 128 * 128 * _BUSY_TEAMS // 4
        tile = (8, 8) if is_large else tuple(4 if extent > 2 * SIDE else 2 for extent in (rows, columns))
        along_depth = tuple(_lies_along_depth(factor.view, shapes[3]) for factor in (left, right))
        kernel, constants, busy = tiled_kernel, {"tile": tile, "along_depth": along_depth}, _BUSY_TEAMS
        grid = (matrices, ceil_div(rows, SIDE * tile[0]), ceil_div(columns, SIDE * tile[1]))
    splits, result = (
        max(1, min(busy // math.prod(grid), depth // _LEAST_DEPTH)),
        out.restrided((1, *out.shape), (0, *out.strides)),
    )
    partial = b.temporary(dtype, (splits, *out.shape)) if splits > 1 else result
    b.launch(
        kernel,
        [teams.divisors(shape) for shape in shapes],
        (rows, columns, depth, ceil_div(depth, splits * SIDE) * SIDE),
        (left, right),
        bias and bias.expanded(out.shape),
        partial,
        grid=(splits, *grid),
        work=out.numel * depth,
        **constants,
    )
    if splits > 1:
        reduce_body(b, "sum", identity, [partial], [result])


@product.tuned("gpu")
def _(b: Builder, out: View, x: View, y: View, bias: View | None, *, flips: Flips) -> Any:
    x, y = flipped(x, flips[0]), flipped(y, not flips[1])
    *batch, rows, columns = out.shape
    if out.dtype.is_complex or (min(rows, columns) < _THIN and x.shape[-1] > _LEAST_DEPTH):
        return NotImplemented  # the portable kernel gives each long sum to a team
    return multiply(b, out, Factor(x), Factor(y), bias, (tuple(batch), (rows,), (columns,), x.shape[-1:]))
