"""Boxes, each a row of (x1, y1, x2, y2)."""

from __future__ import annotations

from ..._base.dtypes import bool_
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._ops.joining import cat

__all__ = ["batched_nms", "box_area", "box_iou", "nms"]  # fmt: skip
_BLOCK = 512  # boxes compared at once, so that memory is not quadratic


def _widened(x: Tensor) -> Tensor:
    """Areas overflow narrow types."""
    return x if x.itemsize >= 4 else x.float() if x.is_floating_point() else x.int()


def box_area(boxes: Tensor) -> Tensor:
    sides = _widened(boxes)[..., 2:] - boxes[..., :2]
    return sides[..., 0] * sides[..., 1]


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union, of (N, 4) with (M, 4), as (N, M)."""
    first, second = _widened(boxes1).unsqueeze(-2), _widened(boxes2).unsqueeze(-3)
    width, height = (
        (first[..., axis + 2].minimum(second[..., axis + 2]) - first[..., axis].maximum(second[..., axis])).clamp(min=0)
        for axis in (0, 1)
    )
    return width * height / (box_area(first) + box_area(second) - width * height)


def _survivors(block: Tensor, kept: list[Tensor], threshold: float) -> Tensor:
    free = block.new_ones(len(block), dtype=bool_)
    for earlier in kept:
        free &= ~(box_iou(earlier, block) > threshold).any(0)
    # Each round settles at least the next box, and usually most of them.
    hides, alive = (box_iou(block, block) > threshold).triu(1), free
    while ((next_alive := free & ~(hides & alive[:, None]).any(0)) != alive).any():
        alive = next_alive
    return alive


@no_grad()
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes that overlap no better one that is kept by more than `iou_threshold`."""
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise RuntimeError(
            f"nms: expected boxes (N, 4) and scores (N,), not {tuple(boxes.shape)}, {tuple(scores.shape)}"
        )
    kept: list[Tensor] = []
    chosen = []
    for indices in scores.argsort(descending=True, stable=True).split(_BLOCK):
        chosen.append(indices[_survivors(boxes[indices], kept, iou_threshold)])
        kept.append(boxes[chosen[-1]])
    return cat(chosen)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each of the categories `idxs`."""
    if boxes.numel():
        boxes = boxes.double()
        boxes = boxes + idxs[:, None] * (boxes.max() - boxes.min() + 1)  # far apart, so categories never overlap
    return nms(boxes, scores, iou_threshold)
