"""New tensors with given strides, from other objects' memory, and by PyTorch's older constructors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.dtypes import DType, float64
from .._base.sizes import Size, dimensions, integer, integers
from .._core.dlpack import from_dlpack
from .._core.interop import from_numpy
from .._core.tensor import Tensor, uninitialised
from .creation import arange, as_leaf, device_or_own, empty, full, linspace, new_layout, set_default_dtype, tensor
from .expose import Number, attach, method_only, named
from .memory import UntypedStorage
from .switches import set_default_device

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "asarray", "empty_permuted", "empty_strided", "frombuffer", "logspace",
    "range", "scalar_tensor", "set_default_tensor_type",
]  # fmt: skip


def empty_strided(
    size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with arbitrary contents and the given strides."""
    layout, strides = new_layout("empty_strided", size, dtype, device), integers("empty_strided", "stride", stride)
    if len(strides) != len(layout.shape) or min(strides, default=0) < 0:
        raise RuntimeError(
            f"empty_strided: size {tuple(layout.shape)} needs as many strides, none negative, not {strides}"
        )
    return as_leaf(uninitialised(layout.viewed(layout.shape, strides)), requires_grad)


@method_only
def new_empty_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    return empty_strided(size, stride, dtype=dtype or input.dtype, device=device_or_own(device, input), **options)


