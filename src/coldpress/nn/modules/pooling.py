"""Pooling layers."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from ._function_layer import FunctionLayer
from .utils import _repeated

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip


def _window(kernel_size: Any, stride: Any, padding: Any, rank: int | None = None) -> dict[str, Any]:
    """With a `rank`, each is kept as a tuple."""
    window = {"kernel_size": kernel_size, "stride": kernel_size if stride is None else stride, "padding": padding}
    return {name: _repeated(rank, value) for name, value in window.items()} if rank else window


class _MaxPoolNd(FunctionLayer, shown="kernel_size stride padding dilation ceil_mode"):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._keep(
            **_window(kernel_size, stride, padding),
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class _AvgPoolNd(FunctionLayer, shown="kernel_size stride padding"):
    _rank: int | None = None

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._keep(**_window(kernel_size, stride, padding, self._rank), ceil_mode=ceil_mode)
        self._keep(count_include_pad=count_include_pad, divisor_override=divisor_override)


class _MaxUnpoolNd(FunctionLayer):
    _rank: int

    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        self._keep(**_window(kernel_size, stride, padding, self._rank))

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        return self._function(input, indices, **self._settings(), output_size=output_size)


class _FractionalMaxPool(FunctionLayer, shown=""):
    _rank: int

    def __init__(
        self,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        size, ratio = (None if given is None else _repeated(self._rank, given) for given in (output_size, output_ratio))
        if (size is None) == (ratio is None) or not all(0 < each < 1 for each in ratio or ()):
            raise ValueError(f"{type(self).__name__}: give either output_size, or an output_ratio between 0 and 1")
        self._keep(kernel_size=_repeated(self._rank, kernel_size), output_size=size, output_ratio=ratio)
        self._keep(return_indices=return_indices)
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, **self._settings(), _random_samples=self._random_samples)


class _AdaptiveMaxPoolNd(FunctionLayer, shown="output_size"):
    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        self._keep(output_size=output_size, return_indices=return_indices)


class _AdaptiveAvgPoolNd(FunctionLayer):
    def __init__(self, output_size: Any) -> None:
        self._keep(output_size=output_size)


class _LPPoolNd(FunctionLayer):
    def __init__(self, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> None:
        self._keep(norm_type=norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d): ...


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d): ...


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    _rank = 1


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d): ...


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class LPPool1d(_LPPoolNd, function=F.lp_pool1d): ...


class LPPool2d(_LPPoolNd, function=F.lp_pool2d): ...


class LPPool3d(_LPPoolNd, function=F.lp_pool3d): ...


class MaxUnpool1d(_MaxUnpoolNd, function=F.max_unpool1d):
    _rank = 1


class MaxUnpool2d(_MaxUnpoolNd, function=F.max_unpool2d):
    _rank = 2


class MaxUnpool3d(_MaxUnpoolNd, function=F.max_unpool3d):
    _rank = 3


class FractionalMaxPool2d(_FractionalMaxPool, function=F.fractional_max_pool2d):
    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPool, function=F.fractional_max_pool3d):
    _rank = 3
