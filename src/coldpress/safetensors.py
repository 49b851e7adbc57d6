"""State dicts as safetensors files, which hold only numbers and which other frameworks read too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._base.device import available
from ._base.dtypes import complex128
from ._base.files import write_atomically
from ._core.interop import peek
from ._core.tensor import Tensor
from ._formats.safetensors import read_safetensors

__all__ = ["load_file", "save_file"]


def save_file(
    tensors: Mapping[str, Tensor], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Write `tensors`. If that fails, a file that was there is left whole."""
    import safetensors.numpy

    arrays = {}
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(f"save_file: expected names and tensors, but {name!r} holds a {type(tensor).__name__}")
        if tensor.dtype is complex128:
            raise ValueError(f"save_file: {name!r} is complex128, which safetensors cannot hold; use coldpress.save")
        arrays[name] = np.asarray(peek(tensor), order="C")
    write_atomically(filename, safetensors.numpy.save(arrays, metadata))


def load_file(filename: str | os.PathLike[str], device: Any = "cpu") -> dict[str, Tensor]:
    """Read every tensor of a file."""
    available(device)
    with open(filename, "rb") as file:
        try:
            return read_safetensors(file)
        except ValueError as error:
            raise ValueError(f"{os.fspath(filename)} is damaged, or is not a safetensors file: {error}") from None
