"""Resizing. Every mode but "area" is one filter applied along each dimension in turn."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.dtypes import arithmetic_type, float32, int64
from .._base.layout import Layout, channels_last_order
from .._base.sizes import ceil_div, integers, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops.copying import fill, in_order
from .._loops.mapping import block
from .._runtime.program import Builder
from .expose import on_tensor, require_float
from .images import cubic_weight, image_layout
from .pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d

_TASK_PLACES, _TASK_COLUMNS = 32, 256
# For each mode that blends: how many pixels its filter reaches to either side, and the dimensions that it is for.
_BLENDS = {"linear": (1, 1), "bilinear": (1, 2), "trilinear": (1, 3), "bicubic": (2, 2), "lanczos": (3, 2)}


class Filter(NamedTuple):
    reach: int  # 0 takes the nearest pixel
    centred: bool  # whether pixels are measured from their centres, not aligned by their corners
    antialias: bool


class Resizing(NamedTuple):
    dim: int
    size: int
    new_size: int
    step: float  # old pixels from one new pixel to the next
    filter: Filter


def _sinc(x: Value) -> Value:
    return kl.where(x == 0, 1, kl.sin(math.pi * x) / (math.pi * x))


def _weight(distance: Value, filter: Filter) -> Value:
    if filter.reach == 2:
        weight = cubic_weight(distance, -0.5 if filter.antialias else -0.75, kl.where)
    else:
        weight = 1 - distance if filter.reach == 1 else _sinc(distance) * _sinc(distance / 3)
    return kl.where(distance < filter.reach, weight, 0)


@kl.kernel
def taps_kernel(spans: kl.Buffer, weights: kl.Buffer, size: Value, step: Value, *, filter: Filter) -> None:
    """For each new pixel: its first tap and how many it has, and their weights."""
    dtype, reach, step = weights.dtype, filter.reach, step.to(weights.dtype)
    for place in kl.range(spans.shape[0]):
        position = step * (place.to(dtype) + (0.5 if filter.centred or filter.antialias else 0))
        if not reach:
            first, count = kl.floor(position.to(float32)).to(int64), 1
        elif filter.antialias:  # the filter widens to cover every old pixel
            width = kl.maximum(step, 1)
            first = kl.maximum((position - reach * width + 0.5).to(int64), 0)
            count = kl.minimum(kl.minimum((position + reach * width + 0.5).to(int64), size) - first, weights.shape[1])
            total = kl.Variable(0, dtype)
            for tap in kl.range(count):
                weights[place, tap] = weight = _weight(abs((first + tap).to(dtype) - position + 0.5) / width, filter)
                total.value += weight
            for tap in kl.range(count):
                weights[place, tap] = weights[place, tap] / kl.where(total.value == 0, 1, total.value)
        else:
            position = position - 0.5 if filter.centred else position
            position = kl.maximum(position, 0) if reach == 1 else position
            first, count = kl.floor(position).to(int64) - (reach - 1), 2 * reach
            for tap in range(count):
                weights[place, tap] = _weight(abs(position - kl.floor(position) - (tap - reach + 1)), filter)
        spans[place, 0], spans[place, 1] = first, count


def _taps(spans: kl.Buffer, weights: kl.Buffer | None, place: Any, size: Any, fixed: int | None) -> Iterator[Any]:
    """Each tap's pixel, kept within the image, and its weight."""
    for tap in kl.range(spans[place, 1]) if fixed is None else range(fixed):
        yield kl.minimum(kl.maximum(spans[place, 0] + tap, 0), size - 1), weights and weights[place, tap]


@kl.kernel
def resize_kernel(old: kl.Buffer, new: kl.Buffer, spans: kl.Buffer, weights: Any, *, fixed: int | None) -> None:
    """The images are (outer, pixels, inner), and vectors run along `inner`."""
    lanes, inner = kl.target().lanes(float32), old.shape[2]
    for outer, place_block in kl.parallel():
        for place, column in kl.nest(block(place_block, _TASK_PLACES, new.shape[1]), (0, inner, lanes)):
            total = kl.Variable(0, old.dtype, lanes)
            for pixel, weight in _taps(spans, weights, place, old.shape[1], fixed):
                value = old.at(outer, pixel, column).load(lanes, count=inner - column)
                total.value = value if weight is None else kl.fma(value, weight, total.value)
            new.at(outer, place, column).store(total.value, count=inner - column)


@kl.kernel
def resize_back_kernel(old: kl.Buffer, new: kl.Buffer, spans: kl.Buffer, weights: Any, *, fixed: int | None) -> None:
    """The transpose: each new pixel adds to its taps."""
    lanes, inner = kl.target().lanes(float32), old.shape[2]
    for outer, column_block in kl.parallel():
        for place, column in kl.nest(new.shape[1], (*block(column_block, _TASK_COLUMNS, inner), lanes)):
            value = new.at(outer, place, column).load(lanes, count=inner - column)
            for pixel, weight in _taps(spans, weights, place, old.shape[1], fixed):
                goal, share = old.at(outer, pixel, column), value if weight is None else value * weight
                goal.store(goal.load(lanes, count=inner - column) + share, count=inner - column)


