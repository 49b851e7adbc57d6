"""The layers of well-known forks: SSD and its heirs, the R-CNN family, PSPNet, SegNet, SENet and ShuffleNet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange, tensor
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import boxes, regions
from ...graph import Node
from ...layers import batch_norm
from ...limits import within
from ...table import Frozen, only
from .layers import add, along

_MAX_DENSITY = 16
_CODES = ("CORNER", "CENTER_SIZE", "CORNER_SIZE")

add("Permute")(lambda x, *, order=(): x.permute([*order, *(dim for dim in range(x.ndim) if dim not in order)]))
add("ShuffleChannel")(lambda x, *, group=1: F.channel_shuffle(x, group))
add("ReLU6")(lambda x, *, negative_slope=0: F.leaky_relu(x, negative_slope).clamp(max=6))
add("Mish")(lambda x: F.mish(x))
add("HardSwish")(lambda x: F.hardswish(x))
add("Reverse")(lambda x, *, axis=0: x.flip(axis))
add("Axpy")(lambda scales, x, y: along(x, scales.flatten(1), 0) * x + y)


@add("Normalize")
def _normalize(x: Tensor, scale: Tensor | None = None, *, across_spatial: bool = True, eps: float = 1e-10) -> Tensor:
    y = x / (x.square().sum(tuple(range(1, x.ndim)) if across_spatial else 1, keepdim=True) + eps).sqrt()
    return y if scale is None else y * along(x, scale.reshape(-1))


@add("BN", check=only(bn_mode=["LEARN", "INFERENCE"]))
def _fused_norm(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Frozen | None = None, variance: Frozen | None = None, *,
    training: bool, bn_mode: str = "LEARN", frozen: bool = False, momentum: float = 0.9, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """PSPNet's has running statistics. SegNet's has them folded into its two weights, or uses the batch's."""
    if mean is not None and variance is not None:
        return batch_norm(x, mean, variance, scale, shift, training=training and not frozen, decay=momentum, eps=eps)
    if bn_mode == "INFERENCE":
        return x * along(x, scale) + along(x, shift)
    return F.batch_norm(x, None, None, scale, shift, True, 0.0, 1e-9)