def empty_permuted(
    size: Sequence[int],
    physical_layout: Sequence[int],
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with arbitrary contents, whose dimensions are nested in memory in the given order."""
    layout = new_layout("empty_permuted", size, dtype, device)
    order = dimensions("empty_permuted", physical_layout, len(layout.shape))
    if len(order) != len(layout.shape):
        raise RuntimeError(f"empty_permuted: {order} does not order the dimensions of size {tuple(layout.shape)}")
    return as_leaf(uninitialised(layout.packed(order=order)), requires_grad)


def scalar_tensor(s: Number, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor with no dimensions, of the default dtype unless one is given."""
    return full((), s, dtype=dtype or dtypes.get_default_dtype(), device=device, requires_grad=requires_grad)


def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""
    goal = dtypes.canonical(dtype or dtypes.get_default_dtype())
    if not goal._inexact:
        start, end = int(start), int(end)  # as PyTorch does
    powers = float(base) ** linspace(start, end, steps, dtype=dtypes.promote_types(goal, float64), device=device)
    return as_leaf(powers.to(goal), requires_grad)


def range(
    start: Number, end: Number, step: Number = 1, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Like `arange`, but including `end`, and of the default dtype."""
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise RuntimeError(f"range: steps of {step} do not lead from {start} to {end}")
    values = start + step * arange(int((end - start) / step) + 1, dtype=float64, device=device)
    return as_leaf(values.to(dtype or dtypes.get_default_dtype()), requires_grad)


def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector that shares the memory of a bytes-like object: `count` elements, or all, from byte `offset`."""
    array = np.frombuffer(
        buffer, dtypes.to_numpy(dtypes.canonical(dtype)), integer("frombuffer", "count", count), offset
    )
    if not array.size:
        raise ValueError(f"frombuffer: there are no elements to read, with count {count} and offset {offset}")
    return as_leaf(from_numpy(array), requires_grad)


def _shared(obj: Any, dtype: Any) -> Tensor | None:
    """A tensor over the memory of `obj`, if it offers any."""
    if isinstance(obj, (np.ndarray, np.generic)):
        return from_numpy(np.asarray(obj))
    if isinstance(obj, UntypedStorage):
        return empty(0, dtype=dtype).set_(obj)
    if hasattr(obj, "__dlpack__"):
        return obj if isinstance(obj, Tensor) else from_dlpack(obj)
    try:
        memory = memoryview(obj)
    except TypeError:
        return None
    return frombuffer(memory, dtype=dtype or dtypes.get_default_dtype())


def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, requires_grad: bool | None = None
) -> Tensor:
    """`obj` as a tensor, which shares its memory if it can. `copy` may demand a copy, or forbid one."""
    shared = _shared(obj, dtype)
    result = tensor(obj, dtype=dtype, device=device) if shared is None else shared.to(device, dtype, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"asarray: a {type(obj).__name__} cannot become a tensor of {result.dtype} without a copy")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


def legacy_tensor(dtype: DType, data: tuple[Any, ...], device: Any = None) -> Tensor:
    """Integers are sizes, a tensor is shared, and anything else is copied."""
    if len(data) != 1 or isinstance(data[0], (int, np.integer, Size)):
        return empty(*data or (0,), dtype=dtype, device=device)
    if not isinstance(data[0], Tensor):
        return tensor(data[0], dtype=dtype, device=device)
    if data[0].dtype is not dtype:
        raise TypeError(f"expected a tensor of {dtype}, not {data[0].dtype}; convert it with .to()")
    return data[0].view(data[0].shape)


@method_only
def new(input: Tensor, *data: Any, device: Any = None) -> Tensor:
    """A tensor of the same dtype, from sizes or from data."""
    return legacy_tensor(input.dtype, data, device_or_own(device, input))


class TensorType(type):
    """`FloatTensor` and its like. Calling one makes a plain tensor, and `isinstance` asks about the dtype."""

    dtype: DType
    is_cuda = is_sparse = False

    def __call__(cls, *data: Any, device: Any = None) -> Tensor:
        return legacy_tensor(cls.dtype, data, "cuda" if cls.is_cuda and device is None else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and (instance.dtype, instance.is_cuda) == (cls.dtype, cls.is_cuda)


_TYPES: dict[str, TensorType] = {}


def _tensor_type(stem: str, dtype: DType) -> Any:
    members = {
        "dtype": dtype,
        "__module__": "coldpress",
        "__doc__": f"Makes tensors of {dtype}, from sizes or from data.",
    }
    return _TYPES.setdefault(f"{stem}Tensor", TensorType(f"{stem}Tensor", (), members))


BoolTensor, ByteTensor = _tensor_type("Bool", dtypes.bool_), _tensor_type("Byte", dtypes.uint8)
CharTensor, ShortTensor = _tensor_type("Char", dtypes.int8), _tensor_type("Short", dtypes.int16)
IntTensor, LongTensor = _tensor_type("Int", dtypes.int32), _tensor_type("Long", dtypes.int64)
HalfTensor, BFloat16Tensor = _tensor_type("Half", dtypes.float16), _tensor_type("BFloat16", dtypes.bfloat16)
FloatTensor, DoubleTensor = _tensor_type("Float", dtypes.float32), _tensor_type("Double", dtypes.float64)
_OTHER_STEMS = {"complex64": "ComplexFloat", "complex128": "ComplexDouble"}


def _named_dtype(kind: Any) -> DType:
    if isinstance(kind, str):
        *place, name = kind.split(".")
        if not place or name not in _TYPES:
            raise ValueError(f"invalid type: {kind!r}")
        return _TYPES[name].dtype
    if isinstance(kind, TensorType):
        return kind.dtype
    return dtypes.get_default_dtype() if kind is Tensor else dtypes.canonical(kind)


def _named_device(kind: Any) -> str | None:
    """A tensor type names a device too. A dtype does not."""
    if isinstance(kind, str):
        return kind.split(".")[1] if kind.count(".") > 1 else "cpu"
    return ("cuda" if kind.is_cuda else "cpu") if isinstance(kind, TensorType) else None


def cuda_types() -> dict[str, TensorType]:
    """`cuda.FloatTensor` and its like."""
    members = {"is_cuda": True, "__module__": "coldpress.cuda"}
    return {name: TensorType(name, (), {"dtype": kind.dtype, **members}) for name, kind in _TYPES.items()}


def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor in a dtype, which may be given as `FloatTensor` or its name; with none, that name in PyTorch."""
    if dtype is None:
        other = f"{_OTHER_STEMS.get(input.dtype._name, input.dtype._name.replace('uint', 'UInt'))}Tensor"
        name = next((name for name, kind in _TYPES.items() if kind.dtype is input.dtype), other)
        return f"torch.cuda.{name}" if input.is_cuda else f"torch.{name}"
    return input.to(_named_device(dtype), _named_dtype(dtype))


attach(named(_type, "type"))


def set_default_tensor_type(t: Any, /) -> None:
    """`set_default_dtype`, given `FloatTensor`, `DoubleTensor` or the name of one."""
    set_default_device(_named_device(t))
    set_default_dtype(_named_dtype(t))
