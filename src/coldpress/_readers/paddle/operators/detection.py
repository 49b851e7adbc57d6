"""PaddleDetection's operators. The rows of all pictures lie end to end, and a count says how many each has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...._base.dtypes import int32
from ...._core.tensor import Tensor
from ...._ops.creation import arange, ones_like, tensor, zeros_like
from ...._ops.joining import cat, stack
from ... import boxes, regions
from ...limits import within
from ...table import Frozen, Ints, only
from .values import add

Floats = Sequence[float]
_MAX_LEVELS = 32


def _counts(parts: Sequence[Tensor]) -> Tensor:
    return stack([ones_like(rows[:, 0], dtype=int32).sum() for rows in parts]).to(int32)


def _priors(feature: Tensor, picture: Tensor, shapes: Any, step: Floats, offset: float, clip: bool) -> Tensor:
    height, width = picture.shape[2:]
    step = step if all(step) else (width / feature.shape[3], height / feature.shape[2])
    priors = boxes.at_each_place(feature, step, (offset, offset), shapes) / tensor([width, height] * 2)
    return priors.clamp(0, 1) if clip else priors


@add("prior_box")
def _prior_box(
    feature: Tensor, picture: Tensor, *, min_sizes: Floats, variances: Floats, max_sizes: Floats = (),
    aspect_ratios: Floats = (), flip: bool = True, clip: bool = True, step_w: float = 0, step_h: float = 0,
    offset: float = 0.5, min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shapes = boxes.ssd_shapes(min_sizes, max_sizes, aspect_ratios, flip, not min_max_aspect_ratios_order)
    priors = _priors(feature, picture, shapes, (step_w, step_h), offset, clip)
    return priors, priors.new_tensor(variances).expand_as(priors)


@add("box_coder")
def _box_coder(
    priors: Frozen, spread: Frozen | None, targets: Tensor, *, code_type: str = "encode_center_size",
    box_normalized: bool = True, axis: int = 0, variance: Floats = (),
) -> Tensor:  # fmt: skip
    pixel, spread = int(not box_normalized), priors.new_tensor(variance or [1] * 4) if spread is None else spread
    if code_type == "decode_center_size":
        priors, spread = (each[:, None] if axis and each.ndim == 2 else each for each in (priors, spread))
        return boxes.decode(priors, targets * spread, pixel)
    (centre, size), (middle, sides) = boxes.centre_and_size(priors, pixel), boxes.centre_and_size(targets[:, None])
    return cat([(middle - centre) / size, ((sides + pixel) / size).abs().log()], -1) / spread


@add("yolo_box")
def _yolo_box(
    x: Tensor, pictures: Tensor, *, anchors: Ints, class_num: int, conf_thresh: float = 0.01,
    downsample_ratio: int = 32, clip_bbox: bool = True, scale_x_y: float = 1, iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Boxes in pixels, and each class's score, for every anchor and then every cell. Doubtful ones are zeros."""
    count, (height, width) = len(anchors) // 2, x.shape[2:]
    cells = x[:, count * iou_aware :].unflatten(1, (count, 5 + class_num)).permute(0, 1, 3, 4, 2)
    confidence = cells[..., 4:5].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * x[:, :count, ..., None].sigmoid() ** iou_aware_factor
    places, grid = boxes.at_each_place(x, (1, 1), (0, 0), [[0.0] * 4])[:, :, 0, :2], x.new_tensor([width, height])
    extent = pictures.flip(1).to(x.dtype).reshape(-1, 1, 1, 1, 2)
    centre = (places + cells[..., :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2) / grid * extent
    size = cells[..., 2:4].exp() * x.new_tensor(anchors).reshape(-1, 1, 1, 2) / (grid * downsample_ratio) * extent
    low, high = centre - size / 2, centre + size / 2
    corners = cat([low.clamp(min=0), high.minimum(extent - 1)] if clip_bbox else [low, high], -1)
    scores, is_sure = cells[..., 5:].sigmoid() * confidence, confidence >= conf_thresh
    return corners.where(is_sure, 0.0).flatten(1, 3), scores.where(is_sure, 0.0).flatten(1, 3)


def _gathered(found: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    rows = [each for each, _ in found]
    return cat(rows), cat([places for _, places in found])[:, None].to(int32), _counts(rows)


@add("multiclass_nms3", check=only(nms_eta=[1]))
def _suppress(
    corners: Tensor, scores: Tensor, counts: Ints | None = None, *, score_threshold: float, nms_top_k: int,
    keep_top_k: int, nms_threshold: float = 0.3, normalized: bool = True, nms_eta: float = 1, background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """Rows of class, score and box. Scores are (pictures, classes, boxes), or (regions, classes)."""
    if scores.ndim == 3:
        pictures = list(zip(corners.unbind(), scores.unbind()))
    else:
        lengths = counts or [len(scores)]
        pictures = [
            (own.transpose(0, 1), rated.t()) for own, rated in zip(corners.split(lengths), scores.split(lengths))
        ]
    found, start = [], 0
    for own, rated in pictures:
        candidates = boxes.only_best(boxes.without_class(rated, background_label), nms_top_k)
        classes, places, values, kept = boxes.detect(
            own, candidates, nms_threshold, floor=score_threshold, keep=keep_top_k, pixel=int(not normalized)
        )
        rows = boxes.table(classes, values, kept)
        if scores.ndim == 2:  # each class's come in the order of their regions
            order = (classes * rated.shape[1] + places).argsort()
            found.append((rows[order], ((start + places) * len(rated) + classes)[order]))
        else:
            found.append((rows, start + places))
        start += rated.shape[1]
    return _gathered(found)


@add("matrix_nms")
def _decay(
    corners: Tensor, scores: Tensor, *, score_threshold: float, nms_top_k: int, keep_top_k: int,
    post_threshold: float = 0, use_gaussian: bool = False, gaussian_sigma: float = 2, background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """A score falls as its box overlaps better ones of its class. Rows come best first."""
    found = []
    for number, (own, rated) in enumerate(zip(corners.unbind(), scores.unbind())):
        parts = [own.new_zeros(0, 7)]
        for category, values in enumerate(boxes.without_class(rated, background_label).unbind()):
            if count := int((values > score_threshold).sum()):
                places = boxes.best_first(values, count if nms_top_k < 0 else min(count, nms_top_k))
                overlap = boxes.overlaps(own[places, None], own[places], int(not normalized)).triu(1).detach()
                worst = overlap.amax(0)[:, None]
                decay = (
                    ((worst**2 - overlap**2) * gaussian_sigma).exp() if use_gaussian else (1 - overlap) / (1 - worst)
                )
                left = values[places] * decay.nan_to_num(1.0).amin(0).clamp(max=1)
                parts.append(
                    boxes.table(places, zeros_like(places) + category, left, own[places])[left > post_threshold]
                )
        rows = cat(parts)
        rows = rows[boxes.best_first(rows[:, 2], keep_top_k)]
        found.append((rows[:, 1:], rows[:, 0].long() + number * len(own)))
    return _gathered(found)


@add("nms")
def _suppress_in_order(corners: Tensor, *, threshold: float = 1) -> Tensor:
    return boxes.detect(corners, -arange(len(corners)).float()[None], threshold)[1]


@add("generate_proposals", check=only(eta=[1]))
def _proposals(
    scores: Tensor, deltas: Tensor, pictures: Tensor, anchors: Frozen, variances: Frozen, *, pre_nms_top_n: int,
    post_nms_top_n: int, nms_thresh: float, min_size: float, eta: float = 1, pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    moves, pixel = boxes.by_anchor(deltas.detach(), 4) * variances.reshape(-1, 4), int(pixel_offset)
    decoded, found = boxes.decode(anchors.reshape(-1, 4), moves, pixel, boxes.MAX_GROWTH), []
    for number, objects in enumerate(boxes.by_anchor(scores.detach(), 1)[..., 0].unbind()):
        corners = boxes.clip(decoded[number], pictures[number, 0], pictures[number, 1], pixel)
        is_large = boxes.centre_and_size(corners, pixel)[1].amin(1) >= max(min_size, 1)
        candidates = boxes.only_best(objects, pre_nms_top_n or -1).where(is_large, -math.inf)[None]
        _, _, values, kept = boxes.detect(corners, candidates, nms_thresh, keep=post_nms_top_n or -1, pixel=pixel)
        found.append(boxes.or_else(boxes.table(values, kept), kept.new_zeros(1, 5)))
    rows = cat(found)
    return rows[:, 1:], rows[:, :1], _counts(found)


def _pictures(corners: Tensor, counts: Tensor | None) -> Tensor:
    """The picture that each box lies in."""
    numbers = ones_like(corners[:, 0]).cumsum(0)
    return zeros_like(numbers).long() if counts is None else (numbers[:, None] > counts.cumsum(0)[:-1]).sum(1)


@add("distribute_fpn_proposals")
def _distribute(
    corners: Tensor, counts: Tensor | None = None, *, min_level: int, max_level: int, refer_level: int,
    refer_scale: int, pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor], Tensor]:  # fmt: skip
    """Each level's boxes, their counts, and the order that undoes their sorting."""
    levels = boxes.pyramid_levels(corners, int(pixel_offset), refer_scale, refer_level).clamp(min_level, max_level)
    chosen = [levels == min_level + at for at in range(within(max_level - min_level + 1, _MAX_LEVELS, "levels"))]
    members = _pictures(corners, counts) == arange(1 if counts is None else len(counts))[:, None]
    order = levels.argsort(stable=True).argsort()[:, None].to(int32)
    return [corners[mask] for mask in chosen], [(members & mask).sum(1).to(int32) for mask in chosen], order


@add("roi_align")
def _region_alignment(
    x: Tensor, corners: Tensor, counts: Tensor | None = None, *, pooled_height: int = 1, pooled_width: int = 1,
    spatial_scale: float = 1, sampling_ratio: int = -1, aligned: bool = False,
) -> Tensor:  # fmt: skip
    size = (pooled_height, pooled_width)
    return regions.aligned_means(x, _pictures(corners, counts), corners, size, spatial_scale, sampling_ratio, aligned)


@add("roi_pool")
def _region_pooling(
    x: Tensor, corners: Tensor, counts: Tensor | None = None, *, pooled_height: int = 1, pooled_width: int = 1,
    spatial_scale: float = 1,
) -> Tensor:  # fmt: skip
    return regions.max_of_regions(x, _pictures(corners, counts), corners, (pooled_height, pooled_width), spatial_scale)
