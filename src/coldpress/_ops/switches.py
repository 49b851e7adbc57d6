"""Process-wide settings that scripts make. Most ask for what Coldpress always does, so they are only remembered."""

from __future__ import annotations

from typing import Any

from .._base.device import CPU, Device, available
from .._base.dtypes import DType, bfloat16, float16
from .._core.state import thread

__all__ = [
    "are_deterministic_algorithms_enabled", "get_autocast_dtype", "get_default_device", "get_float32_matmul_precision",
    "get_num_interop_threads", "is_autocast_enabled", "is_deterministic_algorithms_warn_only_enabled",
    "set_default_device", "set_float32_matmul_precision", "set_num_interop_threads", "use_deterministic_algorithms",
]  # fmt: skip
_asked: dict[str, Any] = {"deterministic": False, "warn_only": False, "precision": "highest", "interop": 1}


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Every op is deterministic either way."""
    _asked.update(deterministic=bool(mode), warn_only=bool(warn_only))


def are_deterministic_algorithms_enabled() -> bool:
    return _asked["deterministic"]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _asked["warn_only"]


def set_float32_matmul_precision(precision: str) -> None:
    """Products of float32 are done in float32 whichever is allowed."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', not {precision!r}")
    _asked["precision"] = precision


def get_float32_matmul_precision() -> str:
    return _asked["precision"]


def set_num_interop_threads(count: int, /) -> None:
    """Ops run one after another whatever the count; `set_num_threads` sets how many threads share each."""
    _asked["interop"] = count


def get_num_interop_threads() -> int:
    return _asked["interop"]


def set_default_device(device: Any) -> None:
    available(device)


def get_default_device() -> Device:
    return CPU


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type == "cpu" and thread.autocast is not None


def get_autocast_dtype(device_type: str) -> DType:
    return (thread.autocast or bfloat16) if device_type == "cpu" else float16
