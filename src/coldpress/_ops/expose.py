"""The public edge: arguments are checked here, and functions become `Tensor`'s methods."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .._base.dtypes import DType, can_cast, is_half, result_type
from .._base.layout import COMPLEX_NUMBER
from .._core.interop import copy_of_array
from .._core.primitive import NUMBER_TYPES
from .._core.state import thread
from .._core.tape import is_tracked
from .._core.tensor import Tensor, make_tensor
from .autocasting import following_autocast
from .keywords import SHARED, call_with_keywords, with_keywords

F = TypeVar("F", bound=Callable[..., Any])
Number = bool | int | float
Operand = Tensor | Number
ATTACHED: dict[str, Any] = {}


def require_tensor(op: str, name: str, item: Any) -> Tensor:
    if not isinstance(item, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, not {type(item).__name__}")
    return item


def optional_tensor(op: str, name: str, item: Any) -> Tensor | None:
    return None if item is None else require_tensor(op, name, item)


def require_float(op: str, dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{op}: the input must be of a floating-point type, not {dtype}")


def require_same_dtype(op: str, **layouts: Any) -> None:
    given = {name: layout.dtype for name, layout in layouts.items() if layout is not None}
    if len(set(given.values())) > 1:
        listed = ", ".join(f"{name} is {dtype}" for name, dtype in given.items())
        raise RuntimeError(f"{op}: the dtypes must be the same, but {listed}; convert with .to()")


def operand(op: str, item: Any) -> Any:
    """A tensor, or a plain Python number that a kernel can take."""
    if type(item) is float or isinstance(item, Tensor):
        return item
    if isinstance(item, np.ndarray):
        return copy_of_array(item)
    if type(item) not in NUMBER_TYPES:
        if isinstance(item, (complex, np.complexfloating)):
            return make_tensor(copy_of_array(np.array(item, np.complex128))._storage, COMPLEX_NUMBER)
        if not isinstance(item, (numbers.Real, np.bool_)):
            raise TypeError(f"{op}: expected a tensor or a number, not {type(item).__name__}")
        kind: Any = bool if isinstance(item, np.bool_) else int if isinstance(item, numbers.Integral) else float
        item = kind(item)
    if type(item) is int and not -(1 << 63) <= item < 1 << 63:
        raise OverflowError(f"{op}: {item} does not fit in 64 bits")
    return item


def common_dtype(*operands: Any) -> DType:
    """What arithmetic on these tensors and numbers gives."""
    return result_type(item._layout if isinstance(item, Tensor) else type(item) for item in operands)


def attach(member: Any, *names: str) -> Any:
    """Make a function or a property a member of `Tensor`, under its own name unless others are given."""
    code = getattr(getattr(member, "uncast", member), "__code__", None)
    has_dim = code is not None and "dim" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for name in names or (member.__name__,):
        setattr(Tensor, name, with_keywords(member) if has_dim or name.startswith("new_") else member)
        ATTACHED[name] = member
    return member


def method_only(function: F) -> F:
    return cast(F, attach(function))


FOLD_SHORTCUTS = ("sigmoid", "tanh", "relu")  # a tensor that `fold` has put off has quicker methods of these names


def on_tensor(function: F) -> F:
    """Check that the first argument is a tensor."""
    cast_first = following_autocast(function)
    function = getattr(cast_first, "uncast", function)
    shortcut = function.__name__ if function.__name__ in FOLD_SHORTCUTS else None

    @functools.wraps(function)
    def checked(input: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(input, Tensor):
            require_tensor(function.__name__, "input", input)
        if shortcut and input._is_deferred and not (args or kwargs):
            return getattr(input, shortcut)()
        if kwargs and not SHARED.isdisjoint(kwargs):
            return call_with_keywords(cast_first, (input, *args), kwargs)
        if cast_first is not function and thread.autocast is not None:
            return cast_first(input, *args, **kwargs)
        return function(input, *args, **kwargs) if kwargs else function(input, *args)

    checked.takes_shared_keywords = True  # type: ignore[attr-defined]
    return cast(F, checked)


def method(function: F) -> F:
    """A function that is also a method."""
    return on_tensor(attach(following_autocast(function)))


def rounds_once(function: F) -> F:
    """Run a composed op on half-precision tensors in float32, where what it makes on the way cannot overflow."""

    def widened(item: Any) -> Any:
        return item.float() if isinstance(item, Tensor) else item

    @functools.wraps(function)
    def rounded(*args: Any, **kwargs: Any) -> Any:
        found = {item._layout.dtype for item in (*args, *kwargs.values()) if isinstance(item, Tensor)}
        if len(found) != 1 or not is_half(dtype := found.pop()):
            return function(*args, **kwargs)
        return function(*map(widened, args), **{key: widened(item) for key, item in kwargs.items()}).to(dtype)

    return cast(F, rounded)


def named(function: F, name: str, doc: str | None = None) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or function.__doc__
    return function


def with_in_place(function: F) -> F:
    """Attach the method `name_`, which overwrites its tensor with the result of a composed op."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def overwrite(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # The tape must not save what is about to be overwritten.
        taped = thread.grad_enabled and any(map(is_tracked, (input, *args, *kwargs.values())))
        source = input.clone() if taped else input
        result = function(source, *[source if item is input else item for item in args], **kwargs)
        if result.shape != input.shape:
            raise RuntimeError(
                f"{name}: a result of shape {tuple(result.shape)} cannot be written "
                f"into a tensor of shape {tuple(input.shape)}"
            )
        if not can_cast(result.dtype, input.dtype):
            raise RuntimeError(f"{name}: result type {result.dtype} can't be cast to {input.dtype}")
        return input.copy_(result)

    attach(named(overwrite, name))
    return function


def synonyms(function: F, *names: str) -> F:
    """Attach a method, and its in-place form if it has one, under other names too."""
    for suffix in ("", "_"):
        if (member := ATTACHED.get(function.__name__ + suffix)) is not None:
            attach(member, *[name + suffix for name in names])
    return function
