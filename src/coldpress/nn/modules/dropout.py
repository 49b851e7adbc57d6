"""Dropout layers, which act only while training."""

from __future__ import annotations

from ..._core.tensor import Tensor
from .. import functional as F
from ._function_layer import FunctionLayer

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]  # fmt: skip


class _DropoutNd(FunctionLayer, shown="p inplace"):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: the probability must be between 0 and 1, not {p}")
        self._keep(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_DropoutNd, function=F.dropout): ...


class Dropout1d(_DropoutNd, function=F.dropout1d): ...


class Dropout2d(_DropoutNd, function=F.dropout2d): ...


class Dropout3d(_DropoutNd, function=F.dropout3d): ...


class AlphaDropout(_DropoutNd, function=F.alpha_dropout): ...


class FeatureAlphaDropout(_DropoutNd, function=F.feature_alpha_dropout): ...
