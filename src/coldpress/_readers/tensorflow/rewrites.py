"""Putting back together the layers that TensorFlow saves in pieces. What is left unused is dropped when linking."""

from __future__ import annotations

import collections
from dataclasses import replace

from ..graph import Array, Graph, Node, subgraphs
from ..table import Operators

_CONVOLUTIONS = {"Conv2D": 2, "Conv3D": 2, "DepthwiseConv2dNative": 2, "Conv2DBackpropInput": 3}  # and their inputs


def _with_bias(node: Node, makers: dict[str, Node], uses: collections.Counter[str]) -> Node | None:
    maker = makers.get(node.inputs[0]) if node.operator == "BiasAdd" else None
    if maker is None or _CONVOLUTIONS.get(maker.operator) != len(maker.inputs) or uses[node.inputs[0]] > 1:
        return None
    layouts = {each.attributes.get("data_format", "NHWC")[1] == "C" for each in (node, maker)}
    joined = replace(maker, inputs=[*maker.inputs, node.inputs[1]], outputs=node.outputs, name=node.name)
    return joined if len(layouts) == 1 else None


def _batch_norm(node: Node, makers: dict[str, Node], weights: dict[str, Array]) -> Node | None:
    """`x * factor + (shift - mean * factor)`, where `factor = rsqrt(variance + epsilon) * scale`."""

    def operands(name: str, count: int, *operators: str) -> list[str]:
        maker = makers.get(name)
        return (
            list(maker.inputs) if maker and maker.operator in operators and len(maker.inputs) == count else [""] * count
        )

    scaled, offset = operands(node.outputs[0], 2, "Add", "AddV2")
    x, factor = operands(scaled, 2, "Mul")
    shift, moved = operands(offset, 2, "Sub")
    mean, same_factor = operands(moved or offset, 2, "Mul")
    mean = mean if shift else operands(mean, 1, "Neg")[0]
    root, scale = operands(factor, 2, "Mul")
    variance, epsilon = operands(operands(root or factor, 1, "Rsqrt")[0], 2, "Add", "AddV2")
    parts = [weights.get(name) for name in (mean, variance, *filter(None, (scale, shift)))]
    shapes = {None if part is None or part.ndim != 1 else part.shape for part in parts}
    if factor != same_factor or None in shapes or shapes == {(1,)} or len(shapes) > 1 or epsilon not in weights:
        return None
    if weights[epsilon].size != 1:
        return None
    settings = {"epsilon": float(weights[epsilon].item()), "is_training": False}
    return Node("FusedBatchNormV3", [x, scale, shift, mean, variance], node.outputs, settings, node.name)


def rejoin_layers(graph: Graph, weights: dict[str, Array]) -> None:
    makers = {node.outputs[0]: node for node in graph.nodes if node.operator != "IdentityN"}
    uses = collections.Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    for position, node in enumerate(graph.nodes):
        if node.operator in ("BiasAdd", "Add", "AddV2"):
            graph.nodes[position] = _with_bias(node, makers, uses) or _batch_norm(node, makers, weights) or node
        for inner in (each for value in node.attributes.values() for each in subgraphs(value)):
            rejoin_layers(inner, weights)


def keep_sizes_on_host(graph: Graph, operators: Operators, seen: set[Graph] | None = None) -> None:
    """Mark the nodes that could make a tensor of any size, but whose results only go into shapes and axes."""
    wanted: set[str] = set()
    seen = set() if seen is None else seen
    seen.add(graph)
    for node in reversed(graph.nodes):
        for inner in (each for value in node.attributes.values() for each in subgraphs(value) if each not in seen):
            keep_sizes_on_host(inner, operators, seen)
        if (operator := operators.entries.get(node.operator)) is None:
            continue
        is_wanted = not wanted.isdisjoint(node.outputs) and node.operator not in ("Shape", "ShapeN", "Size", "Rank")
        if is_wanted and "on_host" in operator.keywords:
            node.attributes["on_host"] = True
        for position, name in enumerate(node.inputs):
            kind = operator.kind(position)
            if kind in ("Ints", "Array") or (is_wanted and (operator.host or kind == "Value")):
                wanted.add(name)
