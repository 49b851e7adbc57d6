"""Work that need not be done."""

from __future__ import annotations

from typing import Any

from ..._kernel.kernel import Scalar
from ..graph import Graph, Node, Value

_NEARBY = 8  # steps
_SMALL_BYTES = 64 << 10


def drop_dead_code(graph: Graph) -> None:
    """An op that can fail on its data stays, so that it fails as it would eagerly."""
    needed, kept = set(graph.outputs.values()), []
    for node in reversed(graph.steps):
        if node.primitive.checked or not needed.isdisjoint(node.outputs):
            needed.update(use.value for use in node.uses())
            kept.append(node)
    graph.steps = kept[::-1]


def share_common_subexpressions(graph: Graph) -> None:
    """A node that repeats an earlier one is replaced by it. Numbers that are equal now are assumed to stay so.

    It never keeps a large value for much longer than before, so it does not undo a checkpoint.
    """
    last_use, results = graph.last_uses(), set(graph.outputs.values())
    seen: dict[tuple[Any, ...], tuple[Node, int]] = {}
    same: dict[Value, Value] = {}
    kept = []
    for number, node in enumerate(graph.steps):
        if same:
            node.replace_values(same)
        inputs = [(x.kind, repr(graph.numbers.get(x.slot, x))) if type(x) is Scalar else x for x in node.inputs]
        key = (node.primitive, node.params, *inputs, node.base, node.region, *[value.layout for value in node.outputs])
        earlier, place = seen.get(key, (node, number))
        at_hand = all(
            value.layout.span_bytes <= _SMALL_BYTES or last_use.get(value, place) + _NEARBY >= number
            for value in earlier.outputs
        )
        if earlier is node or not at_hand or not results.isdisjoint(node.outputs):
            seen[key] = node, number
            kept.append(node)
            continue
        graph.equal_slots += [(a.slot, b.slot) for a, b in zip(earlier.inputs, node.inputs) if type(a) is Scalar]
        for old, new in zip(node.outputs, earlier.outputs):
            same[old], last_use[new] = new, max(last_use.get(old, 0), last_use.get(new, 0))
    graph.steps = kept
