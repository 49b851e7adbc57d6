"""Reading a frozen graph, a SavedModel, or a graph with a checkpoint."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from ..._formats.errors import InputError
from ..files import Source, no_weights, other_network
from ..graph import Array, Graph, Input
from . import SAVED_MODEL_FILES, message_in
from .checkpoints import Checkpoint
from .dataflow import OUTPUT_NAMES, Dataflow, Edge, Op
from .messages import SCHEMA, attributes_of, dtype_of, sizes_of
from .objects import add_signature
from .operators import OPERATORS
from .rewrites import keep_sizes_on_host, rejoin_layers
from .translation import CALLS, Translator

_NEVER_OUTPUTS = ("Const", "Placeholder", "NoOp", "Assert", "Exit", "Save", "Restore", "MergeV2Checkpoints", "Assign")
_BOOKKEEPING = ("/read", "/Read/ReadVariableOp", "/control_dependency")  # what variables and savers leave behind
_STATISTIC = re.compile(r"(moving|running)_(mean|var)", re.I)


def _message(source: Source) -> tuple[str, Any]:
    if (name := message_in(source)) is None:
        raise InputError(f"{source} is truncated, or is not TensorFlow's")
    if source.opening:
        return name, SCHEMA.text(name, source.text(), skip_unknown=True)
    return name, SCHEMA.binary(name, source.data)


def _restored_keys(flow: Dataflow) -> dict[str, str]:
    """For each variable that these nodes fill from a checkpoint, its key there."""
    keys, lists = {}, {}
    for op in flow.ops.values():
        if op.kind in ("Assign", "AssignVariableOp"):
            name, index = flow.origin(op.inputs[1])
            if flow.ops[name].kind == "RestoreV2":
                if name not in lists:
                    lists[name] = flow.ops[flow.origin(flow.ops[name].inputs[1])[0]].attributes["value"].string_val
                keys[op.inputs[0][0]] = lists[name][index].decode(errors="replace")
    return keys


class _Variables:
    """Finds each variable in the checkpoint by following the nodes that would restore it."""

    translator: Translator

    def __init__(self, model: Source, index: Source | None, restorer: str) -> None:
        self.model, self.index, self.restorer = model, index, restorer.partition(":")[0]

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        if self.index is None:
            raise no_weights(self.model, "the .index file of a checkpoint with its variables")
        return Checkpoint(self.index)

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        call = self.translator.flow.ops.get(self.restorer)
        if call is None or call.kind not in CALLS:
            return _restored_keys(self.translator.flow)
        flow, parameters, _ = self.translator.function(call.attributes["f"])
        inner = _restored_keys(flow)
        return {name: inner[parameter] for parameter, (name, _) in zip(parameters, call.inputs) if parameter in inner}

    def __call__(self, op: Op) -> Array:
        checkpoint, key, shape = self.checkpoint, self.keys.get(op.name, op.name), op.attributes.get("shape")
        if key not in checkpoint.entries:
            raise other_network(self.model, checkpoint.index, [f"{op.name} is missing"])
        array = checkpoint.read(key)
        if shape and -1 not in shape and list(array.shape) != shape:
            problem = f"{op.name} has the shape {array.shape}, not {tuple(shape)}"
            raise other_network(self.model, checkpoint.index, [problem])
        return array


def _input(name: str, dtype: Any, sizes: Sequence[int] | None) -> Input:
    return Input(name, dtype, None if sizes is None else [size if size >= 0 else None for size in sizes])


def _placeholder(name: str, attributes: dict[str, Any]) -> Input:
    """Older versions wrote an empty shape for an unknown one."""
    return _input(name, attributes.get("dtype"), attributes.get("shape") or None)


def _signature(meta: Any, wanted: str | None) -> Any:
    signatures = {each.key: each.value for each in meta.signature_def if not each.key.startswith("__")}
    if wanted is None and len(signatures) < 2:
        return next(iter(signatures.values()), None)
    if (wanted or "serving_default") not in signatures:
        raise InputError(f"its signatures are {sorted(signatures)}; choose one of them with `signature`")
    return signatures[wanted or "serving_default"]


def _unconsumed(flow: Dataflow) -> dict[str, Edge]:
    read = {name for op in flow.ops.values() for name in (*op.needs, *op.controls)}
    found = {}
    for op in flow.ops.values():
        if op.name in read or op.context or not op.inputs or op.kind.startswith(_NEVER_OUTPUTS):
            continue
        if not op.name.endswith(_BOOKKEEPING):
            listed = 1 if "BatchNorm" in op.kind or op.kind == "Merge" else len(OUTPUT_NAMES.get(op.kind, "1"))
            count = op.attributes.get("num_split") or op.attributes.get("num") or listed
            for name in (op.name, *(f"{op.name}:{index}" for index in range(1, min(count, 1024)))):
                found[name] = flow.edge(name)
    return found


def _guess_channels(graph: Graph) -> None:
    """A convolution would also take any multiple of its kernel's channels, as groups, which is seldom meant."""
    inputs = {each.name: each for each in graph.inputs}
    for node in graph.nodes:
        if node.operator == "Conv2D" and node.inputs[0] in inputs and node.inputs[1] in graph.weights:
            image, axis = inputs[node.inputs[0]], node.attributes.get("data_format", "NHWC").index("C")
            shape = image.shape = list(image.shape or [None] * 4)
            shape[axis] = shape[axis] or graph.weights[node.inputs[1]].shape[2]


