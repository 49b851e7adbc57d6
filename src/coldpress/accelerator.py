"""The GPU, of whatever make: NVIDIA's through CUDA, or another through OpenCL."""

from __future__ import annotations

from typing import Any

from ._base.device import Device, available
from ._core.storage import finish_all_records
from ._runtime.gpu import devices

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "is_available", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> Device | None:
    """None if there is no GPU. A processor that OpenCL offers does not count."""
    kind = devices.best_kind()
    return None if kind is None else Device(kind)


def device_count() -> int:
    kind = devices.best_kind()
    return 0 if kind is None else devices.count(kind)


def is_available() -> bool:
    return devices.best_kind() is not None


def _named(device: Any) -> Device:
    return available(device if isinstance(device, (str, Device)) else Device(devices.best_kind() or "cuda", device))


def current_device_index() -> int:
    return _named(None).index or 0


def set_device_index(device: Any, /) -> None:
    chosen = _named(device)
    devices.choose(chosen.type, chosen.index or 0)


def synchronize(device: Any = None, /) -> None:
    """Wait until the device has done all that was asked of it."""
    gpu = _named(device)._gpu
    finish_all_records()
    if gpu is not None:
        with gpu:
            gpu.synchronize()
