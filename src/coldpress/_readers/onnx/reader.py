"""From a `ModelProto` to a description. Functions are inlined, the standard's own too where the table lacks one."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._formats.errors import InputError
from ..._formats.extras import required
from ..files import Source
from ..graph import Array, Graph, Input, Node
from ..limits import MAX_HOST_ELEMENTS, MAX_NESTING, MAX_NODES, MAX_RANK, within
from ..protobuf import parse_into
from .fusing import fuse
from .operators import OPERATORS
from .tensors import TYPES, Store, decode, decode_sparse, is_foreign, widened

_PLAIN_ATTRIBUTES = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 11: "sparse_tensor", 13: "tp"}
_LISTED_ATTRIBUTES = {6: "floats", 7: "ints", 8: "strings", 9: "tensors", 10: "graphs"}
_CONSTANT_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
_LAYERS = frozenset((
    "Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "InstanceNormalization", "LayerNormalization",
    "GroupNormalization", "RMSNormalization", "PRelu", "LSTM", "GRU", "RNN", "coldpress.Linear",
))  # fmt: skip
_WEIGHT_NAME = re.compile("weight|bias|gamma|beta", re.I)
_WEIGHT_WORDS = dict.fromkeys(("LSTM", "GRU", "RNN"), ("weight_ih", "weight_hh", "bias"))


class _Scope(NamedTuple):
    """What differs within a function's body."""

    versions: Mapping[str, int]
    rename: Callable[[str], str] = str
    attributes: Mapping[str, Any] = {}
    depth: int = 0


def _versions(imports: Iterable[Any]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


def _input(proto: Any, name: str) -> Input:
    if not proto.type.HasField("tensor_type"):
        return Input(name)
    tensor = proto.type.tensor_type
    within(len(tensor.shape.dim), MAX_RANK, f"the number of dimensions of {name!r}")
    shape = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]
    return Input(name, TYPES.get(tensor.elem_type), shape if tensor.HasField("shape") else None)


