"""What a capture holds: values, and the calls that make them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .._base.dtypes import DType
from .._base.layout import Layout
from .._core.tensor import Tensor
from .._formats.errors import InputError


class CaptureError(InputError, RuntimeError):
    """A model cannot be written out. The message says what it does, and where."""


class SizeError(CaptureError):
    """It could be, if fewer of its sizes were free."""


def _lifted(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Varying, other: Any) -> Any:
        others = other.values if isinstance(other, Varying) else [other] * len(self.values)
        return varying([function(b, a) if reflected else function(a, b) for a, b in zip(self.values, others)])

    return method


class Varying:
    """A number that differs between the runs of a capture. Arithmetic gives a plain number where it no longer does."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(values)

    def __repr__(self) -> str:
        return f"<{', '.join(map(str, self.values))}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __index__(self) -> int:
        raise SizeError(f"a setting that must be fixed follows a free size: it was {self}")

    def __bool__(self) -> bool:
        return all(self.values) or (any(self.values) and bool(self.__index__()))

    __float__ = __index__
    __add__, __radd__ = _lifted(operator.add), _lifted(operator.add, True)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, True)
    __mul__, __rmul__ = _lifted(operator.mul), _lifted(operator.mul, True)
    __floordiv__, __rfloordiv__ = _lifted(operator.floordiv), _lifted(operator.floordiv, True)
    __truediv__, __rtruediv__ = _lifted(operator.truediv), _lifted(operator.truediv, True)
    __mod__, __pow__ = _lifted(operator.mod), _lifted(operator.pow)
    __lt__, __le__, __gt__, __ge__ = map(_lifted, (operator.lt, operator.le, operator.gt, operator.ge))

    def __neg__(self) -> Any:
        return 0 - self


def varying(values: Sequence[Any]) -> Any:
    """The one value, if they are all the same."""
    first = values[0]
    return first if all(each == first or (each != each and first != first) for each in values) else Varying(values)


def in_each_run(function: Callable[..., Any], *numbers: Any) -> Any:
    """`function` of numbers, of which some may vary."""
    count = next((len(each.values) for each in numbers if isinstance(each, Varying)), 1)
    rows = zip(*(each.values if isinstance(each, Varying) else [each] * count for each in numbers))
    return varying([function(*row) for row in rows])


class Like(NamedTuple):
    """Stands for a layout among a primitive's constants."""

    shape: tuple[Any, ...]
    dtype: DType
    order: tuple[int, ...]


@dataclass(eq=False)
class Value:
    """A tensor. Its index is its place in the order of their making."""

    index: int
    kind: Literal["input", "weight", "constant", "result"]
    layout: Layout  # in the first run
    shape: tuple[Any, ...]
    name: str = ""
    tensor: Tensor | None = None  # of a weight or a constant
    is_learned: bool = False
    elements: list[Any] | None = None  # of a small constant that differs between runs
    call: Call | None = None
    base: Value | None = None  # the argument of its call whose memory it shares

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def root(self) -> Value:
        value = self
        while value.base is not None:
            value = value.base
        return value


@dataclass(eq=False)
class Call:
    """A function that was taken whole, a primitive, or a view. Its arguments hold `Value`s in place of tensors."""

    name: str
    op: Any
    arguments: dict[str, Any]
    start: int  # how many values there were before it
    scope: str
    origin: str | None
    results: Any = None
    written: list[Value] = field(default_factory=list)


@dataclass
class Program:
    values: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: Any = None


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested arguments, with `function` of each leaf."""
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped(function, [tree.start, tree.stop, tree.step]))
    if isinstance(tree, (tuple, list, range)):
        items = [mapped(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items) if isinstance(tree, tuple) else items
    return function(tree)


def leaves(tree: Any, kind: type = object) -> Iterator[Any]:
    if isinstance(tree, slice):
        tree = tree.start, tree.stop, tree.step
    if isinstance(tree, (dict, tuple, list)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item, kind)
    elif isinstance(tree, kind):
        yield tree
