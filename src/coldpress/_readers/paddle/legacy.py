"""The programs of Paddle 1 and 2, in protobuf, put in the terms of Paddle 3."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..graph import Graph, Input, Node
from ..limits import MAX_NESTING, within
from ..protobuf import Schema
from .operators import OPERATORS
from .parameters import DTYPES, Declared
from .translations import translation

_SCHEMA = Schema("""
    Scalar: 2 b bool, 3 i int64, 4 r double
    Attribute: 1 name string, 2 type int32, 3 i int32, 4 f float, 5 s bytes, 6 ints int32*, 7 floats float*,
        8 strings bytes*, 10 b bool, 11 bools bool*, 12 block int32, 13 l int64, 14 blocks int32*, 15 longs int64*,
        16 doubles double*, 17 variable string, 18 variables string*, 19 double double, 20 scalar Scalar,
        21 scalars Scalar*
    Slot: 1 name string, 2 values string*
    Operation: 3 type string, 1 inputs Slot*, 2 outputs Slot*, 4 attributes Attribute*
    Tensor: 1 type int32, 2 dims int64*
    Dense: 1 tensor Tensor
    Type: 1 kind int32, 3 dense Dense
    Variable: 1 name string, 2 type Type, 3 persistable bool, 5 is_parameter bool
    Block: 3 variables Variable*, 4 operations Operation*
    Program: 1 blocks Block*
