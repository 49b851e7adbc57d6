"""Padding layers."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from ._function_layer import listed
from .module import Module
from .utils import _repeated

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    """`padding` is one amount for every edge, or a pair for each dimension, from the last."""

    _rank: int
    _mode: str

    def __init_subclass__(cls, rank: int = 0, mode: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if rank:
            cls._rank, cls._mode = rank, mode

    def __init__(self, padding: Any) -> None:
        super().__init__()
        self.padding = _repeated(2 * self._rank, padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, getattr(self, "value", None))

    def extra_repr(self) -> str:
        return listed(self, "*padding")


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return listed(self, "padding value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Any) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _PadNd.extra_repr


class ConstantPad1d(_ConstantPadNd, rank=1, mode="constant"): ...


class ConstantPad2d(_ConstantPadNd, rank=2, mode="constant"): ...


class ConstantPad3d(_ConstantPadNd, rank=3, mode="constant"): ...


class ZeroPad1d(_ZeroPadNd, ConstantPad1d): ...


class ZeroPad2d(_ZeroPadNd, ConstantPad2d): ...


class ZeroPad3d(_ZeroPadNd, ConstantPad3d): ...


class ReflectionPad1d(_PadNd, rank=1, mode="reflect"): ...


class ReflectionPad2d(_PadNd, rank=2, mode="reflect"): ...


class ReflectionPad3d(_PadNd, rank=3, mode="reflect"): ...


class ReplicationPad1d(_PadNd, rank=1, mode="replicate"): ...


class ReplicationPad2d(_PadNd, rank=2, mode="replicate"): ...


class ReplicationPad3d(_PadNd, rank=3, mode="replicate"): ...


class CircularPad1d(_PadNd, rank=1, mode="circular"): ...


class CircularPad2d(_PadNd, rank=2, mode="circular"): ...


class CircularPad3d(_PadNd, rank=3, mode="circular"): ...
