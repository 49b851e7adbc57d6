"""Detectron's operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._base.dtypes import int32
from ...._core.tensor import Tensor
from ...._ops.creation import arange, ones_like
from ...._ops.joining import cat, stack
from ... import boxes, regions
from ...limits import within
from ...table import Frozen, Ints, only
from ...windows import as_given, channels_first
from .arrays import add

_UPRIGHT = only(rotated=[0], soft_nms_enabled=[0], cls_agnostic_bbox_reg=[0], input_boxes_include_bg_cls=[1])
_MAX_LEVELS = 32


def _located(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With four columns, every box is in the first picture."""
    return rows[:, 0] * (rows.shape[1] - 4), rows[:, -4:]


@add("RoIPool", check=only(order=["NCHW"]))
def _region_pooling(
    x: Tensor, rows: Tensor, *, pooled_h: int = 1, pooled_w: int = 1, spatial_scale: float = 1, order: str = "NCHW"
) -> Tensor:
    return regions.max_of_regions(x, *_located(rows), (pooled_h, pooled_w), spatial_scale)


@add("RoIAlign")
def _region_alignment(
    x: Tensor, rows: Tensor, *, pooled_h: int = 1, pooled_w: int = 1, spatial_scale: float = 1,
    sampling_ratio: int = -1, aligned: int = 0, order: str = "NCHW",
) -> Tensor:  # fmt: skip
    x, size = channels_first(x, order), (pooled_h, pooled_w)
    return as_given(
        regions.aligned_means(x, *_located(rows), size, spatial_scale, sampling_ratio, bool(aligned)), order
    )


@add("GenerateProposals")
def _proposals(
    scores: Tensor, deltas: Tensor, about: Tensor, anchors: Frozen, *, spatial_scale: float = 1 / 16,
    pre_nms_topN: int = 6000, post_nms_topN: int = 300, nms_thresh: float = 0.7, min_size: float = 16,
    legacy_plus_one: int = 1, **for_rotated_boxes: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    placed = boxes.at_each_place(scores, [1 / spatial_scale] * 2, (0, 0), anchors).reshape(-1, 4)
    decoded = boxes.decode(placed, boxes.by_anchor(deltas.detach(), 4), legacy_plus_one, boxes.MAX_GROWTH)
    found = []
    for number, objects in enumerate(boxes.by_anchor(scores.detach(), 1)[..., 0].unbind()):
        height, width, zoom = about[number].unbind()
        corners = boxes.clip(decoded[number], height, width, legacy_plus_one)
        is_large = boxes.centre_and_size(corners, legacy_plus_one)[1].amin(1) >= min_size * zoom
        candidates = boxes.only_best(objects, pre_nms_topN or -1).where(is_large, -math.inf)[None]
        _, _, values, kept = boxes.detect(
            corners, candidates, nms_thresh, keep=post_nms_topN or -1, pixel=legacy_plus_one
        )
        found.append((boxes.numbered(number, kept), values))
    return cat([rows for rows, _ in found]), cat([values for _, values in found])


@add("BBoxTransform", check=_UPRIGHT)
def _transform(
    rows: Tensor, deltas: Tensor, about: Tensor, *, weights: Sequence[float] = (1, 1, 1, 1), apply_scale: int = 1,
    legacy_plus_one: int = 1, rotated: int = 0, **for_rotated_boxes: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The boxes of every class, and how many rows each picture has."""
    pictures, anchors = _located(rows)
    height, width, zoom = about[pictures.long()][:, None].unbind(2)
    moves = deltas.unflatten(1, (-1, 4)) / deltas.new_tensor(weights)
    decoded = boxes.decode((anchors / zoom)[:, None], moves, legacy_plus_one, boxes.MAX_GROWTH)
    decoded = boxes.clip(decoded, (height / zoom + 0.5).floor(), (width / zoom + 0.5).floor(), legacy_plus_one)
    counts = (pictures == arange(len(about))[:, None]).sum(1).to(deltas.dtype)
    return decoded.flatten(1) * zoom if apply_scale else decoded.flatten(1), counts


@add("BoxWithNMSLimit", check=_UPRIGHT)
def _suppress(
    scores: Tensor, corners: Tensor, counts: Ints | None = None, *, score_thresh: float = 0.05, nms: float = 0.3,
    detections_per_im: int = 100, legacy_plus_one: int = 1, output_classes_include_bg_cls: int = 1, **unused: object,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Scores, boxes and classes, and how many of them each picture has."""
    found = []
    pictures = zip(scores.split(counts), corners.split(counts)) if counts else [(scores, corners)]
    for own, places in pictures:
        candidates, places = boxes.without_class(own.flatten(1).t(), 0), places.flatten(1).unflatten(1, (-1, 4))
        classes, _, values, kept = boxes.detect(
            places.transpose(0, 1),
            candidates,
            nms,
            floor=score_thresh,
            keep=detections_per_im or -1,
            pixel=legacy_plus_one,
        )
        found.append((values, kept, (classes - 1 + output_classes_include_bg_cls).to(values.dtype)))
    return *(cat(parts) for parts in zip(*found)), stack([ones_like(values).sum() for values, _, _ in found])


@add("CollectRpnProposals")
def _collect(*levels: Tensor, rpn_post_nms_topN: int = 2000, rpn_max_level: int = 6, rpn_min_level: int = 2) -> Tensor:
    """It takes each level's regions, and then each level's scores."""
    half = len(levels) // 2
    return cat(levels[:half])[boxes.best_first(cat(levels[half:]), rpn_post_nms_topN)]


@add("DistributeFpnProposals")
def _distribute(
    rows: Tensor, *, roi_canonical_scale: int = 224, roi_canonical_level: int = 4, roi_max_level: int = 5,
    roi_min_level: int = 2, legacy_plus_one: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Each level's regions, and the order that undoes their sorting."""
    levels = boxes.pyramid_levels(rows[:, 1:], legacy_plus_one, roi_canonical_scale, roi_canonical_level)
    levels = levels.clamp(roi_min_level, roi_max_level)
    count = within(roi_max_level - roi_min_level + 1, _MAX_LEVELS, "the number of its levels")
    return *(rows[levels == roi_min_level + at] for at in range(count)), levels.argsort(stable=True).argsort().to(int32)


@add("CollectAndDistributeFpnRpnProposals")
def _collect_and_distribute(
    *levels: Tensor, rpn_post_nms_topN: int = 2000, rpn_max_level: int = 6, rpn_min_level: int = 2, **others: int
) -> tuple[Tensor, ...]:
    rows = _collect(*levels, rpn_post_nms_topN=rpn_post_nms_topN)
    return rows, *_distribute(rows, **others)
