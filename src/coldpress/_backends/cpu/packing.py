"""The right operand of a product, rearranged so that a register tile reads it in order."""

from __future__ import annotations

from ..._base.dtypes import arithmetic_type
from ..._base.sizes import ceil_div
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import copy, fill
from ..._runtime.program import Builder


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
