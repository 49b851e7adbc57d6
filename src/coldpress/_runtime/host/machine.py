"""Processors, memory and C symbols."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path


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


def allowed_processors() -> list[int] | None:
    """The numbers of those that this process may run on. Only Linux says."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else None


def keep_to(processors: Iterable[int]) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, processors)


def cores() -> list[set[int]]:
    """`allowed_processors`, with the hyperthreads of each core together."""
    found: dict[str, set[int]] = {}
    for number in allowed_processors() or ():
        try:
            siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list").read_text()
        except OSError:
            siblings = str(number)
        found.setdefault(siblings, set()).add(number)
    return list(found.values())


def usable_processors() -> int:
    """The cores that affinity and the cgroup's quota allow. Hyperthreads share their core's arithmetic units."""
    if sys.platform == "win32":
        import psutil

        allowed = len(psutil.Process().cpu_affinity())
        return min(psutil.cpu_count(logical=False) or allowed, allowed)
    quotas = [*_cgroup_values("", "cpu.max"), *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits = (math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal())
    return min([len(cores()) or os.cpu_count() or 1, *limits])  # Apple's processors have no hyperthreads


@functools.cache
def usable_memory() -> int:
    """Bytes of memory, or the cgroup's limit if that is less."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([installed, *(int(limit) for (limit,) in limits if limit.isdecimal())])


def symbol_address(name: str) -> int:
    """Where a function or variable of the system, of the C library or of the Python interpreter is."""
    library: ctypes.CDLL = ctypes.pythonapi  # elsewhere than on Windows, this searches the whole process
    if sys.platform == "win32" and not name.startswith("Py"):
        library = next(each for each in map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll")) if hasattr(each, name))
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


@functools.cache
def helper_symbols() -> dict[str, int]:
    """What LLVM's code may call unasked. On Windows, a frame of over a page must touch each page of the stack."""
    return {"__chkstk": symbol_address("__chkstk")} if sys.platform == "win32" else {}
