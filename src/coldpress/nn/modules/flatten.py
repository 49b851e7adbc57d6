"""Layers that only reshape."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ._function_layer import FunctionLayer

__all__ = ["Flatten", "Unflatten"]  # fmt: skip


class Flatten(FunctionLayer):
    """Makes the dimensions from `start_dim` to `end_dim` one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self._keep(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(FunctionLayer):
    """Makes dimension `dim` several."""

    def __init__(self, dim: int, unflattened_size: Any) -> None:
        self._keep(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
