"""The libraries that are not in the base install."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from .errors import MissingExtra

_LEFT_OUT = ("h5py", "lmdb", "orjson") if sys.version_info >= (3, 15) else ()  # see pyproject.toml


def required(module: str, extra: str = "formats") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        if module in _LEFT_OUT:
            raise MissingExtra(
                f"this needs {module}: pip install {module}; if it has no wheel, use Python 3.14"
            ) from None
        raise MissingExtra(
            f"this needs {module.removeprefix('google.').partition('.')[0]}: pip install 'coldpress[{extra}]'"
        ) from None