class _Reader:
    def __init__(self, model: Any, source: Source | None) -> None:
        self.model, self.store, self.count = model, Store(source), 0
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.from_nodes: list[tuple[Graph, str]] = []  # the weights that were Constant nodes
        self.graphs: list[Graph] = []
        self.layer_inputs: set[str] = set()
        self.has_stored_weights = False

    def graph(self, proto: Any, scope: _Scope) -> Graph:
        within(scope.depth, MAX_NESTING, "the nesting of its sub-graphs and functions")
        graph = Graph(outputs=[scope.rename(each.name) for each in proto.output], name=proto.name)
        graph.weights = {scope.rename(each.name): decode(each, self.store) for each in proto.initializer}
        for each in proto.sparse_initializer:
            graph.weights[scope.rename(each.values.name)] = decode_sparse(each, self.store)
        self.has_stored_weights |= any(each.dtype.kind == "f" and each.ndim > 1 for each in graph.weights.values())
        inputs = [_input(each, scope.rename(each.name)) for each in proto.input]
        graph.inputs = [each for each in inputs if each.name not in graph.weights]
        for node in proto.node:
            self.add(graph, node, scope)
        graph.nodes = _in_order(graph.nodes)
        _separate_statistics(graph)
        _settle_narrow_weights(graph)
        _label_weights(graph)
        fuse(graph)
        self.layer_inputs.update(name for node in graph.nodes if node.operator in _LAYERS for name in node.inputs)
        self.graphs.append(graph)
        return graph

    def attribute(self, proto: Any, scope: _Scope) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, (int, float, bytes)):
                return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
            kind = value.DESCRIPTOR.name
            if kind == "GraphProto":
                return self.graph(value, scope._replace(depth=scope.depth + 1))
            decoder = {"TensorProto": decode, "SparseTensorProto": decode_sparse}.get(kind)
            return decoder and decoder(value, self.store)

        if proto.type in _LISTED_ATTRIBUTES:
            return [converted(item) for item in getattr(proto, _LISTED_ATTRIBUTES[proto.type])]
        return converted(getattr(proto, _PLAIN_ATTRIBUTES[proto.type]))

    def add(self, graph: Graph, proto: Any, scope: _Scope) -> None:
        self.count = within(self.count + 1, MAX_NODES, "the number of its nodes")
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        if domain not in scope.versions and not domain:
            raise InputError("it does not say which version of ONNX it uses; it may be truncated")
        attributes = {}
        for each in proto.attribute:
            if not each.ref_attr_name:
                attributes[each.name] = self.attribute(each, scope)
            elif each.ref_attr_name in scope.attributes:
                attributes[each.name] = scope.attributes[each.ref_attr_name]
        inputs, outputs = ([name and scope.rename(name) for name in names] for names in (proto.input, proto.output))
        while inputs and not inputs[-1]:
            inputs.pop()
        operator = f"{domain}.{proto.op_type}" if domain else proto.op_type
        node = Node(operator, inputs, outputs, attributes, proto.name)
        if operator == "Constant":
            graph.weights[outputs[0]] = _constant(attributes)
            self.from_nodes.append((graph, outputs[0]))
        elif operator == "Identity" and inputs[0] in graph.weights:
            # Exporters store equal weights once and copy them so. They are still learned apart.
            graph.weights[outputs[0]] = graph.weights[inputs[0]]
        elif function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            defaults = {each.name: self.attribute(each, scope) for each in function.attribute_proto}
            self.inline(graph, node, function, defaults, scope)
        elif operator not in OPERATORS and (found := self.standard_function(proto, domain, scope)):
            self.inline(graph, node, *found, scope)
        else:
            attributes["opset"] = scope.versions.get(domain, 1)
            graph.nodes.append(node)

    def inline(self, graph: Graph, node: Node, function: Any, defaults: dict[str, Any], outer: _Scope) -> None:
        within(outer.depth + 1, MAX_NESTING, "the nesting of its sub-graphs and functions")
        prefix = f"{node.name or node.operator}_{self.count}/"
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, node.inputs))
        passed = [(names[inner], name) for inner, name in zip(function.output, node.outputs) if inner in names]
        names = {inner: name for inner, name in zip(function.output, node.outputs) if name} | names
        scope = _Scope(
            {**outer.versions, **_versions(function.opset_import)},
            lambda name: names.get(name, prefix + name),
            defaults | node.attributes,
            outer.depth + 1,
        )
        for each in function.node:
            self.add(graph, each, scope)
        graph.nodes += [Node("Identity", [source], [name]) for source, name in passed]
        if node.name and node.outputs:
            graph.aliases.setdefault(node.name, node.outputs[0])

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """Of the main graph's values. Some of the standard's functions depend on them."""
        onnx, graph = required("onnx"), self.model.graph
        weights = [
            onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in graph.initializer
        ]
        bare = onnx.helper.make_graph(graph.node, "types", [*graph.input, *weights], graph.output)
        model = onnx.helper.make_model(bare, opset_imports=self.model.opset_import, functions=self.model.functions)
        inferred = onnx.shape_inference.infer_shapes(model).graph
        return {each.name: each.type for each in (*inferred.input, *inferred.value_info, *inferred.output)}

    def standard_function(self, proto: Any, domain: str, scope: _Scope) -> tuple[Any, dict[str, Any]] | None:
        """The body that ONNX defines for an operator, and its attributes' defaults."""
        onnx, version = required("onnx"), scope.versions.get(domain, 1)
        if not isinstance(proto.op_type, str) or not onnx.defs.has(proto.op_type, version, domain):
            return None
        schema = onnx.defs.get_schema(proto.op_type, version, domain)
        if fixed := [each for each in schema.function_opset_versions if each <= version]:
            body = schema.get_function_with_opset_version(max(fixed))
        elif varying := [each for each in schema.context_dependent_function_opset_versions if each <= version]:
            if any(each.ref_attr_name for each in proto.attribute):
                return None
            types = [self.types.get(scope.rename(name), onnx.TypeProto()).SerializeToString() for name in proto.input]
            body = schema.get_context_dependent_function_with_opset_version(
                max(varying), proto.SerializeToString(), types
            )
        else:
            return None
        given = [each for each in schema.attributes.values() if each.default_value.type]
        defaults = {each.name: self.attribute(each.default_value, scope) for each in given}
        return (onnx.FunctionProto.FromString(body), defaults) if body else None

    def settle_roles(self) -> None:
        """Most exporters keep weights apart, and then a Constant node is such as a grid of anchors. One number that
        no layer takes, and that is not named as a weight, is such as an exponent or an epsilon."""
        for graph, name in self.from_nodes if self.has_stored_weights else ():
            if name not in self.layer_inputs:
                graph.roles.setdefault(name, "buffer" if graph.weights[name].size > MAX_HOST_ELEMENTS else "constant")
        for graph in self.graphs:
            for name, array in graph.weights.items():
                if array.size == 1 and name not in self.layer_inputs and not _WEIGHT_NAME.search(name):
                    graph.roles.setdefault(name, "constant")