@add("Interp")
def _interpolate(
    x: Tensor, like: Tensor | None = None, *, height: int = 0, width: int = 0, zoom_factor: int = 1,
    shrink_factor: int = 1, pad_beg: int = 0, pad_end: int = 0,
) -> Tensor:  # fmt: skip
    x = F.pad(x, [pad_beg, pad_end] * 2) if pad_beg or pad_end else x
    sizes = [(size - 1) // shrink_factor * zoom_factor + 1 for size in x.shape[2:]]
    sizes = list(like.shape[2:]) if like is not None else [height, width] if height and width else sizes
    return F.interpolate(x, sizes, mode="bilinear", align_corners=True)


@add("Upsample")
def _upsample(
    x: Tensor, places: Tensor | None = None, *, scale: float = 2, scale_h: int = 0, scale_w: int = 0,
    upsample_h: int = 0, upsample_w: int = 0, pad_out_h: bool = False, pad_out_w: bool = False,
) -> Tensor:  # fmt: skip
    """The nearest value, as for YOLO; or with a pooling layer's mask, SegNet's unpooling."""
    height = upsample_h or int(x.shape[2] * (scale_h or scale)) - pad_out_h
    width = upsample_w or int(x.shape[3] * (scale_w or scale)) - pad_out_w
    if places is None:
        return F.interpolate(x, [height, width])
    planes = x.new_zeros(*x.shape[:2], height * width).scatter(2, places.flatten(2).long(), x.flatten(2))
    return planes.unflatten(2, (height, width))


@add("Reorg")
def _reorganize(x: Tensor, *, stride: int = 2) -> Tensor:
    """Darknet's, which reads its input as if it had fewer channels and more rows and columns."""
    count, channels, height, width = x.shape
    cells = x.reshape(count, channels // stride**2, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
    return cells.reshape(count, channels * stride**2, height // stride, width // stride)


@add("ContinuationIndicator")
def _continuation(*, time_step: int, batch_size: int) -> Tensor:
    return (arange(time_step) > 0).float()[:, None].expand(time_step, batch_size)


def _dense_shapes(sizes: Sequence[float], ratios: Sequence[float], densities: Sequence[int]) -> list[list[float]]:
    """FaceBoxes repeats a small box on a grid round each place."""
    shapes = []
    within(len(sizes) * len(ratios), _MAX_DENSITY**2, "the number of its fixed boxes")
    for size, density in zip(sizes, densities, strict=True):
        count = within(int(density), _MAX_DENSITY, "density")
        moves = [(index + 0.5) * (size // count) - size // 2 for index in range(count)]
        for ratio in ratios:
            box = boxes.centred(size * math.sqrt(ratio), size / math.sqrt(ratio))
            shapes += [[edge + move for edge, move in zip(box, (x, y, x, y))] for y in moves for x in moves]
    return shapes


@add("PriorBox")
def _prior_box(
    feature: Tensor, picture: Any = None, *, min_size: Sequence[float] = (), max_size: Sequence[float] = (),
    aspect_ratio: Sequence[float] = (), flip: bool = True, clip: bool = False, variance: Sequence[float] = (0.1,),
    img_size: int = 0, img_h: int = 0, img_w: int = 0, step: float = 0, step_h: float = 0, step_w: float = 0,
    offset: float = 0.5, fixed_size: Sequence[float] = (), fixed_ratio: Sequence[float] = (1,),
    density: Sequence[int] = (),
) -> Tensor:  # fmt: skip
    height, width = img_h or img_size or picture.shape[2], img_w or img_size or picture.shape[3]
    steps = (step_w or step or width / feature.shape[3], step_h or step or height / feature.shape[2])
    shapes = _dense_shapes(fixed_size, fixed_ratio, density) + boxes.ssd_shapes(min_size, max_size, aspect_ratio, flip)
    priors = boxes.at_each_place(feature, steps, (offset, offset), shapes) / tensor([width, height] * 2)
    priors = priors.clamp(0, 1) if clip else priors
    return stack([priors, tensor(variance).float().expand_as(priors)]).reshape(1, 2, -1).to(feature.dtype)


def _decoded(priors: Tensor, deltas: Tensor, code: str) -> Tensor:
    if code == "CENTER_SIZE":
        return boxes.decode(priors, deltas)
    size = boxes.centre_and_size(priors)[1]
    return priors + (deltas if code == "CORNER" else deltas * cat([size, size], -1))


def _check_detection(node: Node) -> str | None:
    suppression = node.attributes.get("nms_param", {})
    if suppression.get("eta", 1) != 1 or suppression.keys() - {"eta", "nms_threshold", "top_k"}:
        return f"nms_param={suppression}"
    return only(code_type=_CODES)(node)


@add("DetectionOutput", check=_check_detection)
def _detection_output(
    offsets: Tensor, scores: Tensor, priors: Tensor, presence: Tensor | None = None,
    first_offsets: Tensor | None = None, *, num_classes: int, share_location: bool = True, background_label_id: int = 0,
    nms_param: Any = None, code_type: str = "CORNER", variance_encoded_in_target: bool = False, keep_top_k: int = -1,
    clip: bool = False, confidence_threshold: float | None = None, objectness_score: float = 0.01,
    save_output_param: Any = None, visualize: bool = False, visualize_threshold: float = 0, save_file: str = "",
) -> Tensor:  # fmt: skip
    """Rows of picture, class, score and box. RefineDet adds the scores and offsets of a first stage."""
    count, suppression = offsets.shape[0], {"nms_threshold": 0.3, "top_k": -1, **(nms_param or {})}
    anchors, variances = priors[0].reshape(2, -1, 4).unbind()
    spread = 1.0 if variance_encoded_in_target else variances
    scores = scores.reshape(count, -1, num_classes).transpose(1, 2)
    if presence is not None and first_offsets is not None:
        anchors = _decoded(anchors, first_offsets.reshape(count, 1, -1, 4) * spread, code_type)
        scores = scores.where(presence.reshape(count, 1, -1, 2)[..., 1] >= objectness_score, -math.inf)
    deltas = offsets.reshape(count, -1, 1 if share_location else num_classes, 4).transpose(1, 2)
    decoded = _decoded(anchors, deltas * spread, code_type)
    decoded = decoded.clamp(0, 1) if clip else decoded
    found = []
    for number in range(count):
        candidates = boxes.only_best(
            boxes.without_class(scores[number], background_label_id), int(suppression["top_k"])
        )
        own = decoded[number, 0] if share_location else decoded[number]
        classes, _, values, corners = boxes.detect(
            own, candidates, suppression["nms_threshold"], floor=confidence_threshold, keep=keep_top_k
        )
        found.append(boxes.numbered(number, boxes.table(classes, values, corners)))
    # When nothing is found, there is a row of -1 for each picture.
    return boxes.or_else(cat(found), boxes.table(arange(count), offsets.new_full((count, 6), -1)))[None, None]


@add("Proposal")
def _proposal(
    scores: Tensor, deltas: Tensor, about: Tensor, *, feat_stride: int = 16, base_size: int = 16, min_size: Any = (16,),
    ratio: Sequence[float] = (0.5, 1, 2), scale: Sequence[float] = (8, 16, 32), pre_nms_topn: int = 6000,
    post_nms_topn: int = 300, nms_thresh: float = 0.7,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Faster R-CNN's regions and their scores. `about` holds each picture's height, width and scale."""
    shapes = boxes.rcnn_shapes(base_size, ratio, scale)
    anchors = boxes.at_each_place(scores, (feat_stride, feat_stride), (0, 0), shapes).reshape(-1, 4)
    decoded = boxes.decode(anchors + tensor([0, 0, 1, 1]), boxes.by_anchor(deltas.detach(), 4))
    objects, found = boxes.by_anchor(scores.detach()[:, len(shapes) :], 1)[..., 0], []
    for number in range(scores.shape[0]):
        height, width, zoom = about.reshape(scores.shape[0], -1)[number, :3].unbind()
        corners = boxes.clip(decoded[number], height, width, 1)
        is_large = boxes.centre_and_size(corners, 1)[1].amin(1) >= min_size[0] * zoom
        candidates = boxes.only_best(objects[number].where(is_large, -math.inf), pre_nms_topn)
        _, _, values, kept = boxes.detect(corners, candidates[None], nms_thresh, keep=post_nms_topn, pixel=1)
        found.append((boxes.numbered(number, kept), values[:, None]))
    return cat([rows for rows, _ in found]), cat([values for _, values in found])


@add("ROIPooling")
def _region_pooling(x: Tensor, rows: Tensor, *, pooled_h: int, pooled_w: int, spatial_scale: float = 1) -> Tensor:
    rows = rows.reshape(-1, 5)
    return regions.max_of_regions(x, rows[:, 0], rows[:, 1:], (pooled_h, pooled_w), spatial_scale)


@add("PSROIPooling")
def _position_pooling(x: Tensor, rows: Tensor, *, spatial_scale: float, output_dim: int, group_size: int) -> Tensor:
    rows = rows.reshape(-1, 5)
    return regions.position_sensitive_means(x, rows[:, 0], rows[:, 1:], group_size, group_size, spatial_scale)
