"""What detectors share: anchors, their decoding, and the choice of the best. A box is (left, top, right, bottom).

Older detectors count whole pixels, so that a box is `right - left + 1` wide. `pixel` is that 1, or 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._base.dtypes import bool_, float32
from .._core.tensor import Tensor
from .._ops.creation import arange, full_like, ones_like, tensor
from .._ops.joining import cat, stack
from .layers import non_max_suppression
from .limits import within

Pair = Sequence[float]  # across, then down
MAX_GROWTH = math.log(1000 / 16)  # of a box's side, where Detectron and its heirs bound it
_MAX_ANCHORS = 4096  # at one place


def at_each_place(feature: Tensor, step: Pair, start: Pair, boxes: Sequence[Sequence[float]] | Tensor) -> Tensor:
    """`boxes`, moved to `(column + start) * step` and likewise down, for a feature map: (rows, columns, boxes, 4)."""
    height, width = feature.shape[-2:]
    across = ((arange(width, dtype=float32) + start[0]) * step[0]).expand(height, width)
    down = ((arange(height, dtype=float32) + start[1]) * step[1])[:, None].expand(height, width)
    boxes = boxes if isinstance(boxes, Tensor) else tensor(boxes, dtype=float32)
    return stack([across, down, across, down], -1)[:, :, None] + boxes


def centred(width: float, height: float) -> list[float]:
    return [-width / 2, -height / 2, width / 2, height / 2]


def ssd_shapes(
    smallest: Sequence[float], largest: Sequence[float], ratios: Sequence[float], flip: bool, square_last: bool = False
) -> list[list[float]]:
    """SSD's boxes round the origin: for each size a square, a larger square, and one for each other ratio."""
    if largest and len(largest) != len(smallest):
        raise ValueError(f"there are {len(smallest)} smallest sizes, but {len(largest)} largest")
    within(len(smallest) * (len(ratios) + 1), _MAX_ANCHORS, "the number of its anchors")
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - other) >= 1e-6 for other in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for index, size in enumerate(smallest):
        own = [centred(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in distinct]
        if largest:
            own.insert(len(own) if square_last else 1, centred(*[math.sqrt(size * largest[index])] * 2))
        shapes += own
    return shapes


def rcnn_shapes(base: float, ratios: Sequence[float], scales: Sequence[float]) -> list[list[float]]:
    """Faster R-CNN's anchors round the first cell, whose sides are whole pixels before they are scaled."""
    within(len(ratios) * len(scales), _MAX_ANCHORS, "the number of its anchors")
    shapes = []
    for ratio in ratios:
        width = math.floor(math.sqrt(base * base / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        shapes += [[(base - 1) / 2 + edge for edge in centred(width * s - 1, height * s - 1)] for s in scales]
    return shapes


def centre_and_size(boxes: Tensor, pixel: int = 0) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2] + pixel
    return boxes[..., :2] + size / 2, size


def corners(centre: Tensor, size: Tensor, pixel: int = 0) -> Tensor:
    return cat([centre - size / 2, centre + size / 2 - pixel], -1)


def decode(anchors: Tensor, deltas: Tensor, pixel: int = 0, most: float | None = None) -> Tensor:
    """`deltas` move an anchor's centre by shares of its sides, and then give the logarithms of their growth."""
    centre, size = centre_and_size(anchors, pixel)
    growth = deltas[..., 2:] if most is None else deltas[..., 2:].clamp(max=most)
    return corners(centre + deltas[..., :2] * size, growth.exp() * size, pixel)


def clip(boxes: Tensor, height: Tensor, width: Tensor, pixel: int = 0) -> Tensor:
    return boxes.minimum(stack([width, height, width, height], -1) - pixel).clamp(min=0)


def overlaps(first: Tensor, second: Tensor, pixel: int = 0) -> Tensor:
    """Intersection over union, of boxes that broadcast."""
    sides = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    shared = (sides + pixel).where(sides >= 0, 0.0).prod(-1)
    union = centre_and_size(first, pixel)[1].prod(-1) + centre_and_size(second, pixel)[1].prod(-1) - shared
    return (shared / union).where(shared > 0, 0.0)


def best_first(scores: Tensor, limit: int = -1) -> Tensor:
    """The places of the `limit` highest scores in the last dimension, or of all. Ties stay in order."""
    order = scores.argsort(dim=-1, descending=True, stable=True)
    return order if limit < 0 else order[..., :limit]


def only_best(scores: Tensor, limit: int) -> Tensor:
    """All but the `limit` highest scores in the last dimension become minus infinity."""
    if limit < 0:
        return scores
    order = best_first(scores, limit)
    return scores.new_full(scores.shape, -math.inf).scatter(-1, order, scores.gather(-1, order))


def without_class(scores: Tensor, background: int) -> Tensor:
    """Of (classes, boxes)."""
    return scores.where(arange(scores.shape[0])[:, None] != background, -math.inf)


def detect(
    boxes: Tensor, scores: Tensor, overlap: float, *, floor: float | None = None, keep: int = -1, pixel: int = 0
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One picture's detections, by class and then best first: their classes, places, scores and boxes.

    `scores` is (classes, places). `boxes` is (places, 4), or (classes, places, 4) if each class has its own. Of those
    above `floor` that outlast suppression, the best `keep` are kept, or all.
    """
    whole = (boxes + boxes.new_tensor([0, 0, pixel, pixel]) if pixel else boxes).detach()
    shared, floor = boxes.ndim == 2, -3e38 if floor is None else floor
    laid_out = (whole[None], scores.detach()[None]) if shared else (whole, scores.detach()[:, None])
    rows = non_max_suppression(*laid_out, scores.shape[1] if keep < 0 else keep, overlap, floor)
    classes, places = rows[:, 1 if shared else 0], rows[:, 2]
    if keep >= 0 and scores.shape[0] > 1:
        chosen = best_first(scores[classes, places], keep).sort().values
        classes, places = classes[chosen], places[chosen]
    return classes, places, scores[classes, places], boxes[places] if shared else boxes[classes, places]


def table(*columns: Tensor) -> Tensor:
    """Columns side by side, in the type of the last."""
    return cat([(each[:, None] if each.ndim == 1 else each).to(columns[-1].dtype) for each in columns], 1)


def numbered(number: int, rows: Tensor) -> Tensor:
    """`rows`, after a column that holds `number`."""
    return table(full_like(rows[:, 0], number), rows)


def or_else(rows: Tensor, blanks: Tensor) -> Tensor:
    """`rows`, or `blanks` if there are none."""
    is_real = ones_like(rows[:, 0], dtype=bool_)
    return cat([rows, blanks])[cat([is_real, (is_real.sum() == 0).expand(len(blanks))])]


def pyramid_levels(boxes: Tensor, pixel: int, side: float, level: int) -> Tensor:
    """The level of a feature pyramid for each box, given that of a square of one `side`."""
    return (level + (centre_and_size(boxes, pixel)[1].clamp(min=0).prod(1).sqrt() / side + 1e-6).log2()).floor()


def by_anchor(x: Tensor, width: int) -> Tensor:
    """(pictures, anchors * width, rows, columns) as (pictures, rows * columns * anchors, width)."""
    return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, width)
