"""The tape's nodes, and what they save."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.state import thread
from .._core.tape import Node
from .._core.tensor import Tensor

__all__ = ["Node", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Within it, the tape keeps `pack_hook(tensor)` for each tensor, and `unpack_hook` turns that back."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._before: list[Any] = []

    def __enter__(self) -> None:
        self._before.append(thread.saving)
        thread.saving = self.pack_hook, self.unpack_hook

    def __exit__(self, *_: object) -> None:
        thread.saving = self._before.pop()
