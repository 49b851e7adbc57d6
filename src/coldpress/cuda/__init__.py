"""What scripts ask before choosing a device. This version of Coldpress computes on the CPU only."""

from __future__ import annotations

from typing import Any

from .._base.device import available
from .._runtime.memory import OutOfMemoryError
from . import amp

__all__ = [
    "OutOfMemoryError", "amp", "current_device", "device_count", "empty_cache", "get_device_name", "is_available",
    "is_bf16_supported", "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated",
    "memory_allocated", "set_device", "synchronize",
]  # fmt: skip


def device_count() -> int:
    return 0


def is_available() -> bool:
    return device_count() > 0


is_initialized = is_bf16_supported = is_available


def manual_seed(seed: int) -> None:
    """Seed every GPU's generator. Scripts call it whether or not there is one."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Free every GPU's unused memory. Scripts call it whether or not there is one."""


def memory_allocated(device: Any = None) -> int:
    """The bytes in use on a GPU. Scripts log it whether or not there is one."""
    return 0


max_memory_allocated = memory_allocated


def _needs_a_device(device: Any = None) -> None:
    available("cuda")


current_device = get_device_name = set_device = synchronize = _needs_a_device
