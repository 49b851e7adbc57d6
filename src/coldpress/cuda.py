"""What scripts ask before choosing a device. This version of Coldpress computes on the CPU only."""

__all__ = ["device_count", "is_available"]


def device_count() -> int:
    return 0


def is_available() -> bool:
    return device_count() > 0
