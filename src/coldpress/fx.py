"""The mark that libraries put on functions for PyTorch's tracer. The tracer itself is not here."""

from __future__ import annotations

from typing import Any

__all__ = ["wrap"]


def wrap(fn_or_name: Any) -> Any:
    return fn_or_name
