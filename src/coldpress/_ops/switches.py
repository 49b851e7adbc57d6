"""Process-wide settings that scripts make. On the CPU, most ask for what Coldpress always does."""

from __future__ import annotations

from typing import Any

from .._base import settings
from .._base.device import CPU, Device, available, defaults
from .._base.dtypes import DType, bfloat16, float16
from .._core.state import thread

__all__ = [
    "are_deterministic_algorithms_enabled", "get_autocast_dtype", "get_default_device", "get_float32_matmul_precision",
    "get_num_interop_threads", "is_autocast_enabled", "is_deterministic_algorithms_warn_only_enabled",
    "set_default_device", "set_float32_matmul_precision", "set_num_interop_threads", "use_deterministic_algorithms",
]  # fmt: skip
_asked: dict[str, Any] = {"warn_only": False, "precision": "highest", "interop": 1}


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """On a GPU, have writes at repeated indices and cuDNN keep to one order. All else is deterministic either way."""
    settings.algorithms.deterministic, _asked["warn_only"] = mode, bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    return settings.algorithms.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _asked["warn_only"]


def set_float32_matmul_precision(precision: str) -> None:
    """Below "highest", products of float32 on CUDA may round their operands to TF32, for the tensor cores."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', not {precision!r}")
    _asked["precision"], settings.algorithms.tf32_products = precision, precision != "highest"


def get_float32_matmul_precision() -> str:
    if not settings.algorithms.tf32_products:
        return "highest"
    return "medium" if _asked["precision"] == "medium" else "high"


def set_num_interop_threads(count: int, /) -> None:
    """Ops run one after another whatever the count; `set_num_threads` sets how many threads share each."""
    _asked["interop"] = count


def get_num_interop_threads() -> int:
    return _asked["interop"]


def set_default_device(device: Any) -> None:
    """Where new tensors are made, unless they name a device."""
    type(defaults).device = CPU if device is None else available(device)


def get_default_device() -> Device:
    return defaults.device


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type in (thread.autocast or ())


def get_autocast_dtype(device_type: str) -> DType:
    return (thread.autocast or {}).get(device_type, bfloat16 if device_type == "cpu" else float16)
