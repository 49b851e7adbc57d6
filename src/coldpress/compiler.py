"""What code asks of PyTorch's compiler, or tells it. Under `compile` all Python runs, so none has to stand aside."""

from __future__ import annotations

from typing import Any

from ._compiler.compiled import compile
from ._compiler.history import forget_everything as reset

__all__ = ["allow_in_graph", "compile", "disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "reset"]


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return disable if fn is None else fn


allow_in_graph = disable


def is_compiling() -> bool:
    """False, since code asks in order to avoid what a tracer cannot follow."""
    return False


is_dynamo_compiling = is_exporting = is_compiling
