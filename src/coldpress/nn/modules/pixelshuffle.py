"""Layers that move values between channels and pixels."""

from __future__ import annotations

from .. import functional as F
from ._function_layer import FunctionLayer

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer, function=F.pixel_unshuffle):
    def __init__(self, downscale_factor: int) -> None:
        self._keep(downscale_factor=downscale_factor)
