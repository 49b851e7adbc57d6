"""A kernel's machine code: from this process's cache, from the disk's, or newly compiled."""

from __future__ import annotations

import collections
import dataclasses
import struct
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._base.bounded import remember
from .._base.dtypes import DType
from .._base.target import Target
from .._kernel import ir
from .._kernel.emit_llvm import emit_module
from .._kernel.kernel import Kernel
from . import disk_cache, toolchain

_MAX_LOADED = 8192
_loaded: dict[Any, LoadedKernel] = {}
counts: collections.Counter[str] = collections.Counter()


@dataclasses.dataclass(frozen=True)
class LoadedKernel:
    address: int
    scratch_bytes: int
    library: Any  # keeps the code in memory


class _Foreign(Exception):
    """The kernel involves something that the package's source digest does not cover."""


def _describe(item: Any) -> Iterator[str]:
    """Text that is the same in every process, and differs whenever the code that `item` leads to could."""
    if item is None or isinstance(item, (bool, int, float, str, DType, Target)) or item in (bool, int, float):
        yield repr(item)
    elif isinstance(item, tuple):
        yield f"{type(item).__name__}{len(item)}"
        for part in item:
            yield from _describe(part)
    elif isinstance(item, types.FunctionType) and item.__module__.startswith("coldpress._"):
        code = item.__code__
        constants = [constant for constant in code.co_consts if not isinstance(constant, types.CodeType)]
        yield f"{item.__module__}.{item.__qualname__}:{code.co_firstlineno}"
        if item.__name__ == "<lambda>":  # several may share a line
            yield f"{code.co_code.hex()} {code.co_names} {constants}"
        yield from _describe((item.__defaults__, *(cell.cell_contents for cell in item.__closure__ or ())))
    else:
        raise _Foreign


def cached_code(key: str, build: Callable[[], bytes]) -> bytes:
    key = f"{toolchain.version()} {disk_cache.source_digest()} {key}"
    code = disk_cache.read(key)
    counts["compiled" if code is None else "read"] += 1
    if code is None:
        code = build()
        disk_cache.write(key, code)
    return code


def load(kernel: Kernel, signature: Any, constants: tuple[tuple[str, Any], ...], target: Target) -> LoadedKernel:
    key = (kernel.body, signature, constants, target)
    if found := _loaded.get(key):
        return found

    def trace() -> ir.Function:
        return kernel.trace(signature, dict(constants), target)

    def build() -> bytes:
        function = trace()
        return struct.pack("q", function.scratch_bytes) + toolchain.object_code([function])

    try:
        description = " ".join(_describe(key))
        lasts = "<locals>" not in description  # a nested function is a new object each time, so never the same key
    except _Foreign:  # only its IR can vouch for a user's kernel
        function = trace()
        description, lasts = f"{target} {function.scratch_bytes} {emit_module([function])}", True
    loaded = _loaded.get(description)
    if loaded is None:
        code = cached_code(description, build)
        library = toolchain.load(code[8:], ["kernel"])
        loaded = LoadedKernel(library["kernel"], struct.unpack("q", code[:8])[0], library)
        remember(_loaded, description, loaded, _MAX_LOADED)
    return remember(_loaded, key, loaded, _MAX_LOADED) if lasts else loaded
