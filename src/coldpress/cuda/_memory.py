"""A GPU's memory. Scripts log it whether or not there is a GPU, so for one that is not in use the counts are zero."""

from __future__ import annotations

from typing import Any

from .._base.device import Device
from .._ops.conversion import cuda_device
from .._runtime.gpu import devices


def _allocator(device: Any) -> Any:
    """It serves "opencl" too."""
    wanted = Device("cuda" if device is None else device)
    gpu = devices.opened.get((wanted.type, devices.current(wanted.type) if wanted.index is None else wanted.index))
    if gpu is None:
        return None
    with gpu.guard:
        gpu.allocator.collect()
    return gpu.allocator


def memory_allocated(device: Any = None) -> int:
    """The bytes in tensors, and in compiled functions' working memory."""
    return getattr(_allocator(device), "in_use", 0)


def max_memory_allocated(device: Any = None) -> int:
    return getattr(_allocator(device), "most_in_use", 0)


def memory_reserved(device: Any = None) -> int:
    """Those bytes, and the cache's."""
    return getattr(_allocator(device), "reserved", 0)


def max_memory_reserved(device: Any = None) -> int:
    return getattr(_allocator(device), "most_reserved", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    if (allocator := _allocator(device)) is not None:
        allocator.most_in_use, allocator.most_reserved = allocator.in_use, allocator.reserved


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Give every GPU's unused memory back to its driver."""
    for gpu in list(devices.opened.values()):
        if not gpu.is_inherited:
            gpu.allocator.trim()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total bytes, over all processes."""
    with cuda_device(device)._gpu as gpu:
        return gpu.free_bytes(), gpu.total_bytes


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"set_per_process_memory_fraction: the fraction must be between 0 and 1, not {fraction}")
    gpu = cuda_device(device)._gpu
    gpu.allocator.limit = int(fraction * gpu.total_bytes)
