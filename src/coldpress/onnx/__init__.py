"""ONNX: `export` writes a model, `coldpress.load_model` reads one, and `backend` is ONNX's interface for runtimes."""

import importlib as _importlib
import typing as _typing

from ._export import TrainingMode, export

__all__ = ["TrainingMode", "backend", "export", "is_in_onnx_export"]  # fmt: skip


def is_in_onnx_export() -> bool:
    """Always False: a model is exported by watching it run as it usually does."""
    return False


if _typing.TYPE_CHECKING:
    from . import backend
else:

    def __getattr__(name):
        if name == "backend":  # it needs the `formats` extra as soon as it is imported
            return _importlib.import_module(f"{__name__}.backend")
        raise AttributeError(f"module 'coldpress.onnx' has no attribute {name!r}")
