"""The least arithmetic and memory traffic that an op or a fused kernel needs. Tuned kernels may do more."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base.layout import Layout
from .._compiler.graph import Group, Node, Use
from .._core.primitive import Params, Primitive
from .._ops.convolution import convolution, convolution_input_gradient, convolution_weight_gradient
from .._ops.products import flipped, product
from .._ops.quantized import integer_convolution
from .._ops.recurrence import time_loop, time_loop_gradient
from .._ops.tiled_attention import attention, attention_gradient
from .wording import joined

_LOOK_UP = ("take", "nll")  # they touch only the elements that an index names


class Cost(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]  # of the tensors that it reads
    flops: int
    bytes: int


def _touched(primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Layout]) -> list[Layout]:
    partly_read = primitive.updates or primitive.name in _LOOK_UP
    read = [item for item in inputs[partly_read:] if item is not None]
    return read if primitive.updates else [*read, *outputs]


def _flops(primitive: Primitive, params: Params, inputs: Sequence[Any], outputs: Sequence[Layout]) -> int:
    """A multiply-add counts as two."""
    if primitive is product:
        return 2 * outputs[0].numel * flipped(inputs[0], dict(params)["flips"][0]).shape[-1]
    if primitive in (attention, attention_gradient):
        q, k, v = inputs[:3] if primitive is attention else inputs[3:6]
        depths = q.shape[3] + v.shape[3] if primitive is attention else 3 * q.shape[3] + 2 * v.shape[3]
        return 2 * math.prod(q.shape[:3]) * k.shape[2] * depths
    if primitive in (time_loop, time_loop_gradient):
        return 2 * outputs[0].shape[0] * inputs[2 if primitive is time_loop else 3].numel
    if primitive in (convolution, integer_convolution):
        image, weight = outputs[0], inputs[1]
    elif primitive is convolution_input_gradient:
        image, weight = inputs
    elif primitive is convolution_weight_gradient:
        image, weight = inputs[1], outputs[0]
    else:
        return max((layout.numel for layout in _touched(primitive, inputs, outputs)), default=0)
    return 2 * image.numel * math.prod(weight.shape[1:])


def _bytes(layouts: Sequence[Layout]) -> int:
    return sum(min(layout.numel * layout.dtype.itemsize, layout.span_bytes) for layout in layouts)


def cost_of_op(primitive: Primitive, params: Params, inputs: Sequence[Any], outputs: Sequence[Layout]) -> Cost:
    """An input is a layout, or None for anything but a tensor."""
    shapes = tuple([tuple(item.shape) for item in inputs if item is not None])
    traffic = _bytes(_touched(primitive, inputs, outputs))
    return Cost(primitive.name, shapes, _flops(primitive, params, inputs, outputs), traffic)


def cost_of_step(step: Node | Group) -> Cost:
    costs = [
        cost_of_op(
            node.primitive,
            node.params,
            [item.layout if type(item) is Use else None for item in node.inputs],
            [node.region[0] if node.region else value.layout for value in node.outputs],
        )
        for node in step.members
    ]
    if isinstance(step, Node) or len(costs) == 1:
        return costs[0]
    read = [use.layout for use in dict.fromkeys(step.uses())]
    return Cost(
        "attention" if step.kind == "attention" else joined(cost.name for cost in costs),
        tuple([tuple(layout.shape) for layout in read]),
        sum(cost.flops for cost in costs),
        _bytes([*read, *(value.layout for value in step.outputs)]),
    )
