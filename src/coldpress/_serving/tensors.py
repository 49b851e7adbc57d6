"""Arrays from and to JSON and raw bytes. Nothing that a client declares is believed before it is counted."""

from __future__ import annotations

import base64
import binascii
import itertools
import json
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import orjson

from .faults import Fault, Refusal, quoted
from .signatures import BYTES, Array, Spec, strings

MAX_RANK = 32
MAX_TENSORS = 4096  # in one request
MAX_CONTAINERS = 1 << 21  # in one JSON body; each takes 30 times the memory of its brackets
MAX_STRINGS = 1 << 16  # in one tensor


class Kind(NamedTuple):
    """A dtype, as each protocol names it."""

    numpy: np.dtype[Any]
    letter: str  # for `struct`
    open_name: str
    open_field: str | None  # of gRPC's typed contents
    tensorflow_name: str
    tensorflow_number: int
    tensorflow_field: str


KINDS = {
    "bool": Kind(np.dtype(bool), "?", "BOOL", "bool_contents", "DT_BOOL", 10, "bool_val"),
    "uint8": Kind(np.dtype("u1"), "B", "UINT8", "uint_contents", "DT_UINT8", 4, "int_val"),
    "uint16": Kind(np.dtype("u2"), "H", "UINT16", "uint_contents", "DT_UINT16", 17, "int_val"),
    "uint32": Kind(np.dtype("u4"), "I", "UINT32", "uint_contents", "DT_UINT32", 22, "uint32_val"),
    "uint64": Kind(np.dtype("u8"), "Q", "UINT64", "uint64_contents", "DT_UINT64", 23, "uint64_val"),
    "int8": Kind(np.dtype("i1"), "b", "INT8", "int_contents", "DT_INT8", 6, "int_val"),
    "int16": Kind(np.dtype("i2"), "h", "INT16", "int_contents", "DT_INT16", 5, "int_val"),
    "int32": Kind(np.dtype("i4"), "i", "INT32", "int_contents", "DT_INT32", 3, "int_val"),
    "int64": Kind(np.dtype("i8"), "q", "INT64", "int64_contents", "DT_INT64", 9, "int64_val"),
    "float16": Kind(np.dtype("f2"), "e", "FP16", None, "DT_HALF", 19, "half_val"),
    "bfloat16": Kind(np.dtype(ml_dtypes.bfloat16), "f", "BF16", None, "DT_BFLOAT16", 14, "half_val"),
    "float32": Kind(np.dtype("f4"), "f", "FP32", "fp32_contents", "DT_FLOAT", 1, "float_val"),
    "float64": Kind(np.dtype("f8"), "d", "FP64", "fp64_contents", "DT_DOUBLE", 2, "double_val"),
    BYTES: Kind(np.dtype(object), "", "BYTES", "bytes_contents", "DT_STRING", 7, "string_val"),
}
_JSON_TYPES: dict[str, set[type]] = {"?": {bool}, "e": {int, float}, "f": {int, float}, "d": {int, float}}
_INTEGERS: set[type] = {int}
_LISTS = {list}


def parsed(body: bytes | memoryview) -> dict[str, Any]:
    """A JSON object, in which NaN and Infinity are numbers, as TensorFlow Serving has it."""
    if len(body) > MAX_CONTAINERS:
        body = bytes(body)
        if body.count(b"[") + body.count(b"{") > MAX_CONTAINERS:
            raise Refusal(f"the JSON has over {MAX_CONTAINERS:,} lists and objects", Fault.TOO_LARGE)
    try:
        try:
            value = orjson.loads(body)
        except orjson.JSONDecodeError:
            value = json.loads(bytes(body))  # which also takes what Windows writes: a byte-order mark, or UTF-16
    except RecursionError:
        raise Refusal("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"the body is not valid JSON: {error}") from None
    if type(value) is not dict:
        raise Refusal(f"the body must be a JSON object, not {quoted(value)}")
    return value


def dumped(value: Any) -> bytes:
    """`value` may hold arrays of numbers."""
    try:
        text = orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)
        if b"null" not in text:  # which is how orjson writes NaN
            return text
    except orjson.JSONEncodeError:
        pass
    return json.dumps(value, default=np.ndarray.tolist, separators=(",", ":")).encode()


def flattened(spec: Spec, value: Any) -> tuple[list[Any], list[int]]:
    """The elements of nested lists, and their shape."""
    if type(value) is not list:
        return [value], []
    shape = [len(value)]
    while value and type(value[0]) is list:
        if len(shape) == MAX_RANK:
            raise Refusal(f"the input {spec.name!r} is nested more than {MAX_RANK} deep")
        if len(value) > 1 and (set(map(type, value)) != _LISTS or len(set(map(len, value))) > 1):
            raise Refusal(f"the lists in the input {spec.name!r} are not all of one length and depth")
        shape.append(len(value[0]))
        value = value[0] if len(value) == 1 else list(itertools.chain.from_iterable(value))
    return value, shape


