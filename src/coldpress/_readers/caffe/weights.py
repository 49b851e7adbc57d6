"""The weights that each kind of layer has: their names, shapes and first values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._formats.errors import InputError
from ..arrays import filled
from ..graph import Array, Graph, Node
from .network import Layer

Shape = Sequence[int | None]  # None is a size that is not known before the network runs
STATISTICS = ("running_mean", "running_var", "running_weight")
_ONE = {"type": "constant", "value": 1}


class Slot(NamedTuple):
    name: str
    shape: Shape | None
    filler: dict[str, Any] | None = None


def _flattened(shape: Shape | None, axis: int) -> int | None:
    return None if shape is None or None in shape[axis:] else math.prod(filter(None, shape[axis:]))


def _convolution(node: Node, x: Shape | None, stored: Sequence[Array]) -> Shape:
    settings = node.attributes
    axis, outputs, groups = settings.get("axis", 1), settings.get("num_output", 0), settings.get("group", 1)
    kernel = [settings["kernel_h"], settings["kernel_w"]] if "kernel_h" in settings else settings.get("kernel_size", [])
    if len(kernel) == 1:
        kernel = kernel * (len(x[axis:]) - 1 if x else stored[0].ndim - 2 if stored else 2)
    channels = x[axis] if x else None
    if node.operator == "Deconvolution":
        return [channels, outputs // groups, *kernel]
    return [outputs, channels and channels // groups, *kernel]


def _recurrent(node: Node, bottoms: Sequence[Shape | None]) -> list[Slot]:
    settings, is_lstm = node.attributes, node.operator == "LSTM"
    size, weight, bias = settings.get("num_output", 0), settings.get("weight_filler"), settings.get("bias_filler")
    rows = size * (4 if is_lstm else 1)
    found = [Slot("weight_ih", [rows, _flattened(bottoms[0], 2)], weight), Slot("bias", [rows], bias)]
    if len(bottoms) > 2 + (1 + is_lstm) * bool(settings.get("expose_hidden")):
        found.append(Slot("weight_static", [rows, _flattened(bottoms[2], 1)], weight))
    found.append(Slot("weight_hh", [rows, size], weight))
    return found if is_lstm else [*found, Slot("weight_out", [size, size], weight), Slot("bias_out", [size], bias)]


def slots(node: Node, bottoms: Sequence[Shape | None], stored: Sequence[Array] = ()) -> list[Slot]:
    """`stored` are the blobs that a file has for it, which tell two forks' layers of the same name apart."""
    kind, settings, x = node.operator, node.attributes, bottoms[0] if bottoms else None
    channels, outputs = [x[1] if x and len(x) > 1 else None], settings.get("num_output", 0)
    if kind in ("Convolution", "Deconvolution", "InnerProduct", "Embed"):
        shape: Shape | None = [settings.get("input_dim", 0), outputs]
        if kind == "InnerProduct":
            shape = [outputs, _flattened(x, settings.get("axis", 1))][:: -1 if settings.get("transpose") else 1]
        elif kind != "Embed":
            shape = _convolution(node, x, stored)
        found = [
            Slot("weight", shape, settings.get("weight_filler")),
            Slot("bias", [outputs], settings.get("bias_filler")),
        ]
        return found if settings.get("bias_term", True) else found[:1]
    if kind in ("Scale", "Bias"):
        axis, count = settings.get("axis", 1), settings.get("num_axes", 1)
        shape = bottoms[1] if len(bottoms) > 1 else x and x[axis:][: None if count < 0 else count]
        own = Slot("weight", shape, settings.get("filler", _ONE)) if kind == "Scale" else None
        found = [] if len(bottoms) > 1 else [own or Slot("bias", shape, settings.get("filler"))]
        return [*found, Slot("bias", shape, settings.get("bias_filler"))] if settings.get("bias_term") else found
    if kind == "BatchNorm":
        found = [Slot(name, [1] if name == "running_weight" else channels) for name in STATISTICS]
        return [*found, Slot("weight", channels, _ONE), Slot("bias", channels)] if settings.get("scale_bias") else found
    if kind == "BN":
        scale, shift = (settings.get(a, settings.get(b)) for a, b in _BN_FILLERS)
        found = [Slot("weight", channels, scale or _ONE), Slot("bias", channels, shift)]
        is_bare = len(stored) == 2 or (not stored and "bn_mode" in settings)
        return found if is_bare else [*found, Slot("running_mean", channels), Slot("running_var", channels, _ONE)]
    if kind in ("PReLU", "Normalize"):
        filler = settings.get("filler", {"value": 0.25}) if kind == "PReLU" else settings.get("scale_filler", _ONE)
        shared = settings.get("channel_shared", kind == "Normalize")
        is_bare = kind == "Normalize" and not settings and not stored  # as in the forks for faces
        return [] if is_bare else [Slot("weight", [] if shared else channels, filler)]
    if kind == "Parameter":
        return [Slot("weight", settings.get("shape", {}).get("dim", []))]
    return _recurrent(node, bottoms) if kind in ("LSTM", "RNN") else []


