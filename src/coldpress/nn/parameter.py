"""The tensors that a module learns."""

from __future__ import annotations

from .._core.tensor import Tensor, alias
from .._ops.creation import empty
from .._ops.expose import require_tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A tensor that a module lists among its `parameters()` when it is assigned as an attribute."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        source = empty(0) if data is None else require_tensor("Parameter", "data", data)
        return alias(source, cls).requires_grad_(requires_grad)  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
