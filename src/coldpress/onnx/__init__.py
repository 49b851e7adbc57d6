"""ONNX: `export` writes a model, `coldpress.load_model` reads one, and `backend` is ONNX's interface for runtimes."""

import importlib as _importlib
import typing as _typing

__all__ = ["backend"]  # fmt: skip

if _typing.TYPE_CHECKING:
    from . import backend
else:

    def __getattr__(name):
        if name == "backend":  # it needs the `formats` extra as soon as it is imported
            return _importlib.import_module(f"{__name__}.backend")
        raise AttributeError(f"module 'coldpress.onnx' has no attribute {name!r}")
