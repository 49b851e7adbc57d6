"""Data sets, transforms and tools for pictures, with torchvision's API.

from coldpress.vision import datasets, transforms
"""

import importlib as _importlib
import typing as _typing

from . import datasets, io, ops, transforms, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "utils"]  # fmt: skip

if _typing.TYPE_CHECKING:
    from . import models
else:

    def __getattr__(name):
        if name == "models":
            return _importlib.import_module(f"{__name__}.models")
        raise AttributeError(
            f"module {__name__!r} has no attribute {name!r}", name=name, obj=_importlib.import_module(__name__)
        )
