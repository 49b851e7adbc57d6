"""Sharing memory with other array libraries."""

from __future__ import annotations

from typing import Any

from .._core.dlpack import from_dlpack
from .._core.tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule, which can be consumed once."""
    return tensor.detach().__dlpack__(max_version=(1, 0))
