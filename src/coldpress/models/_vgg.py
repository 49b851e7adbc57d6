"""Plain stacks of convolutions: AlexNet (Krizhevsky, 2014) and VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence

from .. import nn
from .._core.tensor import Tensor
from ._resnet import initialise

_STAGE_WIDTHS = (64, 128, 256, 512, 512)
_STAGE_DEPTHS = {"A": (1, 1, 2, 2, 2), "B": (2, 2, 2, 2, 2), "D": (2, 2, 3, 3, 3), "E": (2, 2, 4, 4, 4)}
PLANS: dict[str, list[int | str]] = {  # by the paper's letters: each convolution's width, and M for a pool
    letter: [width if n < depth else "M" for width, depth in zip(_STAGE_WIDTHS, depths) for n in range(depth + 1)]
    for letter, depths in _STAGE_DEPTHS.items()
}


class _Stack(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class AlexNet(_Stack):
    """Five convolutions and three linear layers, from pictures of at least 63x63 pixels to logits."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(True), nn.MaxPool2d(3, 2),
            nn.Conv2d(64, 192, 5, 1, 2), nn.ReLU(True), nn.MaxPool2d(3, 2),
            nn.Conv2d(192, 384, 3, 1, 1), nn.ReLU(True),
            nn.Conv2d(384, 256, 3, 1, 1), nn.ReLU(True),
            nn.Conv2d(256, 256, 3, 1, 1), nn.ReLU(True), nn.MaxPool2d(3, 2),
        )  # fmt: skip
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(256 * 6 * 6, 4096), nn.ReLU(True),
            nn.Dropout(dropout), nn.Linear(4096, 4096), nn.ReLU(True),
            nn.Linear(4096, num_classes),
        )  # fmt: skip


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    layers, channels = nn.Sequential(), 3
    for step in cfg:
        if step == "M":
            layers.append(nn.MaxPool2d(2, 2))
            continue
        layers.append(nn.Conv2d(channels, channels := int(step), 3, padding=1))
        layers.extend([nn.BatchNorm2d(channels), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)])
    return layers


class VGG(_Stack):
    """`features`, which end in 512 channels, and three linear layers."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential(
            nn.Linear(512 * 7 * 7, 4096), nn.ReLU(True), nn.Dropout(dropout),
            nn.Linear(4096, 4096), nn.ReLU(True), nn.Dropout(dropout),
            nn.Linear(4096, num_classes),
        )  # fmt: skip
        if init_weights:
            initialise(self, 0.01)
