"""Branches, loops, and the lists that loops fill.

A TensorList is a Python list that is never changed once made, with None where nothing has been written. So is a
TensorArray: its contents travel in its "flow" value, and its handle means nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import full
from ...._ops.joining import cat, stack
from ...limits import MAX_LOOP_TURNS, within
from ...table import Array, Ints, Value, as_array, as_tensor
from .table import OPERATORS, dtype_of

add = OPERATORS.add
Body = Callable[..., list[Value]]


def _holds(condition: Value) -> bool:
    return bool(as_array(condition).all())


@add("If")
def _if(condition: Value, *inputs: Value, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if _holds(condition) else else_branch)(*inputs))


@add("Case")
def _case(index: Ints, *, branches: Sequence[Body]) -> tuple[Value, ...]:
    return tuple(branches[index[0] if 0 <= index[0] < len(branches) else -1]())


@add("While")
def _while(*inputs: Value, cond: Body, body: Body) -> tuple[Value, ...]:
    values = list(inputs)
    for _ in range(MAX_LOOP_TURNS):
        if not _holds(cond(*values)[0]):
            return tuple(values)
        values = body(*values)
    raise ValueError(f"it has not ended after {MAX_LOOP_TURNS:,} turns")


@add("OptionalFromValue", "OptionalNone")
def _optional(*values: Value) -> list[Value]:
    """What a branch keeps for TensorFlow's own gradients."""
    return list(values)


def _empty(count: int) -> list[Value]:
    return [None] * within(count, MAX_LOOP_TURNS, "the length of a list")


def _blank(items: list[Value], shape: Sequence[int] | None, dtype: Any) -> Tensor:
    """What an element is until it is written."""
    like = next((as_tensor(item) for item in items if item is not None), None)
    if like is not None:
        return like.new_zeros(like.shape)
    return full([max(size, 0) for size in shape or ()], 0, dtype=dtype_of(dtype))


def _stacked(items: list[Value], shape: Sequence[int] | None, dtype: Any) -> Tensor:
    if items and all(item is not None for item in items):
        return stack([as_tensor(item) for item in items])
    blank = _blank(items, shape, dtype)
    return stack([blank if item is None else as_tensor(item) for item in items]) if items else blank[None][:0]


def _written(items: list[Value], places: Ints, values: Sequence[Value]) -> list[Value]:
    result = items + _empty(max(max(places, default=-1) + 1 - len(items), 0))
    for place, value in zip(places, values, strict=True):
        result[within(place, len(result), "an index into a list")] = value
    return result


@add("TensorListReserve")
def _reserve(shape: Value, count: Ints, *, element_dtype: Any = None) -> list[Value]:
    return _empty(count[0])


@add("EmptyTensorList")
def _new_list(shape: Value, most: Value, *, element_dtype: Any = None) -> list[Value]:
    return []


@add("TensorListFromTensor")
def _unstack(x: Tensor, shape: Value, *, element_dtype: Any = None) -> list[Value]:
    return list(x.unbind())


@add("TensorListGetItem")
def _get(items: Value, index: Ints, shape: Ints | None, *, element_dtype: Any = np.float32) -> Value:
    item = items[within(index[0], len(items) - 1, "an index into a list")]
    return _blank(items, shape, element_dtype) if item is None else item


@add("TensorListSetItem")
def _set(
    items: Value, index: Ints, item: Value, *, element_dtype: Any = None, resize_if_index_out_of_bounds: bool = False
) -> list[Value]:
    if not resize_if_index_out_of_bounds:
        within(index[0], len(items) - 1, "an index into a list")
    return _written(items, index, [item])


@add("TensorListStack")
def _stack(items: Value, shape: Ints, *, element_dtype: Any = np.float32, num_elements: int = -1) -> Tensor:
    return _stacked(items, shape, element_dtype)


@add("TensorListGather")
def _gather(items: Value, places: Ints, shape: Ints | None, *, element_dtype: Any = np.float32) -> Tensor:
    return _stacked(
        [_get(items, [place], shape, element_dtype=element_dtype) for place in places], shape, element_dtype
    )


@add("TensorListScatterIntoExistingList")
def _scatter(items: Value, x: Tensor, places: Ints, *, element_dtype: Any = None) -> list[Value]:
    return _written(items, places, x.unbind())


@add("TensorListScatter", "TensorListScatterV2")
def _scatter_anew(
    x: Tensor, places: Ints, shape: Value, count: Ints | None = None, *, element_dtype: Any = None
) -> list[Value]:
    return _written(_empty(max(count[0], 0) if count else 0), places, x.unbind())


@add("TensorListPushBack")
def _push(items: Value, item: Value, *, element_dtype: Any = None) -> list[Value]:
    return [*items, item]


@add("TensorListPopBack")
def _pop(items: Value, shape: Value, *, element_dtype: Any = None) -> tuple[list[Value], Value]:
    return items[:-1], items[-1]


@add("TensorListResize")
def _resize(items: Value, count: Ints) -> list[Value]:
    return (items + _empty(count[0]))[: count[0]]


@add("TensorListLength")
def _length(items: Value) -> Array:
    return np.array(len(items), np.int32)


@add("TensorListConcat", "TensorListConcatV2")
def _join(items: Value, *shapes: Value, element_dtype: Any = None, element_shape: Any = None) -> tuple[Tensor, Array]:
    return cat([as_tensor(item) for item in items]), np.array([len(item) for item in items], np.int64)


@add("TensorArrayV3")
def _new_array(count: Ints, **settings: Any) -> tuple[Array, list[Value]]:
    """Its settings only say which misuses TensorFlow would refuse."""
    return np.array(0), _empty(count[0])


@add("TensorArrayReadV3")
def _read(handle: Value, index: Ints, items: Value, *, dtype: Any) -> Value:
    return _get(items, index, None, element_dtype=dtype)


@add("TensorArrayWriteV3")
def _write(handle: Value, index: Ints, item: Value, items: Value) -> list[Value]:
    return _written(items, index, [item])


@add("TensorArrayScatterV3")
def _write_all(handle: Value, places: Ints, x: Tensor, items: Value) -> list[Value]:
    return _written(items, places, x.unbind())


@add("TensorArrayGatherV3")
def _read_all(handle: Value, places: Ints, items: Value, *, dtype: Any, element_shape: Any = None) -> Tensor:
    return _gather(items, places, element_shape, element_dtype=dtype)


@add("TensorArrayConcatV3")
def _join_array(handle: Value, items: Value, *, dtype: Any, element_shape_except0: Any = None) -> tuple[Tensor, Array]:
    return _join(items)


@add("TensorArraySizeV3")
def _array_length(handle: Value, items: Value) -> Array:
    return _length(items)