def checked_shape(spec: Spec, shape: Any) -> list[int]:
    if type(shape) is not list or len(shape) > MAX_RANK or not all(type(n) is int and 0 <= n < 1 << 31 for n in shape):
        raise Refusal(f"the shape of the input {spec.name!r} must be a list of up to {MAX_RANK} sizes from 0 to 2**31")
    if math.prod(filter(None, shape)) >= 1 << 40:  # even an empty array cannot have any shape
        raise Refusal(f"the shape {shape} of the input {spec.name!r} is too large")
    return shape


def _check_count(spec: Spec, shape: Sequence[int], count: int) -> None:
    if count != math.prod(shape):
        raise Refusal(f"the input {spec.name!r} has {count:,} elements, but its shape is {list(shape)}")
    if spec.dtype == BYTES and count > MAX_STRINGS:
        raise Refusal(f"the input {spec.name!r} has over {MAX_STRINGS:,} strings", Fault.TOO_LARGE)


def is_base64_object(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and "b64" in value


def _string(spec: Spec, value: Any) -> bytes:
    if type(value) is bytes:
        return value
    try:
        if type(value) is str:
            return value.encode()
        if is_base64_object(value):
            return base64.b64decode("".join(value["b64"].split()), b"-_", validate=True)
        if spec.holds == "row" and type(value) in (dict, list):
            return json.dumps(value).encode()
    except (binascii.Error, ValueError, AttributeError, RecursionError) as error:
        raise Refusal(f"an element of the input {spec.name!r} cannot be decoded: {error}") from None
    raise Refusal(f"the input {spec.name!r} must hold strings, not {quoted(value)}")


def from_values(spec: Spec, values: list[Any], shape: Sequence[int]) -> Array:
    _check_count(spec, shape, len(values))
    if spec.dtype == BYTES:
        return strings([_string(spec, value) for value in values], shape)
    kind = KINDS[spec.dtype]
    allowed = _JSON_TYPES.get(kind.letter, _INTEGERS)
    if not allowed.issuperset(map(type, values)):
        stray = next(value for value in values if type(value) not in allowed)
        raise Refusal(f"the input {spec.name!r} must be of {spec.dtype}, but it holds {quoted(stray)}")
    try:
        packed = struct.pack(f"<{len(values)}{kind.letter}", *values)
    except (struct.error, OverflowError):
        raise Refusal(f"the input {spec.name!r} holds a number that is out of range for {spec.dtype}") from None
    if spec.dtype == "bfloat16":
        return np.ndarray(shape, np.float32, packed).astype(kind.numpy)
    return np.ndarray(shape, kind.numpy, packed)


def _unpacked_strings(spec: Spec, raw: bytes | memoryview) -> list[bytes]:
    items: list[bytes] = []
    start = 0
    while start < len(raw):
        stop = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        if stop > len(raw):
            raise Refusal(f"a string in the input {spec.name!r} declares more bytes than there are")
        if len(items) == MAX_STRINGS:
            raise Refusal(f"the input {spec.name!r} has over {MAX_STRINGS:,} strings", Fault.TOO_LARGE)
        items.append(bytes(raw[start + 4 : stop]))
        start = stop
    return items


def from_raw(spec: Spec, raw: bytes | memoryview, shape: Sequence[int]) -> Array:
    """Elements are little-endian, and each string follows its length in four bytes."""
    if spec.dtype == BYTES:
        return from_values(spec, _unpacked_strings(spec, raw), shape)
    dtype = KINDS[spec.dtype].numpy
    if len(raw) != (size := math.prod(shape) * dtype.itemsize):
        raise Refusal(f"the input {spec.name!r} has {len(raw):,} bytes, but its shape, {list(shape)}, needs {size:,}")
    if spec.dtype == "bool":
        return np.asarray(np.ndarray(shape, np.uint8, raw) != 0)  # kernels count on 0 or 1
    array: Array = np.ndarray(shape, dtype, raw)
    return array if array.flags.aligned else array.copy()


def as_raw(array: Array) -> bytes:
    if array.dtype == object:
        return b"".join(len(item).to_bytes(4, "little") + item for item in array.flat)
    return array.tobytes()


def as_plain(spec: Spec, array: Array, opens_json: bool = False) -> Any:
    """What `dumped` takes."""
    if spec.dtype == BYTES:
        read = json.loads if opens_json and spec.holds == "json" else bytes.decode
        return [read(item) for item in array.flat]
    return array.astype(np.float32) if spec.dtype in ("float16", "bfloat16") else array


def rows_of_columns(spec: Spec, columns: Mapping[str, list[Any]]) -> Array:
    """For a table's run, which may be given a tensor for each column."""
    if len(set(map(len, columns.values()))) != 1:
        raise Refusal("the columns must be there, and all of one length")
    count = len(next(iter(columns.values())))
    _check_count(spec, [count], count)
    if count * sum(map(len, columns)) > 1 << 26:  # each row repeats the names
        raise Refusal("there are too many rows for columns with such long names", Fault.TOO_LARGE)

    def cell(value: Any) -> Any:
        return value.decode("utf-8", "replace") if type(value) is bytes else value

    return from_values(spec, [dict(zip(columns, map(cell, row))) for row in zip(*columns.values())], [count])