def read(model: Source, weights: Source | None, *, signature: str | None = None, inputs: Sequence[str] = ()) -> Graph:
    """`signature` chooses among a SavedModel's. `inputs` names the nodes to feed, in place of its own inputs."""
    if model.is_folder:
        model = Source(next(path for name in SAVED_MODEL_FILES if (path := model.path / name).is_file()))
    kind, message = _message(model)
    if kind == "SavedModel":
        if not message.meta_graphs:
            raise InputError("it holds no graph; it may be truncated")
        message = min(message.meta_graphs, key=lambda meta: list(meta.meta_info_def.tags) != ["serve"])
        if weights is None and (index := model.path.parent / "variables" / "variables.index").exists():
            weights = Source(index)
    meta = SCHEMA.new("MetaGraphDef") if kind == "GraphDef" else message
    graph_def = message if kind == "GraphDef" else meta.graph_def
    cuts = [name.removesuffix(":0") for name in ([inputs] if isinstance(inputs, str) else inputs)]
    if unknown := set(cuts) - {node.name for node in graph_def.node}:
        raise InputError(f"it has no node named {min(unknown)!r}")
    variables = _Variables(model, weights, meta.saver_def.restore_op_name)
    if meta.object_graph_def.nodes and _signature(meta, signature) is None:
        variables.keys = add_signature(meta, lambda: variables.checkpoint)
    translator = variables.translator = Translator(graph_def, cuts, variables)
    flow, chosen = translator.flow, _signature(meta, signature)

    declared = {
        node.name: attributes_of(node) for node in graph_def.node if node.name in cuts and "Placeholder" in node.op
    }
    taken = {(name, 0): _placeholder(name, declared.get(name, {})) for name in cuts}
    if chosen is not None:
        outputs = {each.key: flow.edge(each.value.name) for each in sorted(chosen.outputs, key=lambda each: each.key)}
        for each in () if cuts else sorted(chosen.inputs, key=lambda each: each.key):
            shape = sizes_of(each.value.tensor_shape)
            taken[flow.edge(each.value.name)] = _input(each.key, dtype_of(each.value.dtype), shape)
    else:
        outputs = _unconsumed(flow)
        for op in () if cuts else flow.needed(outputs.values(), 0, taken):
            if op.kind == "Placeholder":
                taken[op.name, 0] = _placeholder(op.name, op.attributes)
    graph = translator.translate(taken, outputs)
    if kind == "GraphDef" and weights is not None and not translator.variables:
        raise InputError(f"{model} is frozen, so it has no variables to take from {weights}")
    for name, array in graph.weights.items():
        is_fixed = translator.variables and name not in translator.variables
        if array.dtype.kind == "f" and array.size > 1 and (is_fixed or _STATISTIC.search(name)):
            graph.roles[name] = "buffer"
        elif array.dtype.kind == "f" and name in translator.variables and not array.ndim:
            graph.roles[name] = "parameter"
    rejoin_layers(graph, graph.weights)
    keep_sizes_on_host(graph, OPERATORS)
    _guess_channels(graph)
    return graph
