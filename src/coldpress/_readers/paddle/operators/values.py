"""The table, and the operators that make values, pack them in lists and choose between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...._ops.creation import arange, eye, full, full_like, linspace
from ...._ops.joining import cat, stack
from ...._ops.sampling import rand, randn
from ...arrays import filled, from_numbers
from ...graph import Array
from ...limits import MAX_HOST_ELEMENTS
from ...table import HOST_TYPES, Ints, Operators, Value, as_array, as_ints, as_tensor
from ..parameters import DTYPES

OPERATORS = Operators(
    ignored=[
        "place", "is_test", "seed", "fix_seed", "infer_flags", "stop_gradient", "persistable", "sparse", "im2col_step",
        "use_cudnn", "origin_id", "op_role", "chunk_id", "op_callstack", "name", "sym_shape_str",
    ]
)  # fmt: skip
add = OPERATORS.add
_MAX_TURNS = 10_000  # a loop has no count of its own, and decoders take some hundreds


def host_type(dtype: int | str) -> np.dtype[Any]:
    """The older programs give a code, and the newer a name."""
    return np.dtype(dtype) if isinstance(dtype, str) else DTYPES[dtype]


def cast(x: Value, dtype: int | str | None) -> Value:
    if dtype is None or dtype == -1 or str(dtype).lower().startswith("undefined"):
        return x
    return (
        x.to(dtypes.from_numpy(host_type(dtype))) if isinstance(x, Tensor) else np.asarray(x).astype(host_type(dtype))
    )


def sizes(value: Value) -> Ints:
    """Integers that come as one tensor, or as a list of them. None are given if it is left out."""
    return [
        size for part in (value if isinstance(value, list) else [value]) if part is not None for size in as_ints(part)
    ]


def number(value: Value) -> Any:
    return as_array(value).item()


def operand(value: Value) -> Any:
    """One number, as Python's if it is known beforehand."""
    return value.reshape(()) if isinstance(value, Tensor) else number(value)


def on_host(values: Sequence[Value]) -> bool:
    return all(isinstance(value, HOST_TYPES) for value in values)


def join(parts: Sequence[Value], axis: int, is_new_axis: bool = False) -> Value:
    if on_host(parts):
        return (np.stack if is_new_axis else np.concatenate)(
            parts if is_new_axis else [*map(np.atleast_1d, parts)], axis
        )
    tensors = [as_tensor(part) for part in parts]
    return stack(tensors, axis) if is_new_axis else cat([part if part.ndim else part[None] for part in tensors], axis)


@add("full_with_tensor")
def _full(value: Value, shape: Value, *, dtype: Any = "float32") -> Value:
    if isinstance(value, Tensor):
        return cast(value.reshape(()), dtype).expand(sizes(shape))
    if not sizes(shape):
        return _full_of_size(shape=[], value=number(value), dtype=dtype)
    return full(sizes(shape), _fitting(number(value), dtype), dtype=dtypes.from_numpy(host_type(dtype)))


@add("full")
def _full_of_size(*, shape: Ints, value: float = 0, dtype: Any = "float32") -> Value:
    if math.prod(shape) > MAX_HOST_ELEMENTS:
        return _full(value, shape, dtype=dtype)
    return filled("a constant", _fitting(value, dtype), host_type(dtype), shape)


def _fitting(value: Any, dtype: Any) -> Any:
    """The largest integers do not outlast being kept as floats."""
    if host_type(dtype).kind != "i":
        return value
    limits = np.iinfo(host_type(dtype))
    return int(min(max(value, limits.min), limits.max))


@add("full_like", "empty_like")
def _full_like(x: Tensor, value: Value = 0, *, dtype: Any = None) -> Tensor:
    like = cast(x, dtype)
    return full_like(like, 0) + value.to(like.dtype) if isinstance(value, Tensor) else full_like(like, number(value))


