"""Paddle 3's programs, in JSON. Values are numbered, and a list of tensors is one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..graph import Graph, Input, Node
from ..limits import MAX_NESTING, within
from .parameters import Declared

_SPECIAL_NUMBERS = {"NaN": np.nan, "INF": np.inf, "-INF": -np.inf}
_WRITTEN_OPERAND = {"assign_out_": 1, "batch_norm_": None, "sync_batch_norm_": None}  # otherwise the first


def _value(attribute: Any) -> Any:
    kind = attribute["#"].rpartition(".")[2]
    if "VD" in attribute:
        return _SPECIAL_NUMBERS[attribute["VD"]]
    if kind == "a_array":
        return [_value(item) for item in attribute["D"]]
    return attribute["D"][1] if kind == "a_scalar" else attribute.get("D")


def _attributes(operation: dict[str, Any], key: str = "A") -> dict[str, Any]:
    return {each["N"]: _value(each["AT"]) for each in operation.get(key, ())}


def _shape(result: dict[str, Any]) -> tuple[int, ...]:
    return tuple(result["TT"]["D"][1])


class _Parser:
    def __init__(self) -> None:
        self.names: dict[int, str] = {0: ""}
        self.declared: dict[str, Declared] = {}
        self.graph = Graph()
        self.fetched: dict[int, str] = {}

    def name(self, operand: dict[str, Any]) -> str:
        if operand["%"] not in self.names:
            raise InputError(f"it uses value {operand['%']}, which nothing before that defines")
        return self.names[operand["%"]]

    def define(self, number: int, name: str) -> str:
        if number:
            self.names[number] = name
        return name if number else ""

    def block(self, block: dict[str, Any], depth: int) -> Graph:
        within(depth, MAX_NESTING, "the nesting of its blocks")
        graph = Graph([Input(self.define(each["#"], f"argument{each['#']}")) for each in block["args"]])
        for operation in block["ops"]:
            kind = operation["#"].rpartition(".")[2]
            if kind == "p":
                is_stored, _, is_learned = (*operation.get("OA", ()), 1, 0, 1)[:3]
                name = self.define(operation["O"]["%"], operation["A"][3] if is_stored else "")
                self.declared |= {name: Declared(_shape(operation["O"]), bool(is_learned))} if name else {}
            elif kind in ("data", "feed"):
                self.input(operation)
            elif kind == "yield":
                graph.outputs = [self.name(operand) for operand in operation["I"]]
            else:
                graph.nodes.append(self.node(kind, operation, depth))
        return graph

    def input(self, operation: dict[str, Any]) -> None:
        settings, result = _attributes(operation), operation["O"][0]
        name, shape = self.define(result["%"], settings["name"]), _shape(result)
        if any(_attributes(operation, "OA").get("persistable", ())):
            self.declared[name] = Declared(shape, False)
        else:
            dtype = np.dtype(settings["dtype"]) if "dtype" in settings else None
            self.graph.inputs.append(Input(name, dtype, [size if size >= 0 else None for size in shape]))

    def node(self, kind: str, operation: dict[str, Any], depth: int) -> Node:
        """An operation in place writes its operand's name again."""
        settings, inputs = _attributes(operation), [self.name(operand) for operand in operation["I"]]
        kind = {"0.split": "unpack", "0.slice": "pick"}.get(operation["#"], kind)
        blocks = [self.block(block, depth + 1) for region in operation.get("regions", ()) for block in region["blocks"]]
        names = [f"{kind.rstrip('_')}_{result['%']}" for result in operation["O"]]
        if kind.endswith("_") and (operand := _WRITTEN_OPERAND.get(kind, 0)) is not None:
            names[0] = inputs[operand]
        if kind in ("fetch", "shadow_output"):
            name = settings.get("name") or settings["output_name"]
            self.fetched[settings.get("col", len(self.fetched))] = name
            self.names |= {result["%"]: name for result in operation["O"]}
            return Node("assign", inputs, [name])
        outputs = [self.define(result["%"], name) for result, name in zip(operation["O"], names)]
        node = Node(kind.rstrip("_"), inputs, outputs, settings, settings.pop("struct_name", "").strip("/"))
        if kind in ("while", "if"):
            self.attach(node, blocks)
        return node

    def attach(self, node: Node, blocks: list[Graph]) -> None:
        """What a block changes in place becomes a further result of it."""
        changed: dict[str, None] = {}
        for block in blocks:
            own = {each.name for each in block.inputs}
            for inner in block.nodes:
                changed |= dict.fromkeys(n for n in inner.outputs if n and n in inner.inputs and n not in own)
                own.update(inner.outputs)
        for block in blocks:
            block.outputs += changed
            block.inputs += map(Input, changed)
        node.inputs, node.outputs = [*node.inputs, *changed], [*node.outputs, *changed]
        node.attributes = {"body": blocks[0]} if node.operator == "while" else {"branches": blocks}


def parse(document: dict[str, Any]) -> tuple[Graph, dict[str, Declared]]:
    parser = _Parser()
    graph = parser.graph
    graph.nodes = parser.block(document["program"]["regions"][0]["blocks"][0], 0).nodes
    graph.outputs = [name for _, name in sorted(parser.fetched.items())]
    return graph, parser.declared
