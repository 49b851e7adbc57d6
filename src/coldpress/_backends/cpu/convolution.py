"""Which kernel runs a convolution or one of its gradients: depthwise, a matrix product, Winograd's or direct."""

from __future__ import annotations

import math
from typing import Any

from ..._base import settings
from ..._base.dtypes import float32, float64, is_half
from ..._base.layout import Layout, channels_last_order, memory_order
from ..._base.sizes import Shape
from ..._base.symbolic import usual
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import copy, fill, in_order
from ..._loops.epilogue import Epilogue
from ..._ops.convolution import Geometry, convolution, convolution_input_gradient, convolution_weight_gradient
from ..._ops.products import flipped
from ..._runtime.program import Builder
from . import contraction, depthwise, direct, matmul, skinny, winograd, winograd_gradient
from .tile import accumulating_into
from .tuning import choose
from .winograd_costs import Problem, forward_options, gradient_options

_MANY_PIXELS = 512  # with fewer, the weights are the larger operand, and the direct kernel streams them better
_UNSPLIT_WEIGHTS = 32 << 10  # enough of a gradient to share out among threads without splitting its sums


def _pixels(b: Builder, image: View) -> View:
    """(N, C, H, W) or (N, C, W) as a packed (N, H, W, C)."""
    order = channels_last_order(len(image.shape))
    image = in_order(b, image, order).permuted(order)
    image = image if len(order) == 4 else image.split(1, 1, image.shape[1])
    return image.restrided(image.shape, (*image.strides[:-1], Fixed(1)))


def _widened(b: Builder, view: Any) -> Any:
    """Half precision is converted once, beforehand, since Winograd's algorithm gains more than narrow products do."""
    if view is None or not is_half(view.dtype):
        return view
    wide = b.temporary(float32, view.shape, memory_order(view.shape, [view.strides]))
    copy(b, view, wide)
    return wide


def _stencil(b: Builder, weight: View, geometry: Geometry, transposed: bool = False) -> depthwise.Stencil | None:
    """If the convolution is depthwise, or its groups are so small that a vector holds whole ones."""
    outputs, group, *taps = weight.shape
    if outputs != geometry.groups * group or geometry.groups == 1 or weight.dtype not in (float32, float64):
        return None
    if len(taps) > 2 or group * math.prod(taps) > depthwise.MOST_TAPS or max(geometry.stride) > 4:
        return None
    kernel, stride, padding, dilation = (
        (usual, *given)[-2:] for usual, given in zip((1, 1, 0, 1), (taps, *geometry[:3]))
    )
    fits = b.target.lanes(weight.dtype) % group == 0
    return depthwise.Stencil(kernel, stride, padding, dilation, group, transposed) if fits else None


