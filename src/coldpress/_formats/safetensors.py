"""Safetensors: the length of a JSON header, the header, and then every tensor's bytes, end to end."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import IO

import numpy as np

from .._base import dtypes
from .._base.layout import Layout, packed
from .._core.interop import peek
from .._core.tensor import Tensor, uninitialised
from .plain_values import counts
from .streams import bytes_left, bytes_of, read_into

_MAX_HEADER = 100_000_000  # the format's own limit
_NAMES = {
    "BOOL": "bool", "BF16": "bfloat16", "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip


def is_safetensors(start: bytes) -> bool:
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_HEADER


def _entries(header: bytes) -> list[tuple[tuple[int, ...], str, Layout]]:
    entries = []
    try:
        for name, entry in json.loads(header).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in _NAMES:
                raise ValueError(f"{name!r} has the unsupported dtype {entry['dtype']}")
            layout = packed(dtypes.by_name(_NAMES[entry["dtype"]]), counts(entry["shape"]))
            entries.append((counts(entry["data_offsets"]), name, layout))
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(f"its header is malformed ({type(error).__name__}: {error})") from None
    return sorted(entries, key=lambda entry: entry[0])


def contents_of(file: IO[bytes]) -> dict[str, tuple[int, Layout]]:
    """Each tensor's position in the file and its layout, in the file's order. Damage raises ValueError."""
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= min(_MAX_HEADER, bytes_left(file)):
        raise ValueError(f"its header would be {length:,} bytes long")
    entries, end = _entries(file.read(length)), 0
    for offsets, name, layout in entries:
        if offsets != (end, end := end + layout.span_bytes):
            raise ValueError(f"the place of {name!r} does not agree with its shape and its neighbours")
    if end != bytes_left(file):
        raise ValueError(f"its header promises {end:,} bytes of data, but it holds {bytes_left(file):,}")
    start = file.tell()
    return {name: (start + offsets[0], layout) for offsets, name, layout in entries}


def read_safetensors(file: IO[bytes]) -> dict[str, Tensor]:
    """Every tensor, in order of name. Damage raises ValueError."""
    tensors = {name: uninitialised(layout) for name, (_, layout) in contents_of(file).items()}
    for tensor in tensors.values():
        read_into(file, bytes_of(tensor._storage))
    return dict(sorted(tensors.items()))


def safetensors_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    import safetensors.numpy

    arrays = {}
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(f"save_file: expected names and tensors, but {name!r} holds a {type(tensor).__name__}")
        if tensor.dtype is dtypes.complex128:
            raise ValueError(f"save_file: {name!r} is complex128, which safetensors cannot hold; use coldpress.save")
        arrays[name] = np.asarray(peek(tensor), order="C")
    return safetensors.numpy.save(arrays, metadata)
