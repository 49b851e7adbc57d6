"""Reading a Keras model from any of its containers."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._formats.errors import InputError
from ..archives import Archive, first_member
from ..files import Source, no_weights, other_network, parse_json
from ..graph import Graph
from ..tensorflow.rewrites import keep_sizes_on_host
from . import DESCRIPTION, FACTS, HDF5, WEIGHTS
from .description import MODELS, parse
from .operators import OPERATORS
from .weights import Store
from .wiring import Wiring


class _Contents(NamedTuple):
    description: Any
    weights: bytes | None = None  # an HDF5 file
    release: Any = None


def _contents(source: Source) -> _Contents:
    if source.head.startswith(HDF5):
        with contextlib.closing((store := Store(source.data)).file):
            return _Contents(parse_json(store.text("model_config") or "null"), source.data, store.text("keras_version"))
    if source.is_folder:
        facts = Source(path).json() if (path := source.path / FACTS).is_file() else {}
        description, weights = Source(source.path / DESCRIPTION).json(), Source(source.path / WEIGHTS).data
        return _Contents(description, weights, facts.get("keras_version"))
    if first_member(source):
        with Archive(source) as archive:
            facts = parse_json(archive.member(FACTS)) if FACTS in archive.namelist() else {}
            return _Contents(
                parse_json(archive.member(DESCRIPTION)), archive.member(WEIGHTS), facts.get("keras_version")
            )
    description = source.json()
    return _Contents(description, None, description.get("keras_version"))


def _release(description: dict[str, Any], *stated: Any) -> tuple[int, int]:
    """Where no file says, only Keras 3 calls an input's shape `batch_shape`."""
    if match := next(filter(None, (re.match(r"(\d{1,3})\.(\d{1,3})", str(text)) for text in stated)), None):
        return int(match[1]), int(match[2])
    model = description["config"]
    layers = model["layers"] if isinstance(model, dict) else model
    return (3, 15) if "batch_shape" in layers[0]["config"] else (2, 15)


def read(
    model: Source, weights: Source | None, *, custom_objects: Mapping[str, Callable[..., Any]] | None = None
) -> Graph:
    """`custom_objects` gives, by a layer's name or its class's, a function of tensors that takes the layer's place."""
    if weights is not None and not (weights.head.startswith(HDF5) or first_member(weights)):
        raise InputError(f"{weights} is not a file of Keras weights")
    description, data, release = _contents(model)
    _, data, other_release = (None, data, None) if weights is None else _contents(weights)
    if data is None:
        raise no_weights(model, "an .h5 file")
    if description["class_name"] not in MODELS and "input_layers" not in description["config"]:
        raise InputError(
            f"its layers are wired by the code of the class {description['class_name']!r}, which it lacks; "
            "export it from Keras as a SavedModel"
        )
    root = parse(description)
    with contextlib.closing((store := Store(data)).file):
        store.fill(root)
    wiring = Wiring(_release(description, release, other_release), custom_objects or {})
    graph = wiring.graph
    graph.outputs = [flow.name for flow in wiring.model(root, "", wiring.inputs(root))]
    # An unknown layer's weights cannot be expected, and it is the better thing to report.
    if store.problems and not any(OPERATORS.lacks(node) for node in graph.nodes):
        if weights is None:
            raise InputError(f"its weights are not those of the network that it describes: {store.problems[0]}")
        raise other_network(model, weights, store.problems)
    keep_sizes_on_host(graph, OPERATORS)
    return graph
