"""The libraries that only model files need."""

from __future__ import annotations

import importlib
from typing import Any

from .._formats.errors import MissingExtra


def required(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise MissingExtra(
            f"this needs {module.removeprefix('google.').partition('.')[0]}: pip install 'coldpress[formats]'"
        ) from None
