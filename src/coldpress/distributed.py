"""What scripts ask to learn whether they are one of many processes. This version of Coldpress runs in one."""

__all__ = ["is_available", "is_initialized"]


def is_available() -> bool:
    return False


is_initialized = is_available
