"""Norms taken apart into sums and elementwise nodes, which can then fuse with their neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._base.dtypes import arithmetic_type, float32, float64
from ..._base.layout import Layout
from ..._core.primitive import Primitive
from ..._ops import normalization as norm
from ..._ops.moments import moments
from ..graph import Graph, Node, Use, Value, whole


def _is_by_channel(x: Layout, statistic: Layout) -> bool:
    """As a batch norm's statistics are."""
    if len(x.shape) < 2 or x.dtype is not float32 or not x.numel:
        return False
    return statistic.shape == (1, x.shape[1], *[1] * (len(x.shape) - 2))


def _is_by_row(node: Node) -> bool:
    x, *affine = (use and use.layout for use in node.inputs[:3])
    return norm.is_by_row(x, node.outputs[1].layout, *affine)


def _along_channels(use: Use, rank: int) -> Use:
    return use._replace(layout=use.layout.viewed(*norm.along_channels(use.layout.shape, use.layout.strides[0], rank)))


def _parts(node: Node) -> Iterator[Node]:
    def part(primitive: Primitive, inputs: list[Any], outputs: list[Value], **params: Any) -> Node:
        uses = [whole(x) if type(x) is Value else x for x in inputs]
        return Node(primitive, tuple(params.items()), uses, outputs, node.origin)

    def sums_of(statistic: Layout, *inputs: Any) -> Node:
        dims = (0, *range(2, len(statistic.shape)))
        return part(moments, list(inputs), [Value(statistic.packed(dtype=float64)) for _ in range(2)], dims=dims)

    if node.primitive is norm._evaluate_norm:
        x, *by_channel, eps = node.inputs
        mean, variance, weight, bias = (_along_channels(use, len(x.layout.shape)) for use in by_channel)
        scale = Value(variance.layout.packed(dtype=arithmetic_type(x.layout.dtype)))
        yield part(norm._inverse_deviation, [variance, eps], [scale])
        yield part(norm._standardize, [x, mean, scale, weight, bias], node.outputs)
    elif node.primitive is norm._normalize and not _is_by_row(node):
        (x, weight, bias, eps), (out, *statistics) = node.inputs, node.outputs
        if _is_by_channel(x.layout, like := statistics[0].layout):
            yield (sums := sums_of(like, x, None, None))
            yield part(
                norm._statistics_of_moments, [*sums.outputs, eps], statistics, count=x.layout.numel // like.numel
            )
        else:
            yield part(norm._statistics, [x, eps], statistics, **dict(node.params))
        yield part(norm._standardize, [x, statistics[0], statistics[2], weight, bias], [out])
    elif (
        node.primitive is norm._normalize_gradient
        and _is_by_channel(node.inputs[1].layout, like := node.inputs[2].layout)
        and node.outputs[1].layout.shape == like.shape
    ):
        (incoming, x, mean, scale, weight), (to_input, *to_affine) = node.inputs, node.outputs
        shares, count = [Value(like.packed()) for _ in range(2)], x.layout.numel // like.numel
        yield (sums := sums_of(like, incoming, x, mean))
        yield part(norm._gradients_of_moments, [*sums.outputs, scale, weight], [*to_affine, *shares], count=count)
        yield part(norm._norm_input_gradient, [*node.inputs, *shares], [to_input])
    else:
        yield node


def split_norms(graph: Graph) -> None:
    """A norm along rows stays whole, since its kernel already reads each row only once."""
    graph.steps = [part for node in graph.steps for part in _parts(node)]
