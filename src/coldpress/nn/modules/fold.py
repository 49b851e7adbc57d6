"""Layers that turn windows into columns, and back."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ._function_layer import FunctionLayer

__all__ = ["Fold", "Unfold"]


class Fold(FunctionLayer, function=F.fold):
    def __init__(
        self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        self._keep(output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Unfold(FunctionLayer, function=F.unfold):
    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        self._keep(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
