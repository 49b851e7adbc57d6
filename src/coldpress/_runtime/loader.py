"""A kernel's machine code: from this process's cache, from the disk's, or newly compiled."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import struct
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._base.bounded import remember
from .._base.dtypes import DType
from .._base.layout import Layout
from .._base.target import Target
from .._kernel.emit_llvm import emit_module
from .._kernel.kernel import Kernel
from . import disk_cache, toolchain

_MAX_LOADED = 8192
_loaded: dict[Any, LoadedKernel] = {}
counts: collections.Counter[str] = collections.Counter()


@dataclasses.dataclass
class LoadedKernel:
    address: int
    scratch_bytes: int
    library: Any  # keeps the code in memory
    key: str  # in the disk cache
    signature: Any = None  # one copy of these two, for all the steps that run it
    constants: Any = None


class Foreign(Exception):
    """The kernel involves something that the package's source digest does not cover."""


def describe(item: Any) -> Iterator[str]:
    """Text that is the same in every process, and differs whenever the code that `item` leads to could."""
    if item is None or isinstance(item, (bool, int, float, str, DType, Target)):
        yield repr(item)
    elif isinstance(item, Layout):
        yield f"{type(item).__name__} {item.dtype} {tuple(item.shape)} {item.strides} {item.device}"
    elif isinstance(item, type) and item.__module__.partition(".")[0] in ("builtins", "coldpress"):
        yield f"{item.__module__}.{item.__qualname__}"
    elif isinstance(item, tuple):
        yield f"{type(item).__name__}{len(item)}"
        for part in item:
            yield from describe(part)
    elif isinstance(item, types.FunctionType) and item.__module__.startswith("coldpress._"):
        code = item.__code__
        constants = [constant for constant in code.co_consts if not isinstance(constant, types.CodeType)]
        yield f"{item.__module__}.{item.__qualname__}:{code.co_firstlineno}"
        if item.__name__ == "<lambda>":  # several may share a line
            yield f"{code.co_code.hex()} {code.co_names} {constants}"
        yield from describe((item.__defaults__, *(cell.cell_contents for cell in item.__closure__ or ())))
    else:
        raise Foreign


def cache_key(description: str) -> str:
    text = f"{toolchain.version()} {disk_cache.source_digest()} {description}"
    return hashlib.blake2b(text.encode(), digest_size=20).hexdigest()


def cached_code(description: str, build: Callable[[], bytes]) -> bytes:
    key = cache_key(description)
    code = disk_cache.read(key)
    counts["compiled" if code is None else "read"] += 1
    if code is None:
        code = build()
        disk_cache.write(key, code)
    return code


def _load_code(key: str, code: bytes) -> LoadedKernel:
    library = toolchain.load(code[8:], ["kernel"])
    return remember(
        _loaded, key, LoadedKernel(library["kernel"], struct.unpack("q", code[:8])[0], library, key), _MAX_LOADED
    )


def stored_kernel(key: str) -> LoadedKernel:
    """A kernel that a stored plan names. Raises LookupError if it has left the cache."""
    if found := _loaded.get(key):
        return found
    if (code := disk_cache.read(key)) is None:
        raise LookupError(key)
    return _load_code(key, code)


def description_of(kernel: Kernel, signature: Any, constants: Any, target: Target) -> tuple[str, bool]:
    """Text that decides its code, and whether the same arguments can come up again."""
    try:
        description = " ".join(describe((kernel.body, signature, constants, target)))
    except Foreign:  # only its IR can vouch for a user's kernel
        function = kernel.trace(signature, dict(constants), target)
        return f"{target} {function.scratch_bytes} {emit_module([function])}", True
    return description, "<locals>" not in description  # a nested function is a new object each time


def load(kernel: Kernel, signature: Any, constants: tuple[tuple[str, Any], ...], target: Target) -> LoadedKernel:
    key = (kernel.body, signature, constants, target)
    if found := _loaded.get(key):
        return found

    def build() -> bytes:
        function = kernel.trace(signature, dict(constants), target)
        return struct.pack("q", function.scratch_bytes) + toolchain.object_code([function])

    description, lasts = description_of(kernel, signature, constants, target)
    loaded = _loaded.get(stored_as := cache_key(description)) or _load_code(stored_as, cached_code(description, build))
    if loaded.signature is None:
        loaded.signature, loaded.constants = signature, constants
    return remember(_loaded, key, loaded, _MAX_LOADED) if lasts else loaded