def _constant(attributes: dict[str, Any]) -> Array:
    ((kind, value),) = attributes.items()
    return np.asarray(value, _CONSTANT_TYPES.get(kind.removesuffix("s")))


def _in_order(nodes: list[Node]) -> list[Node]:
    """The standard demands that nodes come after their inputs, but tools that edit models often forget."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    if all(writers.get(name, -1) < index for index, node in enumerate(nodes) for name in node.inputs):
        return nodes
    ordered, seen, stack = [], set(), [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, is_ready = stack.pop()
        if is_ready:
            ordered.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            stack += [(index, True), *((writers[name], False) for name in nodes[index].inputs if name in writers)]
    return ordered


def _separate_statistics(graph: Graph) -> None:
    """Training writes to running statistics, so each batch norm gets its own where equal weights were merged."""
    uses = collections.Counter(name for node in graph.nodes for name in node.inputs)
    for node in graph.nodes:
        if node.operator == "BatchNormalization":
            node.inputs = inputs = list(node.inputs)
            for place, (name, word) in enumerate(zip(inputs[3:], ("running_mean", "running_var")), 3):
                if name in graph.weights and uses[name] > 1:
                    inputs[place] = f"{node.outputs[0]}.{word}"
                    graph.weights[inputs[place]] = graph.weights[name]


def _label_weights(graph: Graph) -> None:
    """PyTorch numbers the weights that it has transposed or folded, but its nodes still tell their layers."""
    for node in graph.nodes:
        layer = node.name.strip("/").rpartition("/")[0]
        words = _WEIGHT_WORDS.get(node.operator, ("weight", "bias")) if layer and node.operator in _LAYERS else ()
        for name, word in zip(node.inputs[1:], words):
            if name.startswith("onnx::") and name in graph.weights:
                graph.labels.setdefault(name, f"{layer}.{word}")


def _settle_narrow_weights(graph: Graph) -> None:
    """A weight of 4-bit integers or 8-bit floats is widened once, if only its values matter."""
    narrow = {name for name, array in graph.weights.items() if is_foreign(array.dtype)}
    others = {name for node in graph.nodes if node.operator != "DequantizeLinear" for name in node.inputs}
    for name in narrow:
        if name in others or name in graph.outputs or graph.weights[name].dtype == object:
            graph.roles[name] = "constant"
        else:
            graph.weights[name], graph.roles[name] = widened(graph.weights[name]), "buffer"


def describe(model: Any, source: Source | None = None) -> Graph:
    """`source` is the model's file, beside which its external data lies."""
    reader = _Reader(model, source)
    graph = reader.graph(model.graph, _Scope(_versions(model.opset_import)))
    reader.settle_roles()
    return graph


def read(model: Source, weights: Source | None) -> Graph:
    return describe(parse_into(required("onnx").ModelProto(), model.data), model)