@primitive(channels_last=True)
def _resize(x: Layout, *, resizing: Resizing, transposed: bool) -> Layout:
    return image_layout(with_item(x.shape, resizing.dim, resizing.size if transposed else resizing.new_size), x)


@_resize.kernel
def _(b: Builder, out: View, x: View, *, resizing: Resizing, transposed: bool) -> None:
    dim, size, new_size, step, filter = resizing
    if not out.numel:
        return
    fixed = None if filter.antialias else max(2 * filter.reach, 1)
    most = fixed or min(2 * math.ceil(filter.reach * max(step, 1)) + 1, size)
    spans = b.temporary(int64, (new_size, 2))
    weights = b.temporary(x.dtype if x.dtype.is_floating_point else float32, (new_size, most))
    b.launch(taps_kernel, spans, weights, size, step, work=8 * weights.numel, filter=filter)
    outer, inner = x.shape[0] * math.prod(x.shape[2:dim]), x.shape[1] * math.prod(x.shape[dim + 1 :])
    source = in_order(b, x, channels_last_order(len(x.shape)))
    old, new = (
        image.restrided((outer, length, inner), (length * inner, inner, 1)).with_fixed_stride()
        for image, length in zip((out, source) if transposed else (source, out), (size, new_size))
    )
    if transposed:
        fill(b, out)
    b.launch(
        resize_back_kernel if transposed else resize_kernel,
        old,
        new,
        spans,
        weights if filter.reach else None,
        grid=(outer, ceil_div(inner, _TASK_COLUMNS) if transposed else ceil_div(new_size, _TASK_PLACES)),
        work=new.numel * most,
        fixed=fixed,
    )


_resize.gradients(
    x=lambda grad, resizing, transposed: call(_resize, grad, resizing=resizing, transposed=not transposed)
)


def _each_dimension(name: str, value: Any, input: Tensor) -> Sequence[Any]:
    values = value if isinstance(value, (tuple, list)) else (value,) * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(f"interpolate: {name} {value} must match the spatial sizes {tuple(input.shape[2:])}")
    return values


def _filter(rank: int, mode: str, align_corners: bool | None, antialias: bool) -> Filter:
    reach, wanted = _BLENDS.get(mode, (0, rank))
    if not 1 <= rank == wanted <= 3 or not (reach or mode in ("nearest", "nearest-exact", "area")):
        raise NotImplementedError(f"interpolate: there is no mode {mode!r} for an input of {rank + 2} dimensions")
    if align_corners is not None and not reach:
        raise ValueError(f"interpolate: align_corners is only for the modes that blend pixels, not for {mode!r}")
    if antialias and not (reach and rank == 2):
        raise ValueError(f"interpolate: antialias is only for 'bilinear', 'bicubic' and 'lanczos', not for {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True, and does not take align_corners=True")
    return Filter(reach, not align_corners and mode != "nearest", bool(antialias))


@on_tensor
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """(N, C, *spatial) resized to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos".
    """
    filter, sizes = _filter(input.ndim - 2, mode, align_corners, antialias), input.shape[2:]
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate: give either size, or scale_factor and perhaps recompute_scale_factor")
    factors = [float(item) for item in _each_dimension("scale_factor", scale_factor, input)] if size is None else []
    wanted = [math.floor(n * f) for n, f in zip(sizes, factors)] if factors else _each_dimension("size", size, input)
    new_sizes = integers("interpolate", "size", wanted)
    if min(*sizes, *new_sizes) < 1:
        raise RuntimeError(f"interpolate: the sizes must be positive, not {tuple(sizes)} and {new_sizes}")
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(sizes) - 1](input, new_sizes)
    bytes_blend = input.dtype is dtypes.uint8 and filter.reach and len(sizes) == 2
    if input.dtype is not dtypes.uint8 or (filter.reach and not bytes_blend):
        require_float("interpolate", input.dtype)
    x = input.to(float32 if bytes_blend else arithmetic_type(input.dtype))
    for dim, old, new in reversed(list(zip(range(2, input.ndim), sizes, new_sizes))):
        # Where a factor changes a size less than it says, PyTorch heeds it only in some modes.
        heeded = mode == "nearest-exact" or (mode == "bicubic" and not antialias)
        rounded = not heeded and (new == old or (new == 2 * old and mode == "nearest"))
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            step = 1 / factors[dim - 2] if factors and not (recompute_scale_factor or rounded) else old / new
        if old != new or step not in (0, 1):
            x = call(_resize, x, resizing=Resizing(dim, old, new, step, filter), transposed=False)
            x = (x + 0.5).floor().clamp(0, 255) if bytes_blend else x
    return x.to(input.dtype, copy=x is input)


def _deprecated(name: str) -> None:
    warnings.warn(f"{name} is deprecated; use interpolate", stacklevel=3)


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    """An old name of `interpolate`."""
    _deprecated("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """An old name of `interpolate` in the mode "nearest"."""
    _deprecated("upsample_nearest")
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """An old name of `interpolate` in the mode "bilinear", with corners aligned."""
    _deprecated("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", True)
