"""A convolution and its two gradients as products that address the image directly, so there is no im2col buffer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ..._base.layout import Layout
from ..._base.sizes import Shape, ceil_div
from ..._kernel.kernel import Fixed, View
from ..._ops.convolution import Geometry, convolution, convolution_input_gradient, convolution_weight_gradient
from ..._runtime.program import Builder
from .products import Bound, Factor, multiply


def _image(x: View, groups: int) -> View:
    """As (groups, N, *spatial, channels)."""
    return x.split(1, groups, x.shape[1] // groups).permuted((1, 0, *range(3, len(x.shape) + 1), 2))


def _filters(weight: View, groups: int) -> View:
    """As (groups, outputs, *taps, inputs)."""
    return weight.split(0, groups, weight.shape[0] // groups).permuted((0, 1, *range(3, len(weight.shape) + 1), 2))


def _patches(image: View, counts: Shape, taps: Shape, steps: Sequence[Shape], by_pixel: bool) -> Factor:
    """Over groups, then (N, *counts) and (*taps, channels); the pixels come first if `by_pixel`.

    `steps` are, along each dimension of the image: from pixel to pixel, from tap to tap, and the first tap's place.
    """
    (groups, samples, *sizes, channels), (group, sample, *strides, channel) = image.shape, image.strides
    moves = [[step * stride for step, stride in zip(each, strides)] for each in steps]
    sides = [((samples, *counts), (sample, *moves[0])), ((*taps, channels), (*moves[1], channel))]
    (own, own_strides), (depth, depth_strides) = sides if by_pixel else sides[::-1]
    bounds = [
        Bound(Fixed(dim + 1), Fixed(dim), pixel, tap, corner, size)
        if by_pixel
        else Bound(Fixed(dim), Fixed(dim + 1), tap, pixel, corner, size)
        for dim, (pixel, tap, corner, size) in enumerate(zip(*steps, sizes))
    ]
    view = image.restrided((groups, *own, *depth), (group, *own_strides, *depth_strides))
    return Factor(view, sum(moves[2]), tuple(bounds))


def _steps(geometry: Geometry) -> Sequence[Shape]:
    return geometry.stride, geometry.dilation, tuple(-margin for margin in geometry.padding)


def _convolve(b: Builder, out: View, image: View, filters: View, bias: View | None, steps: Sequence[Shape]) -> None:
    patches = _patches(image, out.shape[2:-1], filters.shape[2:-1], steps, by_pixel=True)
    shapes = (out.shape[:1], out.shape[1:-1], out.shape[-1:], filters.shape[2:])
    multiply(b, out, patches, Factor(filters), bias, shapes)


@convolution.tuned("gpu")
def _(b: Builder, out: View, x: View, weight: View, bias: View | None, *, geometry: Geometry) -> None:
    groups = geometry.groups
    if bias is not None:
        bias = _image(bias.restrided(out.shape, (0, *bias.strides, *[0] * len(geometry.stride))), groups)
    _convolve(b, _image(out, groups), _image(x, groups), _filters(weight, groups), bias, _steps(geometry))


@convolution_input_gradient.tuned("gpu")
def _(b: Builder, out: View, incoming: View, weight: View, *, geometry: Geometry, shape: Shape) -> None:
    """Each phase of the stride meets only some of the taps, and is a convolution with those."""
    image, filters, rank = _image(out, geometry.groups), _filters(weight, geometry.groups), len(geometry.stride)
    filters = filters.permuted((0, rank + 2, *range(2, rank + 2), 1))
    for phases in itertools.product(*(range(min(pair)) for pair in zip(geometry.stride, shape[2:]))):
        goal, chosen, steps = image, filters, []
        for dim, (phase, stride, margin, dilation) in enumerate(zip(phases, *geometry[:3]), 2):
            taps = [tap for tap in range(filters.shape[dim]) if (phase + margin - tap * dilation) % stride == 0]
            first, gap = taps[0] if taps else 0, taps[1] - taps[0] if len(taps) > 1 else stride
            goal = _every(goal, dim, phase, stride, ceil_div(image.shape[dim] - phase, stride))
            chosen = _every(chosen, dim, first, gap, len(taps))
            steps.append((1, -(gap * dilation // stride), (phase + margin - first * dilation) // stride))
        _convolve(b, goal, _image(incoming, geometry.groups), chosen, None, list(zip(*steps)))


def _every(view: View, dim: int, first: int, gap: int, count: int) -> View:
    shape, strides = list(view.shape), list(view.strides)
    shape[dim], strides[dim] = count, gap * strides[dim]
    return view.restrided(shape, strides, first * view.strides[dim])


@convolution_weight_gradient.tuned("gpu")
def _(b: Builder, out: View, x: View, incoming: View, *, geometry: Geometry, like: Layout) -> Any:
    filters, grad = _filters(out, geometry.groups), _image(incoming, geometry.groups)
    patches = _patches(_image(x, geometry.groups), grad.shape[2:-1], out.shape[2:], _steps(geometry), by_pixel=False)
    by_channel = grad.permuted((0, len(grad.shape) - 1, *range(1, len(grad.shape) - 1)))
    shapes = (filters.shape[:1], filters.shape[1:2], filters.shape[2:], grad.shape[1:-1])
    multiply(b, filters, Factor(by_channel), patches, None, shapes)
