"""Non-maximum suppression. Boxes are rows of (top, left, bottom, right)."""

from __future__ import annotations

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.joining import stack
from ....vision.ops import box_iou
from ... import layers, windows
from ...table import Array, Ints, as_array, as_tensor
from .table import OPERATORS

add = OPERATORS.add


def first_rows(x: Tensor, count: int) -> Tensor:
    """Exactly `count` rows, padded with zeros, however many `x` has."""
    return windows.pad(x, [(0, count), *[(0, 0)] * (x.ndim - 1)])[:count]


def _counted(rows: Tensor) -> Tensor:
    return (rows >= 0).sum().int()


@add("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def _suppress(boxes: Tensor, scores: Tensor, limit: Ints, overlap: Array, floor: Array | None = None) -> Tensor:
    least = None if floor is None else floor.item()
    return layers.non_max_suppression(boxes[None], scores[None, None], limit[0], overlap.item(), least)[:, 2].int()


@add("NonMaxSuppression")
def _suppress_fixed(boxes: Tensor, scores: Tensor, limit: Ints, *, iou_threshold: float = 0.5) -> Tensor:
    return _suppress(boxes, scores, limit, np.array(iou_threshold))


@add("NonMaxSuppressionV4")
def _suppress_and_count(
    boxes: Tensor, scores: Tensor, limit: Ints, overlap: Array, floor: Array, *, pad_to_max_output_size: bool = False
) -> tuple[Tensor, Tensor]:
    kept = _suppress(boxes, scores, limit, overlap, floor)
    return first_rows(kept, limit[0]) if pad_to_max_output_size else kept, _counted(kept)


def _soften(boxes: Tensor, scores: Tensor, limit: int, floor: float, sigma: float) -> tuple[Tensor, Tensor]:
    """Each chosen box lowers the others' scores by a Gaussian of their overlap with it."""
    values, decays = as_array(scores), np.ones(len(scores), np.float32)
    kept: list[int] = []
    waiting = values > floor
    while len(kept) < limit and waiting.any():
        kept.append(int(np.where(waiting, values * decays, -np.inf).argmax()))
        waiting[kept[-1]] = False
        overlaps = np.nan_to_num(as_array(box_iou(boxes[kept[-1]][None], boxes)[0]))
        decays[waiting] *= np.exp(-0.5 / sigma * overlaps[waiting] ** 2)
        waiting &= values * decays > floor
    chosen = as_tensor(np.array(kept, np.int32))
    return chosen, scores[chosen] * as_tensor(decays[kept])


@add("NonMaxSuppressionV5")
def _suppress_softly(
    boxes: Tensor,
    scores: Tensor,
    limit: Ints,
    overlap: Array,
    floor: Array,
    sigma: Array,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    if sigma > 0:
        kept, values = _soften(boxes, scores, limit[0], floor.item(), sigma.item())
    else:
        kept = _suppress(boxes, scores, limit, overlap, floor)
        values = scores.index_select(0, kept.long())
    if pad_to_max_output_size:
        return first_rows(kept, limit[0]), first_rows(values, limit[0]), _counted(kept)
    return kept, values, _counted(kept)


def best_detections(
    boxes: Tensor, scores: Tensor, per_class: int, total: int, overlap: float, floor: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One image's best `total` boxes, with their scores, classes and number. Each class is suppressed apart.

    `boxes` is (boxes, 1 or classes, 4) and `scores` is (boxes, classes).
    """
    own = boxes.transpose(0, 1).expand(scores.shape[1], -1, 4)
    rows = layers.non_max_suppression(own, scores.mT[:, None], per_class, overlap, floor)
    rows = rows.index_select(0, scores[rows[:, 2], rows[:, 0]].argsort(descending=True, stable=True)[:total])
    classes, places = rows[:, 0], rows[:, 2]
    found = own[classes, places], scores[places, classes], classes.to(scores.dtype)
    return first_rows(found[0], total), first_rows(found[1], total), first_rows(found[2], total), _counted(places)


@add("CombinedNonMaxSuppression")
def _suppress_each_class(
    boxes: Tensor,
    scores: Tensor,
    per_class: Ints,
    total: Ints,
    overlap: Array,
    floor: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Tensor, ...]:
    count = min(total[0], per_class[0] * scores.shape[2]) if pad_per_class else total[0]
    found = [best_detections(*image, per_class[0], count, overlap.item(), floor.item()) for image in zip(boxes, scores)]
    corners, *others = map(stack, zip(*found))
    return corners.clamp(0, 1) if clip_boxes else corners, *others
