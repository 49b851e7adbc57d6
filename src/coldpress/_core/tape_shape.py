"""A tape's shape, by which a record recognises a backward pass that it has seen, and skips walking it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from .tape import Edge, Node
from .tensor import Tensor

_by_age = operator.attrgetter("sequence")


class TapeShape(NamedTuple):
    key: tuple[Any, ...]  # with the saved values, it decides every op of the backward pass
    nodes: list[Node]
    leaves: list[Tensor]


def shape_of(root: Edge) -> TapeShape | None:
    """None if walking the tape would call the user's Python, or if it has a node that cannot describe itself."""
    nodes, found = [root[0]], {root[0]}
    for node in nodes:
        if node.hooks or node.extras or node.signature is None:
            return None
        for edge in node.edges:
            if type(edge) is tuple and edge[0] not in found:
                found.add(edge[0])
                nodes.append(edge[0])
    nodes.sort(key=_by_age)
    numbers = {node: number for number, node in enumerate(nodes)}
    leaf_numbers: dict[int, int] = {}
    leaves: list[Tensor] = []
    key: list[Any] = [root[1]]
    for node in nodes:
        key += (node.signature, node.outputs)
        for edge in node.edges:
            if edge is None:
                key.append(None)
            elif type(edge) is tuple:
                key += (numbers[edge[0]], edge[1])
            else:
                if id(edge) not in leaf_numbers:
                    leaf_numbers[id(edge)] = len(leaves)
                    leaves.append(edge)
                key += (edge._layout, leaf_numbers[id(edge)])
    return TapeShape(tuple(key), nodes, leaves)
