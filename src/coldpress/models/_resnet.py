"""ResNet (He and others, 2015), with its stride in the 3x3 convolution; and its grouped and wide forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import nn
from .._core.tensor import Tensor

Norm = Callable[[int], nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


def initialise(model: nn.Module, linear_std: float | None = None) -> None:
    """He's normal values for convolutions; and for linear layers, if `linear_std` is given, plain normal ones."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(layer, nn.Linear) and linear_std is not None:
            nn.init.normal_(layer.weight, 0, linear_std)
        else:
            continue
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class _Block(nn.Module):
    """Convolutions `conv1`, `conv2`, ..., each with its norm, whose result is added to the input."""

    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        convolutions = self._convolutions(inplanes, planes, stride, groups, base_width, dilation)
        for number, convolution in enumerate(convolutions, 1):
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", (norm_layer or nn.BatchNorm2d)(convolution.out_channels))
        self.relu, self.downsample, self.stride = nn.ReLU(inplace=True), downsample, stride

    _convolutions: Callable[..., list[nn.Conv2d]]

    def _joined(self, x: Tensor, branch: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions round a shortcut."""

    expansion = 1

    @staticmethod
    def _convolutions(inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int) -> list[nn.Conv2d]:
        if (groups, width, dilation) != (1, 64, 1):
            raise ValueError("BasicBlock has no groups, width or dilation to set; use Bottleneck")
        return [conv3x3(inputs, planes, stride), conv3x3(planes, planes)]

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class Bottleneck(_Block):
    """A 3x3 convolution between one that narrows and one that widens, round a shortcut."""

    expansion = 4

    def _convolutions(
        self, inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int
    ) -> list[nn.Conv2d]:
        inner = planes * width // 64 * groups
        middle = conv3x3(inner, inner, stride, groups, dilation)
        return [conv1x1(inputs, inner), middle, conv1x1(inner, planes * self.expansion)]

    def forward(self, x: Tensor) -> Tensor:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.relu(self.bn2(self.conv2(branch)))
        return self._joined(x, self.bn3(self.conv3(branch)))


class ResNet(nn.Module):
    """Four stages of `layers[i]` blocks, from (N, 3, height, width) to (N, num_classes) logits."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = [False, *(replace_stride_with_dilation or [False] * 3)]
        if len(dilated) != 4:
            raise ValueError(f"replace_stride_with_dilation needs 3 values, not {replace_stride_with_dilation}")
        self._norm_layer, self.groups, self.base_width = norm_layer or nn.BatchNorm2d, groups, width_per_group
        self.inplanes, self.dilation = 64, 1
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << stage, layers[stage], 2 if stage else 1, dilated[stage]) for stage in range(4)
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        initialise(self)
        for each in self.modules() if zero_init_residual else ():
            if isinstance(each, _Block) and (scale := getattr(each, "bn3", each.bn2).weight) is not None:
                nn.init.zeros_(scale)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> nn.Sequential:
        """Named as in torchvision, since programs call it to add or replace a stage."""
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        first_dilation = self.dilation
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        resized = stride != 1 or inputs != outputs
        shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs)) if resized else None
        shared = {"groups": self.groups, "base_width": self.base_width, "norm_layer": norm}
        self.inplanes = outputs
        return nn.Sequential(
            block(inputs, planes, stride, shortcut, dilation=first_dilation, **shared),
            *(block(outputs, planes, dilation=self.dilation, **shared) for _ in range(blocks - 1)),
        )

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)
