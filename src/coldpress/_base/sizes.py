"""Sizes, plain or symbolic, and the shape arithmetic that type rules share.

Type rules use only `+`, `-`, `*`, `//`, `%` and comparisons on sizes, so they run unchanged on a `Symbolic` one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

Shape = tuple[int, ...]
_MAX_SETTING = (1 << 31) - 1
_SEQUENCES = (tuple, list, range)


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"coldpress.Size({list(self)})"

    def numel(self) -> int:
        return math.prod(self)


def ceil_div(total: Any, part: Any) -> Any:
    return (total + part - 1) // part


def round_up(total: Any, multiple: Any) -> Any:
    return ceil_div(total, multiple) * multiple


def broadcast(op: str, shapes: Sequence[Sequence[int]]) -> Shape:
    """The shape that all of `shapes` stretch to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size != 1 and size != result[dim]:
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise RuntimeError(
                    f"{op}: shapes {listed} do not broadcast: size {result[dim]} must match size {size} "
                    f"at dimension {dim}"
                )
    return tuple(result)


def integer(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {type(value).__name__} {value!r}") from None


def integers(op: str, name: str, values: Any) -> Shape:
    """Sizes or dimensions given as `f(2, 3)`, `f((2, 3))` or one bare integer."""
    if not isinstance(values, _SEQUENCES):
        values = (values,)
    elif len(values) == 1 and isinstance(values[0], _SEQUENCES):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{op}: {name} must be integers, not {values!r}") from None


def per_dimension(op: str, name: str, value: Any, rank: int, least: int = 0) -> Shape:
    """A window setting such as a stride, given once or once for each of `rank` dimensions."""
    if type(value) is int and least <= value <= _MAX_SETTING:
        return (value,) * rank
    values = integers(op, name, value)
    if len(values) not in (1, rank):
        raise RuntimeError(f"{op}: {name} must be one integer or {rank} of them, not {value}")
    if not least <= min(values) <= max(values) <= _MAX_SETTING:
        raise RuntimeError(f"{op}: {name} must be from {least} to {_MAX_SETTING}, not {value}")
    return values * rank if len(values) == 1 else values


def dimension(op: str, dim: Any, rank: int) -> int:
    """`dim` counted from the front. A scalar accepts 0 and -1, as in PyTorch."""
    index = dim if type(dim) is int else integer(op, "dim", dim)
    limit = rank or 1
    if not -limit <= index < limit:
        raise IndexError(f"{op}: dimension out of range (expected to be in [{-limit}, {limit - 1}], but got {index})")
    return index % limit


def dimensions(op: str, dims: Any, rank: int) -> Shape:
    found = tuple(dimension(op, dim, rank) for dim in integers(op, "dim", dims))
    if len(set(found)) != len(found):
        raise RuntimeError(f"{op}: a dimension appears more than once in {dims}")
    return found


def with_item(items: Iterable[Any], index: int, value: Any) -> tuple[Any, ...]:
    """A copy of a shape or of strides with one entry replaced."""
    return tuple(value if position == index else item for position, item in enumerate(items))
