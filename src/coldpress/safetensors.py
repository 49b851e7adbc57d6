"""State dicts as safetensors files, which hold only numbers and which other frameworks read too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ._base.device import available
from ._base.files import write_atomically
from ._core.tensor import Tensor
from ._formats.safetensors import read_safetensors, safetensors_bytes

__all__ = ["load_file", "save_file"]


def save_file(
    tensors: Mapping[str, Tensor], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Write `tensors`. If that fails, a file that was there is left whole."""
    write_atomically(filename, safetensors_bytes(tensors, metadata))


def load_file(filename: str | os.PathLike[str], device: Any = "cpu") -> dict[str, Tensor]:
    """Read every tensor of a file."""
    place = available(device)
    with open(filename, "rb") as file:
        try:
            return {name: tensor.to(place) for name, tensor in read_safetensors(file).items()}
        except ValueError as error:
            raise ValueError(f"{os.fspath(filename)} is damaged, or is not a safetensors file: {error}") from None
