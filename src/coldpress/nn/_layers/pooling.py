"""Pooling layers."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from .stateless import FunctionLayer

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d",
]  # fmt: skip


class _MaxPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": kernel_size if stride is None else stride, "padding": padding}
        self._keep(**window, dilation=dilation, return_indices=return_indices, ceil_mode=ceil_mode)


class _AvgPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": kernel_size if stride is None else stride, "padding": padding}
        self._keep(
            **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad, divisor_override=divisor_override
        )


class _AdaptiveMaxPool(FunctionLayer):
    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        self._keep(output_size=output_size, return_indices=return_indices)


class _AdaptiveAvgPool(FunctionLayer):
    def __init__(self, output_size: Any) -> None:
        self._keep(output_size=output_size)


class MaxPool1d(_MaxPool, function=F.max_pool1d): ...


class MaxPool2d(_MaxPool, function=F.max_pool2d): ...


class MaxPool3d(_MaxPool, function=F.max_pool3d): ...


class AvgPool1d(_AvgPool, function=F.avg_pool1d): ...


class AvgPool2d(_AvgPool, function=F.avg_pool2d): ...


class AvgPool3d(_AvgPool, function=F.avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPool, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPool, function=F.adaptive_max_pool3d): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPool, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPool, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPool, function=F.adaptive_avg_pool3d): ...
