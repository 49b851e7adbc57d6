"""Reading a .tflite file."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..arrays import Cursor
from ..files import Source
from ..graph import Graph, Input, Node
from ..limits import MAX_FILLED_BYTES, MAX_NESTING, within
from ..names import Names
from ..table import words
from ..tensorflow.rewrites import keep_sizes_on_host
from .flatbuffers import Table, flexible
from .operators import OPERATORS
from .schema import ACTIVATIONS, NAMES, OPTIONS, RESULT_TYPES
from .tensors import Slot

# MediaPipe stores these operators' options as a C structure of integers.
_POOL = "padding stride_w stride_h width height fused"
_STRUCTURES = {
    "Convolution2DTransposeBias": "padding stride_w stride_h",
    "MaxPoolingWithArgmax2D": _POOL,
    "MaxUnpooling2D": _POOL,
}
_SECOND_VERSIONS = ("Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks")
_CONVERSIONS = ("DEQUANTIZE", "QUANTIZE", "DENSIFY")
_EXACT = frozenset(  # their results lie on the grid of their first input
    words("""
        RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE PAD MAX_POOL_2D SLICE STRIDED_SLICE GATHER RESIZE_NEAREST_NEIGHBOR
    """)
)


def _custom_options(name: str, data: bytes) -> dict[str, Any]:
    if name in _STRUCTURES:
        fields = _STRUCTURES[name].split()
        found = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", data)))
        return found | {"padding": found["padding"] - 1}  # in C, "unknown" comes first
    if name.startswith("Flex"):  # one of TensorFlow's own operators, with its node
        from ..tensorflow.messages import SCHEMA, attributes_of

        return attributes_of(SCHEMA.binary("NodeDef", flexible(data)[1]))
    return dict(flexible(data)) if data else {}


class _File:
    def __init__(self, data: bytes, keep_integers: bool) -> None:
        self.data, self.keep_integers, model = data, keep_integers, Table(data)
        self.codes, self.subgraphs, self.buffers = model.tables(1), model.tables(2), model.tables(4)
        self.graphs: dict[int, Graph] = {}
        # Tables may share their content, so that a small file could otherwise ask for any amount of work.
        self.items_left, self.bytes_left = len(data), MAX_FILLED_BYTES + 8 * len(data)

    def spend(self, items: int = 0, size: int = 0) -> None:
        self.items_left, self.bytes_left = self.items_left - items, self.bytes_left - size
        if min(self.items_left, self.bytes_left) < 0:
            raise InputError("it describes far more than a file of its size can hold")

    def content(self, slot: Slot) -> memoryview:
        if not slot.buffer or slot.is_state:
            return memoryview(b"")
        buffer = self.buffers[slot.buffer]
        offset = buffer.number(1, "Q")  # a large model's weights follow the flatbuffer
        return Cursor(self.data, offset).take(buffer.number(2, "Q")) if offset > 1 else buffer.bytes(0)

    def graph(self, number: int, depth: int) -> Graph:
        if number not in self.graphs:
            within(depth, MAX_NESTING, "the nesting of its sub-graphs")
            self.graphs[number] = _Builder(self, self.subgraphs[number], depth).build()
        return self.graphs[number]


class _Builder:
    def __init__(self, file: _File, table: Table, depth: int) -> None:
        self.file, self.table, self.depth, self.graph = file, table, depth, Graph()
        self.slots = [Slot(each) for each in table.tables(0)]
        self.names: dict[int, str] = {-1: ""}
        self.fresh = Names().fresh
        file.spend(len(self.slots))

    def add(self, operator: str, source: str, result: str, **attributes: Any) -> str:
        self.graph.nodes.append(Node(operator, [source], [result], attributes))
        return result

    def value(self, index: int) -> str:
        if index not in self.names:
            slot = self.slots[index]
            if slot.is_state:
                return ""  # a recurrent layer starts from zeros at each call
            # A converter names a constant after all that was folded into it.
            name = self.names[index] = self.fresh(slot.name.partition(";")[0])
            content = self.file.content(slot)
            if not content and 0 not in slot.shape:
                raise InputError(f"it uses {slot.name!r}, which has no values; it is truncated or damaged")
            self.graph.weights[name] = slot.values(content)
            self.file.spend(size=self.graph.weights[name].nbytes)
        return self.names[index]

    def build(self) -> Graph:
        at_edge = self.file.keep_integers and not self.depth
        for index in self.table.vector(1).tolist():
            slot = self.slots[index]
            name = self.names[index] = self.fresh(slot.name)
            shape = [None if free else size for size, free in zip(slot.shape, slot.free)]
            self.graph.inputs.append(Input(name, np.dtype("f4") if slot.grid and not at_edge else slot.dtype, shape))
            if slot.grid and at_edge:
                self.names[index] = self.add("FromGrid", name, self.fresh(f"{name}/float"), **slot.grid)
        for operator in self.table.tables(3):
            self.node(operator)
        for index in self.table.vector(2).tolist():
            name, grid = self.value(index), self.slots[index].grid
            self.graph.outputs.append(
                self.add("ToGrid", name, self.fresh(f"{name}/integers"), **grid) if grid and at_edge else name
            )
        return self.graph

    def options(self, name: str, operator: Table) -> dict[str, Any]:
        table = operator.table(4) or operator.table(12)
        found: dict[str, Any] = {}
        for field, text in enumerate(OPTIONS.get(name, ())):
            key, _, code = text.partition(":")
            code, _, default = code.partition("=")
            if code in ("I", "F"):
                found[key] = table.vector(field, code.lower()).tolist() if table else []
                self.file.spend(len(found[key]))
            elif code:
                found[key] = (
                    table.number(field, code.replace("G", "i"), int(default or 0)) if table else int(default or 0)
                )
                found[key] = self.file.graph(found[key], self.depth + 1) if code == "G" else found[key]
        return found

    def node(self, operator: Table) -> None:
        code = self.file.codes[operator.number(0, "I")]
        number = max(code.number(0, "b"), code.number(3, "i"))
        name, refused = NAMES[number] if 0 <= number < len(NAMES) else f"builtin operator {number}", ""
        reads, writes = operator.vector(1).tolist(), operator.vector(2).tolist()
        self.file.spend(len(reads) + len(writes) + len(operator.bytes(5)) // 4)
        inputs, slots = [self.value(index) for index in reads], [self.slots[index] for index in writes]
        if name in _CONVERSIONS and inputs[0] in self.graph.weights and not slots[0].grid:
            self.graph.weights[inputs[0]] = self.graph.weights[inputs[0]].astype(np.float32, copy=False)
        if name in _CONVERSIONS and (name != "QUANTIZE" or not slots[0].grid):
            self.names[writes[0]] = self.graph.aliases[slots[0].name] = inputs[0]
            return
        if name == "CUSTOM":
            name = code.text(1)
            attributes = _custom_options(name, bytes(operator.bytes(5))) if name in OPERATORS else {}
            refused = "version 1" if name in _SECOND_VERSIONS and code.number(2, "i", 1) != 2 else ""
        else:
            attributes = self.options(name, operator)
        if name in RESULT_TYPES:
            attributes[RESULT_TYPES[name]] = np.dtype("f4") if slots[-1].grid else slots[-1].dtype
        if name == "RESHAPE" and (source := self.slots[reads[0]]).shape[:1] == (1,) and not source.free[0]:
            attributes["keeps_batch"] = True
        activation = ACTIVATIONS[attributes.pop("fused", 0)]
        outputs = [self.fresh(slot.name) for slot in slots]
        self.names.update(zip(writes, outputs))
        self.graph.nodes.append(Node(name, inputs, outputs, attributes, refused=refused))
        if activation:
            self.add(activation, outputs[0], outputs[0])
        for slot, output in zip(slots, outputs):
            if slot.grid and not (name in _EXACT and slot.grid == self.slots[reads[0]].grid):
                self.add("OnGrid", output, output, **slot.grid, rounded=self.file.keep_integers)


def read(model: Source, weights: Source | None, *, signature: str | None = None, dequantize: bool = False) -> Graph:
    """`signature` chooses another entry point. With `dequantize`, a quantised model takes and gives floats."""
    file, number = _File(model.data, not dequantize), 0
    if not file.subgraphs:
        raise InputError("it holds no graph")
    if signature is not None:
        known = {table.text(2): table.number(4, "I") for table in Table(model.data).tables(7)}
        if signature not in known:
            raise InputError(f"its signatures are {sorted(known)}, and {signature!r} is not among them")
        number = known[signature]
    graph = file.graph(number, 0)
    keep_sizes_on_host(graph, OPERATORS)
    return graph
