"""Layers."""

from __future__ import annotations

from typing import Any

from ... import nn
from ..._core.tensor import Tensor
from ..._ops.creation import ones, zeros

__all__ = ["FrozenBatchNorm2d", "StochasticDepth", "stochastic_depth"]  # fmt: skip


class FrozenBatchNorm2d(nn.Module):
    """A batch norm whose statistics, scale and shift are all fixed. It loads a `BatchNorm2d`'s state dict."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, make in (("weight", ones), ("bias", zeros), ("running_mean", zeros), ("running_var", ones)):
            self.register_buffer(name, make(num_features))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale.view(1, -1, 1, 1) + (self.bias - self.running_mean * scale).view(1, -1, 1, 1)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Dropout of a whole residual branch: for each sample if `mode` is "row", or for all at once if "batch"."""
    if not 0 <= p <= 1 or mode not in ("row", "batch"):
        raise ValueError(f"stochastic_depth: p must be in [0, 1] and mode 'row' or 'batch', not {p} and {mode!r}")
    if not training or p == 0:
        return input
    shape = (len(input) if mode == "row" else 1, *[1] * (input.ndim - 1))
    return input * nn.functional.dropout(input.new_ones(shape), p)


class StochasticDepth(nn.Module):
    """`stochastic_depth`, while training (Huang and others, 2016)."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"
