"""An archive's tensors. Since PyTorch 2.9 each storage is a file of bytes; before, they were saved as checkpoints."""

from __future__ import annotations

import io
import math
from typing import Any

import ml_dtypes
import numpy as np

from ..._core.interop import peek
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.unpickler import LoadError
from ...serialization import load
from .. import arrays
from ..archives import Archive
from ..files import parse_json
from ..graph import Array
from ..limits import MAX_FILLED_BYTES, within

_TYPES: dict[int, Any] = {
    1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f2", 7: "f4", 8: "f8", 10: "c8", 11: "c16", 12: "?",
    13: ml_dtypes.bfloat16, 28: "u2", 34: "u4", 35: "u8",
}  # fmt: skip
_STRIDED = 7


def dtype_of(number: int) -> np.dtype[Any]:
    if number not in _TYPES:
        raise InputError(f"it uses PyTorch's type number {number}, which is not supported")
    return np.dtype(_TYPES[number])


def _view(name: str, data: bytes, facts: dict[str, Any]) -> Array:
    if facts["layout"] != _STRIDED:
        raise InputError(f"{name!r} is sparse, which is not supported")
    dtype, shape = dtype_of(facts["dtype"]), arrays.checked_shape(name, (size["as_int"] for size in facts["sizes"]))
    start, *steps = (each["as_int"] * dtype.itemsize for each in (facts["storage_offset"], *facts["strides"]))
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    end = start + sum((size - 1) * step for size, step in zip(shape, steps, strict=True)) + dtype.itemsize
    if min([start, *steps]) < 0 or end > len(data):
        raise InputError(
            f"{name!r} is declared as {dtype.name} {shape}, which needs {end:,} bytes, but it has {len(data):,}"
        )
    return np.ndarray(shape, np.uint8 if dtype.kind == "b" else dtype, data, start, steps).view(dtype)


def _unpickled(name: str, data: bytes) -> Any:
    """Only tensors and plain data are rebuilt."""
    try:
        return load(io.BytesIO(data), "cpu", weights_only=True) if data else {}
    except (LoadError, EOFError) as error:
        raise InputError(f"{name!r} in it cannot be read: {error}") from None


def read_tensors(archive: Archive, folder: str, program: str | None) -> dict[str, Array]:
    """By their names in the module. Tied weights are one array."""
    found: dict[str, Array] = {}
    same: dict[Any, Array] = {}
    storages: dict[str, bytes] = {}
    pickled: dict[str, Any] = {}
    for kind, early in (("weights", "serialized_state_dict"), ("constants", "serialized_constants")):
        for name in (f"{folder}data/{kind}/{program}.pt", f"{folder}{early}.pt", f"{folder}{early}.json"):
            pickled |= _unpickled(name, archive.member(name)) if name in archive.NameToInfo else {}
        if (listing := f"{folder}data/{kind}/{program}_{kind}_config.json") not in archive.NameToInfo:
            continue
        for name, entry in parse_json(archive.member(listing))["config"].items():
            if (path := f"{folder}data/{kind}/{entry['path_name']}") not in storages:
                storages[path] = archive.member(path)
            if not entry["use_pickle"]:
                view = _view(name, storages[path], entry["tensor_meta"])
                found[name] = same.setdefault((view.ctypes.data, view.shape, view.strides, view.dtype), view)
            elif entry["tensor_meta"] is not None:
                pickled[name] = _unpickled(name, storages[path])
    for name, tensor in pickled.items():
        if isinstance(tensor, Tensor):
            found[name] = same.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()), peek(tensor.detach()))
    stored = sum(info.file_size for info in archive.infolist())
    within(sum(array.nbytes for array in same.values()), stored + MAX_FILLED_BYTES, "the size in bytes of its tensors")
    return found
