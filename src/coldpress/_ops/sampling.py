"""Random tensors. Each element's value depends only on the generator's counter and the element's position."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.device import CPU
from .._base.dtypes import DType, float32, float64, int32, int64, uint64
from .._base.layout import Layout, MemoryFormat, packed_strides
from .._base.sizes import broadcast, integer
from .._core.dispatch import apply, apply_into, call
from .._core.primitive import Primitive, primitive
from .._core.random import Generator, default_generator, scramble
from .._core.tensor import Tensor, uninitialised
from .._kernel import language as kl
from .._kernel.kernel import Scalar, View
from .._kernel.language import Value
from .._runtime.program import Builder
from .checks import ensure
from .creation import as_leaf, layout_like, new_layout
from .elementwise import as_like, elementwise
from .expose import Operand, method, method_only, on_tensor, operand, require_float
from .maths import no_gradient

__all__ = ["bernoulli", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"]
_PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, float32: 24, float64: 53}
_NOT_GIVEN: Any = ...


def random_bits(start: Value, position: Any) -> Value:
    return scramble((start + position).bitcast(uint64))


def unit_fraction(bits: Value, dtype: DType) -> Value:
    """In [0, 1), from the highest bits, with no more of them than `dtype` holds."""
    count = _PRECISION[dtype]
    whole = (bits >> 64 - count).to(int64 if dtype is float64 else int32)
    return whole.to(dtypes.arithmetic_type(dtype)) * 2.0**-count


@elementwise(as_like, positions=packed_strides)
def _uniform(start: Value, low: Value, high: Value, position: Value, *, dtype: DType) -> Value:
    unit = unit_fraction(random_bits(start, position), dtype)
    value = kl.fma(unit, (high - low).to(unit.dtype), low.to(unit.dtype)).to(dtype)
    return kl.where(value >= high.to(dtype), low.to(dtype), value)  # rounding may have reached the open end


@elementwise(as_like, positions=packed_strides)
def _normal(start: Value, mean: Value, std: Value, position: Value, *, dtype: DType) -> Value:
    """Box and Muller's transform."""
    bits, precision = random_bits(start, position), dtypes.arithmetic_type(dtype)
    radius = kl.sqrt(-2 * kl.log(1 - unit_fraction(bits, precision)))
    angle = 2 * math.pi * unit_fraction(scramble(bits) if dtype is float64 else bits << 32, precision)
    return kl.fma(radius * kl.cos(angle), std.to(precision), mean.to(precision))


@elementwise(as_like, positions=packed_strides)
def _randint(start: Value, low: Value, high: Value, position: Value, *, dtype: DType) -> Value:
    return (random_bits(start, position) % (high - low).bitcast(uint64)).bitcast(int64) + low


@elementwise(as_like, positions=packed_strides)
def _bernoulli(start: Value, chance: Value, position: Value, *, dtype: DType) -> Value:
    return unit_fraction(random_bits(start, position), float32) < chance.to(float32)


_bernoulli.gradients(chance=no_gradient)
_normal.gradients(mean=no_gradient, std=no_gradient)


def _reserve(op: str, generator: Generator | None, count: int) -> int:
    if not (generator is None or isinstance(generator, Generator)):
        raise TypeError(f"{op}: generator must be a coldpress.Generator, not {type(generator).__name__}")
    return (generator or default_generator)._reserve(count)


def draw(op: Primitive, place: Layout | Tensor, generator: Generator | None, *settings: Any) -> Tensor:
    """A new tensor of the layout `place`, or the tensor `place` overwritten."""
    layout = place._layout.packed(order=place._layout.order) if isinstance(place, Tensor) else place
    if op in (_uniform, _normal):
        if layout.dtype.is_complex:
            return _draw_in_parts(op, place, generator, *settings)
        require_float(op.name, layout.dtype)
    inputs = (_reserve(op.name, generator, layout.numel), *settings)
    params = (("like", layout), ("dtype", layout.dtype))
    return apply_into(op, inputs, params, place) if isinstance(place, Tensor) else apply(op, inputs, params)


def _draw_in_parts(
    op: Primitive, place: Layout | Tensor, generator: Generator | None, first: Any, second: Any
) -> Tensor:
    """A complex normal number's two parts share its variance."""
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        raise NotImplementedError("normal: complex tensors of means are not supported")
    result = place if isinstance(place, Tensor) else uninitialised(place)
    draw(op, result._view_as_real(), generator, first, second * math.sqrt(0.5) if op is _normal else second)
    return result


def _samplers(name: str, op: Primitive, doc: str) -> tuple[Any, Any]:
    def sized(
        *sizes: Any,
        size: Any = None,
        generator: Generator | None = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        layout = new_layout(name, sizes if size is None else size, dtype, device)
        return as_leaf(draw(op, layout, generator, 0.0, 1.0), requires_grad)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        layout = layout_like(name, input, dtype, device, memory_format)
        return as_leaf(draw(op, layout, generator, 0.0, 1.0), requires_grad)

    for function, title in ((sized, name), (like, f"{name}_like")):
        function.__name__, function.__qualname__, function.__doc__ = title, title, doc
    return sized, on_tensor(like)


rand, rand_like = _samplers("rand", _uniform, "Uniform random numbers in [0, 1).")
randn, randn_like = _samplers("randn", _normal, "Random numbers from the standard normal distribution.")


@method_only
def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None, **ends: float
) -> Tensor:
    """Fill from [a, b). The ends may also be named `from` and `to`."""
    a, b = ends.pop("from", ends.pop("from_", a)), ends.pop("to", b)
    if ends:
        raise TypeError(f"uniform_: unexpected keyword arguments {list(ends)}")
    if not a <= b:
        raise RuntimeError(f"uniform_: the range [{a}, {b}) is empty")
    if input.dtype._inexact and max(-a, b, b - a) > dtypes.finfo(input.dtype).max:
        raise RuntimeError(f"uniform_: the range [{a}, {b}), or its width, does not fit in {input.dtype}")
    return draw(_uniform, input, generator, float(a), float(b))


