"""What `coldpress doctor` finds out about this machine and this install."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
import sys
import tempfile
from typing import Any

import numpy as np
from packaging.requirements import Requirement

from .._base import target
from .._base.version import __version__
from .._core.interop import from_numpy, peek
from .._runtime import disk_cache, host, native, toolchain
from .._runtime.gpu import devices

_NOT_FOR_USERS = ("all", "docs", "lint", "test")


def _processor() -> dict[str, Any]:
    import llvmlite.binding as llvm

    return {"name": llvm.get_host_cpu_name(), "target": target.current().name, "targets": list(target.runnable())}


def _threads() -> dict[str, Any]:
    return {"count": native.get_num_threads(), "cores": host.usable_processors()}


def _kernels() -> dict[str, Any]:
    """Builds or loads machine code, and runs it."""
    numbers = np.arange(12, dtype=np.float32).reshape(3, 4)
    if not np.array_equal(peek(from_numpy(numbers) @ from_numpy(numbers.T.copy())), numbers @ numbers.T):
        raise RuntimeError("a matrix product came out wrong")
    return {"llvmlite": toolchain.version()}


def _cache() -> dict[str, Any]:
    folder, used, trouble = host.cache_folder(), 0, None
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        trouble = error.strerror
    for path in folder.glob("*/*") if trouble is None else ():
        with contextlib.suppress(OSError):
            used += path.stat().st_size
    return {"folder": str(folder), "bytes": used, "limit": disk_cache.MAX_BYTES, "unwritable": trouble}


def _gpus(kind: str) -> dict[str, Any]:
    try:
        return {"devices": devices.names(kind), "reason": None}
    except devices.Unavailable as error:
        return {"devices": [], "reason": str(error)}


def _lacking(extra: str, requirements: list[Requirement]) -> list[str]:
    """The packages that this extra adds, and that are absent or of another version."""
    found = []
    for each in requirements:
        if each.marker is None or not each.marker.evaluate({"extra": extra}) or each.marker.evaluate({"extra": ""}):
            continue
        if each.name == "coldpress":
            found += [name for inner in sorted(each.extras) for name in _lacking(inner, requirements)]
            continue
        try:
            if not each.specifier.contains(importlib.metadata.version(each.name), prereleases=True):
                found.append(f"{each.name}{each.specifier}")
        except importlib.metadata.PackageNotFoundError:
            found.append(each.name)
    return found


def _extras() -> dict[str, Any]:
    """Nothing, if Coldpress runs from its source without being installed."""
    try:
        ours = importlib.metadata.distribution("coldpress")
    except importlib.metadata.PackageNotFoundError:
        return {}
    requirements = list(map(Requirement, ours.requires or ()))
    names = sorted(set(ours.metadata.get_all("Provides-Extra") or ()).difference(_NOT_FOR_USERS))
    return {name: {"lacks": _lacking(name, requirements)} for name in names}


def examine() -> dict[str, Any]:
    """A part that could not be examined is None, and `failed` has the reason."""
    report: dict[str, Any] = {
        "coldpress": __version__,
        "python": {"version": platform.python_version(), "path": sys.executable},
        "system": platform.platform(),
        "memory": host.usable_memory(),
    }
    parts = {
        "processor": _processor,
        "threads": _threads,
        "kernels": _kernels,
        "cache": _cache,
        "gpus": lambda: {kind: _gpus(kind) for kind in devices.KINDS},
        "extras": _extras,
    }
    failed = {}
    for name, part in parts.items():
        try:
            report[name] = part()
        except Exception as error:  # whatever is broken, the rest of the report is wanted
            report[name], failed[name] = None, str(error) or type(error).__name__
    return report | {"failed": failed}
