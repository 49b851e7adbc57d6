"""Every environment variable that Coldpress reads, and the caches that depend on a setting."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable

_resets: list[Callable[[], None]] = []


class SettingError(ValueError):
    """An environment variable has a value that cannot be used."""


def cache_dir() -> str | None:
    return os.environ.get("COLDPRESS_CACHE_DIR") or None


def forced_target() -> str | None:
    return os.environ.get("COLDPRESS_TARGET", "").strip().lower() or None


def _flag(name: str, default: bool) -> bool:
    text = os.environ.get(name, "").strip().lower()
    return text not in ("0", "false", "no", "off") if text else default


def interpreting() -> bool:
    return _flag("COLDPRESS_INTERPRET", False)


@dataclasses.dataclass(slots=True)
class Algorithms:
    """How tuned kernels are chosen. Changing one takes effect at the next op."""

    winograd: bool = _flag("COLDPRESS_WINOGRAD", True)
    tune: bool = _flag("COLDPRESS_TUNE", False)
    # The rest are for GPUs, and PyTorch's switches set them.
    deterministic: bool = False
    cudnn: bool = True
    tf32_products: bool = False
    tf32_convolutions: bool = True

    def __setattr__(self, name: str, value: bool) -> None:
        differs = getattr(self, name, value) != value
        object.__setattr__(self, name, bool(value))
        if differs:
            changed()


algorithms = Algorithms()


def thread_count() -> int | None:
    text = os.environ.get("COLDPRESS_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise SettingError(f"COLDPRESS_NUM_THREADS must be a positive integer, not {text!r}")
    # Job schedulers set OpenMP's variable, in forms that are not ours to refuse.
    text = text or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(text) or None) if text.isdecimal() else None


def on_change(reset: Callable[[], None]) -> None:
    """Have `reset` called whenever the target, the default dtype or the choice of algorithms changes."""
    _resets.append(reset)


def changed() -> None:
    for reset in _resets:
        reset()
