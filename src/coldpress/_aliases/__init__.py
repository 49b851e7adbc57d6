"""Making `torch` and `torchvision` mean Coldpress, in a process that `coldpress run` starts and in its children."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.paths import add_module_path
from .._base.version import __version__
from .._core.tensor import Tensor

# Each name, what it stands for, and the release whose interface that follows.
_PACKAGES = {"torch": ("coldpress", "2.13.0"), "torchvision": ("coldpress.vision", "0.28.0")}
# It holds a module of each name that calls `install`, which is how a child process comes to have the aliases.
_PATH = str(Path(__file__).with_name("path"))


def _version(package: str) -> str:
    return f"{_PACKAGES[package][1]}+coldpress.{__version__}"


class _Distribution(importlib.metadata.Distribution):
    """Libraries ask the installed packages' metadata whether PyTorch is there, and which release."""

    def __init__(self, package: str) -> None:
        self.package = package

    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {self.package}\nVersion: {_version(self.package)}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(_PATH, path)


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        package, dot, rest = fullname.partition(".")
        if package not in _PACKAGES:
            return None
        ours = _PACKAGES[package][0] + dot + rest
        if ours not in sys.modules and importlib.util.find_spec(ours) is None:
            return None
        return importlib.machinery.ModuleSpec(fullname, self, loader_state=ours, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        """The import system returns whatever is in `sys.modules` afterwards, so both names are one module."""
        assert module.__spec__ is not None
        ours = sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
        if module.__name__ in _PACKAGES:
            vars(ours)["__version__"] = _Version(_version(module.__name__))
        if module.__name__ == "torch":  # libraries look in it for features, and do without those that they miss
            add_module_path(ours.__name__, "_C", _disabled_torch_function_impl=None)

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        wanted = getattr(context, "name", None)
        return (_Distribution(package) for package in _PACKAGES if wanted in (None, package))


def _release(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else str(version).partition("+")[0].split(".")
    numbers = [int(part) for part in itertools.takewhile(lambda part: str(part).isdecimal(), parts)]
    return (*numbers, 0, 0, 0)[:3]


class _Version(str):
    """Orders by number, as PyTorch's does: "2.13" comes after "2.9"."""

    def __lt__(self, other: Any) -> bool:
        return _release(self) < _release(other)

    def __gt__(self, other: Any) -> bool:
        return _release(self) > _release(other)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other


def install() -> None:
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())


def stand_in(package: str) -> None:
    """Replace the module in `path` that is being imported."""
    install()
    del sys.modules[package]
    importlib.import_module(package)


def pass_to_children() -> None:
    sys.path.insert(1, _PATH)  # `multiprocessing` hands this on
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_PATH, os.environ.get("PYTHONPATH"))))


def lacking(error: BaseException) -> str | None:
    """The part of PyTorch's interface whose absence caused `error`, if one did."""
    if isinstance(error, ModuleNotFoundError):
        return error.name if (error.name or "").partition(".")[0] in _PACKAGES else None
    if isinstance(error, ImportError):
        owner, member = error.name or "", str(error).partition("cannot import name '")[2].partition("'")[0]
    elif isinstance(error, AttributeError):
        subject = error.obj
        is_tensor = isinstance(subject, Tensor) or subject is Tensor
        owner = "coldpress.Tensor" if is_tensor else subject.__name__ if isinstance(subject, ModuleType) else ""
        member = error.name or ""
    else:
        return None
    for package, (ours, _) in reversed(_PACKAGES.items()):
        if member and f"{owner}.".startswith(f"{ours}."):
            return f"{package}{owner.removeprefix(ours)}.{member}"
    return None
