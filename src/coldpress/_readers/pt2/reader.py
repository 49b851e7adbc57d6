"""Reading an exported program. A node's inputs are the values that it reads, and `call` says where each one goes."""

from __future__ import annotations

from typing import Any

import coldpress as cp

from ..._base import dtypes
from ..._formats.errors import InputError
from ..archives import Archive
from ..files import Source, parse_json
from ..graph import Array, Graph, Input, Node
from ..limits import MAX_NESTING, within
from ..table import words
from . import PROGRAM
from .operators.table import OPERATORS, RESHAPES, SIZED, VIEWS, Call, Slot
from .tensors import dtype_of, read_tensors

_DROPPED = ("layout", "device", "pin_memory", "non_blocking")
# Files from before PyTorch 2.6 do not say which arguments were keywords.
_KEYWORDS = words("dtype memory_format alpha beta rounding_mode approximate correction keepdim scale stable enable_gqa")
_MEMORY_FORMATS = ("", "contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
_LITERALS = ("as_int", "as_ints", "as_bool", "as_bools", "as_string", "as_strings", "as_int_lists", "as_float_lists")
_WEIGHTS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


class Name(str):
    """That of a value, where an argument is not a literal."""


def _variant(union: dict[str, Any]) -> tuple[str, Any]:
    return (union["$type"], union["$value"]) if "$type" in union else next(iter(union.items()))


def _argument(union: Any) -> Any:
    """A Python value, with a `Name` for each tensor or symbolic number."""
    kind, value = ("as_tensor", union) if "name" in union else _variant(union)
    if kind in ("as_tensor", "as_name"):
        return Name(value if isinstance(value, str) else value["name"])
    if kind in ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor"):
        return _argument(value)
    if kind in ("as_tensors", "as_optional_tensors", "as_sym_ints", "as_sym_bools", "as_sym_floats"):
        return [_argument(item) for item in value]
    if kind in ("as_float", "as_floats"):  # infinity is written as text
        return float(value) if kind == "as_float" else [float(item) for item in value]
    if kind in ("as_scalar_type", "as_memory_format"):
        return dtypes.from_numpy(dtype_of(value)) if kind == "as_scalar_type" else getattr(cp, _MEMORY_FORMATS[value])
    if kind == "as_complex":
        return complex(value["real"], value["imag"])
    return value if kind in _LITERALS else None


def _names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    return [value] if isinstance(value, Name) else []


def _operator(target: str) -> str:
    """Overloads share a name, as they do in Python."""
    return ".".join(target.removeprefix("torch.ops.").split(".")[:2])


def _node(entry: dict[str, Any], renamed: dict[str, str], depth: int) -> Node:
    inputs: list[str] = []
    graphs: list[Graph] = []
    call, by_keyword = Call([], {}), False

    def placed(value: Any) -> Any:
        if isinstance(value, Name):
            inputs.append(renamed.get(value, str(value)))
            return Slot(len(inputs) - 1)
        return [placed(item) for item in value] if isinstance(value, list) else value

    for each in entry["inputs"]:
        name, (kind, value) = each["name"], _variant(each["arg"])
        by_keyword |= name in _DROPPED or (each["kind"] == 2 if each.get("kind") else name in _KEYWORDS)
        if kind == "as_graph":
            graphs.append(_body(value["graph"], depth + 1))
        elif not by_keyword:
            call.arguments.append(placed(_argument(each["arg"])))
        elif name not in _DROPPED and kind != "as_none":
            call.keywords[name] = placed(_argument(each["arg"]))
    results = [_argument(each) for each in entry["outputs"]]
    outputs = [renamed.get(name, str(name)) for result in results for name in _names(result) or [""]]
    operator = _operator(entry["target"])
    if f"first.{operator}" in OPERATORS and all("_unused_" in name for name in outputs[1:]):
        operator, outputs = f"first.{operator}", outputs[:1]
    return Node(operator, inputs, outputs, {"call": call} | ({"graphs": graphs} if graphs else {}))


def _keep_writes(graph: Graph) -> None:
    """A write through one view is seen through the others, so they are made to depend on it. So are the outputs, on
    a write to a buffer or an input. Otherwise it would be dropped as unused."""
    last_read = {name: place for place, node in enumerate(graph.nodes) for name in node.inputs}
    last_read |= dict.fromkeys(graph.outputs, len(graph.nodes))
    sharers = {name: [name] for name in (*graph.weights, *(each.name for each in graph.inputs))}
    outside, nodes = {id(group) for group in sharers.values()}, []
    lasting: list[str] = []
    for place, node in enumerate(graph.nodes):
        nodes.append(node)
        writes = node.operator.endswith("_") and (not node.operator.endswith("__") or ".__i" in node.operator)
        if not (node.inputs and any(node.outputs) and (writes or node.operator in VIEWS)):
            continue
        group = sharers.setdefault(node.inputs[0], [node.inputs[0]])
        if writes:
            group[:] = [name for name in group if last_read.get(name, -1) > place]
            lasting += node.outputs[:1] if id(group) in outside else []
            nodes += [Node("After", [*group, node.outputs[0]], [*group])] if group else []
        group += node.outputs
        sharers.update(dict.fromkeys(node.outputs, group))
    graph.nodes = nodes + ([Node("After", [*graph.outputs, *lasting], graph.outputs)] if lasting else [])


def _body(description: dict[str, Any], depth: int) -> Graph:
    within(depth, MAX_NESTING, "the nesting of its sub-graphs")
    graph = Graph([Input(str(name)) for each in description["inputs"] for name in _names(_argument(each)) or [""]])
    graph.nodes = [_node(entry, {}, depth) for entry in description["nodes"]]
    graph.outputs = [str(name) for each in description["outputs"] for name in _names(_argument(each)) or [""]]
    _keep_writes(graph)
    return graph


def _sizes(facts: dict[str, Any]) -> list[Any]:
    return [value if kind == "as_int" else str(value["expr_str"]) for kind, value in map(_variant, facts["sizes"])]


def _free_batch(graph: Graph, shapes: dict[str, list[Any]]) -> bool:
    """A program that was exported for one batch size has that number written into it. It can take any other if the
    batch is always the first dimension, and is only named there by reshapes, which are then changed to keep it."""
    batches = {each.shape[0] if each.shape else None for each in graph.inputs}
    if len(batches) != 1 or not isinstance(batch := batches.pop(), int):
        return False
    follows, reshapes = {each.name for each in graph.inputs}, []
    for node in graph.nodes:
        is_batched = not follows.isdisjoint(node.inputs)
        if "graphs" in node.attributes or (node.operator in SIZED and not (is_batched and node.operator in RESHAPES)):
            return False
        made = node.outputs[:1] if "batch_norm" in node.operator else node.outputs  # the others are its statistics
        results = [name for name in made if name in shapes and "_unused_" not in name] if is_batched else []
        if any(shapes[name][:1] != [batch] for name in results):
            return False
        follows.update(results)
        reshapes += [node] if is_batched and node.operator in RESHAPES else []
    for node in reshapes:
        node.attributes["keeps_batch"] = True
    return True


def _add_weights(graph: Graph, specs: list[Any], tensors: dict[str, Array]) -> dict[str, str]:
    """Returns our name for each of the graph's values that has another."""
    renamed = {}
    firsts: dict[int, str] = {}
    for kind, spec in specs:
        if kind in _WEIGHTS:
            if (name := spec[_WEIGHTS[kind]]) not in tensors:
                raise InputError(f"its weights are not those of the network that it describes: {name} is missing")
            first = renamed[spec["arg"]["name"]] = firsts.setdefault(id(tensors[name]), name)
            graph.weights[first], graph.roles[first] = tensors[name], "parameter" if kind == "parameter" else "buffer"
    return {name: f"{name}:value" for name in graph.weights} | renamed


def _program(module: dict[str, Any], tensors: dict[str, Array]) -> Graph:
    description, signature, graph = module["graph"], module["signature"], Graph()
    specs = [_variant(each) for each in signature["input_specs"]]
    renamed = _add_weights(graph, specs, tensors)
    facts = {renamed.get(name, name): each for name, each in description["tensor_values"].items()}
    shapes = {name: _sizes(each) for name, each in facts.items()}
    for name, array in graph.weights.items():
        if list(array.shape) != shapes[name]:
            problem = f"{name} has the shape {array.shape}, not {tuple(shapes[name])}"
            raise InputError(f"its weights are not those of the network that it describes: {problem}")
    for name in (name for kind, spec in specs if kind == "user_input" for name in _names(_argument(spec["arg"]))):
        name = renamed.get(name, str(name))
        if name not in facts:
            raise InputError(f"its input {name!r} is a number that may vary, which is not supported")
        graph.inputs.append(Input(name, dtype_of(facts[name]["dtype"]), shapes[name]))
    for entry in description["nodes"]:
        graph.nodes.append(node := _node(entry, renamed, 0))
        for level in entry.get("metadata", {}).get("nn_module_stack", "").split(";") if any(node.outputs) else ():
            graph.aliases.update(dict.fromkeys(filter(None, level.split(",")[1:2]), node.outputs[0]))
    first_free = _free_batch(graph, shapes)
    for kind, spec in map(_variant, signature["output_specs"]):
        names = [renamed.get(name, str(name)) for name in _names(_argument(spec["arg"]))]
        graph.outputs += names if kind in ("user_output", "loss_output") else []
        if kind.endswith("_mutation"):
            target = (
                spec.get("buffer_name")
                or spec.get("parameter_name")
                or renamed.get(spec["user_input_name"], spec["user_input_name"])
            )
            graph.nodes.append(
                Node("aten.copy_", [target, *names], [f"{target}:written"], {"call": Call([Slot(0), Slot(1)], {})})
            )
    _keep_writes(graph)
    for each in graph.inputs:
        each.shape = [None if first_free and not dim else size for dim, size in enumerate(each.shape or ())]
        graph.nodes.insert(0, Node("Expect", [each.name], [each.name], {"shape": each.shape}))
    return graph


def read(model: Source, weights: Source | None, *, program: str | None = None) -> Graph:
    """`program` chooses among several in one archive."""
    with Archive(model) as archive:
        matches = {match[2]: match for match in map(PROGRAM.fullmatch, archive.namelist()) if match}
        if not matches:
            raise InputError("it holds no exported program; code that AOTInductor compiled is never run")
        chosen = program or ("model" if len(matches) > 1 else next(iter(matches)))
        if chosen not in matches:
            raise InputError(f"its programs are {list(matches)}; choose one of them with `program`")
        folder = matches[chosen][1]
        if f"{folder}byteorder" in archive.NameToInfo and archive.member(f"{folder}byteorder").strip() == b"big":
            raise InputError("it is big-endian, which is not supported")
        return _program(
            parse_json(archive.member(matches[chosen][0]))["graph_module"], read_tensors(archive, folder, chosen)
        )
