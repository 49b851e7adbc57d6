"""New tensors."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import dtypes, settings
from .._base.device import CPU, available, defaults
from .._base.dtypes import DType
from .._base.layout import Layout, MemoryFormat, format_order, packed, packed_strides
from .._base.sizes import Size, integer, integers
from .._core.dispatch import call
from .._core.interop import copy_of_array, from_numpy, peek
from .._core.state import thread
from .._core.storage import finish_all_records
from .._core.tensor import Tensor, alias, uninitialised
from .._kernel import language as kl
from .._kernel.language import Value
from .conversion import convert
from .elementwise import as_like, elementwise
from .expose import Number, attach, common_dtype, method_only, on_tensor, operand

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones", "ones_like",
    "set_default_dtype", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def set_default_dtype(d: DType, /) -> None:
    """Set the dtype of new floating-point tensors."""
    if not dtypes.canonical(d).is_floating_point:
        raise TypeError(f"set_default_dtype: only floating-point types can be the default, not {d}")
    finish_all_records()
    dtypes.replace_default(dtypes.canonical(d))
    settings.changed()


def new_layout(op: str, size: Any, dtype: Any, device: Any, default: DType | None = None) -> Layout:
    dtype = default or dtypes.get_default_dtype() if dtype is None else dtypes.canonical(dtype)
    return packed(dtype, integers(op, "size", size), device=available(device))


def layout_like(op: str, input: Tensor, dtype: Any, device: Any, memory_format: MemoryFormat | None) -> Layout:
    layout = input._layout if device is None else input._layout.on(available(device))
    return layout.packed(dtype=dtype and dtypes.canonical(dtype), order=format_order(op, memory_format, layout))


def device_or_own(device: Any, input: Tensor) -> Any:
    return input._layout.device if device is None else device


def as_leaf(result: Tensor, requires_grad: bool) -> Tensor:
    return result.requires_grad_() if requires_grad else result


def _filled(op: str, layout: Layout, value: Any, requires_grad: bool) -> Tensor:
    if value is None and not getattr(thread.mode, "is_capturing", False):  # a capture sees only what ops make
        return as_leaf(uninitialised(layout), requires_grad)
    number = operand(op, 0 if value is None else value)
    number = dtypes.fitted(op, number.item() if isinstance(number, Tensor) else number, layout.dtype)
    return as_leaf(call(convert, operand(op, number), like=layout), requires_grad)


def _constant_makers(name: str, value: Number | None, doc: str) -> tuple[Any, Any]:
    """`zeros`, `zeros_like` and `Tensor.new_zeros`, or the like for another value."""

    def sized(
        *sizes: Any,
        size: Any = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        layout = new_layout(name, sizes if size is None else size, dtype, device)
        layout = layout if memory_format is None else layout.packed(order=format_order(name, memory_format, layout))
        return _filled(name, layout, value, requires_grad)

    def like(
        input: Tensor,
        *,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        return _filled(name, layout_like(name, input, dtype, device, memory_format), value, requires_grad)

    def new(input: Tensor, *sizes: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
        return sized(*sizes, dtype=dtype or input._layout.dtype, device=device_or_own(device, input), **options)

    for function, title in ((sized, name), (like, f"{name}_like"), (new, f"new_{name}")):
        function.__name__, function.__qualname__, function.__doc__ = title, title, doc
    attach(new)
    return sized, on_tensor(like)


empty, empty_like = _constant_makers("empty", None, "A tensor with arbitrary contents.")
zeros, zeros_like = _constant_makers("zeros", 0, "A tensor of zeros.")
ones, ones_like = _constant_makers("ones", 1, "A tensor of ones.")


def full(size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor of `fill_value`, whose Python type decides the dtype unless one is given."""
    value = operand("full", fill_value)
    return _filled("full", new_layout("full", size, dtype, device, common_dtype(value)), value, requires_grad)


