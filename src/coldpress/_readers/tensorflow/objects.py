"""A SavedModel with no signature, as many on TensorFlow Hub are, can still be called. This finds what that runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..._formats.errors import InputError
from .checkpoints import Checkpoint
from .messages import SCHEMA


def _leaves(value: Any) -> Iterator[Any]:
    """In the order in which TensorFlow flattens a structure."""
    fields = sorted(value.dict_value.fields, key=lambda field: field.key)
    for inner in (*value.list_value.values, *value.tuple_value.values, *(field.value for field in fields)):
        yield from _leaves(inner)
    yield value


def _for_inference(objects: Any) -> tuple[str, Any]:
    """`__call__` is saved once for each setting of its flags, such as `training`."""
    children = objects.nodes[0].children if objects.nodes else ()
    traces = {entry.key: entry.value for entry in objects.concrete_functions}
    for child in children:
        for name in objects.nodes[child.node_id].function.concrete_functions if child.local_name == "__call__" else ():
            if not any(leaf.bool_value for leaf in _leaves(traces[name].canonicalized_input_signature)):
                return name, traces[name]
    raise InputError("it has no signature and cannot be called, so there is nothing to run; save it with `signatures`")


def add_signature(meta: Any, checkpoint: Callable[[], Checkpoint]) -> dict[str, str]:
    """Add the nodes and the signature that call the saved object. Returns each new variable's stored key."""
    name, trace = _for_inference(meta.object_graph_def)
    graph, signature, arguments, keys = meta.graph_def, meta.signature_def.add(key="call").value, [], {}
    specs = [
        leaf.tensor_spec_value
        for leaf in _leaves(trace.canonicalized_input_signature)
        if leaf.HasField("tensor_spec_value")
    ]
    for number, spec in enumerate(specs):
        arguments.append(graph.node.add(name=f"call/input_{number}", op="Placeholder").name)
        signature.inputs.add(
            key=f"input_{number:0{len(str(len(specs)))}}",
            value={"name": arguments[-1], "dtype": spec.dtype, "tensor_shape": spec.shape},
        )
    bound = [meta.object_graph_def.nodes[number] for number in trace.bound_inputs]
    has_variables = any(each.HasField("variable") for each in bound)
    stored = SCHEMA.binary("StoredObjects", checkpoint().objects() if has_variables else b"").nodes
    for number, each in zip(trace.bound_inputs, bound):
        if each.HasField("constant"):
            arguments.append(each.constant.operation)
            continue
        own = each.variable.name or "resource"  # a node that has this name already gives way to it
        own += f"_{number}" if own in keys else ""
        graph.node.add(name=own, op="VarHandleOp" if each.HasField("variable") else "SavedResource")
        keys[own] = stored[number].attributes[0].checkpoint_key if each.HasField("variable") else ""
        arguments.append(own)
    graph.node.add(name="call/result", op=name, input=arguments)
    results = next(each.signature.output_arg for each in graph.library.function if each.signature.name == name)
    for number in range(len(results)):
        signature.outputs.add(key=f"output_{number:0{len(str(len(results)))}}", value={"name": f"call/result:{number}"})
    return keys
