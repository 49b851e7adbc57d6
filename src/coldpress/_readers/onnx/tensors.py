"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ..._base import dtypes
from ..._formats.errors import InputError
from .. import arrays
from ..files import Source
from ..graph import Array
from ..limits import MAX_FILLED_BYTES, within

STRING = 8
_NAMES = (
    "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128 "
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu "
    "uint2 int2 float6_e2m3fn float6_e3m2fn"
)
TYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in enumerate(_NAMES.split(), 1)
}
CODES = {kind.name: code for code, kind in TYPES.items()}
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
_FIELDS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}
_EXTERNAL = 1


def numpy_type(code: int) -> np.dtype[Any]:
    if code not in TYPES:
        raise InputError(f"the element type {code} is not supported")
    return TYPES[code]


def tensor_type(code: int) -> dtypes.DType:
    return dtypes.from_numpy(numpy_type(code))


def is_foreign(kind: Any) -> bool:
    """Whether tensors lack this NumPy type. Strings and types narrower than 16 bits stay in arrays."""
    return isinstance(kind, np.dtype) and kind.name not in dtypes.BY_NAME


def widened(array: Array) -> Array:
    """The same values in a type that tensors have."""
    if not is_foreign(array.dtype):
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


class Store:
    """The files beside a model. It counts what is made beyond their size, so that a small file cannot fill memory."""

    def __init__(self, source: Source | None = None) -> None:
        self.source, self.excess = source, 0
        self.sizes: dict[Path, int] = {}

    def spend(self, count: int) -> None:
        self.excess += count
        within(max(self.excess, 0), MAX_FILLED_BYTES, "the size in bytes of what it declares but does not store")

    def read(self, proto: Any, needed: int) -> bytes:
        entries = {entry.key: entry.value for entry in proto.external_data}
        if self.source is None:
            raise InputError(f"{proto.name!r} is stored in another file; load the model with its external data")
        path, start = self.source.inside(entries["location"]).resolve(), int(entries.get("offset", 0))
        if path not in self.sizes:
            if not path.is_file():
                raise InputError(f"its weights are in {entries['location']!r}, which is not beside it")
            self.sizes[path] = Source(path).path.stat().st_size  # `Source` refuses a Git LFS pointer
            self.spend(-self.sizes[path])
        if int(entries.get("length", needed)) != needed:
            raise InputError(f"{proto.name!r} needs {needed:,} bytes, but {entries['length']} are set aside for it")
        if not 0 <= start <= self.sizes[path] - needed:
            raise InputError(
                f"{entries['location']!r} is truncated, or holds the weights of another network: it has "
                f"{self.sizes[path]:,} bytes, but {proto.name!r} should end at {start + needed:,}"
            )
        self.spend(needed)
        with path.open("rb") as file:
            file.seek(start)
            return file.read(needed)


def _unpacked(name: str, data: Any, bits: int, count: int) -> Array:
    stored = arrays.from_bytes(name, data, np.uint8, [-(-count * bits // 8)])
    each = np.unpackbits(stored, bitorder="little")[: count * bits].reshape(count, bits)
    return np.packbits(each, axis=1, bitorder="little")


def decode(proto: Any, store: Store) -> Array:
    """A `TensorProto` as an array."""
    name, code, kind = proto.name, proto.data_type, numpy_type(proto.data_type)
    shape = arrays.checked_shape(name, proto.dims)
    count, bits = math.prod(shape), _PACKED_BITS.get(code, 8 * kind.itemsize)
    if code == STRING:
        return arrays.from_numbers(name, [text.decode("utf-8", "replace") for text in proto.string_data], kind, shape)
    if proto.data_location == _EXTERNAL:
        data = store.read(proto, -(-count * bits // 8))
    elif proto.HasField("raw_data"):
        data = proto.raw_data
    elif kind.kind == "c":
        parts = proto.float_data if kind.itemsize == 8 else proto.double_data
        data = np.array(parts, f"f{kind.itemsize // 2}").tobytes()
    elif code in _FIELDS:
        return arrays.from_numbers(name, getattr(proto, _FIELDS[code]), kind, shape)
    else:  # the bits of any narrower type lie in 32-bit integers
        data = np.array(proto.int32_data, np.int32).astype(f"u{kind.itemsize}").tobytes()
        bits = 8 if bits == 6 else bits
    if bits < 8:
        return _unpacked(name, data, bits, count).view(kind).reshape(shape)
    return arrays.from_bytes(name, data, kind, shape)


def decode_sparse(proto: Any, store: Store) -> Array:
    values, indices = decode(proto.values, store), decode(proto.indices, store)
    shape = arrays.checked_shape(proto.values.name, proto.dims)
    store.spend(math.prod(shape) * values.itemsize)
    dense = np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
