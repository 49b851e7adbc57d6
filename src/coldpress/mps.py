"""What scripts ask to learn whether there is an Apple GPU, which Coldpress does not use."""

__all__ = ["device_count", "is_available"]


def device_count() -> int:
    return 0


def is_available() -> bool:
    return False
