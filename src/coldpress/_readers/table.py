"""A format's table from its operators to our ops.

    OPERATORS = Operators(ignored=["use_cudnn"])

    @OPERATORS.add("Reshape", host=lambda x, shape: x.reshape(shape))
    def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor: ...

    OPERATORS.add("Relu")(lambda x: x.relu())

Positional parameters are the node's inputs, and keyword-only ones its attributes. A node with an attribute that the
function does not name is refused, unless the table ignores that attribute or the function takes `**others`. Two
keywords are supplied if they are named: `training`, the module's mode, and `node`.

A value is a tensor, or a NumPy array while it is only a constant or arithmetic on sizes. An input's annotation says
how it is wanted. One that is left out is None, and `X | None` is read as `X`.

    Tensor, or none   a tensor
    Frozen            a tensor that is not learned, such as a running mean or a quantiser's scale
    Array             a NumPy array
    Ints              a flat list of Python integers
    Value             whatever it is: a tensor, an array, a list of them

A function returns one value, or a tuple of at least as many as the node uses. A list is one value.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._core.interop import on_default_device, peek
from .._core.tensor import Tensor
from .graph import Array, Node

__all__ = ["Array", "Frozen", "Ints", "Operators", "Value", "as_array", "as_ints", "as_tensor"]  # fmt: skip
Frozen: TypeAlias = Tensor
Ints: TypeAlias = list[int]
Value: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])
HOST_TYPES = (np.ndarray, np.generic, int, float)
_SUPPLIED = ("training", "node")


def as_tensor(value: Value) -> Tensor:
    """A host value as a tensor. Anything else is left as it is."""
    if isinstance(value, HOST_TYPES):
        return on_default_device(np.asarray(value, np.float32 if type(value) is float else None))
    return value


def as_array(value: Value) -> Array:
    if value is None:
        return None  # type: ignore[return-value]
    if isinstance(value, Tensor):
        return peek(value).copy()
    return np.asarray(value)


def as_ints(value: Value) -> Ints:
    if value is None:
        return None  # type: ignore[return-value]
    array = as_array(value).reshape(-1)
    return (array if array.dtype.kind in "iu" else array.astype(np.int64)).tolist()


CONVERSIONS: dict[str, Any] = {
    "Tensor": as_tensor, "Frozen": as_tensor, "Array": as_array, "Ints": as_ints, "Value": None,
}  # fmt: skip


def _kind(parameter: inspect.Parameter) -> str:
    name = str(parameter.annotation).removesuffix(" | None")
    return name if name in CONVERSIONS else "Tensor"


def words(text: str) -> list[str]:
    """A long list of names, written compactly."""
    return text.split()


def only(**allowed: Iterable[Any]) -> Callable[[Node], str]:
    """A check that each of these attributes, if it is given, has one of the values listed for it."""

    def check(node: Node) -> str:
        given = {name: node.attributes[name] for name in allowed if name in node.attributes}
        return ", ".join(f"{name}={value}" for name, value in given.items() if value not in tuple(allowed[name]))

    return check


class Operator:
    """One entry of a table."""

    def __init__(
        self, function: Callable[..., Any], host: Callable[..., Any] | None, check: Callable[[Node], Any] | None
    ) -> None:
        self.function, self.host, self.check = function, host, check

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(each.name for each in self.parameters if each.kind is each.KEYWORD_ONLY)

    @functools.cached_property
    def takes_any_keyword(self) -> bool:
        return any(each.kind is each.VAR_KEYWORD for each in self.parameters)

    @functools.cached_property
    def _kinds(self) -> tuple[list[str], str]:
        named = [_kind(each) for each in self.parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return named, next((_kind(each) for each in self.parameters if each.kind is each.VAR_POSITIONAL), "Value")

    def kind(self, position: int) -> str:
        """How the input at `position` is wanted."""
        named, rest = self._kinds
        return named[position] if position < len(named) else rest

    def settings(self, node: Node) -> dict[str, Any]:
        """The keywords of a call, except `training`."""
        chosen = {
            name: value
            for name, value in node.attributes.items()
            if (name not in _SUPPLIED if name in self.keywords else self.takes_any_keyword)
        }
        return {**chosen, "node": node} if "node" in self.keywords else chosen


class Operators:
    """`ignored` names the attributes that never change a result, whatever the operator."""

    def __init__(self, ignored: Iterable[str] = ()) -> None:
        self.entries: dict[str, Operator] = {}
        self.ignored = frozenset(ignored)

    def add(
        self, *names: str, host: Callable[..., Any] | None = None, check: Callable[[Node], Any] | None = None
    ) -> Callable[[Function], Function]:
        """Register a function for the operators `names`.

        `host` takes its place when no input is a tensor. It gets the same arguments, with arrays for the tensors, and
        may be the function itself. `check` returns the text of a node's setting that we lack, if there is one.
        """

        def register(function: Function) -> Function:
            self.entries.update(dict.fromkeys(names, Operator(function, host, check)))
            return function

        return register

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def lacks(self, node: Node) -> str | None:
        """What keeps a node from running, if anything does."""
        operator = self.entries.get(node.operator)
        if operator is None or node.refused:
            return f"{node.operator} ({node.refused})" if node.refused else node.operator
        unknown = () if operator.takes_any_keyword else node.attributes.keys() - operator.keywords - self.ignored
        setting = ", ".join(sorted(unknown)) or (operator.check and operator.check(node))
        return f"{node.operator} ({setting})" if setting else None
