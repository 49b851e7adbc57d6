"""The gRPC messages that are spoken, with only the fields that are used.

They lie in a pool of their own, so they never clash with tritonclient's or TensorFlow's in one process.
"""

from __future__ import annotations

import functools
from typing import Any

from .._readers.protobuf import Schema

_SCHEMA = Schema("""
    Nothing:
    Flag: 1 value bool
    Named: 1 name string, 2 version string
    ServerMetadata: 1 name string, 2 version string, 3 extensions string*
    ModelMetadata: 1 name string, 2 versions string*, 3 platform string, 4 inputs Described*, 5 outputs Described*
    Described: 1 name string, 2 datatype string, 3 shape int64*
    InferRequest: 1 model_name string, 2 model_version string, 3 id string, 4 parameters Parameter*, 5 inputs Tensor*,
        6 outputs Wanted*, 7 raw_input_contents bytes*
    InferResponse: 1 model_name string, 2 model_version string, 3 id string, 5 outputs Described*,
        6 raw_output_contents bytes*
    StreamResponse: 1 error_message string, 2 infer_response InferResponse
    Tensor: 1 name string, 2 datatype string, 3 shape int64*, 4 parameters Parameter*, 5 contents Contents
    Contents: 1 bool_contents bool*, 2 int_contents int32*, 3 int64_contents int64*, 4 uint_contents uint32*,
        5 uint64_contents uint64*, 6 fp32_contents float*, 7 fp64_contents double*, 8 bytes_contents bytes*
    Wanted: 1 name string, 2 parameters Parameter*
    Parameter: 1 key string, 2 value Choice
    Choice: 1 bool_param bool, 2 int64_param int64, 3 string_param string, 4 double_param double, 5 uint64_param uint64
    ConfigResponse: 1 config Config
    Config: 1 name string, 2 platform string, 17 backend string, 4 max_batch_size int32, 5 input ConfigInput*,
        6 output ConfigOutput*, 11 dynamic_batching Nothing
    ConfigInput: 1 name string, 2 data_type ConfigType, 4 dims int64*
    ConfigOutput: 1 name string, 2 data_type ConfigType, 3 dims int64*
    ConfigType = TYPE_INVALID 0, TYPE_BOOL 1, TYPE_UINT8 2, TYPE_UINT16 3, TYPE_UINT32 4, TYPE_UINT64 5, TYPE_INT8 6,
        TYPE_INT16 7, TYPE_INT32 8, TYPE_INT64 9, TYPE_FP16 10, TYPE_FP32 11, TYPE_FP64 12, TYPE_STRING 13, TYPE_BF16 14
    IndexRequest: 2 ready bool
    Index: 1 models Indexed*
    Indexed: 1 name string, 2 version string, 3 state string, 4 reason string

    ModelSpec: 1 name string, 2 version Int64, 3 signature_name string, 4 version_label string
    Int64: 1 value int64
    PredictRequest: 1 model_spec ModelSpec, 2 inputs NamedProto*, 3 output_filter string*
    PredictResponse: 1 outputs NamedProto*, 2 model_spec ModelSpec
    NamedProto: 1 key string, 2 value TensorProto
    TensorProto: 1 dtype int32, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val float*, 6 double_val double*,
        7 int_val int32*, 8 string_val bytes*, 10 int64_val int64*, 11 bool_val bool*, 13 half_val int32*,
        16 uint32_val uint32*, 17 uint64_val uint64*
    Shape: 2 dim Dim*
    Dim: 1 size int64
    SpecRequest: 1 model_spec ModelSpec, 2 metadata_field string*
    StatusResponse: 1 model_version_status VersionStatus*
    VersionStatus: 1 version int64, 2 state State, 3 status Status
    State = UNKNOWN 0, LOADING 20, AVAILABLE 30, END 50
    Status: 1 error_code Code, 2 error_message string
    Code = OK 0, UNKNOWN 2
    MetadataResponse: 1 model_spec ModelSpec, 2 metadata NamedAny*
    NamedAny: 1 key string, 2 value Any
    Any: 1 type_url string, 2 value bytes
    SignatureMap: 1 signature_def NamedSignature*
    NamedSignature: 1 key string, 2 value SignatureDef
    SignatureDef: 1 inputs NamedInfo*, 2 outputs NamedInfo*, 3 method_name string
    NamedInfo: 1 key string, 2 value TensorInfo
    TensorInfo: 1 name string, 2 dtype int32, 3 tensor_shape Shape

    Health: 1 status Serving
    Serving = UNKNOWN 0, SERVING 1, NOT_SERVING 2
""")


@functools.cache
def message(name: str) -> Any:
    """The class."""
    return type(_SCHEMA.new(name))
