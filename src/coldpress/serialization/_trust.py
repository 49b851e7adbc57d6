"""Which classes and functions a checkpoint may name."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import importlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .. import nn, optim

# Files name our classes and functions by these public homes, since private paths move. PyTorch's are looked up there
# too, by how their modules' names begin.
HOMES = {
    "coldpress.nn.functional": ("torch.nn.functional", "torch._C._nn"),
    "coldpress.nn": ("torch.nn.modules.",),
    "coldpress.optim.lr_scheduler": ("torch.optim.lr_scheduler",),
    "coldpress.optim.swa_utils": ("torch.optim.swa_utils",),
    "coldpress.optim": ("torch.optim.",),
}
_entries: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` call these classes and functions, with arguments and state that the file chooses.

    An entry may be a pair: the object, and the full name that files know it by.
    """
    for entry in safe_globals:
        _described(entry)
        if entry not in _entries:
            _entries.append(entry)


def get_safe_globals() -> list[Any]:
    return list(_entries)


def clear_safe_globals() -> None:
    _entries.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    added = [entry for entry in safe_globals if entry not in _entries]
    try:
        add_safe_globals(added)
        yield
    finally:
        _entries[:] = [entry for entry in _entries if entry not in added]


def _described(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not hasattr(entry, "__qualname__"):
        raise TypeError(f"add_safe_globals: expected a class, a function, or a pair of one and its name, not {entry!r}")
    return f"{entry.__module__}.{entry.__qualname__}", entry


def trusted_by_name() -> dict[str, Any]:
    return dict(map(_described, _entries))


def _home(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def public_home(value: Any) -> str | None:
    if not str(getattr(value, "__module__", "")).startswith("coldpress."):
        return None
    return next((home for home in HOMES if _home(home).get(value.__name__) is value), None)


def already_imported(module: str, name: str) -> Any:
    """What the name means in this program, or None. Looking runs no `__getattr__` and imports nothing of the file's."""
    for home, pytorch_paths in HOMES.items():
        if module == home or module.startswith(pytorch_paths):
            public = None if name.startswith("_") else _home(home).get(name)
            if public is not None:
                return public
            module = "coldpress" + module.removeprefix("torch").removeprefix("coldpress")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        if not issubclass(type(found), (type, type(sys))):
            return None
        found = object.__getattribute__(found, "__dict__").get(part)
    return found


def is_layer_function(value: Any) -> bool:
    """Such as `relu`, which a module may keep as an attribute. It is never called while loading."""
    return any(value is getattr(nn.functional, name) for name in nn.functional.__all__)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def can_rebuild(cls: Any, weights_only: bool | None) -> bool:
    """Whether setting attributes makes a whole instance, and runs none of the program's code."""
    if weights_only or not issubclass(type(cls), type):
        return False
    if issubclass(cls, enum.Enum):
        return weights_only is not None
    for base in cls.__mro__:
        if not base.__module__.startswith("coldpress.") and {"__setstate__", "__del__"} & vars(base).keys():
            return False
    if issubclass(cls, (nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler)):
        return True
    return weights_only is not None and (dataclasses.is_dataclass(cls) or is_named_tuple(cls))
