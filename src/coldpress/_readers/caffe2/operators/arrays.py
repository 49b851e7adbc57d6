"""Arithmetic, reductions, shapes and indexing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...._ops.creation import arange, full, tensor
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ...arrays import from_numbers
from ...graph import Array, Node
from ...plain import divide, method
from ...table import Ints, Operators, Value, as_ints, only
from ..reader import DTYPES

OPERATORS = Operators(
    ignored=[
        "is_test", "use_cudnn", "cudnn_exhaustive_search", "exhaustive_search", "ws_nbytes_limit", "shared_buffer",
        "algo", "force_algo", "deterministic", "float16_compute", "enable_tensor_core",
        "convolution_transform_strategy", "no_bias", "engine", "net_pos", "op_idx", "num_batches", "training_mode",
        "dense_gradient", "order",
    ]
)  # fmt: skip
add = OPERATORS.add


def _dtype(code: Any) -> dtypes.DType:
    names = {"float": 1, "int32": 2, "bool": 5, "uint8": 6, "int8": 7, "int64": 10, "float16": 12, "double": 13}
    return dtypes.from_numpy(np.dtype(DTYPES[names[code.lower()] if isinstance(code, str) else code]))


_SAME_NAMES = (
    "Abs Sign Ceil Floor Sqrt Rsqrt Exp Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Reciprocal Erf Relu"
)
_OTHER_NAMES = {
    "Sqr": "square", "Negative": "neg", "Sigmoid": "sigmoid", "Not": "logical_not", "StopGradient": "detach",
    "FlattenToVec": "flatten", "IsNaN": "isnan", "HalfToFloat": "float", "FloatToHalf": "half",
}  # fmt: skip
for _name, _ours in ({name: name.lower() for name in _SAME_NAMES.split()} | _OTHER_NAMES).items():
    add(_name)(method(_ours))
add("Copy", "Alias", "EnsureCPUOutput", "CopyFromCPUInput", "CopyCPUToGPU", "CopyGPUToCPU", "EnsureDense")(lambda x: x)
add("Cube")(lambda x: x * x * x)
add("Cbrt")(lambda x: x.sign() * x.abs() ** (1 / 3))
add("Logit")(lambda x, *, eps=1e-6: x.logit(eps))
add("Scale")(lambda x, *, scale=1.0: x * scale)
add("Clip")(lambda x, *, min=None, max=None: x if min is None and max is None else x.clamp(min, max))
add("Cast")(lambda x, *, to, from_type=None: x.to(_dtype(to)))
add("Sum")(lambda *parts: functools.reduce(operator.add, parts))
add("Mean")(lambda *parts: functools.reduce(operator.add, parts) / len(parts))
add("Max")(lambda *parts: functools.reduce(Tensor.maximum, parts))
add("Min")(lambda *parts: functools.reduce(Tensor.minimum, parts))
add("WeightedSum")(lambda *parts: functools.reduce(operator.add, map(operator.mul, parts[::2], parts[1::2])))
add("Where", check=only(broadcast_on_rows=[0]))(lambda test, x, y, *, broadcast_on_rows=0: x.where(test, y))
add("DotProduct")(lambda x, y: (x * y).reshape(len(x), -1).sum(1))
add("CosineSimilarity")(lambda x, y: F.cosine_similarity(x.reshape(len(x), -1), y.reshape(len(y), -1)))


def _binary(function: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, y: Any = None, *, broadcast: int = 0, axis: int = -1, axis_str: str = "", order: str = "NCHW",
        exponent: float | None = None,
    ) -> Tensor:  # fmt: skip
        """With `broadcast`, `y` lines up with `x` from `axis` on."""
        axis = order.index(axis_str) if axis_str else axis
        if broadcast and axis >= 0 and y is not None:
            y = y.reshape([*y.shape, *[1] * (x.ndim - axis - y.ndim)])
        return function(x, exponent if y is None else y)

    return apply


_BINARY = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Pow": operator.pow, "EQ": operator.eq,
    "Div": divide, "NE": operator.ne, "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge,
    "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
}  # fmt: skip
for _name, _function in _BINARY.items():
    add(_name)(_binary(_function))


def _add_reduction(name: str, reduce: Callable[[Tensor, list[int], bool], Tensor]) -> None:
    def over(x: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1) -> Tensor:
        return reduce(x, list(axes or range(x.ndim)), bool(keepdims))

    add(f"Reduce{name}")(over)
    add(f"ReduceFront{name}")(lambda x, *, num_reduce_dim=1: reduce(x, list(range(num_reduce_dim)), False))
    add(f"ReduceBack{name}")(lambda x, *, num_reduce_dim=1: reduce(x, list(range(-num_reduce_dim, 0)), False))


_add_reduction("Sum", lambda x, dims, keep: x.sum(dims, keep).to(x.dtype))
_add_reduction("Mean", lambda x, dims, keep: x.mean(dims, keep))
_add_reduction("Max", lambda x, dims, keep: x.amax(dims, keep))
_add_reduction("Min", lambda x, dims, keep: x.amin(dims, keep))
_add_reduction("L1", lambda x, dims, keep: x.abs().sum(dims, keep))
_add_reduction("L2", lambda x, dims, keep: x.square().sum(dims, keep).sqrt())
add("ArgMax")(lambda x, *, axis=-1, keepdims=1: x.argmax(axis, bool(keepdims)))
add("ArgMin")(lambda x, *, axis=-1, keepdims=1: x.argmin(axis, bool(keepdims)))
add("TopK")(lambda x, *, k, axis=-1: tuple(x.topk(k, axis)))
add("AveragedLoss")(lambda x: x.mean())


def matrix(x: Tensor, axis: int) -> Tensor:
    return x.reshape(x.shape[:axis].numel(), x.shape[axis:].numel())


@add("MatMul")
def _matmul(x: Tensor, y: Tensor, *, trans_a: int = 0, trans_b: int = 0, axis_a: int = 1, axis_b: int = 1) -> Tensor:
    return _batch_matmul(matrix(x, axis_a), matrix(y, axis_b), trans_a=trans_a, trans_b=trans_b)


@add("BatchMatMul")
def _batch_matmul(x: Tensor, y: Tensor, *, trans_a: int = 0, trans_b: int = 0, broadcast: int = 0) -> Tensor:
    return (x.transpose(-1, -2) if trans_a else x) @ (y.transpose(-1, -2) if trans_b else y)


@add("Reshape")
def _reshape(x: Tensor, given: Ints | None = None, *, shape: Sequence[int] = ()) -> tuple[Tensor, Array]:
    return x.reshape([size or x.shape[dim] for dim, size in enumerate(given or shape)]), np.array(x.shape, np.int64)


@add("Concat", "DepthConcat")
def _concat(*parts: Tensor, axis: int | None = None, order: str = "NCHW", add_axis: int = 0) -> tuple[Tensor, Array]:
    dim = order.index("C") if axis is None else axis
    sizes = [1 if add_axis else part.shape[dim] for part in parts]
    return (stack if add_axis else cat)(parts, dim), np.array(sizes, np.int32)


@add("Split", "DepthSplit")
def _split(
    x: Tensor, given: Ints | None = None, *, node: Node, axis: int | None = None, order: str = "NCHW",
    split: Sequence[int] = (), add_axis: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    dim, count = order.index("C") if axis is None else axis, len(node.outputs)
    return tuple(x.unbind(dim) if add_axis else x.split(list(given or split or [x.shape[dim] // count] * count), dim))


@add("Slice")
def _slice(
    x: Tensor,
    first: Ints | None = None,
    last: Ints | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
) -> Tensor:
    """-1 is past the last element."""
    for dim, bounds in enumerate(zip(first or starts, last or ends, strict=True)):
        start, end = (min(edge if edge >= 0 else x.shape[dim] + 1 + edge, x.shape[dim]) for edge in bounds)
        x = x.narrow(dim, start, end - start)
    return x


@add("Tile")
def _tile(x: Tensor, count: Ints | None = None, along: Ints | None = None, *, tiles: int = 1, axis: int = 0) -> Tensor:
    wanted = (along[0] if along else axis) % x.ndim
    return x.repeat([(count[0] if count else tiles) if dim == wanted else 1 for dim in range(x.ndim)])


@add("Gather", check=only(match_outer=[0]))
def _gather(x: Tensor, places: Tensor, *, axis: int = 0, match_outer: int = 0) -> Tensor:
    rows = x.index_select(axis, places.long().flatten())
    return rows.reshape([*x.shape[:axis], *places.shape, *x.shape[axis:][1:]])


def _segments(rows: Tensor, lengths: Tensor) -> Tensor:
    """The sum of each run of rows."""
    owners = (arange(len(rows))[:, None] >= lengths.cumsum(0)).sum(1)
    return rows.new_zeros(len(lengths), *rows.shape[1:]).index_add(0, owners, rows)


def _per_row(x: Tensor, values: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 1))


@add("ConstantFill")
def _fill(
    like: Value = None, *, shape: Sequence[int] = (), value: float = 0, dtype: int = 1, extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Tensor:  # fmt: skip
    sizes = shape if like is None else as_ints(like) if input_as_shape else like.shape
    return full([*sizes, *extra_shape], value, dtype=_dtype(dtype))


add("GivenTensorFill")(lambda *, values, shape=(): from_numbers("values", values, np.float32, shape))
add("GivenTensorIntFill")(lambda *, values, shape=(): from_numbers("values", values, np.int32, shape))
add("GivenTensorInt64Fill")(lambda *, values, shape=(): from_numbers("values", values, np.int64, shape))
add("Shape")(lambda x, *, axes=(): np.array([x.shape[dim] for dim in axes or range(x.ndim)], np.int64))
add("Size")(lambda x: tensor(x.numel()))
add("Flatten")(lambda x, *, axis=1: matrix(x, axis))
add("ResizeLike")(lambda x, like: x.reshape(like.shape))
add("Transpose")(lambda x, *, axes=(): x.permute(list(axes) or list(range(x.ndim))[::-1]))
add("NCHW2NHWC")(lambda x: x.movedim(1, -1))
add("NHWC2NCHW")(lambda x: x.movedim(-1, 1))
add("Squeeze")(lambda x, *, dims: x.squeeze(dims))
add("ExpandDims")(lambda x, *, dims: functools.reduce(Tensor.unsqueeze, sorted(set(dims)), x))
add("BatchGather")(lambda x, places: _gather(x, places, axis=1))
add("BatchPermutation")(lambda x, places: _gather(x, places))
add("LengthsSum")(_segments)
add("SparseLengthsSum")(lambda x, places, lengths: _segments(_gather(x, places), lengths))
add("SparseLengthsMean")(lambda x, places, n: _segments(_gather(x, places), n) / _per_row(x, n.clamp(min=1)))
add("SparseLengthsWeightedSum")(lambda x, shares, places, n: _segments(_gather(x, places) * _per_row(x, shares), n))
