"""A small convolutional network, which trains from scratch in minutes."""

from __future__ import annotations

from .. import nn
from .._core.tensor import Tensor

_LAST_SIDE = 4  # pictures are halved until no side is longer
_FULL_SIDE = 32  # longer sides are halved by a stride, which costs a quarter as much as pooling


def _block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


class ConvNet(nn.Module):
    """Stages of 3x3 convolutions with batch norm, from (N, in_channels, *image_size) to (N, num_classes) logits."""

    def __init__(
        self, num_classes: int = 10, in_channels: int = 3, image_size: tuple[int, int] = (32, 32), width: int = 32
    ) -> None:
        super().__init__()
        if min(num_classes, in_channels, width, *image_size) < 1:
            raise ValueError("ConvNet: every size must be at least 1")
        sides, channels, layers = list(image_size), in_channels, list[nn.Module]()

        def halve() -> None:
            sides[:] = [-(-side // 2) for side in sides]

        while max(sides) > _FULL_SIDE:
            layers, channels = layers + _block(channels, width, 2), width
            halve()
        layers += _block(channels, width)
        for stage in (1, 2):
            if max(sides) > 2 * _LAST_SIDE:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
                halve()
            layers += _block(width << stage - 1, width << stage) + _block(width << stage, width << stage)
        halve()
        self.features = nn.Sequential(*layers, nn.MaxPool2d(2, ceil_mode=True))
        self.dropout = nn.Dropout(0.3)
        self.classifier = nn.Linear(4 * width * sides[0] * sides[1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images).flatten(1)))
