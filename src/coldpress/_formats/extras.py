"""The libraries that are not in the base install."""

from __future__ import annotations

import importlib
from typing import Any

from .errors import MissingExtra


def required(module: str, extra: str = "formats") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise MissingExtra(
            f"this needs {module.removeprefix('google.').partition('.')[0]}: pip install 'coldpress[{extra}]'"
        ) from None
