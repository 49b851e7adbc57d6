"""NVIDIA's GPUs, under PyTorch's names. `docs/gpu.md` says what is different."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .._core import random as _random
from .._ops.constructors import cuda_types as _cuda_types
from .._ops.conversion import cuda_device as _cuda_device
from .._runtime.gpu import devices as _devices
from .._runtime.memory import OutOfMemoryError
from . import amp
from ._memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    reset_max_memory_allocated,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from ._streams import Event, Stream, current_stream, default_stream, stream, synchronize

__all__ = [
    "Event", "OutOfMemoryError", "Stream", "amp", "current_device", "current_stream", "default_stream", "device",
    "device_count", "empty_cache", "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state",
    "get_rng_state_all", "init", "is_available", "is_bf16_supported", "is_initialized", "manual_seed",
    "manual_seed_all", "max_memory_allocated", "max_memory_reserved", "mem_get_info", "memory_allocated",
    "memory_reserved", "reset_max_memory_allocated", "reset_peak_memory_stats", "set_device",
    "set_per_process_memory_fraction", "set_rng_state", "set_rng_state_all", "stream", "synchronize",
]  # fmt: skip

globals().update(_cuda_types())


def device_count() -> int:
    return _devices.count("cuda")


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return any(kind == "cuda" for kind, _ in _devices.opened)


def init() -> None:
    _cuda_device(None)


def current_device() -> int:
    """The GPU that "cuda" means on this thread."""
    return _cuda_device(None).index or 0


def set_device(device: Any) -> None:
    if not (isinstance(device, int) and device < 0):
        _devices.choose("cuda", _cuda_device(device).index or 0)


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    """Within it, "cuda" means this GPU."""
    before = _devices.current("cuda")
    set_device(device)
    try:
        yield
    finally:
        _devices.choose("cuda", before)


def get_device_name(device: Any = None) -> str:
    return _cuda_device(device)._gpu.name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    return _cuda_device(device)._gpu.capability


def get_device_properties(device: Any = None) -> Any:
    """Its `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    gpu = _cuda_device(device)._gpu
    (major, minor), count = gpu.capability, gpu.attribute("MULTIPROCESSOR_COUNT")
    return SimpleNamespace(
        name=gpu.name, major=major, minor=minor, total_memory=gpu.total_bytes, multi_processor_count=count
    )


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and get_device_capability() >= (8, 0)


def manual_seed(seed: int) -> None:
    """One generator serves every device, so with a GPU this seeds that. Scripts call it whether or not there is one."""
    if is_available():
        _random.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Any = "cuda") -> Any:
    return _random.get_rng_state()


def set_rng_state(new_state: Any, device: Any = "cuda") -> None:
    _random.set_rng_state(new_state)


def get_rng_state_all() -> list[Any]:
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Any) -> None:
    for state in new_states:
        set_rng_state(state)
