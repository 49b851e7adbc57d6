"""A Caffe network as it stands in the test phase."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..files import Source, no_weights, other_network
from ..graph import Array, Graph, Input, Node
from . import text
from .blobs import read_mean, read_weights
from .network import DATA_LAYERS, Layer, layers_of
from .weights import Shape, Slot, attach, describe, fill, fitted, is_fixed, slots

_KEEP_SHAPE = {
    "ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "TanH", "BatchNorm", "BN", "Scale", "Bias", "Dropout", "LRN", "Eltwise",
    "Split", "Power", "Normalize", "Softmax", "ShuffleChannel",
}  # fmt: skip


def _input_shapes(layer: Layer) -> list[Shape | None]:
    settings, count = layer.node.attributes, len(layer.node.outputs)
    if layer.node.operator == "MemoryData":
        sizes = [settings.get(name) for name in ("batch_size", "channels", "height", "width")]
        return [*(sizes, sizes[:1])[:count]]
    shapes: list[Shape | None] = [shape.get("dim") or None for shape in settings.get("shape", [])]
    return shapes * count if len(shapes) == 1 else [*shapes, *[None] * count][:count]


def _top_shape(node: Node, bottoms: Sequence[Shape | None]) -> Shape | None:
    """As much as is needed to see that weights have the wrong number of channels."""
    x, outputs = bottoms[0] if bottoms else None, node.attributes.get("num_output")
    if x is None or node.attributes.get("axis", 1) != 1 or "concat_dim" in node.attributes:
        return None
    if node.operator == "InnerProduct":
        return [None, outputs]
    if node.operator in ("Convolution", "Deconvolution", "Pooling"):
        return [None, outputs or x[1], *[None] * len(x[2:])]
    if node.operator == "Concat":
        sizes = [shape[1] if shape else None for shape in bottoms]
        return [None, None if None in sizes else sum(filter(None, sizes)), *[None] * len(x[2:])]
    return x if node.operator in _KEEP_SHAPE else None


def _arrays(name: str, wanted: Sequence[Slot], stored: Sequence[Array], problems: list[str]) -> list[Array]:
    if not stored and all(is_fixed(s.filler) and s.shape and None not in s.shape for s in wanted):
        return [fill(name, slot.shape, slot.filler, np.random.default_rng(0)) for slot in wanted]
    if len(stored) != len(wanted):
        problems.append(f"{name!r} has {len(stored)} blobs, not {len(wanted)}" if stored else f"{name!r} is missing")
        return []
    found = [fitted(array, slot.shape) for array, slot in zip(stored, wanted)]
    for slot, array, result in zip(wanted, stored, found):
        if result is None:
            problems.append(f"the {slot.name} of {name!r} has the shape {array.shape}, not {describe(slot.shape)}")
    return [array for array in found if array is not None]


def _mean(model: Source, transform: dict[str, Any], given: Any) -> Array | None:
    if isinstance(given, (str, os.PathLike)):
        return read_mean(Source(given))
    if given is not None or "mean_value" in transform:
        mean = np.asarray(transform["mean_value"] if given is None else given, np.float32)
        return mean.reshape(-1, 1, 1) if mean.ndim < 2 else mean
    if "mean_file" not in transform:
        return None
    parts = PureWindowsPath(transform["mean_file"]).parts
    for start in range(len(parts)):  # the path starts wherever Caffe was run from
        if not {"..", "\\"} & set(parts[start:]) and (path := model.inside("/".join(parts[start:]))).is_file():
            return read_mean(Source(path))
    raise InputError(f"its mean file, {transform['mean_file']!r}, is not beside it; give its path as `mean`")


def _add_inputs(graph: Graph, layer: Layer, model: Source, mean: Any) -> None:
    """A data layer's tops are inputs. The first is cropped, centred and scaled as the layer would do."""
    tops, transform = layer.node.outputs, layer.transform
    picture = _mean(model, transform, None if graph.inputs else mean)
    graph.inputs += [Input(top, np.dtype(np.float32), shape) for top, shape in zip(tops, _input_shapes(layer))]
    settings = {k: v for k, v in transform.items() if k not in ("mean_file", "mean_value", "force_color", "force_gray")}
    if picture is not None:
        graph.weights[f"{tops[0]}.mean"], graph.roles[f"{tops[0]}.mean"] = picture, "buffer"
    if picture is not None or settings:
        reads = [tops[0], "" if picture is None else f"{tops[0]}.mean"]
        graph.nodes.append(Node("Transform", reads, [tops[0]], settings, layer.node.name))


def _name_overwritten(graph: Graph) -> None:
    """A blob's name means its last value, as in Caffe. Earlier ones get names of their own, for `outputs=`."""
    last = {name: node for node in graph.nodes for name in node.outputs}
    current: dict[str, str] = {}
    for number, node in enumerate(graph.nodes):
        node.inputs = [current.get(name, name) for name in node.inputs]
        current |= {name: name if last[name] is node else f"{name}#{number}" for name in node.outputs}
        node.outputs = [current[name] for name in node.outputs]


def read(model: Source, weights: Source | None, *, mean: Any = None) -> Graph:
    """`mean` is subtracted from the first input: a mean file's path, or a number for each channel."""
    network = text.parse(model.text())
    graph, stored = Graph(name=network.one("name", "")), read_weights(weights) if weights else {}
    shapes: dict[str, Shape | None] = {}
    owners: dict[str, str] = {}
    problems: list[str] = []
    for layer in layers_of(network, text.Message(phase=["TEST"])):
        node = layer.node
        if node.operator in DATA_LAYERS:
            _add_inputs(graph, layer, model, mean)
            shapes |= zip(node.outputs, _input_shapes(layer))
            continue
        if unknown := [name for name in node.inputs if name not in shapes]:
            raise InputError(f"the layer {node.name!r} reads {unknown[0]!r}, which no layer before it makes")
        bottoms, blobs = [shapes[name] for name in node.inputs], stored.get(node.name, [])
        wanted = slots(node, bottoms, blobs)
        shared = [owners.get(layer.spec(index).one("name", "")) for index in range(len(wanted))]
        if wanted and all(shared):
            blobs = [graph.weights[name] for name in shared if name]
        arrays = _arrays(node.name, wanted, blobs, problems) if wanted else []
        attach(
            graph, layer, wanted if len(arrays) == len(wanted) else [], arrays * (len(arrays) == len(wanted)), owners
        )
        shapes |= dict.fromkeys(node.outputs, _top_shape(node, bottoms))
        # A deployed network states that it uses its running statistics. Here that follows `train()`.
        for setting in ("use_global_stats", "frozen"):
            if node.attributes.get(setting):
                del node.attributes[setting]
    if problems or (stored and not any(node.name in stored for node in graph.nodes)):
        problems = problems or ["none of its layers is in it"]
        raise other_network(model, weights, problems) if weights else no_weights(model, "a .caffemodel file")
    _name_overwritten(graph)
    graph.outputs = graph.unconsumed()
    return graph
