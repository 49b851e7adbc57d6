"""Copies, changes of dtype and layout, and values leaving for Python and NumPy."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import CPU, Device, available
from .._base.dtypes import DType
from .._base.layout import Layout, MemoryFormat, format_order
from .._core import dlpack, interop
from .._core.dispatch import apply, apply_into
from .._core.state import thread
from .._core.tensor import Tensor, alias, make_tensor
from .._core.transfers import transferred
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops import copying
from .._runtime.program import Builder
from .elementwise import as_like, elementwise
from .expose import Operand, attach, method, method_only, named, operand

__all__ = ["clone"]


@elementwise(as_like)
def convert(x: Value) -> Value:
    """A tensor or a number, in the dtype, shape and strides of the constant `like`."""
    return x


convert.gradients(x=lambda grad: grad)


@convert.kernel
def _(b: Builder, out: View, x: Any, *, like: Layout) -> None:
    if isinstance(x, View):
        copying.copy(b, x, out)
    else:
        convert.lower_alone(b, out, x, like=like)


@method_only
def _laid_out_like(input: Any, like: Layout) -> Tensor:
    return apply(convert, (input,), (("like", like),))


@method
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy. Gradients flow through it."""
    layout = input._layout
    keeps = layout.dense and memory_format in (None, MemoryFormat.preserve_format)
    return _laid_out_like(input, layout if keeps else layout.packed(order=format_order("clone", memory_format, layout)))


@method_only
def contiguous(input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """The tensor itself if its elements are packed in that order, and otherwise a copy whose are."""
    return input if input.is_contiguous(memory_format) else clone(input, memory_format=memory_format)


def parse_destination(args: tuple[Any, ...], device: Any, dtype: Any) -> tuple[Device | None, DType | None]:
    """The device and the dtype that the arguments of a `to` ask for."""
    for item in args:
        if isinstance(item, Tensor):
            device, dtype = item.device, item.dtype
        elif isinstance(item, (str, Device)) or type(item) is int:
            device = item
        elif not (item is None or isinstance(item, bool)):
            dtype = item
    return None if device is None else available(device), None if dtype is None else dtypes.canonical(dtype)


def _warn_of_discarding(goal: DType) -> None:
    if not goal.is_complex and goal is not dtypes.bool_:
        warnings.warn("Casting complex values to real discards the imaginary part", stacklevel=3)


@method_only
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """The tensor in another dtype, device or memory format; itself if nothing would change."""
    place, goal = parse_destination(args, device, dtype)
    if place is not None and place is not input._layout.device:
        waits = not (non_blocking or any(item is True for item in args[1:2]))
        input, copy = transferred(input, place, waits=waits), False
    layout = input._layout
    goal = goal or layout.dtype
    keeps_order = memory_format is None or memory_format is MemoryFormat.preserve_format
    if goal is layout.dtype and not copy and (keeps_order or layout.follows(format_order("to", memory_format, layout))):
        return input
    if layout.dtype.is_complex:
        _warn_of_discarding(goal)
    return _laid_out_like(input, layout.packed(dtype=goal, order=format_order("to", memory_format, layout)))


def _conversion_to(name: str, dtype: DType) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        return to(input, dtype, memory_format=memory_format)

    return attach(named(function, name, f"The tensor as {dtype}."))


for _name, _dtype in {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
}.items():
    _conversion_to(_name, _dtype)


@method_only
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other)


@method_only
def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    return to(input, CPU, memory_format=memory_format)


def cuda_device(device: Any) -> Device:
    """What the argument of a function that is only for CUDA names. None is the current device."""
    wanted = Device("cuda" if device is None else device)
    if wanted.type != "cuda":
        raise ValueError(f"expected a cuda device, not {wanted}")
    return available(wanted)


