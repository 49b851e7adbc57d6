"""The custom operators that the zoos use: the end of a detector, and MediaPipe's."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import layers, windows
from ...table import Frozen, Ints
from ...tensorflow.operators.boxes import best_detections, first_rows
from ...tensorflow.operators.networks import taps
from ...windows import as_given, channels_first
from .builtin import PADDINGS, add


def _best_by_top_class(
    boxes: Tensor, scores: Tensor, total: int, classes: int, overlap: float, floor: float
) -> tuple[Tensor, ...]:
    """Boxes of all classes compete by their best scores. Each that is kept gives a row for its best `classes`."""
    best, labels = (part[:, :classes] for part in scores.sort(dim=1, descending=True, stable=True))
    kept = layers.non_max_suppression(boxes[None], best[:, 0][None, None], total, overlap, floor)[:, 2]
    found = boxes[:, None].expand(-1, best.shape[1], 4), best, labels.to(scores.dtype)
    rows = (first_rows(part.index_select(0, kept).flatten(0, 1), total * classes) for part in found)
    return *rows, (kept >= 0).sum()


@add("TFLite_Detection_PostProcess")
def _detections(
    codes: Tensor,
    scores: Tensor,
    anchors: Frozen,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    **others: Any,
) -> tuple[Tensor, ...]:
    """Boxes, classes, scores and their number. Codes and anchors are (y, x, height, width)."""
    centres = stack([codes[..., 0] / y_scale, codes[..., 1] / x_scale], -1) * anchors[:, 2:] + anchors[:, :2]
    halves = stack([codes[..., 2] / h_scale, codes[..., 3] / w_scale], -1).exp() * anchors[:, 2:] / 2
    boxes, scores = cat([centres - halves, centres + halves], -1), scores[..., -num_classes:]
    limits = nms_iou_threshold, float(np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf)))
    found = [
        best_detections(own[:, None], rows, detections_per_class, max_detections, *limits)
        if use_regular_nms
        else _best_by_top_class(own, rows, max_detections, max_classes_per_detection, *limits)
        for own, rows in zip(boxes, scores)
    ]
    corners, best, classes, counts = map(stack, zip(*found))
    return corners, classes, best, counts.to(best.dtype)


@add("Convolution2DTransposeBias")
def _spread(x: Tensor, kernel: Tensor, bias: Tensor, *, padding: int, stride_w: int, stride_h: int) -> Tensor:
    stride = stride_h, stride_w
    cuts = [windows.same_padding(*each) for each in zip(x.shape[1:3], kernel.shape[1:3], stride)]
    edges = None if PADDINGS[padding] == "valid" else cuts
    return as_given(windows.convolve_transposed(channels_first(x), kernel.movedim(3, 0), bias, stride, edges))


@add("MaxPoolingWithArgmax2D")
def _max_pool(
    x: Tensor, *, padding: int, stride_w: int, stride_h: int, width: int, height: int
) -> tuple[Tensor, Tensor]:
    """A winner is known by its place in its window, as a float."""
    seen = taps(x, [height, width], [stride_h, stride_w], [1, 1], ("SAME", "VALID")[padding], -float("inf"))
    best, winners = seen.max(3)
    return best, winners.to(x.dtype)


@add("MaxUnpooling2D", check=lambda node: None if _tiles(**node.attributes) else "windows that overlap or leave gaps")
def _max_unpool(
    x: Tensor, winners: Tensor, *, padding: int, stride_w: int, stride_h: int, width: int, height: int
) -> Tensor:
    batch, rows, columns, channels = x.shape
    chosen = winners.long()[:, :, None, :, None] == arange(height * width).reshape(height, 1, width, 1)
    return x[:, :, None, :, None].where(chosen, 0.0).reshape(batch, rows * height, columns * width, channels)


def _tiles(padding: int, stride_w: int, stride_h: int, width: int, height: int) -> bool:
    return (stride_w, stride_h) == (width, height)


@add("Landmarks2TransformMatrix")
def _crop_matrix(
    landmarks: Tensor,
    *,
    subset_idxs: Ints,
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float,
    output_width: int,
    output_height: int,
    scale_x: float,
    scale_y: float,
    multiplier: float = 1.0,
) -> Tensor:
    """The 4 by 4 matrix from the pixels of an upright crop round some landmarks to those of the image."""
    points = landmarks[..., :2] * multiplier
    line = points[:, right_rotation_idx] - points[:, left_rotation_idx]
    angle = line[:, 1].atan2(line[:, 0]) - target_rotation_radians
    turn = stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).reshape(-1, 2, 2)
    upright = points[:, subset_idxs] @ turn
    low, high = upright.amin(1), upright.amax(1)
    sizes = stack([(high - low)[:, 0] * scale_x, (high - low)[:, 1] * scale_y], 1)
    steps = stack([sizes[:, 0] / output_width, sizes[:, 1] / output_height], 1)
    corner = turn @ ((low + high - sizes) / 2)[..., None]
    rows = cat([turn * steps[:, None], corner.new_zeros(corner.shape), corner], 2)
    return F.pad(rows, (0, 0, 0, 2)) + (arange(4) >= 2).to(rows.dtype).diag()


def _mapped(points: Tensor, matrix: Tensor) -> Tensor:
    matrix = matrix.reshape(-1, 4, 4)
    return points @ matrix[:, :2, :2].mT + matrix[:, None, :2, 3]


add("TransformLandmarks")(lambda points, matrix: cat([_mapped(points[..., :2], matrix), points[..., 2:]], -1))


@add("TransformTensorBilinear")
def _crop(x: Tensor, matrix: Tensor, *, output_height: int, output_width: int) -> Tensor:
    places = arange(output_height * output_width)
    centres = stack([places % output_width, places // output_width], 1).to(x.dtype) + 0.5
    across, down = (_mapped(centres, matrix) - 0.5).unbind(2)
    grid = stack([across / (x.shape[2] - 1), down / (x.shape[1] - 1)], 2).reshape(-1, output_height, output_width, 2)
    inside = ((grid >= 0) & (grid <= 1)).all(3, keepdim=True)
    return as_given(F.grid_sample(channels_first(x), grid * 2 - 1, align_corners=True)).where(inside, 0.0)
