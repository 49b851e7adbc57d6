"""Convolution and its gradients as contractions over channels-last images."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.layout import channels_last_order, packed_strides
from ..._base.sizes import Shape, ceil_div
from ..._base.symbolic import usual
from ..._kernel.kernel import View
from ..._loops.copying import copy, fill, in_order
from ..._loops.epilogue import Epilogue
from ..._loops.reducing import summed_over_splits, summing_in_parts
from ..._ops.convolution import Geometry
from ..._runtime.program import Builder
from .contraction import TASK_ROWS, Axis, contract, fixed_splits, flat, panels_of

_MOST_PHASES = 16
_FEW_CHANNELS = 4


def _order(image: View) -> Shape:
    return channels_last_order(len(image.shape))


def with_margins(b: Builder, image: View, padding: Sequence[int], order: Shape) -> tuple[View, View]:
    """A new image larger than `image` by `padding`, and its interior."""
    shape = (*image.shape[:2], *(size + 2 * margin for size, margin in zip(image.shape[2:], padding)))
    whole = interior = b.temporary(image.dtype, shape, order)
    for dim, margin in enumerate(padding, 2):
        interior = interior.narrowed(dim, margin, image.shape[dim])
    return whole, interior


def _padded(b: Builder, x: View, padding: Sequence[int]) -> View:
    """Channels-last; but the few channels of a first layer stay in planes, since interleaving them gains nothing."""
    order = tuple(range(len(x.shape))) if x.shape[1] <= _FEW_CHANNELS and x.strides[-1] == 1 else _order(x)
    if not any(padding):
        return in_order(b, x, order)
    whole, interior = with_margins(b, x, padding, order)
    for dim, margin in enumerate(padding, 2):
        for start in (0, whole.shape[dim] - margin):
            fill(b, whole.narrowed(dim, start, margin))
    copy(b, x, interior)
    return whole


def pixels_of(image: View, sizes: Sequence[int] | None = None, stride: Sequence[int] | None = None) -> Axis:
    """Every sample's pixels; or the corners of its `sizes` windows, `stride` apart."""
    steps = (a * b for a, b in zip(image.strides[2:], stride or (1,) * len(image.shape)))
    return Axis((image.shape[0], *(sizes or image.shape[2:])), (image.strides[0], *steps))


def window_of(image: View, weight: View, geometry: Geometry) -> Axis:
    """From a window's corner: its taps, and then one group's channels."""
    steps = (a * b for a, b in zip(image.strides[2:], geometry.dilation))
    return Axis((*weight.shape[2:], weight.shape[1]), (*steps, image.strides[1]))


