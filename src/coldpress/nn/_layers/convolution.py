"""Convolution layers."""

from __future__ import annotations

from typing import Any

from ..._base.sizes import per_dimension
from ..._core.tensor import Tensor
from .. import functional as F
from .linear import Weighted

__all__ = ["Conv1d", "Conv2d", "Conv3d"]


class _Convolution(Weighted):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    _rank: int
    _function: Any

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
        name, rank = type(self).__name__, self._rank
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups")
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ValueError(
                f"{name}: padding_mode must be zeros, reflect, replicate or circular, not {padding_mode!r}"
            )
        kernel, stride = (
            per_dimension(name, "kernel_size", kernel_size, rank),
            per_dimension(name, "stride", stride, rank),
        )
        if isinstance(padding, str) and (padding not in ("same", "valid") or (padding == "same" and max(stride) > 1)):
            raise ValueError(f"{name}: padding must be sizes, 'valid', or 'same' with a stride of 1, not {padding!r}")
        super().__init__((out_channels, in_channels // groups, *kernel), out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel, stride, per_dimension(name, "dilation", dilation, rank)
        self.padding: Any = padding if isinstance(padding, str) else per_dimension(name, "padding", padding, rank)
        self.padding_mode = padding_mode
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            same = [dilation * (size - 1) for size, dilation in zip(self.kernel_size, self.dilation)]
            totals = same if padding == "same" else [2 * margin for margin in padding]
            amounts = [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        return self._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Convolution):
    """A learned cross-correlation of (N, in_channels, L)."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Convolution):
    """A learned cross-correlation of (N, in_channels, H, W)."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Convolution):
    """A learned cross-correlation of (N, in_channels, D, H, W)."""

    _rank, _function = 3, staticmethod(F.conv3d)
