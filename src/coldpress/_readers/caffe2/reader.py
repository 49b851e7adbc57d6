"""Two networks: one that computes, and one that fills in its weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..arrays import filled, from_bytes, from_numbers
from ..files import Source, no_weights, other_network
from ..graph import Array, Graph, Input, Node
from ..protobuf import Schema

_SCHEMA = Schema("""
    Argument: 1 name string, 2 f float, 3 i int64, 4 s bytes, 5 floats float*, 6 ints int64*, 7 strings bytes*,
        8 n Network
    Operator: 1 input string*, 2 output string*, 3 name string, 4 type string, 5 arg Argument*
    Network: 1 name string, 2 op Operator*, 7 external_input string*, 8 external_output string*
""")
DTYPES = {1: "f4", 2: "i4", 3: "u1", 5: "?", 6: "u1", 7: "i1", 8: "u2", 9: "i2", 10: "i8", 12: "f2", 13: "f8"}
_GIVEN = {"": "f4", "Int": "i4", "Int64": "i8", "Int16": "i2", "Bool": "?", "Double": "f8"}
_WEIGHTED = (
    "Conv", "ConvTranspose", "FC", "FCTransposed", "SpatialBN", "InstanceNorm", "GroupNorm", "PRelu", "AffineChannel",
)  # fmt: skip
# Their further outputs are for the backward pass, though exporters list them. The sizes from the last few can be read.
_KEEP_NOTES = (
    "SpatialBN", "Dropout", "LRN", "InstanceNorm", "GroupNorm", "LayerNorm", "RoIPool", "Concat", "DepthConcat",
    "Reshape",
)  # fmt: skip
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "PadImage")
_SIDES = {"kernel": "hw", "stride": "hw", "dilation": "hw", "adj": "hw", "pad": "tlbr"}


def _network(source: Source) -> Any:
    try:
        if source.opening:
            return _SCHEMA.text("Network", source.text(), skip_unknown=True)
        return _SCHEMA.binary("Network", source.data)
    except InputError as error:
        raise InputError(f"{source} cannot be read: {error}") from None


def _value(argument: Any) -> Any:
    for name in ("f", "i", "n"):
        if argument.HasField(name):
            return getattr(argument, name)
    if argument.HasField("s"):
        return argument.s.decode(errors="replace")
    return [*argument.floats, *argument.ints, *(text.decode(errors="replace") for text in argument.strings)]


def _filled(operator: Any) -> Array:
    name, arguments = operator.output[0], {argument.name: argument for argument in operator.arg}
    shape = arguments["shape"].ints if "shape" in arguments else ()
    dtype = DTYPES[arguments["dtype"].i] if "dtype" in arguments else None
    if operator.type == "ConstantFill" and not operator.input:
        return filled(name, _value(arguments["value"]) if "value" in arguments else 0, dtype or "f4", shape)
    if operator.type == "GivenTensorByteStringToUInt8Fill":
        return from_bytes(name, arguments["values"].strings[0], "u1", shape)
    kind = operator.type.removeprefix("GivenTensor").removesuffix("Fill")
    if kind not in _GIVEN:
        raise InputError(f"{name!r} is made by {operator.type}, which is not supported; weights must be stored values")
    return from_numbers(name, arguments["values"].floats or arguments["values"].ints, dtype or _GIVEN[kind], shape)


def _gather_window(settings: dict[str, Any]) -> None:
    """`pad`, `pads` and `pad_t` with its fellows all become `pads`, and likewise the others."""
    for name, sides in _SIDES.items():
        each = [settings.pop(f"{name}_{side}", None) for side in sides]
        if name in settings:
            settings[f"{name}s"] = [settings.pop(name)]
        elif any(size is not None for size in each):
            settings[f"{name}s"] = [size or int(name in ("stride", "dilation")) for size in each]


def _step(operator: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A RecurrentNetwork's body is linked to its sequences and states. Those that it writes are one step ahead."""
    network = given["step_net"]
    network = _SCHEMA.text("Network", network, skip_unknown=True) if isinstance(network, str) else network
    nodes = [_node(each) for each in network.op]
    links = list(zip(given["link_internal"], given["link_external"], given["link_offset"], strict=True))
    reads, writes = ([link for link in links if bool(link[2]) == is_ahead] for is_ahead in (False, True))
    inputs = [Input(name) for name in (given.get("timestep", "timestep"), *(link[0] for link in reads))]
    sources = dict(zip(given["recurrent_states"], given["initial_recurrent_state_ids"], strict=True))
    ends = dict(zip(given["alias_dst"], zip(given["alias_src"], given["alias_offset"], strict=True), strict=True))
    return {
        "body": Graph(inputs, [link[0] for link in writes], nodes),
        "lengths": {
            node.inputs[-2] for node in nodes if node.inputs[1:] and _input_type(node, len(node.inputs) - 2) == "i4"
        },
        "reads": [sources[name] if name in sources else list(operator.input).index(name) for _, name, _ in reads],
        "writes": [sources[name] for _, name, _ in writes],
        "ends": [(sources[ends[name][0]], ends[name][1]) for name in operator.output if name in ends],
    }


