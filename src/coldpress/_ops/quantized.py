"""Inference in 8-bit integers: unsigned inputs times signed weights, added up exactly, and scaled back to floats."""

from __future__ import annotations

from .._base.dtypes import float32, int8, int32, uint8
from .._base.layout import Layout
from .._core.dispatch import apply, call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .convolution import Geometry, convolution
from .elementwise import elementwise
from .fused import may_fuse
from .products import linear


@elementwise(lambda op, inputs: (float32, uint8))
def _to_levels(x: Value, levels_per_unit: Value, zero: Value) -> Value:
    level = kl.rint(kl.fma(x, levels_per_unit, zero))
    level = kl.where(level > 0, level, 0)
    return kl.where(level < 255, level, 255).to(int32)


@primitive(channels_last=True)
def integer_convolution(
    x: Layout, weight: Layout, zero: Layout, scale: Layout, bias: Layout, *, geometry: Geometry
) -> Layout:
    """`convolution(x - zero, weight) * scale + bias`. With no spatial dimensions it is a linear layer."""
    if (x.dtype, weight.dtype) != (uint8, int8):
        raise RuntimeError(f"a quantized layer's weight must stay int8, but it is {weight.dtype}")
    return convolution.rule(
        *(item.packed(dtype=float32, order=item.order) for item in (x, weight)), None, geometry=geometry
    )


def quantized_layer(
    geometry: Geometry, x: Tensor, weight: Tensor, levels_per_unit: Tensor, zero: Tensor, scale: Tensor, bias: Tensor
) -> Tensor:
    """For (N, C, *). The result has no gradient."""
    if may_fuse(x) and x.is_cpu:
        levels = apply(_to_levels, (x, levels_per_unit, zero))
        return call(integer_convolution, levels, weight, zero, scale, bias, geometry=geometry)
    centred = (x.detach().float() * levels_per_unit + zero).round().clamp(0, 255) - zero
    scaled = weight.float() * scale.view(-1, *[1] * (weight.ndim - 1))
    return call(convolution, centred, scaled, bias, geometry=geometry) if x.ndim > 2 else linear(centred, scaled, bias)
