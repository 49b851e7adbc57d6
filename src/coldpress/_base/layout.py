"""How a tensor's elements lie in memory."""

from __future__ import annotations

import enum
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

from .device import CPU, Device
from .dtypes import DType, complex128
from .sizes import Shape, Size
from .symbolic import Symbolic, usual

MAX_RANK = 64
_interned: weakref.WeakValueDictionary[Any, Layout] = weakref.WeakValueDictionary()


class MemoryFormat(enum.Enum):
    contiguous_format = "contiguous_format"
    channels_last = "channels_last"
    channels_last_3d = "channels_last_3d"
    preserve_format = "preserve_format"

    def __repr__(self) -> str:
        return f"coldpress.{self.name}"

    __str__ = __repr__


class TensorLayout(enum.Enum):
    """PyTorch's `layout`, which tells dense tensors from sparse ones. Ours are all `strided`."""

    strided = "strided"

    __repr__ = __str__ = MemoryFormat.__repr__


class Layout:
    """Dtype, shape, strides (in elements) and device.

    Layouts are interned and hash by identity, which makes them cheap keys for the caches of ops and records.
    """

    __slots__ = ("__weakref__", "contiguous", "dense", "device", "dtype", "numel", "shape", "span_bytes", "strides")

    def __init__(self, dtype: DType, shape: Shape, strides: Shape, device: Device) -> None:
        self.dtype, self.shape, self.strides, self.device = dtype, Size(shape), strides, device
        self.numel = math.prod(shape)
        self.span_bytes = span(shape, strides) * dtype.itemsize
        self.contiguous = self.follows(range(len(shape)))
        # Dense: no gaps and no repeats, in any order of dimensions.
        self.dense = self.contiguous or self.follows(self.order)

    @property
    def order(self) -> Shape:
        """The dimensions from outermost in memory to innermost."""
        return memory_order(self.shape, [self.strides])

    def follows(self, order: Sequence[int]) -> bool:
        """Whether the elements are packed, with the dimensions nested in `order`."""
        packed = packed_strides(self.shape, order)
        return self.numel == 0 or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed))

    def may_repeat(self) -> bool:
        """False only if no two elements share memory."""
        reach = 0
        for stride, size in sorted(pair for pair in zip(self.strides, self.shape) if pair[1] > 1):
            if stride <= reach:
                return True
            reach += stride * (size - 1)
        return False

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> Layout:
        return strided(self.dtype, shape, strides, self.device)

    def packed(self, shape: Sequence[int] | None = None, dtype: DType | None = None, order: Any = None) -> Layout:
        """The layout of a new tensor on the same device; contiguous unless `order` is given."""
        return packed(dtype or self.dtype, self.shape if shape is None else shape, order, self.device)

    def on(self, device: Device) -> Layout:
        return strided(self.dtype, self.shape, self.strides, device)

    def as_real(self) -> Layout:
        """Complex elements as pairs of real ones, in a new last dimension."""
        return strided(self.dtype.to_real(), (*self.shape, 2), (*(2 * step for step in self.strides), 1), self.device)

    def __repr__(self) -> str:
        strides = "" if self.contiguous else f" strides {self.strides}"
        return f"{self.dtype._name}{list(self.shape)}{strides}{'' if self.device is CPU else f' on {self.device}'}"


def strided(dtype: DType, shape: Sequence[int], strides: Sequence[int], device: Device = CPU) -> Layout:
    key = (dtype, tuple(shape), tuple(strides), device)
    if (layout := _interned.get(key)) is None:
        if len(shape) > MAX_RANK:
            raise RuntimeError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        if any(size < 0 for size in shape):
            raise RuntimeError(f"cannot make a tensor with a negative dimension: {tuple(shape)}")
        layout = Layout(*key)
        if max(map(usual, (layout.numel * dtype.itemsize, layout.span_bytes, *shape))) >= 1 << 63:
            raise RuntimeError(f"the size of a tensor of shape {tuple(shape)} overflows 64 bits")
        layout = _interned.setdefault(key, layout)
    return layout


