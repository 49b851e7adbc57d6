"""Detectors' operators. Their results have a fixed number of rows, and -1 marks those that hold nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange, tensor, zeros_like
from ...._ops.joining import cat, stack
from ... import boxes, regions
from ...table import only
from .arrays import add, listed

_CLASSES_IN_A_ROW = 16


def _as_corners(x: Tensor, form: str) -> Tensor:
    return x if form == "corner" else boxes.corners(x[..., :2], x[..., 2:])


def _survivors(corners: Tensor, scores: Tensor, classes: Tensor | None, overlap: float) -> Tensor:
    """Their places, best first. Each class is moved to a tile of its own, where it can overlap no other."""
    if classes is not None:
        reach = corners.where(scores.isfinite()[:, None] & corners.isfinite(), 0.0).abs().max() * 2 + 1
        tiles = stack([classes % _CLASSES_IN_A_ROW, classes // _CLASSES_IN_A_ROW] * 2, 1)
        corners = corners + tiles * reach
    return boxes.detect(corners, scores[None], overlap)[1]


@add("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
def _suppress(
    x: Tensor, *, overlap_thresh: float = 0.5, valid_thresh: float = 0, topk: int = -1, coord_start: int = 2,
    score_index: int = 1, id_index: int = -1, background_id: int = -1, force_suppress: bool = False,
    in_format: str = "corner", out_format: str = "corner",
) -> Tensor:  # fmt: skip
    found = []
    for rows in x.reshape(-1, *x.shape[-2:]).unbind():
        is_valid = rows[:, score_index] > valid_thresh
        is_valid = is_valid & (rows[:, id_index].long() != background_id) if id_index >= 0 else is_valid
        scores = rows[:, score_index].where(is_valid, -math.inf)
        order = boxes.best_first(scores, topk if topk > 0 else -1)
        best, end = rows[order], coord_start + 4
        corners = _as_corners(best[:, coord_start:end], in_format)
        classes = best[:, id_index].long() if id_index >= 0 and not force_suppress else None
        if in_format != out_format:
            converted = corners if out_format == "corner" else cat(boxes.centre_and_size(corners), 1)
            best = cat([best[:, :coord_start], converted, best[:, end:]], 1)
        kept = best[_survivors(corners, scores[order], classes, overlap_thresh)]
        found.append(cat([kept, zeros_like(rows) - 1])[: len(rows)])
    return stack(found).reshape(x.shape)


@add("_contrib_box_iou")
def _overlaps(first: Tensor, second: Tensor, *, format: str = "corner") -> Tensor:
    first = first.reshape(*first.shape[:-1], *[1] * (second.ndim - 1), 4)
    return boxes.overlaps(_as_corners(first, format), _as_corners(second, format))


@add("_contrib_box_decode")
def _decode(
    deltas: Tensor, anchors: Tensor, *, std0: float = 1, std1: float = 1, std2: float = 1, std3: float = 1,
    clip: float = -1, format: str = "center",
) -> Tensor:  # fmt: skip
    deltas = deltas * deltas.new_tensor([std0, std1, std2, std3])
    return boxes.decode(_as_corners(anchors, format), deltas, most=clip if clip > 0 else None)


@add("_contrib_MultiBoxPrior", "MultiBoxPrior")
def _priors(
    x: Tensor, *, sizes: Any = 1, ratios: Any = 1, clip: bool = False, steps: Any = (-1, -1), offsets: Any = (0.5, 0.5)
) -> Tensor:
    (height, width), sizes, roots = x.shape[2:], listed(sizes), [math.sqrt(ratio) for ratio in listed(ratios)]
    pairs = [(size, roots[0]) for size in sizes] + [(sizes[0], root) for root in roots[1:]]
    shapes = [boxes.centred(size * height / width * root, size / root) for size, root in pairs]
    step = steps[::-1] if min(steps) > 0 else (1 / width, 1 / height)
    priors = boxes.at_each_place(x, step, offsets[::-1], shapes).reshape(1, -1, 4).to(x.dtype)
    return priors.clamp(0, 1) if clip else priors


@add("_contrib_MultiBoxDetection", "MultiBoxDetection", check=only(background_id=(0,)))
def _detections(
    scores: Tensor, deltas: Tensor, anchors: Tensor, *, clip: bool = True, threshold: float = 0.01,
    background_id: int = 0, nms_threshold: float = 0.5, force_suppress: bool = False,
    variances: Any = (0.1, 0.1, 0.2, 0.2), nms_topk: int = -1,
) -> Tensor:  # fmt: skip
    """Rows of class, score and box, best first. A suppressed row keeps its place."""
    decoded = boxes.decode(anchors, deltas.reshape(len(scores), -1, 4) * deltas.new_tensor(variances))
    best, classes = scores[:, 1:].max(1)
    rows = cat([classes[..., None].to(best.dtype), best[..., None], decoded.clamp(0, 1) if clip else decoded], 2)
    found, suppresses = [], 0 < nms_threshold <= 1
    for own in rows.unbind():
        is_valid = own[:, 1] >= threshold
        own = own.where(is_valid[:, None], -1.0)[boxes.best_first(own[:, 1] if suppresses else is_valid.float())]
        if suppresses:
            first = own[:nms_topk] if nms_topk > 0 else own
            candidates, kinds = first[:, 1].where(first[:, 0] >= 0, -math.inf), first[:, 0].long()
            kept = _survivors(first[:, 2:], candidates, None if force_suppress else kinds, nms_threshold - 1e-7)
            own = boxes.table((zeros_like(own[:, 0]) - 1).scatter(0, kept, own[kept, 0]), own[:, 1:])
        found.append(own)
    return stack(found)


@add("_contrib_Proposal", "_contrib_MultiProposal", "Proposal", check=only(iou_loss=(False,)))
def _proposals(
    scores: Tensor, deltas: Tensor, about: Tensor, *, rpn_pre_nms_top_n: int = 6000, rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7, rpn_min_size: int = 16, scales: Any = (4, 8, 16, 32), ratios: Any = (0.5, 1, 2),
    feature_stride: int = 16, output_score: bool = False, iou_loss: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Boxes that are too small, or lie in the padding, come last. Too few are repeated."""
    shapes = boxes.rcnn_shapes(feature_stride, listed(ratios), listed(scales))
    anchors = boxes.at_each_place(scores, [feature_stride] * 2, (0, 0), shapes).reshape(-1, 4)
    cells = boxes.at_each_place(scores, (1, 1), (0, 0), [[0.0] * 4] * len(shapes)).reshape(-1, 4)
    decoded = boxes.decode(anchors, boxes.by_anchor(deltas.detach(), 4), 1)
    objects, found = boxes.by_anchor(scores.detach()[:, len(shapes) :], 1)[..., 0], []
    for number in range(len(scores)):
        height, width, zoom = about[number].unbind()
        corners, least = boxes.clip(decoded[number], height, width, 1), rpn_min_size * zoom
        is_small = boxes.centre_and_size(corners, 1)[1].amin(1) < least
        corners = corners + is_small[:, None] * least * tensor([-0.5, -0.5, 0.5, 0.5])
        is_inside = (cells[:, 0] < (width / feature_stride).floor()) & (cells[:, 1] < (height / feature_stride).floor())
        candidates = boxes.only_best(objects[number].where(is_inside & ~is_small, -1.0), rpn_pre_nms_top_n or -1)
        _, _, values, kept = boxes.detect(corners, candidates[None], threshold, keep=rpn_post_nms_top_n, pixel=1)
        order = arange(rpn_post_nms_top_n) % (values == values).sum()
        found.append((boxes.numbered(number, kept[order]), values[order, None]))
    return cat([rows for rows, _ in found]), cat([values for _, values in found])


@add("ROIPooling")
def _region_pooling(x: Tensor, rows: Tensor, *, pooled_size: Sequence[int], spatial_scale: float) -> Tensor:
    return regions.max_of_regions(x, rows[:, 0], rows[:, 1:], pooled_size, spatial_scale)


@add("_contrib_ROIAlign", check=only(position_sensitive=(False,)))
def _region_alignment(
    x: Tensor, rows: Tensor, *, pooled_size: Sequence[int], spatial_scale: float, sample_ratio: int = -1,
    position_sensitive: bool = False, aligned: bool = False,
) -> Tensor:  # fmt: skip
    pooled = regions.aligned_means(x, rows[:, 0], rows[:, 1:], pooled_size, spatial_scale, sample_ratio, bool(aligned))
    return pooled.where(rows[:, 0, None, None, None] >= 0, 0.0)


@add("_contrib_PSROIPooling")
def _position_pooling(
    x: Tensor, rows: Tensor, *, spatial_scale: float, pooled_size: int, group_size: int = 0
) -> Tensor:
    groups = group_size or pooled_size
    return regions.position_sensitive_means(x, rows[:, 0], rows[:, 1:], pooled_size, groups, spatial_scale)
