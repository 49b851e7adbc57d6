"""Either form of a program."""

from __future__ import annotations

from ..files import Source
from ..graph import Graph
from . import legacy, pir
from .parameters import add_weights


def read(model: Source, weights: Source | None) -> Graph:
    graph, declared = pir.parse(model.json()) if model.opening.lstrip().startswith("{") else legacy.parse(model.data)
    add_weights(graph, declared, model, weights)
    return graph