def _taps_first(weight: View, back: bool = False) -> View:
    """As (taps, taps, inputs of a group, groups, outputs of a group)."""
    weight = weight if len(weight.shape) == 4 else weight.split(2, 1, weight.shape[2])
    grouped = weight.split(0, weight.shape[0] // weight.shape[1], weight.shape[1])
    return grouped.permuted((3, 4, 1, 0, 2) if back else (3, 4, 2, 0, 1))


def _is_pointwise(weight: View, geometry: Geometry) -> bool:
    plain = geometry.groups == max(geometry.stride) == 1 and not any(geometry.padding)
    return plain and math.prod(weight.shape[2:]) == 1 and min(weight.shape[:2]) > 1


def _as_matrix(b: Builder, image: View) -> View:
    """As a packed (1, pixels, C)."""
    image = in_order(b, image, channels_last_order(len(image.shape)))
    return image.restrided((1, image.numel // image.shape[1], image.shape[1]), (0, image.shape[1], 1))


def _problem(b: Builder, result: View, weight: View, geometry: Geometry, inputs: int) -> Problem | None:
    """If Winograd's algorithm applies."""
    plain = geometry._replace(padding=()) == Geometry((1, 1), (), (1, 1), 1)
    if not (plain and settings.algorithms.winograd and weight.dtype is float32 and weight.shape[2] == weight.shape[3]):
        return None
    return Problem(
        b.target, tuple(map(usual, (result.shape[0], *result.shape[2:]))), weight.shape[2], inputs, result.shape[1]
    )


def _convolve(
    b: Builder, out: View, x: View, weight: View, bias: View | None, geometry: Geometry, back: bool, epilogue: Any
) -> Any:
    """The convolution; or if `back`, its transpose."""
    finishing = epilogue and epilogue.arranged(lambda view: direct.as_matrices(view, 1))
    if epilogue is not None and (finishing is None or is_half(out.dtype)):
        return NotImplemented
    if is_half(out.dtype):
        with accumulating_into(b, out, channels_last_order(len(out.shape))) as wide:
            return _convolve(b, wide, _widened(b, x), _widened(b, weight), _widened(b, bias), geometry, back, None)
    bias = bias and in_order(b, bias, (0,)).restrided(bias.shape, (Fixed(1),))
    if stencil := _stencil(b, weight, geometry, back):
        return depthwise.convolve(
            b, _pixels(b, out), _pixels(b, x), _taps_first(weight, back), bias, stencil, finishing
        )
    if _is_pointwise(weight, geometry):
        left, right = (
            _as_matrix(b, x),
            flipped(weight.restrided((1, *weight.shape[:2]), (0, *weight.strides[:2])), not back),
        )
        is_skinny = skinny.suits(left.shape[1], right)
        if (is_skinny or usual(left.shape[1]) >= _MANY_PIXELS) and not (finishing and finishing.sums):
            # In the direct kernel's blocks, so that the two round alike.
            return matmul.multiply(b, _as_matrix(b, out), left, right, bias, finishing, contraction.DEPTH)
        if is_skinny:
            return NotImplemented

    def lower(b: Builder, plan: Any, out: View, x: View, weight: View, bias: Any = None, finishing: Any = None) -> Any:
        if plan is None:
            finishing = finishing and epilogue.arranged(lambda view: direct.as_matrices(view, geometry.groups))
            if back:
                return direct.convolve_back(b, out, x, weight, geometry, finishing)
            return direct.convolve(b, out, x, weight, bias, geometry, finishing)
        padding = [weight.shape[2] - 1 - margin if back else margin for margin in geometry.padding]
        filters = weight.permuted((0, 2, 3, 1) if back else (1, 2, 3, 0))
        return winograd.convolve(b, _pixels(b, out), _pixels(b, x), filters, bias, padding, back, finishing, plan)

    problem, steady = _problem(b, out, weight, geometry, x.shape[1]), b.deriving(weight) is not b
    options = forward_options(problem, b.threads, steady, bool(epilogue and epilogue.sums)) if problem else [None]
    return lower(b, choose(b, options, lower, out, x, weight), out, x, weight, bias, finishing)


@convolution.tuned("cpu")
def _(
    b: Builder, out: View, x: View, weight: View, bias: Any, *, geometry: Geometry, epilogue: Epilogue | None = None
) -> Any:
    return _convolve(b, out, x, weight, bias, geometry, False, epilogue) if out.numel else None


@convolution_input_gradient.tuned("cpu")
def _(
    b: Builder,
    out: View,
    grad: View,
    weight: View,
    *,
    geometry: Geometry,
    shape: Shape,
    epilogue: Epilogue | None = None,
) -> Any:
    if grad.numel and out.numel:
        return _convolve(b, out, grad, weight, None, geometry, True, epilogue)
    return NotImplemented if epilogue else fill(b, out)


@convolution_weight_gradient.tuned("cpu")
def _(b: Builder, out: View, x: View, incoming: View, *, geometry: Geometry, like: Layout) -> None:
    if not incoming.numel:
        return fill(b, out)
    with accumulating_into(b, out) as wide:
        return _correlate(b, wide, _widened(b, x), _widened(b, incoming), geometry)


def _correlate(b: Builder, out: View, x: View, incoming: View, geometry: Geometry) -> None:
    if stencil := _stencil(b, out, geometry):
        return depthwise.correlate(b, _taps_first(out), _pixels(b, x), _pixels(b, incoming), stencil)
    if _is_pointwise(out, geometry) and out.numel >= _UNSPLIT_WEIGHTS and out.strides[1] == 1:
        goal = out.restrided((1, *out.shape[:2]), (0, *out.strides[:2]))
        return matmul.multiply(b, goal, flipped(_as_matrix(b, incoming), True), _as_matrix(b, x), None, None)

    def lower(b: Builder, plan: Any, out: View, x: View, incoming: View) -> None:
        if plan is None:
            return direct.correlate(b, out, x, incoming, geometry)
        filters = out.permuted((0, 2, 3, 1))
        return winograd_gradient.correlate(b, filters, _pixels(b, x), _pixels(b, incoming), geometry.padding, plan)

    problem = _problem(b, incoming, out, geometry, x.shape[1])
    options = gradient_options(problem, b.threads) if problem else [None]
    return lower(b, choose(b, options, lower, out, x, incoming), out, x, incoming)


for _op in (convolution, convolution_input_gradient):
    _op.takes_epilogue = _op.takes_sums = _op.packs = True
