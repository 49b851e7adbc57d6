"""Convolutions by cuDNN. Images and weights are channels-last, which is what its tensor-core engines take."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from ..._base import settings
from ..._base.dtypes import arithmetic_type, float64
from ..._base.layout import Layout, channels_last_order, packed_strides
from ..._base.sizes import Shape
from ..._kernel.kernel import View
from ..._loops.copying import copy, in_order
from ..._ops.convolution import Geometry, convolution, convolution_input_gradient, convolution_weight_gradient
from ..._ops.normalization import along_channels
from ..._runtime.gpu.cudnn import TYPES, Descriptor
from ..._runtime.gpu.program import GpuBuilder
from .planning import plan_for, run, tensors
from .products import add_bias

# Each operation, what its attributes start with, and its tensors with the output first.
_FORWARD = ("FORWARD", "FORWARD", ("y", "x", "w"))
_TO_INPUT = ("BACKWARD_DATA", "BWD_DATA", ("dx", "dy", "w"))
_TO_WEIGHT = ("BACKWARD_FILTER", "BWD_FILTER", ("dw", "x", "dy"))


def _described(view: View) -> View:
    """Packed channels-last, with at least the two spatial dimensions that cuDNN asks for."""
    shape = (*view.shape, 1) if len(view.shape) == 3 else view.shape
    return view.restrided(shape, packed_strides(shape, channels_last_order(len(shape))))


def _convolve(b: GpuBuilder, kind: tuple[str, str, Sequence[str]], views: Sequence[View], geometry: Geometry) -> Any:
    (name, prefix, roles), (out, *inputs), dtype = kind, views, views[0].dtype
    if not (settings.algorithms.cudnn and dtype in TYPES and geometry.stride and all(view.numel for view in views)):
        return NotImplemented
    extra = len(geometry.stride) == 1
    stride, padding, dilation = (sizes + (unit,) * extra for sizes, unit in zip(geometry[:3], (1, 0, 1)))
    shape = Descriptor(  # it tells the groups from the channels
        "CONVOLUTION",
        comp_type=TYPES[arithmetic_type(dtype)],
        conv_mode="CROSS_CORRELATION",
        spatial_dims=len(stride),
        filter_strides=stride,
        pre_paddings=padding,
        post_paddings=padding,
        dilations=dilation,
    )
    number: Any = ctypes.c_double if dtype is float64 else float
    operation = Descriptor(
        f"OPERATION_CONVOLUTION_{name}",
        f"OPERATION_CONVOLUTION_{prefix}",
        conv_desc=shape,
        **tensors([*map(_described, views)], roles),
        alpha=number(1),
        beta=number(0),
    )
    if (plan := plan_for(b, operation, dtype)) is None:
        return NotImplemented
    order = channels_last_order(len(out.shape))
    result = b.temporary(dtype, out.shape, order)
    is_direct = all(size == 1 or x == y for size, x, y in zip(out.shape, out.strides, result.strides))
    run(b, plan, [out if is_direct else result, *(in_order(b, view, order) for view in inputs)], written=1)
    return None if is_direct else copy(b, result, out)


@convolution.tuned("cuda")
def _(b: GpuBuilder, out: View, x: View, weight: View, bias: View | None, *, geometry: Geometry) -> Any:
    if _convolve(b, _FORWARD, (out, x, weight), geometry) is NotImplemented:
        return NotImplemented
    return add_bias(b, out, bias and bias.restrided(*along_channels(bias.shape, bias.strides[0], len(out.shape))))


@convolution_input_gradient.tuned("cuda")
def _(b: GpuBuilder, out: View, incoming: View, weight: View, *, geometry: Geometry, shape: Shape) -> Any:
    return _convolve(b, _TO_INPUT, (out, incoming, weight), geometry)


@convolution_weight_gradient.tuned("cuda")
def _(b: GpuBuilder, out: View, x: View, incoming: View, *, geometry: Geometry, like: Layout) -> Any:
    return _convolve(b, _TO_WEIGHT, (out, x, incoming), geometry)
