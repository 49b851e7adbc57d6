"""Convolution layers."""

from __future__ import annotations

from typing import Any

from ..._base.sizes import Shape, integers, per_dimension
from ..._core.tensor import Tensor
from ..._ops.images import batched
from .. import functional as F
from ._function_layer import listed
from .lazy import _LazyLayer
from .linear import _Weighted
from .module import tensors_of

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "LazyConv1d", "LazyConv2d",
    "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d",
]  # fmt: skip


class _ConvNd(_Weighted):
    """The settings and parameters of any convolution. Each setting is a tuple, though `padding` may be a word."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape,
        padding: Any,
        dilation: Shape,
        transposed: bool,
        output_padding: Shape,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name, modes = type(self).__name__, ("zeros",) if transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        if isinstance(padding, str) and (padding not in ("same", "valid") or (padding == "same" and max(stride) > 1)):
            raise ValueError(f"{name}: padding must be sizes, 'valid', or 'same' with a stride of 1, not {padding!r}")
        settings = {"in_channels": in_channels, "out_channels": out_channels, "groups": groups}
        vars(self).update(settings, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        vars(self).update(transposed=transposed, output_padding=output_padding, padding_mode=padding_mode)
        super().__init__(self._weight_shape(), out_channels if bias else None, device, dtype)
        self.reset_parameters()

    def _weight_shape(self) -> Shape:
        channels, groups = (self.in_channels, self.out_channels), self.groups
        if groups < 1 or channels[0] % groups or channels[1] % groups:
            raise ValueError(f"{type(self).__name__}: {channels} channels do not divide into {groups} groups")
        whole, divided = channels if self.transposed else reversed(channels)
        return whole, divided // groups, *self.kernel_size

    @property
    def _reversed_padding_repeated_twice(self) -> Any:
        """The padding, as `functional.pad` takes it. A value that is assigned takes its place."""
        if self.padding == "same":
            totals = [dilation * (size - 1) for size, dilation in zip(self.kernel_size, self.dilation)]
        else:
            totals = [0] * len(self.kernel_size) if self.padding == "valid" else [2 * margin for margin in self.padding]
        return vars(self).get("_margins", [n for total in reversed(totals) for n in (total // 2, total - total // 2)])

    @_reversed_padding_repeated_twice.setter
    def _reversed_padding_repeated_twice(self, margins: Any) -> None:
        self._margins = margins

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        return listed(self, "*in_channels *out_channels kernel_size stride", **usual, bias=True, padding_mode="zeros")


class _Ranked(_ConvNd):
    _rank: int
    _function: Any

    def _sizes(self, **settings: Any) -> list[Any]:
        return [
            value if isinstance(value, str) else per_dimension(type(self).__name__, name, value, self._rank)
            for name, value in settings.items()
        ]


class _Convolution(_Ranked):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = self._sizes(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        rest = [False, (0,) * self._rank, groups, bias, padding_mode, device, dtype]
        super().__init__(in_channels, out_channels, *window, *rest)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, *tensors_of(self, "weight", "bias"))


class Conv1d(_Convolution):
    """A learned cross-correlation of (N, in_channels, L)."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Convolution):
    """A learned cross-correlation of (N, in_channels, H, W)."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Convolution):
    """A learned cross-correlation of (N, in_channels, D, H, W)."""

    _rank, _function = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_Ranked):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = self._sizes(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        rest = [True, *self._sizes(output_padding=output_padding), groups, bias, padding_mode, device, dtype]
        super().__init__(in_channels, out_channels, *window, *rest)

    def _padding_for(self, input: Tensor, output_size: Any) -> list[int]:
        name = type(self).__name__
        wanted = integers(name, "output_size", output_size)
        terms = zip(input.shape[-self._rank :], self.stride, self.padding, self.dilation, self.kernel_size)
        least = [(size - 1) * s - 2 * p + d * (k - 1) + 1 for size, s, p, d, k in terms]
        extra = [size - base for size, base in zip(wanted[-self._rank :], least)]
        if len(wanted) not in (self._rank, input.ndim) or not all(0 <= e < s for e, s in zip(extra, self.stride)):
            raise ValueError(f"{name}: output_size {wanted} must exceed {tuple(least)} by less than the stride")
        return extra

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of a `Conv1d`, which enlarges by its stride."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of a `Conv2d`, which enlarges by its stride."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of a `Conv3d`, which enlarges by its stride."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)


class _LazyConvolution(_LazyLayer):
    """Takes the arguments of its layer after `in_channels`, which it learns from its first input."""

    def __init__(self, out_channels: int, kernel_size: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, kernel_size, *args, **kwargs)

    def _shapes(self: Any, input: Tensor) -> dict[str, Any]:
        self.in_channels = batched(type(self).__name__, input, self._rank).shape[1]
        return {"weight": self._weight_shape(), "bias": self.out_channels}


class LazyConv1d(_LazyConvolution, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConvolution, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConvolution, Conv3d):
    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvolution, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvolution, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvolution, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
