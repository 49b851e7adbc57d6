"""The older spellings of `amp.autocast("cuda")` and `amp.GradScaler("cuda")`."""

import functools

from ..amp import GradScaler as _GradScaler
from ..amp import autocast as _autocast

__all__ = ["GradScaler", "autocast"]
GradScaler = functools.partial(_GradScaler, "cuda")


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> _autocast:
    return _autocast("cuda", dtype, enabled, cache_enabled)
