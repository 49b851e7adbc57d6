"""The numbers of LiteRT's operators and types, and the fields of each operator's options."""

from __future__ import annotations

from typing import Any

import ml_dtypes

from ..table import words

NAMES = words("""
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD
    RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
    GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL PLACEHOLDER
    CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT
    HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST
    BITWISE_XOR RIGHT_SHIFT
""")
NAMES += [
    f"STABLEHLO_{name}"
    for name in words("""
        LOGISTIC ADD DIVIDE MULTIPLY MAXIMUM RESHAPE CLAMP CONCATENATE BROADCAST_IN_DIM CONVOLUTION SLICE CUSTOM_CALL
        REDUCE ABS AND COSINE EXPONENTIAL FLOOR LOG MINIMUM NEGATE OR POWER REMAINDER RSQRT SELECT SUBTRACT TANH
        SCATTER COMPARE CONVERT DYNAMIC_SLICE DYNAMIC_UPDATE_SLICE PAD IOTA DOT_GENERAL REDUCE_WINDOW SORT WHILE
        GATHER TRANSPOSE
    """)
]
NAMES += ["DILATE", "STABLEHLO_RNG_BIT_GENERATOR", "REDUCE_WINDOW", "STABLEHLO_COMPOSITE"]

INT4 = 17
TYPES: dict[int, Any] = {
    0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 5: "O", 6: "?", 7: "i2", 8: "c8", 9: "i1", 10: "f8", 11: "c16",
    12: "u8", 13: "O", 14: "O", 15: "u4", 16: "u2", INT4: "i1", 18: ml_dtypes.bfloat16,
}  # fmt: skip
ACTIVATIONS = ("", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")

# The fields in order, each a name, a code of the `struct` module and perhaps a default; "-" is one that we pass over.
# In capitals: "I" is a vector of integers, "F" one of floats, and "G" the number of a sub-graph. The activation that
# is called "fused" follows the operator.
_WINDOW = "padding:b stride_w:i stride_h:i"
_VOLUME = "padding:b stride_d:i stride_w:i stride_h:i fused:b dilation_d:i=1 dilation_w:i=1 dilation_h:i=1"
OPTIONS = {
    name: fields.split()
    for names, fields in {
        "ADD SUB MUL DIV L2_NORMALIZATION": "fused:b",
        "CONV_2D": f"{_WINDOW} fused:b dilation_w:i=1 dilation_h:i=1",
        "DEPTHWISE_CONV_2D": f"{_WINDOW} - fused:b dilation_w:i=1 dilation_h:i=1",
        "TRANSPOSE_CONV": f"{_WINDOW} fused:b",
        "CONV_3D CONV_3D_TRANSPOSE": _VOLUME,
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": f"{_WINDOW} width:i height:i fused:b",
        "FULLY_CONNECTED": "fused:b weights_format:b keep_num_dims:?",
        "SOFTMAX": "beta:f",
        "CONCATENATION": "axis:i fused:b",
        "LOCAL_RESPONSE_NORMALIZATION": "depth_radius:i bias:f alpha:f beta:f",
        "UNIDIRECTIONAL_SEQUENCE_RNN": "time_major:? activation:b",
        "UNIDIRECTIONAL_SEQUENCE_LSTM": "activation:b cell_clip:f projection_clip:f time_major:? - diagonal:?",
        "BIDIRECTIONAL_SEQUENCE_LSTM": "activation:b cell_clip:f projection_clip:f merge_outputs:? time_major:?=1",
        "RESIZE_BILINEAR": "- - align_corners:? half_pixel_centers:?",
        "RESIZE_NEAREST_NEIGHBOR": "align_corners:? half_pixel_centers:?",
        "RESHAPE": "new_shape:I",
        "SPACE_TO_DEPTH DEPTH_TO_SPACE": "block_size:i",
        "GATHER": "axis:i batch_dims:i",
        "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "keep_dims:?",
        "SQUEEZE": "squeeze_dims:I",
        "SPLIT": "num_split:i",
        "STRIDED_SLICE": "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?",
        "FAKE_QUANT": "min:f max:f num_bits:i narrow_range:?",
        "PACK UNPACK": "- axis:i",
        "ONE_HOT": "axis:i",
        "LEAKY_RELU": "alpha:f",
        "MIRROR_PAD": "mode:b",
        "REVERSE_SEQUENCE": "seq_dim:i batch_dim:i",
        "IF": "then_branch:G else_branch:G",
        "WHILE": "cond:G body:G",
        "STABLEHLO_COMPOSITE": "- body:G",
        "BATCH_MATMUL": "adj_x:? adj_y:?",
        "CUMSUM": "exclusive:? reverse:?",
        "BUCKETIZE": "boundaries:F",
        "GELU": "approximate:?",
    }.items()
    for name in names.split()
}
# The attribute that TensorFlow has for what is here the type of the last output.
RESULT_TYPES = {
    "CAST": "DstT", "SHAPE": "out_type", "ARG_MAX": "output_type", "ARG_MIN": "output_type", "UNIQUE": "out_idx",
    "TOPK_V2": "index_type", "BITCAST": "type",
}  # fmt: skip
