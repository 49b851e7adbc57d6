"""A model's JSON as a tree of layers, in one form for Keras 2 and 3."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..graph import Array
from ..limits import MAX_NESTING, within

MODELS = ("Functional", "Model", "Sequential")
CELLS = ("SimpleRNN", "GRU", "LSTM", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", "CuDNNLSTM", "CuDNNGRU")
_BATCH_NORMS = ("BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization")


class Link(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


class Call(NamedTuple):
    arguments: list[Any]
    keywords: dict[str, Any]


@dataclass(eq=False)
class Layer:
    """`parts` are the layers within it, in the order of their weights. `attribute` is where its owner holds it."""

    class_name: str
    name: str
    config: dict[str, Any]
    calls: list[Call] = field(default_factory=list)
    parts: list[Layer] = field(default_factory=list)
    attribute: str = ""
    shared_id: Any = None
    arrays: dict[str, Array] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Its class, without the package that it was registered under."""
        name = self.class_name.rpartition(">")[2]
        return "BatchNormalization" if name in _BATCH_NORMS else name

    def walk(self) -> Iterator[Layer]:
        yield self
        for part in self.parts:
            yield from part.walk()


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `function` applied to everything of type `kind` within it."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, kind, value[key]) for key in sorted(value)}
    if isinstance(value, slice):
        return slice(*mapped(function, kind, [value.start, value.stop, value.step]))
    return [mapped(function, kind, item) for item in value] if isinstance(value, (list, tuple)) else value


def found(kind: type, value: Any) -> list[Any]:
    items: list[Any] = []
    mapped(items.append, kind, value)
    return items


def _is_link(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and [*map(type, value[:2])] == [str, int]


def decoded(value: Any, keywords: dict[str, Any] | None = None) -> Any:
    """The Python value that JSON stands for. Keras 2 puts a call's keywords in its links; they go to `keywords`."""
    if _is_link(value) and (value[0] == "_CONSTANT_VALUE" or type(value[2]) is int):
        if len(value) == 4 and keywords is not None:
            keywords.update(decoded(value[3] or {}))
        return decoded(value[2]) if value[0] == "_CONSTANT_VALUE" else Link(*value[:3])
    if isinstance(value, list):
        return [decoded(item, keywords) for item in value]
    if not isinstance(value, dict):
        return value
    kind, content = value.get("class_name"), value.get("config")
    if kind == "__keras_tensor__":
        return Link(*value["config"]["keras_history"])
    if kind in ("__tuple__", "TensorShape"):
        return decoded(value.get("items", content["value"] if isinstance(content, dict) else content), keywords)
    if kind in ("__numpy__", "__tensor__"):
        return np.array(value["config"]["value"], value["config"]["dtype"])
    if kind == "__slice__" or value.keys() == {"start", "stop", "step"}:
        return slice(*(decoded((content or value)[end]) for end in ("start", "stop", "step")))
    return ... if kind == "__ellipsis__" else {key: decoded(item, keywords) for key, item in value.items()}


def _call(node: Any) -> Call:
    if isinstance(node, dict) and "args" in node:
        return Call(decoded(node["args"]), decoded(node.get("kwargs", {})))
    keywords: dict[str, Any] = {}
    first = decoded(node, keywords)
    return Call([first[0] if isinstance(first, list) and len(first) == 1 else first], keywords)


def parse(entry: dict[str, Any], depth: int = 0, attribute: str = "") -> Layer:
    within(depth, MAX_NESTING, "the nesting of its models")
    config = dict(entry["config"]) if isinstance(entry["config"], dict) else {"layers": entry["config"]}
    inner = [("layers", each) for each in config.pop("layers", ())] + [
        ("cells", each) for each in config.pop("cells", ())
    ]
    inner += [
        (key, each) for key in ("layer", "cell", "backward_layer") if isinstance(each := config.pop(key, None), dict)
    ]
    name = str(entry.get("name") or config.get("name") or "model")
    layer = Layer(
        entry["class_name"], name, decoded(config), attribute=attribute, shared_id=entry.get("shared_object_id")
    )
    if layer.kind == "Bidirectional":
        (_, forward), *given = inner
        turned = {**forward["config"], "go_backwards": not forward["config"].get("go_backwards")}
        inner = [("forward_layer", forward), *(given or [("backward_layer", {**forward, "config": turned})])]
        depth += 3  # a layer is described once and made twice, so these must not nest deeply
    layer.calls = [_call(node) for node in entry.get("inbound_nodes", ())]
    layer.parts = [parse(each, depth + 1, key) for key, each in inner]
    return layer
