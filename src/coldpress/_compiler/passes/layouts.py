"""Which order each value lies in."""

from __future__ import annotations

from ..graph import Graph, Node, Use, Value, whole
from ..purify import copy_node


def choose_layouts(graph: Graph) -> None:
    """Hidden orders flow forward as they do eagerly. Any view of a hidden value is taken from one plain copy."""
    plain: dict[Value, Value] = {}
    steps: list[Node] = []

    def in_plain_order(value: Value) -> Value:
        if value.physical is not value.layout and value not in plain:
            plain[value] = Value(value.layout)
            steps.append(copy_node(whole(value), plain[value], origin=node.origin))
        return plain.get(value, value)

    for node in graph.steps:
        for index, item in enumerate(node.inputs):
            if type(item) is Use and (not item.is_whole or (node.primitive.updates and index == 0)):
                node.inputs[index] = item._replace(value=in_plain_order(item.value))
        if node.base is not None:
            node.base = in_plain_order(node.base)
        else:
            hidden = [use.physical for use in node.uses() if use.physical is not use.layout]
            for value, physical in zip(node.outputs, node.primitive.physical([v.layout for v in node.outputs], hidden)):
                if value.slot not in graph.inputs:  # the caller's storage keeps its order
                    value.physical = physical
        steps.append(node)
    graph.steps = steps
