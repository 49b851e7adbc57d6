"""The GPU, of whatever make. This version of Coldpress computes on the CPU only."""

from .cuda import device_count, is_available

__all__ = ["current_accelerator", "device_count", "is_available"]


def current_accelerator(check_available: bool = False) -> None:
    return None
