"""Inception v3 (Szegedy and others, 2015)."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import nn
from .._core.tensor import Tensor
from .._ops.joining import cat
from ..nn import functional as F
from ._weights import IMAGENET_MEAN, IMAGENET_STD

Pair = tuple[int, int]


class InceptionOutputs(NamedTuple):
    logits: Tensor
    aux_logits: Tensor | None


class BasicConv2d(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, **options: Any) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, bias=False, **options)
        self.bn = nn.BatchNorm2d(out_channels, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x)).relu()


def _unit(inputs: int, outputs: int, size: int | Pair, stride: int = 1) -> BasicConv2d:
    """It keeps the picture's size, unless it has a stride."""
    height, width = (size, size) if isinstance(size, int) else size
    padding = (height // 2, width // 2) if stride == 1 else 0
    return BasicConv2d(inputs, outputs, kernel_size=size, stride=stride, padding=padding)


class _Mixed(nn.Module):
    """Branches side by side, and then a pool: an average through a 1x1 unit, or where it shrinks, a maximum.

    A branch is a chain of units, each given as its width and size. A list of those is a fork, whose results are joined.
    """

    def __init__(self, inputs: int, pooled: int | None, **branches: list[Any]) -> None:
        super().__init__()
        self._branches: list[list[list[str]]] = []
        for name, steps in branches.items():
            chain, channels = [], inputs
            for number, step in enumerate(steps, 1):
                stem = f"{name}_{number}" if len(steps) > 1 else name
                fork = {stem + letter: each for letter, each in zip("ab", step)} if type(step) is list else {stem: step}
                stride = 2 if pooled is None and number == len(steps) else 1
                for key, (width, size) in fork.items():
                    self.add_module(key, _unit(channels, width, size, stride))
                chain.append(list(fork))
                channels = width
            self._branches.append(chain)
        self.branch_pool = None if pooled is None else _unit(inputs, pooled, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = []
        for chain in self._branches:
            results = [x]
            for fork in chain:
                results = [getattr(self, key)(results[0]) for key in fork]
            parts += results
        pool = F.max_pool2d(x, 3, 2) if self.branch_pool is None else self.branch_pool(F.avg_pool2d(x, 3, 1, 1))
        return cat([*parts, pool], 1)


def _squares(inputs: int, pooled: int) -> _Mixed:
    return _Mixed(
        inputs, pooled, branch1x1=[(64, 1)], branch5x5=[(48, 1), (64, 5)], branch3x3dbl=[(64, 1), (96, 3), (96, 3)]
    )


def _crosses(width: int) -> _Mixed:
    row, column = (1, 7), (7, 1)
    once = [(width, 1), (width, row), (192, column)]
    twice = [(width, 1), (width, column), (width, row), (width, column), (192, row)]
    return _Mixed(768, 192, branch1x1=[(192, 1)], branch7x7=once, branch7x7dbl=twice)


def _forks(inputs: int) -> _Mixed:
    fork = [(384, (1, 3)), (384, (3, 1))]
    return _Mixed(
        inputs, 192, branch1x1=[(320, 1)], branch3x3=[(384, 1), fork], branch3x3dbl=[(448, 1), (384, 3), fork]
    )


class _Auxiliary(nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv0, self.conv1 = _unit(768, 128, 1), BasicConv2d(128, 768, kernel_size=5)
        self.fc = nn.Linear(768, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.conv1(self.conv0(F.avg_pool2d(x, 5, 3))).mean((2, 3)))


class Inception3(nn.Module):
    """From (N, 3, 299, 299) to logits. With `aux_logits`, training gives `InceptionOutputs`.

    `transform_input` takes pictures normalised as for ImageNet, and maps them to Google's range of -1 to 1.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        *,
        init_weights: bool | None = None,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.Conv2d_1a_3x3, self.Conv2d_2a_3x3 = _unit(3, 32, 3, 2), BasicConv2d(32, 32, kernel_size=3)
        self.Conv2d_2b_3x3, self.maxpool1 = _unit(32, 64, 3), nn.MaxPool2d(3, 2)
        self.Conv2d_3b_1x1, self.Conv2d_4a_3x3 = _unit(64, 80, 1), BasicConv2d(80, 192, kernel_size=3)
        self.maxpool2 = nn.MaxPool2d(3, 2)
        self.Mixed_5b, self.Mixed_5c, self.Mixed_5d = _squares(192, 32), _squares(256, 64), _squares(288, 64)
        self.Mixed_6a = _Mixed(288, None, branch3x3=[(384, 3)], branch3x3dbl=[(64, 1), (96, 3), (96, 3)])
        self.Mixed_6b, self.Mixed_6c, self.Mixed_6d, self.Mixed_6e = map(_crosses, (128, 160, 160, 192))
        self.AuxLogits = _Auxiliary(num_classes) if aux_logits else None
        self.Mixed_7a = _Mixed(
            768, None, branch3x3=[(192, 1), (320, 3)], branch7x7x3=[(192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3)]
        )
        self.Mixed_7b, self.Mixed_7c = _forks(1280), _forks(2048)
        self.avgpool, self.dropout = nn.AdaptiveAvgPool2d((1, 1)), nn.Dropout(dropout)
        self.fc = nn.Linear(2048, num_classes)
        for name, layer in self.named_modules() if init_weights in (None, True) else ():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.normal_(layer.weight, std=0.001 if name == "AuxLogits.fc" else 0.1)

    def forward(self, x: Tensor) -> Tensor | InceptionOutputs:
        if self.transform_input:
            x = (x * x.new_tensor(IMAGENET_STD).view(3, 1, 1) + x.new_tensor(IMAGENET_MEAN).view(3, 1, 1)) * 2 - 1
        x = self.maxpool1(self.Conv2d_2b_3x3(self.Conv2d_2a_3x3(self.Conv2d_1a_3x3(x))))
        x = self.maxpool2(self.Conv2d_4a_3x3(self.Conv2d_3b_1x1(x)))
        x = self.Mixed_6a(self.Mixed_5d(self.Mixed_5c(self.Mixed_5b(x))))
        x = self.Mixed_6e(self.Mixed_6d(self.Mixed_6c(self.Mixed_6b(x))))
        gives_both = self.training and self.aux_logits
        early = self.AuxLogits(x) if gives_both and self.AuxLogits is not None else None
        x = self.Mixed_7c(self.Mixed_7b(self.Mixed_7a(x)))
        logits = self.fc(self.dropout(self.avgpool(x)).flatten(1))
        return InceptionOutputs(logits, early) if gives_both else logits
