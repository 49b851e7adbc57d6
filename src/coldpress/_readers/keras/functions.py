"""Functions that were applied to a model's tensors outside any layer: `tf.*` in Keras 2, and `keras.ops.*` in Keras 3.

Each is written with `op(operator, *inputs, **attributes)`, which adds a node of one of TensorFlow's operators. The
keys are the last part of a function's name, in lower case and without underscores.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..limits import MAX_RANK, within
from ..table import words

Emit = Callable[..., Any]
FUNCTIONS: dict[str, Callable[..., Any]] = {}
SYNONYMS = {
    "x1": "x", "x2": "y", "a": "x", "b": "y", "newshape": "shape", "perm": "axes", "pad_width": "paddings",
    "repeats": "multiples", "clip_value_min": "x_min", "clip_value_max": "x_max", "negative_slope": "alpha",
    "num_or_size_splits": "sections", "indices_or_sections": "cuts", "interpolation": "method", "slice_spec": "key",
}  # fmt: skip


def _function(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _plain(operator: str) -> Callable[..., Any]:
    return lambda op, x, y=None: op(operator, x) if y is None else op(operator, x, y)


def _reduction(operator: str) -> Callable[..., Any]:
    return lambda op, x, axis=None, keepdims=False: op(operator, x, axis, keep_dims=keepdims)


for _name in words("""
    Abs Ceil Cos Cosh Elu Equal Erf Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity Less LessEqual Log
    Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum NotEqual OnesLike Pow Reciprocal Relu Relu6 Round Rsqrt Selu
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square SquaredDifference StopGradient Tan Tanh ZerosLike Add BiasAdd
"""):
    FUNCTIONS[_name.lower()] = _plain(_name)
for _names, _name in {
    "subtract": "Sub", "multiply": "Mul", "divide truediv truedivide": "RealDiv", "negative": "Neg", "power": "Pow",
    "absolute": "Abs", "floordivide": "FloorDiv", "mod": "FloorMod", "eq": "Equal", "ne": "NotEqual",
    "dividenonan": "DivNoNan", "converttotensor": "Identity",
}.items():  # fmt: skip
    FUNCTIONS.update(dict.fromkeys(_names.split(), _plain(_name)))
for _name in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All"):
    _function(_name.lower(), f"reduce{_name.lower()}")(_reduction(_name))

FUNCTIONS |= {
    "shape": lambda op, x, out_type="int32": op("Shape", x, out_type=np.dtype(out_type)),
    "cast": lambda op, x, dtype: op("Cast", x, DstT=np.dtype(dtype)),
    "reshape": lambda op, x, shape: op("Reshape", x, shape),
    "transpose": lambda op, x, axes=None: op("Transpose", x, axes),
    "swapaxes": lambda op, x, axis1, axis2: op("keras.Swap", x, dims=(axis1, axis2)),
    "expanddims": lambda op, x, axis: op("ExpandDims", x, axis),
    "squeeze": lambda op, x, axis=None: op("Squeeze", x, squeeze_dims=[axis] if isinstance(axis, int) else axis),
    "concat": lambda op, parts, axis: op("ConcatV2", *parts, axis),
    "concatenate": lambda op, parts, axis=0: op("ConcatV2", *parts, axis),
    "stack": lambda op, parts, axis=0: op("Pack", *parts, axis=axis),
    "tile": lambda op, x, multiples: op("Tile", x, multiples),
    "broadcastto": lambda op, x, shape: op("BroadcastTo", x, shape),
    "reverse": lambda op, x, axis: op("ReverseV2", x, axis),
    "flip": lambda op, x, axis: op("ReverseV2", x, axis),
    "roll": lambda op, x, shift, axis: op("Roll", x, shift, axis),
    "gather": lambda op, x, indices, axis=None, batch_dims=0: op("GatherV2", x, indices, axis, batch_dims=batch_dims),
    "take": lambda op, x, indices, axis: op("GatherV2", x, indices, axis),
    "where": lambda op, condition, x, y: op("SelectV2", condition, x, y),
    "clip": lambda op, x, x_min, x_max: op("ClipByValue", x, x_min, x_max),
    "clipbyvalue": lambda op, x, x_min, x_max: op("ClipByValue", x, x_min, x_max),
    "argmax": lambda op, x, axis, output_type="int64": op("ArgMax", x, axis, output_type=np.dtype(output_type)),
    "leakyrelu": lambda op, x, alpha=0.2: op("LeakyRelu", x, alpha=alpha),
    "softmax": lambda op, x, axis=-1: op("keras.Softmax", x, axis=axis),
    "gelu": lambda op, x, approximate=False: op(
        "keras.Activation", x, activation="gelu_tanh" if approximate else "gelu"
    ),
    "depthtospace": lambda op, x, block_size: op("DepthToSpace", x, block_size=block_size),
    "spacetodepth": lambda op, x, block_size: op("SpaceToDepth", x, block_size=block_size),
    "l2normalize": lambda op, x, axis: op("keras.UnitNormalization", x, axis=axis),
    "einsum": lambda op, *operands, subscripts: op("Einsum", *operands, equation=subscripts),
}
for _name in ("silu", "swish", "hard_sigmoid", "hard_silu", "log_sigmoid"):
    FUNCTIONS[_name.replace("_", "")] = lambda op, x, chosen=_name: op("keras.Activation", x, activation=chosen)


@_function("matmul")
def _matmul(op: Emit, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return op("MatMul", x, y, transpose_a=transpose_a, transpose_b=transpose_b)


@_function("pad")
def _pad(op: Emit, x: Any, paddings: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    if mode.upper() == "CONSTANT":
        return op("PadV2", x, paddings, constant_values)
    return op("MirrorPad", x, paddings, mode=mode.upper())


@_function("split")
def _split(op: Emit, x: Any, sections: Any = None, axis: int = 0, cuts: Any = None) -> Any:
    """TensorFlow lists the sizes of the pieces, and Keras the places between them."""
    pieces = sections or cuts
    if isinstance(pieces, int):
        return op("Split", axis, x, num_split=pieces, results=within(pieces, 1 << 16, "the number of pieces"))
    sizes = sections or [*np.diff([0, *cuts]).tolist(), -1]
    return op("SplitV", x, sizes, axis, results=len(sizes))


@_function("resize")
def _resize(op: Emit, x: Any, size: Any, method: str = "bilinear", antialias: bool = False, **others: Any) -> Any:
    return op("keras.Resizing", x, size, interpolation=method, antialias=antialias, **others)


@_function("getitem")
def _subscript(op: Emit, x: Any, key: Any) -> Any:
    items = key if isinstance(key, list) else [key]
    within(len(items), MAX_RANK, "the length of a subscript")
    slices = [item if isinstance(item, slice) else slice(0 if item in (None, ...) else item, 0) for item in items]
    marks = {
        "begin_mask": [each.start is None for each in slices],
        "end_mask": [each.stop is None for each in slices],
        "ellipsis_mask": [item is ... for item in items],
        "new_axis_mask": [item is None for item in items],
        "shrink_axis_mask": [item not in (None, ...) and not isinstance(item, slice) for item in items],
    }
    ends = (
        [each.start or 0 for each in slices],
        [each.stop or 0 for each in slices],
        [each.step or 1 for each in slices],
    )
    masks = {name: sum(bit << place for place, bit in enumerate(bits)) for name, bits in marks.items()}
    return op("StridedSlice", x, *ends, **masks)
