"""MobileNet v2 (Sandler and others, 2018) and v3 (Howard and others, 2019)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import nn
from .._core.tensor import Tensor
from ._resnet import Norm, initialise

# The papers' tables. In v2 a row is a stage: expansion, channels, blocks, stride.
_V2 = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
# In v3 a row is a block: size, expanded channels, channels, whether it squeezes, its activation, stride.
_V3_LARGE = (
    (3, 16, 16, False, "RE", 1), (3, 64, 24, False, "RE", 2), (3, 72, 24, False, "RE", 1),
    (5, 72, 40, True, "RE", 2), (5, 120, 40, True, "RE", 1), (5, 120, 40, True, "RE", 1),
    (3, 240, 80, False, "HS", 2), (3, 200, 80, False, "HS", 1), (3, 184, 80, False, "HS", 1),
    (3, 184, 80, False, "HS", 1), (3, 480, 112, True, "HS", 1), (3, 672, 112, True, "HS", 1),
    (5, 672, 160, True, "HS", 2), (5, 960, 160, True, "HS", 1), (5, 960, 160, True, "HS", 1),
)  # fmt: skip
_V3_SMALL = (
    (3, 16, 16, True, "RE", 2), (3, 72, 24, False, "RE", 2), (3, 88, 24, False, "RE", 1),
    (5, 96, 40, True, "HS", 2), (5, 240, 40, True, "HS", 1), (5, 240, 40, True, "HS", 1),
    (5, 120, 48, True, "HS", 1), (5, 144, 48, True, "HS", 1),
    (5, 288, 96, True, "HS", 2), (5, 576, 96, True, "HS", 1), (5, 576, 96, True, "HS", 1),
)  # fmt: skip


def _rounded(channels: float, multiple: int = 8) -> int:
    """The nearest multiple, but never a tenth less."""
    nearest = max(int(channels + multiple / 2) // multiple, 1) * multiple
    return nearest if nearest >= 0.9 * channels else nearest + multiple


def _unit(
    inputs: int, outputs: int, norm: Norm, activation: Any, size: int = 1, stride: int = 1, **options: Any
) -> nn.Sequential:
    padding = size // 2 * options.get("dilation", 1)
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, padding, bias=False, **options), norm(outputs))
    return layers if activation is None else layers.append(activation(inplace=True))


class InvertedResidual(nn.Module):
    """Widens, filters each channel alone, and narrows again."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Norm | None = None) -> None:
        super().__init__()
        norm, inner = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_unit(inp, inner, norm, nn.ReLU6)]),
            _unit(inner, inner, norm, nn.ReLU6, 3, stride, groups=inner),
            *_unit(inner, oup, norm, None),
        )
        self.stride, self.out_channels, self.use_res_connect = stride, oup, stride == 1 and inp == oup

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """From (N, 3, height, width) to logits. `width_mult` scales every layer's channels."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Callable[..., nn.Module] | None = None,
        norm_layer: Norm | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        block, norm = block or InvertedResidual, norm_layer or nn.BatchNorm2d
        channels = _rounded(32 * width_mult, round_nearest)
        self.features = nn.Sequential(_unit(3, channels, norm, nn.ReLU6, 3, 2))
        for expansion, width, blocks, first_stride in inverted_residual_setting or _V2:
            for stride in (first_stride, *[1] * (blocks - 1)):
                inputs, channels = channels, _rounded(width * width_mult, round_nearest)
                self.features.append(block(inputs, channels, stride, expand_ratio=expansion, norm_layer=norm))
        self.last_channel = _rounded(1280 * max(width_mult, 1), round_nearest)
        self.features.append(_unit(channels, self.last_channel, norm, nn.ReLU6))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialise(self, 0.01)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


class InvertedResidualConfig:
    """One block of MobileNet v3. `activation` is "HS" for hard swish, or "RE" for ReLU."""

    def __init__(
        self,
        input_channels: int,
        kernel: int,
        expanded_channels: int,
        out_channels: int,
        use_se: bool,
        activation: str,
        stride: int,
        dilation: int,
        width_mult: float,
    ) -> None:
        self.input_channels, self.expanded_channels, self.out_channels = (
            _rounded(channels * width_mult) for channels in (input_channels, expanded_channels, out_channels)
        )
        self.kernel, self.stride, self.dilation = kernel, stride, dilation
        self.use_se, self.use_hs = use_se, activation == "HS"


class _Squeeze(nn.Module):
    """Scales each channel by a gate that looks at the whole picture."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        inner = _rounded(channels // 4)
        self.fc1, self.fc2 = nn.Conv2d(channels, inner, 1), nn.Conv2d(inner, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.hardsigmoid(self.fc2(self.fc1(x.mean((2, 3), keepdim=True)).relu()))


class _GatedResidual(nn.Module):
    def __init__(self, row: InvertedResidualConfig, norm: Norm) -> None:
        super().__init__()
        inner, activation = row.expanded_channels, nn.Hardswish if row.use_hs else nn.ReLU
        stride = row.stride if row.dilation == 1 else 1
        self.block = nn.Sequential(
            *([] if inner == row.input_channels else [_unit(row.input_channels, inner, norm, activation)]),
            _unit(inner, inner, norm, activation, row.kernel, stride, groups=inner, dilation=row.dilation),
            *([_Squeeze(inner)] if row.use_se else []),
            _unit(inner, row.out_channels, norm, None),
        )
        self.out_channels = row.out_channels
        self.use_res_connect = row.stride == 1 and row.input_channels == row.out_channels

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x) if self.use_res_connect else self.block(x)


class MobileNetV3(nn.Module):
    """From (N, 3, height, width) to logits, through one block for each row of the setting."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[InvertedResidualConfig],
        last_channel: int,
        num_classes: int = 1000,
        block: Callable[..., nn.Module] | None = None,
        norm_layer: Norm | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        rows, norm = inverted_residual_setting, norm_layer or functools.partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01)
        widest = 6 * rows[-1].out_channels
        self.features = nn.Sequential(
            _unit(3, rows[0].input_channels, norm, nn.Hardswish, 3, 2),
            *((block or _GatedResidual)(row, norm) for row in rows),
            _unit(rows[-1].out_channels, widest, norm, nn.Hardswish),
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(
            nn.Linear(widest, last_channel), nn.Hardswish(), nn.Dropout(dropout), nn.Linear(last_channel, num_classes)
        )
        initialise(self, 0.01)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def mobilenet_v3(
    is_large: bool, width_mult: float = 1.0, reduced_tail: bool = False, dilated: bool = False, **options: Any
) -> MobileNetV3:
    """The last three blocks are half as wide with `reduced_tail`, and with `dilated` keep their input's size."""
    table, divisor = _V3_LARGE if is_large else _V3_SMALL, 2 if reduced_tail else 1
    tail, channels, rows = len(table) - 3, 16, []
    for number, (size, inner, outputs, squeezes, activation, stride) in enumerate(table):
        inner //= divisor if number > tail else 1
        outputs //= divisor if number >= tail else 1
        dilation = 2 if dilated and number >= tail else 1
        rows.append(
            InvertedResidualConfig(channels, size, inner, outputs, squeezes, activation, stride, dilation, width_mult)
        )
        channels = outputs
    return MobileNetV3(rows, _rounded((1280 if is_large else 1024) // divisor * width_mult), **options)
