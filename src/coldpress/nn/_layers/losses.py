"""Losses as layers."""

from __future__ import annotations

from ..._core.tensor import Tensor
from .. import functional as F
from .stateless import FunctionLayer

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss", "NLLLoss"]


class _Loss(FunctionLayer):
    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:  # type: ignore[override]
        return self._function(input, target, **self._buffers, **self._settings())


class MSELoss(_Loss, function=F.mse_loss): ...


class L1Loss(_Loss, function=F.l1_loss): ...


class NLLLoss(_Loss, function=F.nll_loss):
    def __init__(self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction)
        self.register_buffer("weight", weight)


class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)
        self.register_buffer("weight", weight)


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        self._keep(reduction=reduction)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)
