"""Layers and functions that vision models use."""

from . import boxes, misc
from .boxes import batched_nms, box_area, box_iou, nms
from .misc import FrozenBatchNorm2d, StochasticDepth, stochastic_depth

__all__ = [
    "FrozenBatchNorm2d", "StochasticDepth", "batched_nms", "box_area", "box_iou", "nms", "stochastic_depth",
]  # fmt: skip