@method_only
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, but is {std}")
    return draw(_normal, input, generator, float(mean), float(std))


def normal(
    mean: Operand,
    std: Operand = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal random numbers, each with its own mean or deviation; or, given two numbers, a tensor of `size`."""
    settings = [item if isinstance(item, Tensor) else float(operand("normal", item)) for item in (mean, std)]
    layouts = [item._layout for item in settings if isinstance(item, Tensor)]
    if bool(layouts) == (size is not None):
        raise TypeError("normal: give a size if mean and std are numbers, and only then")
    ensure(settings[1] >= 0, "normal: std must not be negative")
    size = broadcast("normal", [x.shape for x in layouts]) if layouts else size
    layout = new_layout(
        "normal",
        size,
        dtype,
        max(layouts, key=lambda x: x.device is not CPU).device if layouts and device is None else device,
        layouts[0].dtype if layouts else None,
    )
    return as_leaf(draw(_normal, layout, generator, *settings), requires_grad)


def _integers(op: str, place: Layout | Tensor, low: Any, high: Any, generator: Generator | None) -> Tensor:
    low, high = (integer(op, "a bound", int(bound) if isinstance(bound, float) else bound) for bound in (low, high))
    least, most = dtypes.value_range(place.dtype)
    if place.dtype is dtypes.float16:  # the only float that an int64 can overflow
        least, most = dtypes.finfo(place.dtype).min, dtypes.finfo(place.dtype).max
    if not least <= low < high <= most + 1:
        raise RuntimeError(f"{op}: the range [{low}, {high}) is empty, or does not fit in {place.dtype}")
    return draw(_randint, place, generator, operand(op, low), operand(op, high - (high == 1 << 63)))


@method_only
def random_(
    input: Tensor, from_: int | None = None, to: int | None = _NOT_GIVEN, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers in [from_, to), or below the one bound given. None for `to` is as far as the dtype counts."""
    dtype = input.dtype
    end = (1 << _PRECISION[dtype] if dtype.is_floating_point else min(dtypes.value_range(dtype)[1], (1 << 63) - 1)) + 1
    low, high = (None, from_) if to is _NOT_GIVEN else (from_, to)
    return _integers("random_", input, low or 0, end if high is None else high, generator)


@on_tensor
def randint_like(
    input: Tensor,
    low: Any = 0,
    high: Any = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Uniform random integers in [low, high), shaped and typed like `input`. `low` may be left out."""
    bounds = [
        bound.item() if isinstance(bound, Tensor) else bound for bound in ((0, low) if high is None else (low, high))
    ]
    layout = layout_like("randint_like", input, dtype, device, memory_format)
    return as_leaf(_integers("randint_like", layout, bounds[0], bounds[1], generator), requires_grad)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform random integers in [low, high). `low` may be left out."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    layout = new_layout("randint", size, dtype, device, int64)
    return as_leaf(_integers("randint", layout, low, high, generator), requires_grad)


def _chance(op: str, p: Operand) -> Any:
    p = operand(op, p)
    ensure((p >= 0) & (p <= 1), f"{op}: probabilities must be between 0 and 1")
    return p if isinstance(p, Tensor) else float(p)


@method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities `input`, or with `p` if that is given, and otherwise zeros."""
    return draw(_bernoulli, input._layout.packed(), generator, _chance("bernoulli", input if p is None else p))


@method_only
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    return draw(_bernoulli, input, generator, _chance("bernoulli_", p))


@on_tensor
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    require_float("dropout", input.dtype)
    mask = input._layout.packed(dtype=dtypes.bool_, order=input._layout.order)
    keep, scale = draw(_bernoulli, mask, None, 1.0 - float(p)), 1 / (1 - p) if p < 1 else 0.0
    return input.mul_(keep).mul_(scale) if inplace else input * keep * scale


@primitive()
def _permutation(start: type, *, like: Layout) -> Layout:
    return like


@kl.kernel
def shuffle_kernel(out: kl.Buffer, start: Any) -> None:
    """Fisher and Yates's shuffle, inside out."""
    start = start[()] if isinstance(start, kl.Buffer) else start  # under `vmap` it is a tensor
    for position in kl.range(out.shape[0]):
        other = (random_bits(start, position) % (position + 1).bitcast(uint64)).bitcast(int64)
        out[position] = out[other]
        out[other] = position


@_permutation.kernel
def _(b: Builder, out: View, start: Scalar, *, like: Layout) -> None:
    b.launch(shuffle_kernel, out, start, work=10 * out.numel)


def randperm(
    n: int, *, generator: Generator | None = None, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The integers below `n` in a random order."""
    layout = new_layout("randperm", integer("randperm", "n", n), int64, device)
    goal = int64 if dtype is None else dtypes.canonical(dtype)
    if n - 1 > (1 << _PRECISION[goal] if goal is dtypes.float16 else dtypes.value_range(goal)[1]):
        raise RuntimeError(f"randperm: {goal} cannot hold every integer below {n}")
    order = call(_permutation, _reserve("randperm", generator, layout.numel), like=layout)
    return as_leaf(order.to(goal), requires_grad)
