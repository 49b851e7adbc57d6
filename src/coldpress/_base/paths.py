"""Modules that exist only so that programs can import from PyTorch's paths."""

from __future__ import annotations

import importlib.machinery
import sys
from types import ModuleType
from typing import Any


def add_module_path(package: str, name: str, /, **members: Any) -> ModuleType:
    """Make `package.name` importable, with these among its members."""
    module = sys.modules.setdefault(f"{package}.{name}", ModuleType(f"{package}.{name}"))
    module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None)
    vars(module).update(members)
    setattr(sys.modules[package], name, module)
    return module
