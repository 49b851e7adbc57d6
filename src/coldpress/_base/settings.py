"""Every environment variable that Coldpress reads, and the caches that depend on a setting."""

from __future__ import annotations

import os
from collections.abc import Callable

_resets: list[Callable[[], None]] = []


class SettingError(ValueError):
    """An environment variable has a value that cannot be used."""


def cache_dir() -> str | None:
    return os.environ.get("COLDPRESS_CACHE_DIR") or None


def forced_target() -> str | None:
    return os.environ.get("COLDPRESS_TARGET", "").strip().lower() or None


def interpreting() -> bool:
    return os.environ.get("COLDPRESS_INTERPRET", "0") not in ("", "0")


def thread_count() -> int | None:
    text = os.environ.get("COLDPRESS_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise SettingError(f"COLDPRESS_NUM_THREADS must be a positive integer, not {text!r}")
    # Job schedulers set OpenMP's variable, in forms that are not ours to refuse.
    text = text or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(text) or None) if text.isdecimal() else None


def on_change(reset: Callable[[], None]) -> None:
    """Have `reset` called whenever the target or the default dtype changes."""
    _resets.append(reset)


def changed() -> None:
    for reset in _resets:
        reset()