def packed(dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None, device: Device = CPU) -> Layout:
    return strided(dtype, shape, packed_strides(shape, order), device)


def packed_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step = step * (size if type(size := shape[dim]) is Symbolic else max(size, 1))
    return tuple(strides)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from the first to the last, gaps included."""
    if any(size == 0 for size in shape):
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def format_order(op: str, memory_format: Any, layout: Layout) -> Shape:
    """The order of dimensions that `memory_format` asks of a tensor shaped like `layout`."""
    rank = len(layout.shape)
    if memory_format is None or memory_format is MemoryFormat.preserve_format:
        return layout.order
    if memory_format is MemoryFormat.contiguous_format:
        return tuple(range(rank))
    if not isinstance(memory_format, MemoryFormat):
        raise TypeError(f"{op}: memory_format must be a coldpress.memory_format, not {memory_format!r}")
    needed = 4 if memory_format is MemoryFormat.channels_last else 5
    if rank != needed:
        raise RuntimeError(f"{op}: {memory_format} needs a tensor of rank {needed}, not shape {tuple(layout.shape)}")
    return channels_last_order(rank)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Shape:
    extra = len(target) - len(shape)
    return (0,) * extra + tuple(s if n == goal else 0 for n, s, goal in zip(shape, strides, target[extra:]))


def memory_order(shape: Sequence[int], all_strides: Sequence[Sequence[int]]) -> Shape:
    """Dimensions from outermost to innermost. The first operand that tells two dimensions apart orders them."""
    if Symbolic in map(type, itertools.chain(shape, *all_strides)):  # any order is right, so the usual one will do
        return memory_order([*map(usual, shape)], [[*map(usual, strides)] for strides in all_strides])

    def compare(outer: int, inner: int) -> int:
        if shape[outer] != 1 and shape[inner] != 1:
            for strides in all_strides:
                if strides[outer] != 0 and strides[inner] != 0 and strides[outer] != strides[inner]:
                    return 1 if strides[outer] < strides[inner] else -1
        return 0

    # An insertion sort, since the comparison is partial: it steps over the dimensions that it cannot order.
    order = list(range(len(shape)))
    for start in reversed(range(len(order) - 1)):
        moving = start
        for other in range(start + 1, len(order)):
            verdict = compare(order[moving], order[other])
            if verdict < 0:
                break
            if verdict > 0:
                order[moving], order[other] = order[other], order[moving]
                moving = other
    return tuple(order)


def reshaped_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Shape | None:
    """Strides that view the same elements with the shape `target`, or None if only a copy can."""
    if math.prod(shape) <= 1:
        return packed_strides(target)
    runs = merge_dimensions(shape, [strides])
    remaining, step = 1, 1
    result: list[int] = []
    for size in reversed(target):
        if remaining == 1 and runs and (size != 1 or not result):
            remaining, (step,) = runs.pop()
        if remaining % size != 0:
            return None
        result.append(step)
        remaining, step = remaining // size, step * size
    return tuple(reversed(result))


def merge_dimensions(
    shape: Sequence[int], all_strides: Sequence[Sequence[int]], dims: Sequence[int] | None = None
) -> list[tuple[int, Shape]]:
    """The fewest loops, each an extent and every operand's stride, that walk `dims` in order."""
    loops: list[tuple[int, Shape]] = []
    for dim in range(len(shape)) if dims is None else dims:
        size, steps = shape[dim], tuple(strides[dim] for strides in all_strides)
        if size == 1:
            continue
        if loops and all(outer == inner * size for outer, inner in zip(loops[-1][1], steps)):
            size = size * loops.pop()[0]
        loops.append((size, steps))
    return loops


class _NumberLayout(Layout):
    __slots__ = ()
    is_number = True

    def on(self, device: Device) -> Layout:
        return _numbers.setdefault(device, _NumberLayout(self.dtype, (), (), device))


# A kernel's numbers are single words, so a Python complex number travels as a tensor. It still promotes as a number.
COMPLEX_NUMBER = _NumberLayout(complex128, (), (), CPU)
_numbers: dict[Device, Layout] = {CPU: COMPLEX_NUMBER}