@add("full_batch_size_like")
def _full_like_batch(
    x: Tensor, *, shape: Ints, value: float = 0, dtype: Any = "float32", input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Tensor:
    wanted = [x.shape[input_dim_idx] if dim == output_dim_idx else size for dim, size in enumerate(shape)]
    return _full(value, list(wanted), dtype=dtype)


@add("arange")
def _range(start: Array, end: Array, step: Array, *, dtype: Any = None) -> Tensor:
    return cast(arange(start.item(), end.item(), step.item()), dtype or start.dtype.name)


@add("linspace")
def _linspace(start: Array, stop: Array, count: Ints, *, dtype: Any = "float32") -> Tensor:
    return cast(linspace(start.item(), stop.item(), count[0], dtype=dtypes.float64), dtype)


@add("eye")
def _eye(rows: Ints, columns: Ints, *, dtype: Any = "float32") -> Tensor:
    return cast(eye(rows[0], rows[0] if columns[0] < 0 else columns[0]), dtype)


@add("gaussian")
def _gaussian(shape: Value, *, mean: float = 0, std: float = 1, dtype: Any = None) -> Tensor:
    return cast(randn(sizes(shape)) * std + mean, dtype)


@add("uniform")
def _uniform(shape: Value, low: Array, high: Array, *, dtype: Any = None) -> Tensor:
    return cast(rand(sizes(shape)) * (high.item() - low.item()) + low.item(), dtype)


@add("assign_value")
def _stated(old: Value = None, *, shape: Ints, dtype: Any, values: Sequence[Any]) -> Array:
    return from_numbers("a constant", values, host_type(dtype), shape)


@add("assign", "assign_out", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d")
def _same(x: Value, old: Value = None, *, dst_place_type: int = 0) -> Value:
    return x


@add("combine")
def _combine(*parts: Value) -> list[Value]:
    return list(parts)


def _shape(dtype: str) -> Callable[..., Array]:
    def shape(x: Value) -> Array:
        return np.array(x.shape, dtype)

    return shape


add("constant")(lambda *, value: value)
add("full_int_array")(lambda *, value, dtype="int64": np.array(value, host_type(dtype)))
add("empty")(lambda shape, *, dtype: _full(0, shape, dtype=dtype))
add("cast", host=lambda x, *, dtype: cast(x, dtype))(lambda x, *, dtype: cast(x, dtype))
add("shape")(_shape("int32"))
add("shape64")(_shape("int64"))
add("numel")(lambda x: np.array(x.numel(), np.int64))
add("unpack")(lambda parts: tuple(parts))
add("pick")(lambda parts, *, index: parts[index])
add("create_array")(lambda *, dtype=None: [])
add("array_length")(lambda parts: np.array([len(parts)], np.int64))


@add("array_read", "slice_array_dense")
def _read(parts: Value, place: Value) -> Value:
    return parts[sizes(place)[0]]


@add("array_write")
def _write(parts: Value, x: Value, place: Ints) -> list[Value]:
    if not 0 <= place[0] <= len(parts):
        raise ValueError(f"place {place[0]} is outside a list of {len(parts)}")
    return [*parts[: place[0]], x, *parts[place[0] + 1 :]]


@add("array_to_tensor")
def _joined(parts: Value, *, axis: int = 0, use_stack: bool = False) -> tuple[Value, Array]:
    return join(parts, axis, use_stack), np.array([1 if use_stack else part.shape[axis] for part in parts], np.int32)


@add("select_input")
def _select(choice: Ints, parts: Value) -> Value:
    return parts[choice[0]]


@add("if")
def _if(test: Array, *changed: Value, branches: Sequence[Callable[..., list[Value]]]) -> tuple[Value, ...]:
    return tuple(branches[0 if test.all() else 1](*changed))


@add("while")
def _while(test: Value, *carried: Value, body: Callable[..., list[Value]]) -> tuple[Value, ...]:
    values = list(carried)
    for _ in range(_MAX_TURNS):
        if not as_array(test).all():
            return tuple(values)
        test, *values = body(*values)
    raise ValueError(f"the loop did not end within {_MAX_TURNS:,} turns")
