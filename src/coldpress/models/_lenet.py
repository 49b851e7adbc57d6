"""LeNet (LeCun, Bottou, Bengio and Haffner, 1998), in the form that Caffe made usual."""

from __future__ import annotations

from .. import nn
from .._core.tensor import Tensor


class LeNet(nn.Module):
    """Two convolutions and two linear layers, from (N, in_channels, *image_size) to (N, num_classes) logits."""

    def __init__(self, num_classes: int = 10, in_channels: int = 1, image_size: tuple[int, int] = (28, 28)) -> None:
        super().__init__()
        height, width = (((size - 4) // 2 - 4) // 2 for size in image_size)
        if min(height, width) < 1:
            raise ValueError(f"LeNet needs pictures of at least 16x16 pixels, not {image_size[1]}x{image_size[0]}")
        self.conv1, self.conv2 = nn.Conv2d(in_channels, 20, 5), nn.Conv2d(20, 50, 5)
        self.fc1, self.fc2 = nn.Linear(50 * height * width, 500), nn.Linear(500, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = nn.functional.max_pool2d(self.conv1(images), 2).relu()
        features = nn.functional.max_pool2d(self.conv2(features), 2).relu()
        return self.fc2(self.fc1(features.flatten(1)).relu())
