"""A feed-forward style network (Johnson, Alahi and Fei-Fei, 2016), with instance norm (Ulyanov and others, 2016)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .. import nn
from .._core.tensor import Tensor
from ._resnet import Norm


def _convolution(inputs: int, outputs: int, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    """Padding with zeros would draw a frame round the picture."""
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias, padding_mode="replicate")


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class StyleNetwork(nn.Module):
    """From pictures of (N, 3, height, width), with values from 0 to 1, to painted ones of the same shape and range.

    Each of `widths` after the first works at half the size of the one before, and `blocks` residual blocks work at the
    last. `StyleNetwork.small()` is for video.
    """

    def __init__(self, widths: Sequence[int] = (16, 32, 64), blocks: int = 5, norm_layer: Norm | None = None) -> None:
        super().__init__()
        self.widths, self.blocks, inner = tuple(widths), blocks, widths[-1]
        norm = norm_layer or (lambda channels: nn.InstanceNorm2d(channels, affine=True))
        self.encoder = nn.Sequential(_convolution(3, widths[0]), norm(widths[0]), nn.ReLU())
        self.body, self.decoder = nn.Sequential(), nn.Sequential()
        for narrow, wide in itertools.pairwise(widths):
            self.encoder.extend([_convolution(narrow, wide, 2), norm(wide), nn.ReLU()])
        for _ in range(blocks):
            first, second = _convolution(inner, inner), _convolution(inner, inner)
            self.body.append(_Residual(first, norm(inner), nn.ReLU(), second, norm(inner)))
        for wide, narrow in itertools.pairwise(reversed(widths)):
            # Enlarging last takes a quarter of the work, and a ReLU after smooth enlarging still draws sharp edges.
            enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
            self.decoder.extend([_convolution(wide, narrow), norm(narrow), enlarge, nn.ReLU()])
        self.decoder.append(_convolution(widths[0], 3, bias=True))

    @classmethod
    def small(cls) -> StyleNetwork:
        return cls((8, 16, 24), 3)

    def forward(self, images: Tensor) -> Tensor:
        painted = self.decoder(self.body(self.encoder(images * 2 - 1)))
        return painted[:, :, : images.shape[2], : images.shape[3]].sigmoid()
