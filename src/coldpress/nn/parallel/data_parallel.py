"""Running a module on several devices. Ours uses one; `DistributedDataParallel` uses many."""

from __future__ import annotations

from typing import Any

from ..._base import trees
from ..._core.tensor import Tensor
from ..modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Calls `module`, with the inputs moved to its device. Its state dict's keys start with "module."."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if (first := next(self.parameters(), None)) is not None and not first.is_cpu:
            inputs, kwargs = trees.mapped(
                lambda x: x.to(first.device) if isinstance(x, Tensor) else x, (inputs, kwargs)
            )
        return self.module(*inputs, **kwargs)