@method_only
def cuda(input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Tensor:
    return to(input, cuda_device(device), non_blocking=non_blocking, memory_format=memory_format)


@method_only
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite the tensor with `src`, which is broadcast and converted."""
    layout, src = input._layout, operand("copy_", src)
    if isinstance(src, Tensor) and src._layout.dtype.is_complex:
        _warn_of_discarding(layout.dtype)
    if isinstance(src, Tensor) and src._layout.device is not layout.device:
        src = transferred(src, layout.device, waits=not non_blocking)
    return apply_into(convert, (src,), (("like", layout if layout.dense else layout.packed()),), input)


@method_only
def fill_(input: Tensor, value: Operand) -> Tensor:
    value = operand("fill_", value)
    if not isinstance(value, Tensor):
        value = dtypes.fitted("fill_", value, input.dtype)
    elif value.ndim:
        raise RuntimeError(f"fill_: the value must have no dimensions, not shape {tuple(value.shape)}")
    strides = input._layout.strides
    repeats = 0 in strides and input.numel()
    copy_(input[tuple(slice(None if stride else 1) for stride in strides)] if repeats else input, value)
    return input


@method_only
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


@method_only
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    if input._layout.numel != 1:
        raise RuntimeError(f"item: a Tensor with {input._layout.numel} elements cannot be converted to a number")
    return interop.only_element(input)


@method_only
def tolist(input: Tensor) -> Any:
    return interop.peek(input).tolist()


@method_only
def numpy(input: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """An array that shares the tensor's memory."""
    if input.requires_grad and not force and thread.grad_enabled:
        raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
    return interop.export(cpu(input) if force else input)


@method_only
def data_ptr(input: Tensor) -> int:
    input._storage.settle()
    return input._storage.address + input._offset


@method_only
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    return np.array(numpy(input), dtype=dtype, copy=copy)


@method_only
def __array_wrap__(input: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return interop.from_numpy(np.asarray(array))


@method_only
def __dlpack__(input: Tensor, **options: Any) -> Any:
    if input.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if input.is_cpu or options.get("dl_device") == (dlpack.DEVICE_CODES["cpu"], 0):
        return interop.export(cpu(input)).__dlpack__(**options)
    return dlpack.to_capsule(clone(input) if options.get("copy") else input, options.get("stream"))


@method_only
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return dlpack.DEVICE_CODES[input.device.type], input.device.index or 0


@method_only
def __bool__(input: Tensor) -> bool:
    if input._layout.numel != 1:
        raise RuntimeError(f"Boolean value of a Tensor with {input.numel()} elements is ambiguous; use any() or all()")
    return bool(item(input))


def _only_element(input: Tensor) -> Any:
    if input._layout.numel != 1:
        raise ValueError(f"only one element tensors can be converted to Python scalars, not shape {tuple(input.shape)}")
    return item(input)


@method_only
def __complex__(input: Tensor) -> complex:
    return complex(_only_element(input))


@method_only
def __float__(input: Tensor) -> float:
    return float(dtypes.fitted("float", _only_element(input), dtypes.float64))


@method_only
def __int__(input: Tensor) -> int:
    return int(_only_element(input))


@method_only
def __index__(input: Tensor) -> int:
    if input._layout.numel != 1 or input.dtype._inexact:
        raise TypeError(f"only integer tensors of a single element can be converted to an index, not {input._layout}")
    return int(item(input))


@method_only
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(input.unbind()) if input.requires_grad else map(input.__getitem__, range(len(input)))


@method_only
def __contains__(input: Tensor, element: Operand) -> bool:
    return bool(input.eq(element).any())


def _user_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if not hasattr(Tensor, name)}


def deep_copy(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    """All but its gradient."""
    if not input.is_leaf:
        raise RuntimeError("only leaf tensors support deepcopy; detach() this one first")
    storage, itemsize = input._storage, input.itemsize
    if id(storage) not in memo:  # the whole storage, so that copies of aliases are aliases
        memo[id(storage)] = clone(make_tensor(storage, input._layout.packed((storage.size // itemsize,))))._storage
        memo.setdefault(id(memo), []).append(storage)
    result = memo[id(input)] = make_tensor(memo[id(storage)], input._layout, input._offset, type(input))
    result._requires_grad = input._requires_grad
    vars(result).update(copy.deepcopy(_user_attributes(input), memo))
    return result


@method_only
def __deepcopy__(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    result = deep_copy(input, memo)
    result._grad = copy.deepcopy(input._grad, memo)
    return result


def _unpickled(cls: type[Tensor], array: np.ndarray[Any, Any], requires_grad: bool, device: str = "cpu") -> Tensor:
    return alias(to(interop.copy_of_array(array), device), cls).requires_grad_(requires_grad)


@method_only
def __reduce_ex__(input: Tensor, protocol: Any) -> tuple[Any, ...]:
    place = () if input.is_cpu else (str(input.device),)
    return (
        _unpickled,
        (type(input), interop.peek(input).copy(), input.requires_grad, *place),
        _user_attributes(input) or None,
    )


@method_only
def __copy__(input: Tensor) -> Tensor:
    result = alias(input, type(input)).requires_grad_(input.requires_grad)
    vars(result).update(_user_attributes(input))
    return result