def _node(operator: Any) -> Node:
    kind = operator.type
    settings = {argument.name: _value(argument) for argument in operator.arg}
    if kind[:-2] in _WINDOWED and kind.endswith("D"):
        kind = kind[:-2]
    if kind in _WINDOWED:
        _gather_window(settings)
    if kind == "RecurrentNetwork":
        has_windows = any(size != 1 for size in settings.get("link_window", ()))
        settings = {"link_window": True} if has_windows else _step(operator, settings)
    outputs = operator.output[: 1 if kind in _KEEP_NOTES[:-3] else None]
    return Node(kind, list(operator.input), list(outputs), settings, operator.name)


def _input_type(node: Node, place: int) -> np.dtype[Any] | None:
    """The file declares none, but some operators show it."""
    from_end = place - len(node.inputs)
    if node.operator.endswith(("LengthsSum", "LengthsMean", "LengthsWeightedSum")) and place:
        return np.dtype(np.int32 if from_end == -1 else np.int64) if from_end > -3 else None
    if node.operator in ("Gather", "BatchGather") and place == 1:
        return np.dtype(np.int64)
    if node.operator in ("LSTMUnit", "GRUUnit") and from_end == -2 and node.attributes.get("sequence_lengths", 1):
        return np.dtype(np.int32)
    if node.operator == "RecurrentNetwork":
        return np.dtype(np.int32) if node.inputs[place] in node.attributes.get("lengths", ()) else None
    return np.dtype(np.float32) if node.operator in _WEIGHTED else None


def _misfits(graph: Graph) -> list[str]:
    problems = []
    for node in graph.nodes:
        if node.operator == "Conv" and (weight := graph.weights.get(node.inputs[1])) is not None:
            taps = weight.shape[1:-1] if node.attributes.get("order") == "NHWC" else weight.shape[2:]
            kernel = node.attributes.get("kernels") or list(taps)
            if weight.ndim < 3 or list(taps) not in (kernel, kernel * len(taps)):
                problems.append(f"{node.inputs[1]!r} has the shape {weight.shape}, but its kernel is {kernel}")
    return problems


def read(model: Source, weights: Source | None) -> Graph:
    network = _network(model)
    graph = Graph(nodes=[_node(operator) for operator in network.op], name=network.name)
    made: set[str] = set()
    needed: dict[str, None] = {}
    for node in graph.nodes:
        needed |= dict.fromkeys(name for name in node.inputs if name not in made)
        made.update(node.outputs)
    declared = dict.fromkeys(name for name in [*network.external_input, *needed] if name in needed)
    learned = {name for node in graph.nodes if node.operator in _WEIGHTED for name in node.inputs[1:]}
    fills = {each.output[0]: each for each in _network(weights).op if each.output} if weights else {}
    for name in declared:
        array = _filled(fills[name]) if name in fills else None
        # Exporters reserve an input's name by filling it with one zero.
        if array is not None and (name in learned or array.size != 1 or array.any() or _states_value(fills[name])):
            graph.weights[name] = array
        elif name not in learned:
            graph.inputs.append(Input(name))
    if not graph.inputs and (first := next(iter(declared), None)) in graph.weights.keys() - learned:
        graph.inputs.append(Input(first, shape=None if graph.weights[first].size == 1 else graph.weights[first].shape))
        del graph.weights[first]
    uses = ((name, _input_type(node, place)) for node in graph.nodes for place, name in enumerate(node.inputs))
    types = {name: dtype for name, dtype in uses if dtype is not None}
    for each in graph.inputs:
        each.dtype = types.get(each.name)
    missing = [f"{name!r} is missing" for name in declared if name in learned and name not in graph.weights]
    if problems := missing + _misfits(graph):
        raise other_network(model, weights, problems) if weights else no_weights(model, "an init_net.pb")
    if not network.external_input and not network.external_output and network.op:
        raise InputError("it lists neither inputs nor outputs, which come last; it may be truncated")
    notes = {name for each in network.op if each.type in _KEEP_NOTES for name in each.output[1:]}
    notes |= {each.output[-1] for each in network.op if each.type == "RecurrentNetwork"}
    graph.outputs = [name for name in network.external_output or graph.unconsumed() if name not in notes]
    return graph


def _states_value(fill: Any) -> bool:
    shape = next((list(argument.ints) for argument in fill.arg if argument.name == "shape"), [])
    return shape != [1, 1] and any(argument.name in ("value", "values") for argument in fill.arg)
