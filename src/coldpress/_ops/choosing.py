"""Ops that choose rows of indices, as many as the data decide. Each gives room for the most, and the count."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import int64
from .._base.layout import Layout
from .._base.symbolic import smaller
from .._core.primitive import primitive
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.sorting import sort_places
from .._runtime.program import Builder


@primitive(outputs=("rows", "count"))
def true_places(mask: Layout) -> tuple[Layout, Layout]:
    """The coordinates of the elements that are not zero."""
    return mask.packed((mask.numel, len(mask.shape)), int64), mask.packed((1,), int64)


@kl.kernel
def true_places_kernel(mask: kl.Buffer, rows: kl.Buffer, count: kl.Buffer) -> None:
    found = kl.Variable(0)
    for index in kl.nest(*mask.shape):
        with kl.when(mask[index] != 0):
            for dim, coordinate in enumerate(index):
                rows[found.value, dim] = coordinate
            found.value += 1
    count[0] = found.value


@true_places.kernel
def _(b: Builder, rows: View, count: View, mask: View) -> None:
    b.launch(true_places_kernel, mask, rows, count)


@primitive(outputs=("rows", "count"))
def surviving_boxes(boxes: Layout, scores: Layout, overlap: Any, floor: Any, *, limit: int) -> tuple[Layout, Layout]:
    """Rows of (image, class, box), as `non_max_suppression` describes."""
    most = math.prod(scores.shape[:2]) * smaller(limit, scores.shape[2])
    return scores.packed((most, 3), int64), scores.packed((1,), int64)


def _corners(boxes: kl.Buffer, image: Any, box: Any) -> list[tuple[kl.Value, kl.Value]]:
    ends = [(boxes[image, box, axis], boxes[image, box, axis + 2]) for axis in (0, 1)]
    return [(kl.minimum(*pair), kl.maximum(*pair)) for pair in ends]


def _overlap(first: Any, second: Any) -> kl.Value:
    sides = [kl.maximum(kl.minimum(a[1], b[1]) - kl.maximum(a[0], b[0]), 0) for a, b in zip(first, second)]
    areas = [(across[1] - across[0]) * (down[1] - down[0]) for across, down in (first, second)]
    return sides[0] * sides[1] / (areas[0] + areas[1] - sides[0] * sides[1])


@kl.kernel
def suppression_kernel(
    boxes: kl.Buffer, scores: kl.Buffer, order: kl.Buffer, rows: kl.Buffer, count: kl.Buffer, settings: Any
) -> None:
    (overlap, floor, limit), found = settings, kl.Variable(0)
    for image, category in kl.nest(*scores.shape[:2]):
        first = found.value
        for rank in kl.range(scores.shape[2]):
            box = order[image * scores.shape[1] + category, rank, 0]
            with kl.when((scores[image, category, box] > floor.to(scores.dtype)) & (found.value - first < limit)):
                corners, other = _corners(boxes, image, box), kl.Variable(first)
                with kl.forever():
                    kl.leave_if(other.value == found.value)
                    kept = _corners(boxes, image, rows[other.value, 2])
                    kl.leave_if(_overlap(corners, kept) > overlap.to(boxes.dtype))
                    other.value += 1
                with kl.when(other.value == found.value):
                    for column, number in enumerate((image, category, box)):
                        rows[found.value, column] = number
                    found.value += 1
    count[0] = found.value


@surviving_boxes.kernel
def _(b: Builder, rows: View, count: View, boxes: View, scores: View, overlap: Any, floor: Any, *, limit: int) -> None:
    """`scores` is contiguous."""
    lines = scores.restrided((math.prod(scores.shape[:2]), scores.shape[2], 1), (scores.shape[2], 1, 1))
    order = b.temporary(int64, lines.shape)
    sort_places(b, lines, order, descending=True)
    b.launch(suppression_kernel, boxes, scores, order, rows, count, (overlap, floor, limit), work=scores.numel)
