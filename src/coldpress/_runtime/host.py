"""What Coldpress asks of the operating system: processors, memory, a cache folder and C symbols."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .._base import settings


def _cgroup_values(controller: str, *names: str) -> Iterator[list[str]]:
    """The words of the named files in this process's cgroup and each one above it. Version 2's controller is ""."""
    try:
        memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controller in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                folder = Path("/sys/fs/cgroup", controller, *group.parts[1:])
                with contextlib.suppress(OSError):
                    yield [word for name in names for word in (folder / name).read_text().split()]


def usable_processors() -> int:
    """The cores that affinity and the cgroup's quota allow. Hyperthreads share their core's arithmetic units."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    try:
        folders = [Path(f"/sys/devices/system/cpu/cpu{number}/topology") for number in allowed]
        count = len({(folder / "thread_siblings_list").read_text() for folder in folders})
    except OSError:
        count = len(allowed)
    quotas = [*_cgroup_values("", "cpu.max"), *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([count, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal())])


@functools.cache
def usable_memory() -> int:
    """Bytes of memory, or the cgroup's limit if that is less."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([installed, *(int(limit) for (limit,) in limits if limit.isdecimal())])


def cache_folder() -> Path:
    if chosen := settings.cache_dir():
        return Path(os.path.expanduser(chosen))
    if sys.platform == "darwin":
        return Path(os.path.expanduser("~/Library/Caches/coldpress"))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "coldpress")


def symbol_address(name: str) -> int:
    """Where a function or variable of libc or of the Python interpreter is."""
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))