""")
_BY_TYPE = (
    "i", "f", "s", "ints", "floats", "strings", "b", "bools", "block", "l", "blocks", "longs", "doubles", "variable",
    "variables", "double", "scalar", "scalars",
)  # fmt: skip
_DENSE, _LIST = 7, 13
# Notes for training, quantising and other libraries' kernels, which do not bear on a plain run.
_NOTES = re.compile(
    r"op_\w+|use_(cudnn|mkldnn|onednn|quantizer|addto|gpudnn)|mkldnn_\w+|Scale_\w+|fuse_(brelu_threshold|alpha|beta)|"
    r"workspace_size_MB|[xy]_data_format|\w+_threshold$|\w+_bits|bit_length|quantization_type|with_quant_attr|"
    r"skip_quant|force_cpu|place_type|in_dtype|data_format|data_layout|is_sparse|is_distributed|remote_prefetch|"
    r"grad_inplace|trainer_id|slot|entry\w*|table_\w+|axis|exhaustive_search|use_seq|out_dtype|sub_block"
)


def _value(attribute: Any) -> Any:
    def plain(item: Any) -> Any:
        if hasattr(item, "ListFields"):
            return next((value for _, value in item.ListFields()), 0)
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    name = _BY_TYPE[attribute.type]
    value = getattr(attribute, name)
    return [plain(item) for item in value] if name.endswith("s") and name != "s" else plain(value)


class _Block:
    """Gathers one block's nodes. `known` holds the names that have a value so far."""

    def __init__(self, program: Any, number: int, known: set[str], visited: set[int], depth: int) -> None:
        if number in visited or not 0 <= number < len(program.blocks):
            raise InputError(f"its block {number} is missing, or is used twice")
        visited.add(number)
        self.program, self.known, self.visited = program, set(known), visited
        self.depth = within(depth, MAX_NESTING, "the nesting of its blocks")
        self.nodes: list[Node] = []
        self.number = number
        for variable in program.blocks[number].variables:
            if variable.type.kind == _LIST and variable.name not in known:
                self.add(Node("create_array", [], [variable.name]))
        for operation in program.blocks[number].operations:
            if operation.type != "feed" and operation.type != "fetch":
                self.translate(operation)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.known.update(node.outputs)

    def helper(self, operator: str, inputs: list[str], **settings: Any) -> str:
        name = f"{operator}@{self.number}.{len(self.nodes)}"
        self.add(Node(operator, inputs, [name], settings))
        return name

    def operand(self, choices: str, slots: dict[str, list[str]], settings: dict[str, Any]) -> str:
        found = ""
        for choice in choices.split("|"):
            name = choice.strip("=*")
            if choice.startswith("="):
                value = settings.pop(name, None)
                if not found and value is not None:
                    found = self.helper("constant", [], value=np.asarray(value, None if value != [] else np.int64))
            elif not found and slots.get(name):
                found = self.helper("combine", slots[name]) if choice.endswith("*") else slots[name][0]
            slots.pop(name, None)
        return found

    def translate(self, operation: Any) -> None:
        slots, results = ({s.name: list(s.values) for s in side} for side in (operation.inputs, operation.outputs))
        settings = {attribute.name: _value(attribute) for attribute in operation.attributes}
        if operation.type in ("while", "conditional_block", "conditional_block_infer"):
            return self.control(operation.type, slots, results["Out"], settings["sub_block"])
        for attribute in operation.attributes:
            if _BY_TYPE[attribute.type].startswith("variable"):  # a tensor stands for the attribute
                slots[attribute.name] = np.ravel(settings.pop(attribute.name)).tolist()
        if stated := settings.pop("str_value", ""):
            settings["value"] = int(stated) if stated.lstrip("-").isdecimal() else float(stated)
        for name in [name for name in settings if name.endswith("_values")]:
            settings["values"] = settings.pop(name) or settings.get("values", [])
        if operation.type == "write_to_array":
            slots["Out"] = results["Out"]
        is_constant = operation.type == "fill_constant" and not any(slots.values())
        rule = translation("constant_fill" if is_constant else operation.type, slots)
        if rule.operator not in OPERATORS:
            read, made = ([name for names in side.values() for name in names] for side in (slots, results))
            return self.add(Node(operation.type, read, made))
        inputs = [self.operand(choices, slots, settings) for choices in rule.inputs]
        settings = {rule.renamed.get(name, name): value for name, value in settings.items()} | rule.fixed
        wanted = OPERATORS.entries[rule.operator].keywords
        settings = {k: v for k, v in settings.items() if k in wanted or (k and v and not _NOTES.fullmatch(k))}
        lists = {slot: f"{rule.operator}@{self.number}.{len(self.nodes)}{slot}" for slot in rule.outputs if "*" in slot}
        outputs = [lists.get(slot) or [*results.get(slot, ()), ""][0] for slot in rule.outputs]
        unread = ", ".join(f"the input {name}" for name, values in sorted(slots.items()) if values)
        self.add(Node(rule.operator, inputs, outputs, settings, refused=unread))
        for slot, name in lists.items():
            self.add(Node("unpack", [name], results.get(slot.strip("*")) or [""]))
        return None

    def control(self, kind: str, slots: dict[str, list[str]], written: list[str], number: int) -> None:
        """A block writes the variables round it. Here it takes their old values, and gives the new."""
        condition = slots["Condition" if kind == "while" else "Cond"][0]
        inner = _Block(self.program, number, self.known | set(written), self.visited, self.depth + 1)
        changed = {name for node in inner.nodes for name in node.outputs}
        written = list(dict.fromkeys([*written, *sorted(changed & self.known - {""})]))
        inputs, arguments = [name if name in self.known else "" for name in written], list(map(Input, written))
        if kind == "while":
            settings: dict[str, Any] = {"body": Graph(arguments, [condition, *written], inner.nodes)}
        else:
            settings = {"branches": [Graph(arguments, written, inner.nodes), Graph(arguments, written)]}
        self.add(Node("while" if kind == "while" else "if", [condition, *inputs], written, settings))


def _ends(block: Any, kind: str) -> list[str]:
    """The names that are fed or fetched, in order."""
    found = {}
    for operation in block.operations:
        if operation.type == kind:
            column = next(each.i for each in operation.attributes if each.name == "col")
            found[column] = (operation.outputs if kind == "feed" else operation.inputs)[0].values[0]
    return [name for _, name in sorted(found.items())]


def parse(data: bytes) -> tuple[Graph, dict[str, Declared]]:
    program = _SCHEMA.binary("Program", data)
    variables = {each.name: each for block in program.blocks for each in block.variables if each.type.kind == _DENSE}
    is_marked = any(each.is_parameter for each in variables.values())
    declared = {
        name: Declared(tuple(each.type.dense.tensor.dims), each.is_parameter or not is_marked)
        for name, each in variables.items()
        if each.persistable
    }
    graph = Graph(outputs=_ends(program.blocks[0], "fetch"))
    for name in _ends(program.blocks[0], "feed"):
        about = variables[name].type.dense.tensor
        graph.inputs.append(Input(name, DTYPES[about.type], [size if size >= 0 else None for size in about.dims]))
    graph.nodes = _Block(program, 0, {*declared, *(each.name for each in graph.inputs)}, set(), 0).nodes
    return graph, declared
