"""TensorFlow's protobuf messages, and the plain values in them."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ..._formats.errors import InputError
from ..._formats.extras import required
from .. import arrays
from ..graph import Array
from ..protobuf import Schema

# In the order of their numbers, from 1. A reference to a variable adds 100.
_TYPES: dict[str, Any] = {
    "FLOAT": "f4", "DOUBLE": "f8", "INT32": "i4", "UINT8": "u1", "INT16": "i2", "INT8": "i1", "STRING": "O",
    "COMPLEX64": "c8", "INT64": "i8", "BOOL": "?", "QINT8": "i1", "QUINT8": "u1", "QINT32": "i4",
    "BFLOAT16": ml_dtypes.bfloat16, "QINT16": "i2", "QUINT16": "u2", "UINT16": "u2", "COMPLEX128": "c16", "HALF": "f2",
    "RESOURCE": "O", "VARIANT": "O", "UINT32": "u4", "UINT64": "u8",
}  # fmt: skip
_BY_NUMBER = dict(enumerate(_TYPES.values(), 1))
_ENUM = ", ".join(f"DT_{name} {number}, DT_{name}_REF {number + 100}" for number, name in enumerate(_TYPES, 1))
_FIELDS = {
    "float32": "float_val", "float64": "double_val", "int64": "int64_val", "bool": "bool_val", "object": "string_val",
    "complex64": "scomplex_val", "complex128": "dcomplex_val", "uint32": "uint32_val", "uint64": "uint64_val",
    "float16": "half_val", "bfloat16": "half_val",
}  # fmt: skip
# Other attributes that are types only repeat the types of the inputs.
_TELLING_TYPES = ("DstT", "dtype", "element_dtype", "index_type", "out_idx", "out_type", "output_type", "type")

SCHEMA = Schema(f"""
    DataType = DT_INVALID 0, {_ENUM}
    Dimension: 1 size int64
    Shape: 2 dim Dimension*, 3 unknown_rank bool
    Tensor: 1 dtype DataType, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val float*, 6 double_val double*,
        7 int_val int32*, 8 string_val bytes*, 9 scomplex_val float*, 10 int64_val int64*, 11 bool_val bool*,
        12 dcomplex_val double*, 13 half_val int32*, 16 uint32_val uint32*, 17 uint64_val uint64*
    FunctionName: 1 name string
    Values: 2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type DataType*, 7 shape Shape*, 8 tensor Tensor*,
        9 func FunctionName*
    Value: 1 list Values, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type DataType, 7 shape Shape, 8 tensor Tensor,
        10 func FunctionName
    Attribute: 1 key string, 2 value Value
    NodeDef: 1 name string, 2 op string, 3 input string*, 5 attr Attribute*
    Argument: 1 name string
    OpDef: 1 name string, 2 input_arg Argument*, 3 output_arg Argument*
    Pair: 1 key string, 2 value string
    FunctionDef: 1 signature OpDef, 3 node_def NodeDef*, 4 ret Pair*
    Library: 1 function FunctionDef*
    GraphDef: 1 node NodeDef*, 2 library Library
    TensorInfo: 1 name string, 2 dtype DataType, 3 tensor_shape Shape
    NamedTensor: 1 key string, 2 value TensorInfo
    Signature: 1 inputs NamedTensor*, 2 outputs NamedTensor*
    NamedSignature: 1 key string, 2 value Signature
    MetaInfo: 4 tags string*
    Saver: 3 restore_op_name string
    MetaGraphDef: 1 meta_info_def MetaInfo, 2 graph_def GraphDef, 3 saver_def Saver, 5 signature_def NamedSignature*,
        7 object_graph_def Objects
    Spec: 2 shape Shape, 3 dtype DataType
    Structure: 14 bool_value bool, 33 tensor_spec_value Spec, 51 list_value Items, 52 tuple_value Items,
        53 dict_value Fields
    Items: 1 values Structure*
    Field: 1 key string, 2 value Structure
    Fields: 1 fields Field*
    Child: 1 node_id int32, 2 local_name string
    Traces: 1 concrete_functions string*
    Variable: 6 name string
    Constant: 1 operation string
    Object: 1 children Child*, 6 function Traces, 7 variable Variable, 9 constant Constant
    Trace: 2 bound_inputs int32*, 3 canonicalized_input_signature Structure
    NamedTrace: 1 key string, 2 value Trace
    Objects: 1 nodes Object*, 2 concrete_functions NamedTrace*
    StoredTensor: 3 checkpoint_key string
    StoredObject: 2 attributes StoredTensor*
    StoredObjects: 1 nodes StoredObject*
    SavedModel: 2 meta_graphs MetaGraphDef*
    BundleHeader: 1 num_shards int32, 2 endianness int32
    BundleEntry: 1 dtype DataType, 2 shape Shape, 3 shard_id int32, 4 offset int64, 5 size int64, 7 slices bytes*
""")


def dtype_of(number: int) -> np.dtype[Any]:
    if number % 100 not in _BY_NUMBER:
        raise InputError("a tensor has a type that is not supported")
    return np.dtype(_BY_NUMBER[number % 100])


def sizes_of(shape: Any) -> list[int] | None:
    """A free size is -1."""
    return None if shape.unknown_rank else [dim.size for dim in shape.dim]


def array_of(name: str, tensor: Any) -> Array:
    """Values that are listed may stop early, and then the last stands for the rest."""
    dtype, shape = dtype_of(tensor.dtype), arrays.checked_shape(name, sizes_of(tensor.tensor_shape) or ())
    if dtype.kind != "O" and (content := tensor.tensor_content):
        return arrays.from_bytes(name, content, dtype, shape)
    field = _FIELDS.get(dtype.name, "int_val")
    stored = np.uint16 if field == "half_val" else np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    values = np.array(list(getattr(tensor, field)), object if dtype.kind == "O" else None).astype(stored)
    values = values if values.dtype == dtype else values.view(dtype)
    if len(values) >= math.prod(shape):
        return arrays.from_numbers(name, values, dtype, shape)  # type: ignore[arg-type]
    rest = arrays.filled(name, values[-1] if len(values) else 0, dtype, shape)
    return rest if len(values) < 2 else np.concatenate([values, rest.reshape(-1)[len(values) :]]).reshape(shape)


def _plain(kind: str, value: Any) -> Any:
    if kind == "list":
        return [_plain(field.name, item) for field, items in value.ListFields() for item in items]
    if kind == "type":
        return np.dtype(_BY_NUMBER.get(value % 100, object))
    if kind == "s":
        return value.decode(errors="replace")
    return sizes_of(value) if kind == "shape" else value.name if kind == "func" else value


def attributes_of(node: Any) -> dict[str, Any]:
    """A tensor is left as its message, and a function is its name."""
    found = {}
    for entry in node.attr:
        for field, value in entry.value.ListFields():
            is_type = field.name == "type" or (field.name == "list" and value.type) or entry.key in ("T", "Tin", "Tout")
            if not entry.key.startswith("_") and (not is_type or entry.key in _TELLING_TYPES):
                found[entry.key] = _plain(field.name, value)
    return found


def attributes_from_json(entries: dict[str, Any]) -> dict[str, Any]:
    node = {"attr": [{"key": key, "value": value} for key, value in entries.items()]}
    parser = required("google.protobuf.json_format")
    return attributes_of(parser.ParseDict(node, SCHEMA.new("NodeDef"), ignore_unknown_fields=True))
