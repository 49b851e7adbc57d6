"""Work on steady values, which is done when they change and not at every call.

A storage or a number is steady if it was the same the last two times, and the record does not write it. That is only
a guess about speed: each run checks them, and does the work again if any has changed.
"""

from __future__ import annotations

from typing import Any

from ..._kernel.kernel import Scalar
from ..._kernel.language import Value as Element
from ..._ops.convolution import convolution
from ..._ops.elementwise import elementwise, only_float
from ..._ops.normalization import _standardize, _standardized
from ..graph import Graph, Node, Use, Value, whole

_MOST_NEW_BYTES = 1 << 20  # that a hoisted node may keep, beyond the size of its inputs


def _steady_values(graph: Graph) -> tuple[set[Value], list[Node]]:
    """The steady inputs and what elementwise nodes make of them; and those nodes."""
    steady, nodes = graph.steady_inputs(), list[Node]()
    if not graph.steady_slots:
        return steady, nodes
    pinned = {node.base for node in graph.steps}.union(graph.outputs.values())
    for node in graph.steps:
        if (
            node.is_fusable
            and pinned.isdisjoint(node.outputs)
            and all(_is_steady(x, steady, graph) for x in node.inputs)
        ):
            held = sum(use.layout.span_bytes for use in node.uses())
            if node.outputs[0].layout.span_bytes <= held + _MOST_NEW_BYTES:
                steady.update(node.outputs)
                nodes.append(node)
    return steady, nodes


def _is_steady(item: Any, steady: set[Value], graph: Graph) -> bool:
    return item is None or (item.slot in graph.steady_slots if type(item) is Scalar else item.value in steady)


def hoist_steady_work(graph: Graph) -> None:
    """Constant folding: elementwise nodes of steady values move out of the steps."""
    steady, graph.hoisted = _steady_values(graph)
    graph.steps = [node for node in graph.steps if node.outputs[0] not in steady]


@elementwise(only_float)
def _folded_weight(weight: Element, scale: Element, gain: Element | None) -> Element:
    return weight * (scale if gain is None else scale * gain)


@elementwise(only_float)
def _folded_bias(
    bias: Element | None, mean: Element, scale: Element, gain: Element | None, shift: Element | None
) -> Element:
    return _standardized(0 if bias is None else bias, mean, scale, gain, shift)  # type: ignore[arg-type]


def _along_first(use: Use | None, rank: int) -> Use | None:
    """One value for each channel, given as (1, C, 1, ...), as (C, 1, ...)."""
    return use and use._replace(
        layout=use.layout.viewed((use.layout.shape[1], *[1] * (rank - 1)), (use.layout.strides[1], *[0] * (rank - 1)))
    )


def fold_batch_norms(graph: Graph) -> None:
    """A norm with steady statistics goes into the steady weights of the convolution before it. Rounding changes."""
    steady, convolutions = _steady_values(graph)[0], {}
    if not steady:
        return
    readers, steps = graph.reader_counts(), []
    for node in graph.steps:
        steps.append(node)
        if node.primitive is convolution and readers[node.outputs[0]] == 1:
            convolutions[whole(node.outputs[0])] = node
        if node.primitive is not _standardize or node.inputs[0] not in convolutions:
            continue
        (x, weight, bias), norm = (conv := convolutions[node.inputs[0]]).inputs, node.inputs[1:]
        rank, dtype = len(weight.layout.shape), weight.layout.dtype
        per_channel = (1, weight.layout.shape[0], *[1] * (rank - 2))
        if not all(item is None or (item.layout.shape, item.layout.dtype) == (per_channel, dtype) for item in norm):
            continue
        if node.outputs[0].layout is conv.outputs[0].layout and all(
            _is_steady(item, steady, graph) for item in (weight, bias, *norm)
        ):
            new_weight, new_bias = Value(weight.layout.packed()), Value(weight.layout.packed(per_channel[1:2]))
            steps[-1:] = [
                Node(
                    _folded_weight,
                    (),
                    [weight, *[_along_first(item, rank) for item in norm[1:3]]],
                    [new_weight],
                    node.origin,
                ),
                Node(_folded_bias, (), [bias, *[_along_first(item, 1) for item in norm]], [new_bias], node.origin),
                Node(convolution, conv.params, [x, whole(new_weight), whole(new_bias)], node.outputs, conv.origin),
            ]
    graph.steps = steps