_BN_FILLERS = (("scale_filler", "slope_filler"), ("shift_filler", "bias_filler"))


def fitted(array: Array, shape: Shape | None) -> Array | None:
    """`array` in `shape`, if it fits. Old files keep every blob in four dimensions."""
    if shape is None:
        return array
    if len(shape) == 1 and array.size == max(array.shape, default=1):
        array = array.reshape(-1)
    elif array.ndim > len(shape) and math.prod(array.shape[: array.ndim - len(shape)]) == 1:
        array = array.reshape(array.shape[array.ndim - len(shape) :])
    fits = array.ndim == len(shape) and all(wanted in (None, size) for wanted, size in zip(shape, array.shape))
    return array if fits else None


def describe(shape: Shape | None) -> str:
    return f"({', '.join('any' if size is None else str(size) for size in shape or ())})"


def attach(graph: Graph, layer: Layer, wanted: Sequence[Slot], arrays: Sequence[Array], owners: dict[str, str]) -> None:
    """Give a layer its weights. `owners` maps the name of a shared one to the weight of the first layer to use it."""
    for index, (slot, array) in enumerate(zip(wanted, arrays, strict=True)):
        name, shared = f"{layer.node.name}.{slot.name}", layer.spec(index).one("name", "")
        while name in graph.weights:
            name += "_"
        name = owners.setdefault(shared, name) if shared else name
        if graph.weights.setdefault(name, array).size != array.size:
            raise InputError(f"{layer.node.name!r} shares {shared!r}, whose shape is not {array.shape}")
        graph.roles[name] = "buffer" if slot.name in STATISTICS else "parameter"
        layer.weights.append(name)
    node = layer.node
    if node.operator in ("Convolution", "Deconvolution") and len(node.inputs) > 1:
        for bottom, top in zip(node.inputs, node.outputs, strict=True):
            graph.nodes.append(Node(node.operator, [bottom, *layer.weights], [top], node.attributes, top, node.refused))
    else:
        graph.nodes.append(
            Node(node.operator, [*node.inputs, *layer.weights], node.outputs, node.attributes, node.name, node.refused)
        )


def is_fixed(filler: dict[str, Any] | None) -> bool:
    """Whether the prototxt itself states the values."""
    return filler is not None and filler.get("type") in ("constant", "bilinear")


def fill(name: str, sizes: Shape | None, filler: dict[str, Any] | None, random: np.random.Generator) -> Array:
    filler = dict(filler or {})
    zeros = filled(name, filler.pop("value", 0), np.float32, sizes or ())
    shape, kind = zeros.shape, filler.pop("type", "constant")
    if unknown := filler.keys() - {"min", "max", "mean", "std", "sparse", "variance_norm"}:
        raise InputError(f"the filler of {name!r} has the unknown setting `{min(unknown)}`")
    if kind == "constant" or not zeros.size:
        return zeros
    rows, columns = (*shape, 1, 1)[:2]
    fans = {"FAN_IN": zeros.size / rows, "FAN_OUT": zeros.size / columns}
    fan = fans.get(filler.get("variance_norm", "FAN_IN"), sum(fans.values()) / 2)
    values: Any
    if kind == "gaussian":
        values = random.normal(filler.get("mean", 0), filler.get("std", 1), shape)
        if filler.get("sparse", -1) >= 0:
            values *= random.random(shape) < filler["sparse"] / rows
    elif kind == "uniform":
        values = random.uniform(filler.get("min", 0), filler.get("max", 1), shape)
    elif kind == "xavier":
        values = random.uniform(-1, 1, shape) * math.sqrt(3 / fan)
    elif kind == "msra":
        values = random.normal(0, math.sqrt(2 / fan), shape)
    elif kind == "positive_unitball":
        values = random.uniform(0, 1, shape)
        values /= values.sum(tuple(range(1, len(shape))), keepdims=True)
    elif kind == "bilinear" and len(shape) == 4 and shape[2] == shape[3]:
        factor = (shape[3] + 1) // 2
        ramp = 1 - np.abs(np.arange(shape[3]) / factor - (shape[3] - 1) / (2 * factor))
        values = np.broadcast_to(np.outer(ramp, ramp), shape)
    else:
        raise InputError(f"{name!r}, of shape {shape}, cannot have a filler of type {kind!r}")
    return values.astype(np.float32)
