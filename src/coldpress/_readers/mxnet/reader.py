"""A symbol's JSON, and the named arrays of a `.params` file."""

from __future__ import annotations

import re
from typing import Any

import ml_dtypes
import numpy as np

from ..._formats.errors import InputError
from ..arrays import Cursor
from ..files import Source, no_weights, other_network
from ..graph import Array, Graph, Input, Node
from ..limits import MAX_NODES, MAX_RANK, within
from . import PARAMS_MARK

_DTYPES = dict(enumerate(map(np.dtype, ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?", "i2", "u2", "u4", "u8"])))
_DTYPES[12] = np.dtype(ml_dtypes.bfloat16)
_WIDE_SIZES, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # the marks of an array's versions
_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_WEIGHT_NAME = re.compile(r"(weight|bias|gamma|beta|alpha|(moving|running)_(mean|var)|parameters)$")
_LABELLED = re.compile(r"Softmax(Output)?|\w+RegressionOutput|SVMOutput")
_BATCH_NORMS = ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm")
_MAX_OUTPUTS = 100_000


def _array(cursor: Cursor, name: str) -> Array | None:
    mark = cursor.integer(4)
    if mark in (_WITH_STORAGE, _NUMPY_SHAPES) and cursor.integer(4):
        raise InputError("it holds sparse arrays, which are not supported")
    is_oldest = mark not in (_WIDE_SIZES, _WITH_STORAGE, _NUMPY_SHAPES)
    rank = mark if is_oldest else cursor.integer(4, signed=True)
    if rank == (-1 if mark == _NUMPY_SHAPES else 0):
        return None
    shape = [cursor.integer(4 if is_oldest else 8) for _ in range(within(rank, MAX_RANK, f"the rank of {name}"))]
    cursor.take(8)  # the device
    if (flag := cursor.integer(4)) not in _DTYPES:
        raise InputError(f"{name} has the unknown type {flag}; the file may be damaged")
    return cursor.array(name, _DTYPES[flag], shape)


def _read_params(source: Source) -> dict[str, Array]:
    cursor = Cursor(source.data)
    try:
        if cursor.take(16)[:8] != PARAMS_MARK:
            raise InputError("it is not a .params file")
        arrays = [_array(cursor, f"array {number}") for number in range(cursor.integer(8))]
        names = [bytes(cursor.take(cursor.integer(8))).decode(errors="replace") for _ in range(cursor.integer(8))]
        if len(names) != len(arrays):
            raise InputError(f"it has {len(arrays):,} arrays, but {len(names):,} names")
    except InputError as error:
        raise InputError(f"{source} cannot be read: {error}") from None
    return {re.sub("^(arg|aux):", "", name): array for name, array in zip(names, arrays) if array is not None}


def _scalar(text: str) -> Any:
    for parse in (_WORDS.__getitem__, lambda word: int(word.removesuffix("L")), float):
        try:
            return parse(text.strip())
        except (KeyError, ValueError):
            continue
    return text


def _value(text: Any) -> Any:
    """Every attribute is text, as Python or C++ printed it."""
    text = str(text).strip()
    if text.startswith(("(", "[")):
        return tuple(_scalar(item) for item in text[1:-1].split(",") if item.strip())
    return _scalar(text)


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    # In the oldest files `attr` holds only notes for training.
    stated: Any = next((entry[key] for key in ("param", "attrs", "attr") if key in entry), {})
    return {name: _value(text) for name, text in stated.items() if not name.endswith(("__", "lr_mult", "wd_mult"))}


def _node(entry: dict[str, Any], name: str, inputs: list[str], outputs: list[str]) -> Node:
    node = Node(entry["op"], inputs, outputs, _attributes(entry), name)
    if node.operator in _BATCH_NORMS:
        if len(inputs) == 3:  # old files leave the statistics out of the graph
            inputs += [f"{name}_moving_mean", f"{name}_moving_var"]
        if node.attributes.pop("fix_gamma", True):
            inputs[1] = ""
    elif _LABELLED.fullmatch(node.operator):
        del inputs[1:]
    elif node.operator == "Custom":
        node.refused = str(node.attributes.get("op_type"))
    return node


def _misfits(graph: Graph, declared: dict[str, Any]) -> list[str]:
    for node in graph.nodes:
        settings = node.attributes
        if node.operator == "Convolution":
            kernel = settings["kernel"]
            declared[node.inputs[1]] = (settings["num_filter"], 0, *(kernel if isinstance(kernel, tuple) else [kernel]))
        elif node.operator == "FullyConnected":
            declared[node.inputs[1]] = (settings["num_hidden"], (declared.get(node.inputs[1]) or (0, 0))[-1])
        elif node.operator == "Embedding":
            declared[node.inputs[1]] = (settings["input_dim"], settings["output_dim"])
    return [
        f"{name!r} has the shape {array.shape}, not ({', '.join(str(size) if size > 0 else 'any' for size in shape)})"
        for name, array in graph.weights.items()
        if isinstance(shape := declared.get(name), tuple) and shape
        if len(shape) != array.ndim or any(size > 0 and size != real for size, real in zip(shape, array.shape))
    ]


def read(model: Source, weights: Source | None) -> Graph:
    symbol, stored = model.json(), _read_params(weights) if weights else {}
    entries, graph = symbol["nodes"], Graph()
    counts = [1] * within(len(entries), MAX_NODES, "the number of its nodes")
    for number, slot, *_ in [*symbol["heads"], *(source for entry in entries for source in entry["inputs"])]:
        counts[number] = max(counts[number], within(slot, _MAX_OUTPUTS, "the number of an output") + 1)
    within(sum(counts), MAX_NODES, "the number of its values")
    taken = {entry["name"] for entry in entries if entry["op"] == "null"}
    values: list[list[str]] = []
    variables: dict[str, dict[str, Any]] = {}
    for number, (entry, count) in enumerate(zip(entries, counts)):
        name = str(entry["name"])
        if entry["op"] == "null":
            variables[name] = entry.get("attrs", entry.get("attr", {}))
            values.append([name])
            continue
        stem = f"{name}_output" if f"{name}_output" not in taken else f"{name}_{number}_output"
        taken.add(stem)
        values.append([stem] if count == 1 else [f"{stem}{slot}" for slot in range(count)])
        graph.nodes.append(_node(entry, name, [values[at][slot] for at, slot, *_ in entry["inputs"]], values[-1]))
    graph.outputs = [values[number][slot] for number, slot, *_ in symbol["heads"]]

    made = {name for node in graph.nodes for name in node.outputs}
    used = dict.fromkeys(name for node in graph.nodes for name in node.inputs if name and name not in made)
    missing = []
    for name in [*(name for name in variables if name in used or name in graph.outputs), *(used.keys() - variables)]:
        notes = variables.get(name, {})
        if name in stored:
            graph.weights[name] = stored[name]
            if str(notes.get("__init__")).startswith("Constant_"):
                graph.roles[name] = "buffer"
        elif _WEIGHT_NAME.search(name) or "__init__" in notes:
            missing.append(f"{name!r} is missing")
        else:
            sizes = _value(notes.get("__shape__", "()"))
            is_plain = all(array.dtype != np.float16 for array in stored.values())
            dtype = _DTYPES.get(_value(notes.get("__dtype__", 0 if is_plain else -1)))
            graph.inputs.append(Input(name, dtype, [size if size > 0 else None for size in sizes] or None))
    if all(re.fullmatch(r"data\d+", each.name) for each in graph.inputs):  # Gluon numbers a block's arguments
        graph.inputs.sort(key=lambda each: int(each.name[4:]))
    declared = {name: _value(notes["__shape__"]) for name, notes in variables.items() if "__shape__" in notes}
    if problems := missing + _misfits(graph, declared):
        raise other_network(model, weights, problems) if weights else no_weights(model, "a .params file")
    return graph
