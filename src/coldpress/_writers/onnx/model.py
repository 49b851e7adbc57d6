"""Translating a program call by call. Writes in place become new values, and reach every view of their memory."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.dtypes import bool_, int64
from ..._base.files import replacing, write_atomically
from ..._base.version import __version__
from ..._capture.formulas import Formulas
from ..._capture.program import Call, CaptureError, Program, SizeError, Value, Varying, leaves
from ..._capture.tracing import Vocabulary, Whole
from ..._core.interop import peek
from ..._formats.extras import required
from ..._ops.control import mark, store_row
from ..._readers.layers import non_max_suppression
from . import arranging, layers, pointwise  # noqa: F401 (each fills the table)
from .blocks import Block, nested
from .builder import Builder, Lacking, code_of
from .table import TRANSLATIONS, wholes_in

DEFAULT_OPSET, LOWEST_OPSET = 18, 13
_MAX_INLINE_BYTES = (1 << 31) - (1 << 26)  # protobuf's limit, less room for the nodes
_MIN_EXTERNAL_BYTES, _ALIGNMENT = 1024, 4096


def vocabulary(scopes: dict[Any, Any], opset: int = DEFAULT_OPSET) -> Vocabulary:
    wholes = [*wholes_in(opset), Whole("mark", mark), Whole("store_row", store_row)]
    return Vocabulary(wholes, scopes, [non_max_suppression], ["marks_control", "drops_checks"])


@functools.cache
def _wanted(translation: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(translation).parameters)[2:]


def _kinds(values: Sequence[Value]) -> list[Any]:
    return [(value.dtype, value.shape) for value in values]


class _Translator:
    def __init__(self, program: Program, opset: int, input_names: Sequence[str]) -> None:
        self.g, self.values = Builder(opset, Formulas(program), self.read), program.values
        self.stored: dict[Value, str] = {}
        self.names: dict[Value, Any] = {value: self.g.fresh(name) for value, name in zip(program.inputs, input_names)}
        self.writes: dict[Value, int] = {}  # by root
        self.seen_writes: dict[Value, int] = {}
        self.standing_in: dict[Value, str] = {}
        # For a name that stands for what could not be translated: why, and the names that it would be made from.
        self.lacking: dict[str, tuple[Exception, Call]] = {}
        self.inputs_of: dict[str, list[str]] = {}

    def read(self, value: Value) -> str:
        if value in self.standing_in:
            return self.standing_in[value]
        if value not in self.names:
            self.names[value] = self._stored(value)
        elif value.call and self.seen_writes.get(value, 0) != self.writes.get(value.root, 0) and value.base:
            self._bind(value.call, self._translated(value.call))
        return self.names[value]

    def _stored(self, value: Value) -> str:
        if value.elements is not None:
            return self.g.Reshape(self.g.vector(value.elements, value.dtype), list(value.shape))
        if value.tensor is None:
            raise CaptureError(
                "the model uses a tensor that was made within a branch or a loop, and not returned by it"
            )
        if value not in self.stored:
            self.stored[value] = self.g.store(value.name or "constant", peek(value.tensor.detach()))
        return self.stored[value]

    def _translated(self, call: Call) -> list[str]:
        g, translation = self.g, TRANSLATIONS.get(call.name)
        before, g.call = g.call, call
        try:
            if translation is None:
                raise Lacking(call.name.rpartition(".")[2])
            if any(value.dtype.is_complex for value in leaves((call.arguments, call.results), Value)):
                raise Lacking("complex numbers")
            out = call.results if not call.written or call.name.startswith("primitive.") else call.written[0]
            if not call.name.startswith(("primitive.", "view.")):
                given = call.arguments
                found = translation(g, out, **{name: given[name] for name in _wanted(translation) if name in given})
            else:
                constants = {name: item for name, item in call.arguments.items() if name != "inputs"}
                found = translation(g, self._as_computed(call) or out, *call.arguments["inputs"], **constants)
            return [found] if isinstance(found, str) else list(found)
        except (Lacking, SizeError) as error:
            return [self._missing(error, call)] * max(len(list(leaves(call.results, Value))), 1)
        finally:
            g.call = before

    def _missing(self, error: Exception, call: Call) -> str:
        """It matters only if an output needs it, and then all such are listed together."""
        name = self.g.fresh("lacking")
        self.lacking[name] = error, call
        self.inputs_of[name] = [self.names.get(value, "") for value in leaves(call.arguments, Value)]
        return name

    def _as_computed(self, call: Call) -> Value | None:
        """A primitive that writes in place computes in its own type, which may be wider than its target's."""
        if not call.written or "like" in call.arguments or not call.op.elementwise:
            return None
        kinds = [pointwise.kind_of(item) for item in call.arguments["inputs"]]
        layout = call.written[0].layout.packed(dtype=call.op.promotion(call.op.name, kinds)[1])
        return Value(-1, "result", layout, call.written[0].shape)

    def _bind(self, call: Call, names: Sequence[str]) -> None:
        for value, name in zip(leaves(call.results, Value), names):
            self.names[value], self.seen_writes[value] = name, self.writes.get(value.root, 0)

    def _write(self, target: Value, name: str) -> None:
        """The view's call, made on its base's positions, says where in the base the new elements go."""
        g, fresh = self.g, [(target, name)]
        while (base := target.base) is not None and (call := target.call) is not None:
            if base.layout is not target.layout or base.shape != target.shape:
                g.call, old = call, self.read(base)
                self.standing_in[base] = g.positions(old)
                places = self._translated(call)[list(leaves(call.results, Value)).index(target)]
                del self.standing_in[base]
                name = arranging.scattered(g, old, places, name)
            target = base
            fresh.append((target, name))
        self.writes[target] = self.writes.get(target, 0) + 1
        for value, each in fresh:
            self.names[value], self.seen_writes[value] = each, self.writes[target]

    def add(self, call: Call) -> None:
        names = self._translated(call)
        if not call.written or call.name.endswith(("batch_norm", "instance_norm")):
            self._bind(call, names)
            for statistic in call.written:
                self._write(statistic, self._missing(Lacking("running statistics after their update"), call))
            return
        target, computed = call.written[0], call.name.startswith("primitive.") and self._as_computed(call)
        name = self.g.convert(names[0], computed.dtype, target.dtype) if computed else names[0]
        self._write(target, name)

    def add_all(self, items: Sequence[Call | Block]) -> None:
        for item in items:
            if isinstance(item, Block):
                (self._add_branch if item.opening.arguments["kind"] == "if" else self._add_loop)(item)
                self._hide_finished(item.closing)
            elif item.op is not store_row:  # its loop sees to that
                self.add(item)

    def _hide_finished(self, call: Call) -> None:
        """Sizes are not to be explained by what was made in a subgraph that has ended."""

        def is_seen(value: Value) -> bool:
            return (
                value.call is None or value in self.names or (value.index >= call.start and value.call.op is not mark)
            )

        self.g.formulas = Formulas(Program(list(filter(is_seen, self.values))))

    def _passed(self, marker: Call) -> list[str]:
        self.g.call = marker
        return [self.read(value) for value in marker.arguments["tensors"]]

    def _subgraph(
        self, inputs: Sequence[Any], outputs: Sequence[Any], compute: Callable[[list[str]], list[str]]
    ) -> tuple[Any, set[str]]:
        """The graph, and the names that it needs. Each of its inputs and outputs is told by a dtype and a shape."""
        g, helper = self.g, self.g.onnx.helper
        before = dict(self.names), dict(self.writes), dict(self.seen_writes)
        given, giving = [g.fresh("given") for _ in inputs], [g.fresh("giving") for _ in outputs]
        with g.subgraph():
            results = compute(given)
            g.nodes += [helper.make_node("Identity", [source], [name]) for source, name in zip(results, giving)]
            nodes, needed = self._reached(giving)
        self.names, self.writes, self.seen_writes = before

        def declared(name: str, kind: Any) -> Any:
            shape = [None if isinstance(size, Varying) else size for size in kind[1]]
            return helper.make_tensor_value_info(name, code_of(kind[0]), shape)

        ends = list(map(declared, given, inputs)), list(map(declared, giving, outputs))
        return helper.make_graph(nodes, g.fresh("graph"), *ends), needed

    def _add_control(
        self, operator: str, block: Block, operands: Sequence[str], results: Sequence[Value], **graphs: Any
    ) -> None:
        g, self.g.call = self.g, block.opening
        names = [g.fresh(operator) for _ in results]
        attributes = {name: graph for name, (graph, _) in graphs.items()}
        g.nodes.append(g.onnx.helper.make_node(operator, operands, names, g.fresh(operator), **attributes))
        needed = [*operands, *(name for _, inner in graphs.values() for name in inner)]
        for value, name in zip(results, names):
            self.inputs_of[name] = needed
            self._write(value, name)

    def _add_branch(self, block: Block) -> None:
        changed = block.changed()
        results = [*block.closing.results, *changed]

        def branch(start: Call, items: Sequence[Call | Block], end: Call) -> Any:
            def compute(_: list[str]) -> list[str]:
                self._hide_finished(start)
                self.add_all(items)
                return [*self._passed(end), *map(self.read, changed)]

            return self._subgraph([], _kinds(results), compute)

        predicate = self._passed(block.opening)
        first, second = branch(*block[:3]), branch(*block[2:])
        self._add_control("If", block, predicate, results, then_branch=first, else_branch=second)

    def _add_loop(self, block: Block) -> None:
        """ONNX tests before the first turn and at the end of each, so the test is written twice."""
        g, changed, rows = self.g, block.changed(), [call.arguments for call in block.rows()]
        carried = [*block.opening.results, *changed]
        if any(value.kind == "constant" and value.index >= block.opening.start for value in changed):
            raise CaptureError(
                "the model writes within a loop to a tensor made from Python's data, which may be new at each turn or "
                "not; clone it where it is made"
            )

        def tested(names: Sequence[str]) -> list[str]:
            for value, name in zip(carried, names):
                self._write(value, name)
            self._hide_finished(block.opening)
            self.add_all(block.first)
            state = [g.Reshape(*self._passed(block.middle), []), *map(self.read, carried)]
            for value in self.values[block.opening.start + len(block.opening.results) : block.middle.start]:
                if value.call is not None:
                    self.names.pop(value, None)
            return state

        def turn(given: list[str]) -> list[str]:
            for value, name in zip(carried, given[2:]):
                self._write(value, name)
            self._hide_finished(block.middle)
            self.add_all(block.second)
            following, stored = self._passed(block.closing), [self.read(each["row"]) for each in rows]
            return [*tested(following), *stored]

        first = tested(self._passed(block.opening))
        state = [(bool_, ()), *_kinds(carried)]
        body = self._subgraph([(int64, ()), *state], [*state, *_kinds([each["row"] for each in rows])], turn)
        results = [*block.closing.results, *changed, *(each["result"] for each in rows)]
        self._add_control("Loop", block, ["", *first], results, body=body)
        for value in block.opening.results:
            del self.names[value]
        for each in rows:
            if each["reverse"]:
                self._write(each["result"], TRANSLATIONS["primitive.flip"](g, None, each["result"], dims=[0]))

    def _reached(self, outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
        sources = {name: node.input for node in self.g.nodes for name in node.output} | self.inputs_of
        names, waiting = set(), list(outputs)
        while waiting:
            if (name := waiting.pop()) not in names:
                names.add(name)
                waiting += sources.get(name, ())
        return [node for node in self.g.nodes if not names.isdisjoint(node.output)], names

    def needed(self, outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
        """The nodes and the names that the outputs depend on."""
        nodes, names = self._reached(outputs)
        failures = [failure for name, failure in self.lacking.items() if name in names]
        if missing := {str(error): call.scope or call.origin for error, call in failures if isinstance(error, Lacking)}:
            listed = "; ".join(f"{what} ({where})" if where else what for what, where in sorted(missing.items()))
            raise CaptureError(f"the model needs what cannot be written as ONNX: {listed}")
        if failures:
            raise failures[0][0]
        return nodes, names


def translate(
    program: Program, opset: int, input_names: Sequence[str], output_names: Sequence[str], size_names: dict[Any, str]
) -> tuple[Any, dict[str, Any]]:
    """A `ModelProto` without its weights, and those by name. `size_names` names the free sizes that have one."""
    translator, outputs = _Translator(program, opset, input_names), list(leaves(program.outputs, Value))
    g, helper = translator.g, required("onnx").helper
    input_names = [translator.names[value] for value in program.inputs]
    output_names = [g.fresh(name) for name in output_names]
    translator.add_all(nested(program.calls))
    g.call = None
    results = [translator.read(value) for value in outputs]
    g.nodes += [helper.make_node("Identity", [source], [name]) for source, name in zip(results, output_names)]
    nodes, names = translator.needed(output_names)

    def declared(name: str, value: Value) -> Any:
        shape = [
            size_names.setdefault(n, f"{name}_{axis}") if isinstance(n, Varying) else n
            for axis, n in enumerate(value.shape)
        ]
        return helper.make_tensor_value_info(name, code_of(value.dtype), shape)

    ends = (
        [declared(*each) for each in zip(*pairs)] for pairs in ((input_names, program.inputs), (output_names, outputs))
    )
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "main", *ends),
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports),
        producer_name="coldpress",
        producer_version=__version__,
    )
    return model, {name: array for name, array in g.arrays.items() if name in names}


def save(model: Any, arrays: dict[str, Any], path: Any, external: bool = False) -> list[Path]:
    """Add the weights to `model` and write it, to a path or an open file. Returns any further file of weights."""
    onnx = required("onnx")
    external = external or sum(array.nbytes for array in arrays.values()) > _MAX_INLINE_BYTES
    apart = {name: array for name, array in arrays.items() if external and array.nbytes >= _MIN_EXTERNAL_BYTES}
    if apart and not isinstance(path, (str, os.PathLike)):
        raise CaptureError("weights that lie in a file of their own need a path for the model, not an open file")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(arrays[name], name) for name in arrays if name not in apart
    )
    if apart:
        beside, offset = Path(f"{os.fspath(path)}.data"), 0
        with replacing(beside) as file:
            for name, array in apart.items():
                tensor = model.graph.initializer.add(
                    name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL
                )
                tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                for key, item in {"location": beside.name, "offset": offset, "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(item))
                offset += file.write(np.ascontiguousarray(array).tobytes())
                offset += file.write(bytes(-array.nbytes % _ALIGNMENT))
    if isinstance(path, (str, os.PathLike)):
        write_atomically(path, model.SerializeToString())
    elif path is not None:
        path.write(model.SerializeToString())
    return [beside] if apart else []
