"""Checkpoints in PyTorch's file formats. Loading one never runs code from it."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Iterator
from typing import Any

from .._base.files import replacing
from ._reading import read
from ._trust import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from ._writing import write_legacy, write_zip

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]  # fmt: skip
DEFAULT_PROTOCOL = 2


def _is_path(op: str, f: Any, method: str) -> bool:
    if isinstance(f, (str, os.PathLike)):
        return True
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: the file must be opened in binary mode")
    if not hasattr(f, method):
        raise AttributeError(f"{op}: expected a path, or a file with a `{method}` method, not {type(f).__name__}")
    return False


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write `obj` to a path or a binary file, as `torch.save` would. If that fails, a file at the path is left whole.

    Tensors that share memory still do when loaded, so a view saves all that it views: `clone()` it to save less.
    """
    if pickle_module is not pickle:
        raise NotImplementedError("save: a pickle_module other than pickle is not supported")
    with replacing(f) if _is_path("save", f, "write") else contextlib.nullcontext(f) as file:
        (write_zip if _use_new_zipfile_serialization else write_legacy)(obj, file, pickle_protocol)


@contextlib.contextmanager
def _seekable(f: Any) -> Iterator[Any]:
    with open(f, "rb") if _is_path("load", f, "read") else contextlib.nullcontext(f) as file:
        usable = all(hasattr(file, name) for name in ("seekable", "readinto", "readline")) and file.seekable()
        yield file if usable else io.BytesIO(file.read())


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """What `save` or `torch.save` wrote to a path or a binary file; or the tensors of a safetensors file.

    Nothing that the file names is imported or called, unless it was given to `add_safe_globals`. `weights_only` only
    says which objects are rebuilt, by setting their attributes, beside tensors and plain data:

    - True: none.
    - None: modules, optimizers and schedulers, of classes that the program has already imported.
    - False: also dataclasses, enums and named tuples, likewise.

    Tensors go where `map_location` says; without it, those saved on CUDA go back there if that GPU is here, and all
    others to the CPU. The data is always read into memory, so `mmap` has no effect.
    """
    if pickle_module not in (None, pickle):
        raise NotImplementedError("load: a pickle_module other than pickle is not supported, since it could run code")
    if encoding == "bytes":
        raise NotImplementedError("load: encoding='bytes' is not supported; 'latin1' keeps every byte")
    with _seekable(f) as file:
        name = getattr(file, "name", None)
        return read(file, name if isinstance(name, str) else "the file", map_location, weights_only, encoding)
