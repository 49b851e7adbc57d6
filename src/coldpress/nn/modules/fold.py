"""Layers that move values between channels and pixels."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ._function_layer import FunctionLayer

__all__ = ["ChannelShuffle", "Fold", "PixelShuffle", "PixelUnshuffle", "Unfold"]  # fmt: skip


class Fold(FunctionLayer, function=F.fold):
    def __init__(
        self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        self._keep(output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Unfold(FunctionLayer, function=F.unfold):
    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        self._keep(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer, function=F.pixel_unshuffle):
    def __init__(self, downscale_factor: int) -> None:
        self._keep(downscale_factor=downscale_factor)


class ChannelShuffle(FunctionLayer, function=F.channel_shuffle):
    def __init__(self, groups: int) -> None:
        self._keep(groups=groups)
