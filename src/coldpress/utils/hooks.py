"""What registering a hook returns."""

from .._core.handles import RemovableHandle

__all__ = ["RemovableHandle"]
