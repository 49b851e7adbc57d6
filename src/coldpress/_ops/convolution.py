"""Convolution in one to three dimensions. It and its two gradients are primitives that differentiate each other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import Shape, integer, per_dimension
from .._core.dispatch import apply, call
from .._core.primitive import Params, Primitive, primitive
from .._core.tensor import Tensor
from .expose import named, on_tensor, optional_tensor, require_same_dtype, require_tensor
from .images import batched, image_layout
from .padding import pad

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


class Geometry(NamedTuple):
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int

    def reach(self, kernel: Sequence[int]) -> list[int]:
        return [dilation * (size - 1) + 1 for size, dilation in zip(kernel, self.dilation)]


def _check(op: str, x: Layout, weight: Layout, bias: Layout | None, groups: int, inputs: int, outputs: int) -> None:
    require_same_dtype(op, input=x, weight=weight, bias=bias)
    if x.dtype is dtypes.bool_:
        raise NotImplementedError(f"{op} is not supported for bool tensors")
    if weight.shape[0] % groups != 0 or weight.numel == 0:
        raise RuntimeError(f"{op}: weight {tuple(weight.shape)} is empty, or does not divide into {groups} groups")
    if x.shape[1] != inputs:
        raise RuntimeError(
            f"{op}: input {tuple(x.shape)} has {x.shape[1]} channels, but weight {tuple(weight.shape)} "
            f"with groups={groups} expects {inputs}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"{op}: the bias must have shape ({outputs},), not {tuple(bias.shape)}")


@primitive(channels_last=True)
def convolution(x: Layout, weight: Layout, bias: Layout | None, *, geometry: Geometry) -> Layout:
    op = f"conv{len(geometry.stride)}d"
    _check(op, x, weight, bias, geometry.groups, weight.shape[1] * geometry.groups, weight.shape[0])
    padded, reach = [n + 2 * p for n, p in zip(x.shape[2:], geometry.padding)], geometry.reach(weight.shape[2:])
    if any(size < needed for size, needed in zip(padded, reach)):
        raise RuntimeError(f"{op}: the kernel spans {tuple(reach)}, more than the padded input's {tuple(padded)}")
    sizes = [(size - needed) // stride + 1 for size, needed, stride in zip(padded, reach, geometry.stride)]
    return image_layout((x.shape[0], weight.shape[0], *sizes), x, weight)


@primitive(channels_last=True)
def convolution_input_gradient(incoming: Layout, weight: Layout, *, geometry: Geometry, shape: Shape) -> Layout:
    return image_layout(shape, incoming, weight)


@primitive()
def convolution_weight_gradient(x: Layout, incoming: Layout, *, geometry: Geometry, like: Layout) -> Layout:
    return like if like.dense else like.packed()


def _to_input(incoming: Tensor, weight: Tensor, geometry: Geometry, like: Layout) -> Tensor:
    return call(convolution_input_gradient, incoming, weight, geometry=geometry, shape=like.shape)


def _to_weight(x: Tensor, incoming: Tensor, geometry: Geometry, like: Layout) -> Tensor:
    return call(convolution_weight_gradient, x, incoming, geometry=geometry, like=like)


convolution.gradients(
    x=lambda grad, weight, geometry, layouts: _to_input(grad, weight, geometry, layouts[0]),
    weight=lambda grad, x, geometry, layouts: _to_weight(x, grad, geometry, layouts[1]),
    bias=lambda grad: grad.sum((0, *range(2, grad.ndim))),
)
convolution_input_gradient.gradients(
    incoming=lambda grad, weight, geometry: call(convolution, grad, weight, None, geometry=geometry),
    weight=lambda grad, incoming, geometry, layouts: _to_weight(grad, incoming, geometry, layouts[1]),
)
convolution_weight_gradient.gradients(
    x=lambda grad, incoming, geometry, layouts: _to_input(incoming, grad, geometry, layouts[0]),
    incoming=lambda grad, x, geometry: call(convolution, x, grad, None, geometry=geometry),
)


def _of_any_dtype(op: Primitive, x: Tensor, weight: Tensor, *rest: Any, **constants: Any) -> Tensor:
    """The kernels are for real numbers, so a complex product is made of four of theirs."""
    if not x._layout.dtype.is_complex:
        return call(op, x, weight, *rest, **constants)
    require_same_dtype("convolution", input=x, weight=weight, bias=rest[0] if rest else None)

    def product(left: Tensor, right: Tensor) -> Tensor:
        return call(op, left, right, *[None] * len(rest), **constants)

    real = product(x.real, weight.real) - product(x.imag, weight.imag)
    result = real + 1j * (product(x.real, weight.imag) + product(x.imag, weight.real))
    return result + rest[0].view(-1, *[1] * (x.ndim - 2)) if rest and rest[0] is not None else result


def _geometry(op: str, rank: int, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> Geometry:
    if require_tensor(op, "weight", weight).ndim != rank + 2:
        raise RuntimeError(f"{op}: the weight must have {rank + 2} dimensions, not shape {tuple(weight.shape)}")
    return _checked_geometry(op, rank, stride, padding, dilation, groups)


@functools.lru_cache(maxsize=256, typed=True)
def _usual_params(*arguments: Any) -> Params:
    return (("geometry", _checked_geometry(*arguments)),)


def _checked_geometry(op: str, rank: int, stride: Any, padding: Any, dilation: Any, groups: int) -> Geometry:
    if integer(op, "groups", groups) < 1:
        raise RuntimeError(f"{op}: groups must be positive, not {groups}")
    return Geometry(
        per_dimension(op, "stride", stride, rank, 1),
        per_dimension(op, "padding", padding, rank),
        per_dimension(op, "dilation", dilation, rank, 1),
        int(groups),
    )


def _convolution_function(rank: int) -> Any:
    op = f"conv{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """Cross-correlate (N, C, *spatial) with a weight of (out_channels, C / groups, *kernel).

        `padding` is a number, one for each dimension, "valid" or "same".
        """
        if type(stride) is type(padding) is type(dilation) is tuple and len(input._layout.shape) == rank + 2:
            params = _usual_params(op, rank, stride, padding, dilation, groups)  # as the layers give them
            if (
                isinstance(weight, Tensor)
                and len(weight._layout.shape) == rank + 2
                and not input._layout.dtype.is_complex
            ):
                return apply(convolution, (input, weight, optional_tensor(op, "bias", bias)), params)
        x = batched(op, input, rank)
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise RuntimeError(f"{op}: padding must be sizes, 'same' or 'valid', not {padding!r}")
        geometry = _geometry(op, rank, weight, stride, 0 if padding in ("same", "valid") else padding, dilation, groups)
        if padding == "same":
            if max(geometry.stride) > 1:
                raise RuntimeError(f"{op}: padding='same' needs a stride of 1, not {stride}")
            totals = [reach - 1 for reach in geometry.reach(weight.shape[2:])]
            geometry = geometry._replace(padding=tuple(total // 2 for total in totals))
            if any(total % 2 for total in totals):
                x = pad(x, [amount for total in reversed(totals) for amount in (0, total % 2)])
        result = _of_any_dtype(convolution, x, weight, optional_tensor(op, "bias", bias), geometry=geometry)
        return result if input.ndim == rank + 2 else result.squeeze(0)

    return on_tensor(named(function, op))


def _transposed_function(rank: int) -> Any:
    op = f"conv_transpose{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        """The transpose of a convolution, for a weight of (C, out_channels / groups, *kernel)."""
        x, geometry = batched(op, input, rank), _geometry(op, rank, weight, stride, padding, dilation, groups)
        extra, channels = per_dimension(op, "output_padding", output_padding, rank), weight.shape[1] * groups
        bias = optional_tensor(op, "bias", bias)
        _check(op, x._layout, weight._layout, None if bias is None else bias._layout, groups, weight.shape[0], channels)
        if any(e >= max(s, d) for e, s, d in zip(extra, geometry.stride, geometry.dilation)):
            raise RuntimeError(f"{op}: output_padding {extra} must be smaller than the stride or the dilation")
        terms = zip(x.shape[2:], geometry.stride, geometry.padding, geometry.reach(weight.shape[2:]), extra)
        sizes = [(size - 1) * s - 2 * p + reach + e for size, s, p, reach, e in terms]
        if min(sizes) < 1:
            raise RuntimeError(f"{op}: input {tuple(x.shape)} would give an output of size {tuple(sizes)}")
        if any(e >= s for e, s in zip(extra, geometry.stride)):  # a convolution of the result would be this much larger
            x = pad(x, [n for e, s in reversed(list(zip(extra, geometry.stride))) for n in (0, e // s)])
        result = _of_any_dtype(
            convolution_input_gradient, x, weight, geometry=geometry, shape=(x.shape[0], channels, *sizes)
        )
        result = result if bias is None else result + bias.view(-1, *[1] * rank)
        return result if input.ndim == rank + 2 else result.squeeze(0)

    return on_tensor(named(function, op))


conv1d, conv2d, conv3d = map(_convolution_function, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_function, (1, 2, 3))
