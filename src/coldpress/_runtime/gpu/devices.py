"""Finding and opening GPUs. No driver is loaded until one of its devices is asked for."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base import device as _device
from ..._base.device import Device
from .. import host

if TYPE_CHECKING:
    from .driver import Gpu

KINDS = ("cuda", "opencl")  # each names a module here, and the extra that it needs
opened: dict[tuple[str, int], Gpu] = {}
before_opening: list[Callable[[str], object]] = []  # back ends load their kernels then, to keep the import quick
_opening = threading.RLock()
_chosen = threading.local()


class Unavailable(RuntimeError):
    """Why a kind of device cannot be used."""


def _after_fork_in_child() -> None:
    global _opening
    _opening = threading.RLock()
    for gpu in opened.values():
        gpu.is_inherited = True


host.at_fork(after_in_child=_after_fork_in_child)


def _driver(kind: str) -> Any:
    if kind not in KINDS:
        raise Unavailable("Coldpress computes on 'cpu', on 'cuda' for NVIDIA's GPUs and on 'opencl' for others")
    try:
        return importlib.import_module(f"{__package__}.{kind}")
    except ModuleNotFoundError as error:
        raise Unavailable(f"it needs {error.name}: pip install 'coldpress[{kind}]'") from None


def names(kind: str) -> list[str]:
    """Of each device of this kind. Raises `Unavailable` if there is none."""
    return _driver(kind).device_names()


@functools.cache
def count(kind: str) -> int:
    try:
        return len(names(kind))
    except Unavailable:
        return 0


def best_kind() -> str | None:
    """Of the real GPUs that are here."""
    if count("cuda"):
        return "cuda"
    return "opencl" if count("opencl") and _driver("opencl").has_real_gpu() else None


def current(kind: str) -> int:
    """The device that this thread means when it gives no number."""
    return getattr(_chosen, kind, 0)


def choose(kind: str, index: int) -> None:
    setattr(_chosen, kind, index)


def open_device(wanted: Device) -> Device:
    key = wanted.type, current(wanted.type) if wanted.index is None else wanted.index
    if key not in opened:
        with _opening:
            if key not in opened:
                opened[key] = _open(wanted, *key)
    return opened[key].device


def _open(wanted: Device, kind: str, index: int) -> Gpu:
    try:
        if any(gpu.is_inherited and gpu.device.type == kind for gpu in opened.values()):
            raise Unavailable("this process was forked after its parent had used one; use the 'spawn' start method")
        if not 0 <= index < len(found := names(kind)):
            raise Unavailable("there is only " + ", ".join(f"{kind}:{n} ({name})" for n, name in enumerate(found)))
        for prepare in before_opening:
            prepare(kind)
        return _driver(kind).open_gpu(index)
    except Unavailable as error:
        raise RuntimeError(f"device '{wanted}' is not available: {error}") from None


_device.open_gpu = open_device