def _by_group(image: View, groups: int, *more: tuple[int, int]) -> View:
    return flat(image, (groups, image.shape[1] // groups * image.strides[1]), *more)


def _grouped(weight: View, groups: int) -> View:
    """As (groups, *taps, in_channels, out_channels)."""
    return weight.split(0, groups, weight.shape[0] // groups).permuted([0, *range(3, len(weight.shape) + 1), 2, 1])


def as_matrices(image: View, groups: int) -> View | None:
    """As (groups, pixels, channels)."""
    channels = image.shape[1] // groups
    grouped = image.split(1, groups, channels).permuted([1, 0, *range(3, len(image.shape) + 1), 2])
    return grouped.reshaped((groups, image.numel // image.shape[1], channels))


def convolve(
    b: Builder, out: View, x: View, weight: View, bias: View | None, geometry: Geometry, epilogue: Epilogue | None
) -> None:
    image, groups = _padded(b, x, geometry.padding), geometry.groups
    rows = pixels_of(image, out.shape[2:], geometry.stride)
    with summing_in_parts(b, epilogue, ceil_div(rows.extent, TASK_ROWS)) as finishing:
        contract(
            b,
            _by_group(image, groups),
            rows,
            window_of(image, weight, geometry),
            panels_of(b, _grouped(weight, groups)),
            _by_group(out, groups, (1, 0)),
            pixels_of(out),
            bias=bias and bias.split(0, groups, bias.shape[0] // groups),
            epilogue=finishing,
        )


class _Phase(NamedTuple):
    """Along one dimension, the `pixels` of the input that are `first` past a multiple of the stride.

    The same `taps` reach them all, from `first_tap` on. Pixel `j` and tap `t` meet at `j + shift - t * dilation`.
    """

    first: int
    pixels: int
    first_tap: int
    taps: int
    shift: int


def _phases(size: int, taps: int, stride: int, padding: int) -> list[_Phase]:
    starts = [(first, *divmod(first + padding, stride)) for first in range(min(stride, size))]
    return [
        _Phase(at, ceil_div(size - at, stride), tap, ceil_div(taps - tap, stride), shift) for at, shift, tap in starts
    ]


def _of_phase(image: View, phase: Sequence[_Phase], stride: Shape) -> Axis:
    start = sum(part.first * step for part, step in zip(phase, image.strides[2:]))
    return pixels_of(image, [part.pixels for part in phase], stride)._replace(start=start)


def convolve_back(
    b: Builder, out: View, incoming: View, weight: View, geometry: Geometry, epilogue: Epilogue | None
) -> Any:
    """As a convolution whose window runs backwards for each phase of the stride, if it multiplies little padding."""
    rank, (stride, padding, dilation, groups) = len(out.shape), geometry
    right = _grouped(weight, groups).permuted([0, *range(1, rank - 1), rank, rank - 1])
    gaps = any(step > taps or min(step, spacing) > 1 for step, taps, spacing in zip(stride, weight.shape[2:], dilation))
    wasteful = usual(math.prod(out.shape[2:])) > 1.25 * usual(math.prod((*incoming.shape[2:], *stride)))
    if gaps or wasteful or math.prod(stride) > _MOST_PHASES or right.shape[-1] < b.target.lanes(out.dtype):
        return NotImplemented if epilogue else _scatter(b, out, incoming, weight, right, geometry)
    phases = list(map(_phases, out.shape[2:], weight.shape[2:], stride, padding))
    margins = [
        max(max(0, (part.taps - 1) * spacing - part.shift, part.pixels + part.shift - size) for part in parts)
        for parts, spacing, size in zip(phases, dilation, incoming.shape[2:])
    ]
    image, parts = _padded(b, incoming, margins), ceil_div(out.numel // out.shape[1], TASK_ROWS)
    numbers = out.restrided(out.shape, packed_strides((out.shape[0], 1, *out.shape[2:])))
    with summing_in_parts(b, epilogue, parts) as finishing:
        for phase in itertools.product(*phases):
            taps, backwards = [part.taps for part in phase], [-a * c for a, c in zip(image.strides[2:], dilation)]
            corner = sum((part.shift + margin) * step for part, margin, step in zip(phase, margins, image.strides[2:]))
            reaching = right.restrided(
                (groups, *taps, *right.shape[-2:]),
                (right.strides[0], *map(operator.mul, right.strides[1:], stride), *right.strides[-2:]),
                sum(part.first_tap * step for part, step in zip(phase, right.strides[1:])),
            )
            contract(
                b,
                _by_group(image, groups),
                pixels_of(image, [part.pixels for part in phase]),
                Axis((*taps, right.shape[-2]), (*backwards, image.strides[1]), corner),
                panels_of(b, reaching),
                _by_group(out, groups, (1, 0)),
                _of_phase(out, phase, stride),
                epilogue=finishing,
                row_numbers=_of_phase(numbers, phase, stride),
            )
    return None


def _scatter(b: Builder, out: View, incoming: View, weight: View, right: View, geometry: Geometry) -> None:
    """Each incoming pixel adds a whole window to the result, so no stride or padding multiplies any zeros."""
    groups, rank = geometry.groups, len(out.shape)
    direct = not any(geometry.padding)
    whole, interior = (out, out) if direct else with_margins(b, out, geometry.padding, _order(out))
    fill(b, whole)
    incoming, window = in_order(b, incoming, _order(incoming)), window_of(whole, weight, geometry)
    segments = Axis(window.shape[:-1], window.strides[:-1])
    if window.strides[-2] == window.shape[-1] and window.shape[-1] % (4 * b.target.lanes(out.dtype)):
        # A row of taps is contiguous in the result, and fills vectors better than one tap's channels do.
        rows = in_order(b, right.permuted([*range(rank - 2), rank - 1, rank - 2, rank]), tuple(range(rank + 1)))
        right = rows.reshaped((*rows.shape[:-2], rows.shape[-2] * rows.shape[-1])) or rows
        segments = Axis(window.shape[:-2], window.strides[:-2])
    pixels = pixels_of(incoming)
    contract(
        b,
        _by_group(incoming, groups),
        pixels,
        Axis((incoming.shape[1] // groups,), (1,)),
        panels_of(b, right, len(segments.shape)),
        _by_group(whole, groups, (1, 0)),
        pixels_of(whole, incoming.shape[2:], geometry.stride),
        segments=segments,
        rows_that_overlap=pixels.extent // incoming.shape[0],
    )
    if not direct:
        copy(b, interior, out)


def correlate(b: Builder, out: View, x: View, incoming: View, geometry: Geometry) -> None:
    """The weight's gradient."""
    image, groups, rank = _padded(b, x, geometry.padding), geometry.groups, len(out.shape)
    window, corners = window_of(image, out, geometry), pixels_of(image, incoming.shape[2:], geometry.stride)
    goal = _grouped(out, groups)
    columns = goal.shape[-1]
    splits = fixed_splits(groups * window.extent, columns, corners.extent)
    with summed_over_splits(b, goal, splits, packed=True) as partial:
        contract(
            b,
            _by_group(image, groups),
            window,
            corners,
            panels_of(b, incoming.split(1, groups, columns).permuted([1, 0, *range(3, rank + 1), 2])),
            flat(partial, (groups, partial.strides[1]), (splits, partial.strides[0])),
            Axis((window.extent,), (columns,)),
        )
