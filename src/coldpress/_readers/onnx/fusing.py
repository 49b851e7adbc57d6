"""Recognising layers that exporters take apart, so that each runs as one of our ops.

Only a pattern's last node is replaced. The others are pruned later if nothing needs them, so `outputs=` can name them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..graph import Graph, Node

# A pattern is a variable's name, a number that a constant must equal, or an operator followed by its inputs' patterns.
# A list gives alternatives. Variables are bound to names, and an operator written "Op:name" binds its node.
Pattern = Any
Found = dict[str, Any]

_CENTRED = ("Sub", "x", ("ReduceMean:mean", "x"))
_SQUARED = [("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED)]
_NORMALISED = ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean:variance", _SQUARED), "eps")))
_LAYER_NORM = [("Add", ("Mul", _NORMALISED, "scale"), "shift"), _NORMALISED]
_CUBIC = ("Add", "x", ("Mul", [("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x"))], 0.044715))
_GATE = [
    ("Add", ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]), 1),
    ("Add", ("Tanh:tanh", ("Mul", _CUBIC, math.sqrt(2 / math.pi))), 1),
]
_GELU = [("Mul", ("Mul", "x", _GATE), 0.5), ("Mul", ("Mul", "x", 0.5), _GATE), ("Mul", "x", ("Mul", _GATE, 0.5))]
_PRODUCT = ("MatMul", "query", "keys")
_SCORES = [("Div", _PRODUCT, "divisor"), ("Mul", _PRODUCT, "factor"), _PRODUCT]
_ATTENTION = ("MatMul", ("Softmax:softmax", [("Add", _SCORES, "mask"), *_SCORES]), "value")
_SHIFTED = ("Sub", "x", ("ReduceMax:peak", "x"))
_LOG_SOFTMAX = ("Sub", _SHIFTED, ("Log", ("ReduceSum:total", ("Exp", _SHIFTED))))
_LINEAR = ("Add", ("MatMul", "x", "weight"), "bias")
_SIZE = ("Unsqueeze:unsqueeze", ("Gather:gather", ("Shape:shape", "x"), "axis"))
Fused = tuple[str, list[str], dict[str, Any]]


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.weights = graph.weights
        self.writers = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1}

    def number(self, name: str) -> float | None:
        array = self.weights.get(name)
        return float(array) if array is not None and array.ndim == 0 and array.dtype.kind in "fi" else None

    def is_weight(self, name: str, rank: int) -> bool:
        return name in self.weights and self.weights[name].ndim == rank and self.weights[name].dtype.kind == "f"

    def matches(self, pattern: Pattern, name: str, found: Found) -> Iterator[Found]:
        if isinstance(pattern, list):
            for each in pattern:
                yield from self.matches(each, name, found)
        elif isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield {**found, pattern: name}
        elif not isinstance(pattern, tuple):
            if math.isclose(self.number(name) or 0, pattern, rel_tol=1e-5):
                yield found
        elif node := self.writers.get(name):
            operator, _, label = pattern[0].partition(":")
            inputs = node.inputs[:1] if operator.startswith(("Reduce", "Unsqueeze")) else node.inputs
            if node.operator == operator and len(inputs) == len(pattern) - 1 and found.get(label, node) is node:
                found = {**found, label: node} if label else found
                for order in (inputs, inputs[::-1]) if operator in ("Add", "Mul") else (inputs,):
                    for partly in self.matches(pattern[1], order[0], found):
                        yield from self.matches(pattern[2], order[1], partly) if order[1:] else (partly,)

    def _axis(self, node: Node) -> int | None:
        """The one axis that a reduction takes and keeps."""
        given = self.weights.get(node.inputs[-1]) if len(node.inputs) > 1 else None
        axes = node.attributes.get("axes") if given is None else given.reshape(-1).tolist()
        return axes[0] if axes and len(axes) == 1 and node.attributes.get("keepdims", 1) else None

    def layer_norm(self, found: Found) -> Fused | None:
        affine, eps = [found[name] for name in ("scale", "shift") if name in found], self.number(found["eps"])
        rows = self._axis(found["mean"]) == self._axis(found["variance"]) == -1
        if rows and eps is not None and all(self.is_weight(name, 1) for name in affine):
            return "LayerNormalization", [found["x"], *affine], {"epsilon": eps}
        return None

    def log_softmax(self, found: Found) -> Fused | None:
        if (axis := self._axis(found["peak"])) is None or axis != self._axis(found["total"]):
            return None
        return "LogSoftmax", [found["x"]], {"axis": axis, "opset": 13}

    def gelu(self, found: Found) -> Fused:
        return "Gelu", [found["x"]], {"approximate": "tanh" if "tanh" in found else "none"}

    def attention(self, found: Found) -> Fused | None:
        divisor, factor = (self.number(found[name]) if name in found else 1 for name in ("divisor", "factor"))
        if not divisor or not factor or found["softmax"].attributes.keys() - {"axis", "opset"}:
            return None
        inputs = [found[name] for name in ("query", "keys", "value", "mask") if name in found]
        return "coldpress.Attention", inputs, {**found["softmax"].attributes, "scale": factor / divisor}

    def linear(self, found: Found) -> Fused | None:
        weight, bias = found["weight"], found["bias"]
        if (
            self.is_weight(weight, 2)
            and self.is_weight(bias, 1)
            and self.weights[weight].shape[1:] == self.weights[bias].shape
        ):
            return "coldpress.Linear", [found["x"], weight, bias], {}
        return None

    def _size(self, name: str) -> tuple[str, int] | None:
        """The tensor and the axis whose size is the one element of `name`."""
        for found in self.matches(_SIZE, name, {}):
            axis, gather, unsqueeze = self.number(found["axis"]), found["gather"], found["unsqueeze"]
            axes = self.weights.get(unsqueeze.inputs[-1], unsqueeze.attributes.get("axes", ()))
            is_whole = not found["shape"].attributes.keys() - {"opset"}
            if axis is not None and is_whole and not gather.attributes.get("axis") and list(np.ravel(axes)) == [0]:
                return found["x"], int(axis)
        return None

    def shape(self, node: Node) -> Fused | None:
        """Exporters spell `(x.size(0), 12, -1)` as a dozen nodes, which would cost more than a small layer."""
        sources: dict[str, int] = {}
        parts: list[Any] = []
        for name in node.inputs:
            if size := self._size(name):
                parts.append((sources.setdefault(size[0], len(sources)), size[1]))
            elif (array := self.weights.get(name)) is not None and array.shape == (1,) and array.dtype == np.int64:
                parts.append(int(array[0]))
            else:
                return None
        return ("coldpress.Sizes", list(sources), {"parts": parts}) if sources else None


def fuse(graph: Graph) -> None:
    matcher = _Matcher(graph)
    rules: list[tuple[Pattern, Callable[[Found], Fused | None]]] = [
        (_LAYER_NORM, matcher.layer_norm), (_GELU, matcher.gelu), (_ATTENTION, matcher.attention),
        (_LINEAR, matcher.linear), (_LOG_SOFTMAX, matcher.log_softmax),
    ]  # fmt: skip
    for index, node in enumerate(graph.nodes):
        fused = None
        if node.operator in ("Add", "Sub", "Mul", "Div", "MatMul") and len(node.outputs) == 1:
            matched = (
                (rule, found) for pattern, rule in rules for found in matcher.matches(pattern, node.outputs[0], {})
            )
            fused = next(filter(None, (rule(found) for rule, found in matched)), None)
        elif node.operator == "Concat" and node.attributes.get("axis") == 0:
            fused = matcher.shape(node)
        if fused:
            graph.nodes[index] = Node(fused[0], fused[1], node.outputs, fused[2], node.name)
