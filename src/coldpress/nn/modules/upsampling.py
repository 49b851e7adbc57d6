"""Resizing layers."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ._function_layer import FunctionLayer, listed

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]  # fmt: skip


class Upsample(FunctionLayer, function=F.interpolate):
    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        if scale_factor is not None:
            scale_factor = (
                tuple(map(float, scale_factor)) if isinstance(scale_factor, (tuple, list)) else float(scale_factor)
            )
        self._keep(size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners)
        self._keep(recompute_scale_factor=recompute_scale_factor)
        self.name = type(self).__name__

    def extra_repr(self) -> str:
        return f"{listed(self, 'size' if self.scale_factor is None else 'scale_factor')}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