@on_tensor
def full_like(
    input: Tensor,
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    layout = layout_like("full_like", input, dtype, device, memory_format)
    return _filled("full_like", layout, operand("full_like", fill_value), requires_grad)


@method_only
def new_full(
    input: Tensor, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    return full(size, fill_value, dtype=dtype or input.dtype, device=device_or_own(device, input), **options)


def _plain(data: Any, found: set[DType], depth: int = 0) -> Any:
    """Nested sequences with their tensors made numbers, and the dtypes of all that they hold added to `found`."""
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        data = data if isinstance(data, (list, tuple, range)) else list(data)
        if depth > 64:
            raise ValueError("tensor: the data is nested too deeply")
        kinds = set(map(type, data))
        if kinds <= {bool, int, float, complex}:
            found.update(map(dtypes.of_number, kinds))
            return data
        return [_plain(item, found, depth + 1) for item in data]
    if isinstance(data, Tensor):
        found.add(data.dtype)
        return data.item()
    if isinstance(data, (np.ndarray, np.generic)):
        found.add(dtypes.from_numpy(data.dtype))
        return data
    if isinstance(data, complex):
        found.add(dtypes.of_number(complex))
        return data
    number = operand("tensor", data) if not isinstance(data, int) else data
    found.add(dtypes.of_number(type(number)) if type(number) in (bool, float) else dtypes.int64)
    return number


_INTEGER, _ONE_INTEGER = packed(dtypes.int64, ()), packed(dtypes.int64, (1,))


def tensor(data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A new tensor holding a copy of `data`: a number, nested sequences, an array or a tensor."""
    if (dtype is None or dtype is dtypes.int64) and device is None and defaults.device is CPU and not requires_grad:
        # One integer, such as a word's number, is not worth the way through NumPy.
        number, layout = (data[0], _ONE_INTEGER) if type(data) is list and len(data) == 1 else (data, _INTEGER)
        if type(number) is int and number.bit_length() < 64:
            result = uninitialised(layout)
            ctypes.c_int64.from_address(result._storage.address).value = number
            return result
    goal = None if dtype is None else dtypes.canonical(dtype)
    if isinstance(data, Tensor):
        return as_leaf(alias(data).to(device, goal, copy=True), requires_grad)
    if isinstance(data, np.ndarray):
        dtypes.from_numpy(data.dtype)
    else:
        found: set[DType] = set()
        data = _plain(data, found)
        if goal is None:
            goal = found.pop() if found else dtypes.get_default_dtype()
            for other in found:
                goal = dtypes.promote_types(goal, other)
        try:
            data = np.array(data, np.float64 if goal.is_floating_point else dtypes.to_numpy(goal))
        except OverflowError as error:
            raise RuntimeError(f"tensor: a value cannot be converted to {goal} without overflow: {error}") from None
    result, place = copy_of_array(data, goal), available(device)
    return as_leaf(result if place is CPU else result.to(place), requires_grad)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory where that is possible."""
    if isinstance(data, np.ndarray):
        data, device = from_numpy(data), available(device)
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@method_only
def new_tensor(input: Tensor, data: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    return tensor(data, dtype=dtype or input.dtype, device=device_or_own(device, input), **options)


def _construct(cls: type[Tensor], *data: Any, device: Any = None) -> Tensor:
    """`Tensor(data)` and `Tensor(*sizes)`, in the default dtype."""
    if len(data) == 1 and isinstance(data[0], Tensor):
        return alias(data[0], cls)
    if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
        return alias(tensor(data[0], dtype=dtypes.get_default_dtype(), device=device), cls)
    return alias(empty(*data or (0,), device=device), cls)


Tensor.__new__ = staticmethod(_construct)  # type: ignore[assignment,method-assign]


@elementwise(as_like, positions=packed_strides)
def _arange(start: Value, step: Value, position: Value) -> Value:
    return start + position.to(start.dtype) * step


def _number(op: str, item: Any) -> Any:
    number = peek(item).item() if isinstance(item, Tensor) else item
    return number if isinstance(number, complex) else operand(op, number)


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`start`, `start + step` and so on, stopping before `end`. With one argument, that is the end."""
    start, end, step = (_number("arange", item) for item in ((0, start, step) if end is None else (start, end, step)))
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise RuntimeError(f"arange: steps of {step} do not lead from {start} to {end}")
    kind = float if any(type(item) is float for item in (start, end, step)) else int
    if dtype is not None and dtypes.canonical(dtype) is dtypes.int64 and int(step):
        kind, start, end, step = int, int(start), int(end), int(step)  # as PyTorch does
    count = math.ceil((end - start) / step) if kind is float else len(range(start, end, step))
    layout = new_layout("arange", count, dtype, device, dtypes.of_number(kind))
    kind = kind if layout.dtype._inexact else int
    return as_leaf(call(_arange, kind(start), kind(step), like=layout), requires_grad)


@elementwise(as_like, positions=packed_strides)
def _linspace(start: Value, end: Value, last: Value, position: Value) -> Value:
    """Measured from the nearer end, so that both ends are exact."""
    step, place = (end - start) / kl.maximum(last, 1.0), position.to(start.dtype)
    return kl.where(2 * place <= last, start + place * step, end - (last - place) * step)


def linspace(
    start: Any, end: Any, steps: int, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    ends = [_number("linspace", item) for item in (start, end)]
    default = dtypes.of_number(complex if any(isinstance(item, complex) for item in ends) else float)
    layout = new_layout("linspace", integer("linspace", "steps", steps), dtype, device, default)
    if layout.dtype.is_complex:
        real, imaginary = (
            linspace(getattr(ends[0], part), getattr(ends[1], part), steps, dtype=layout.dtype.to_real(), device=device)
            for part in ("real", "imag")
        )
        return as_leaf(real + 1j * imaginary, requires_grad)
    if default.is_complex:
        raise RuntimeError(f"linspace: complex ends do not fit {layout.dtype}")
    kind = float if layout.dtype.is_floating_point else int
    return as_leaf(call(_linspace, *(float(kind(item)) for item in ends), float(steps - 1), like=layout), requires_grad)


def eye(n: int, m: int | None = None, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    result = zeros(n, n if m is None else m, dtype=dtype, device=device)
    result.diagonal().fill_(1)
    return as_leaf(result, requires_grad)
