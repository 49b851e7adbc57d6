"""The one description of nodes and weights that every reader parses into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Array = np.ndarray[Any, Any]
Role = Literal["parameter", "buffer", "constant"]


@dataclass
class Input:
    """What a graph takes. A size is an integer, the name of a free one, or None. The shape only guides examples."""

    name: str
    dtype: np.dtype[Any] | None = None  # a floating-point argument is converted to the weights' type, others to this
    shape: Sequence[int | str | None] | None = None


@dataclass
class Node:
    """One use of an operator. An empty name stands for an input that is left out, or an output that is not wanted.

    An attribute that is a `Graph`, or a list of them, reaches the operator as a function from inputs to a list.
    """

    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    refused: str = ""  # a setting that we lack, such as "mode=STOCHASTIC"; it is listed with the missing operators


@dataclass(eq=False)
class Graph:
    """Nodes in the order that they run. A name may be written again, and then means its latest value.

    A sub-graph may read the names of the graphs round it, and have weights of its own. One may serve many nodes.

    A weight's role follows from its uses, unless `roles` says. One of floats, with dimensions, that some operator
    takes as a `Tensor` is a parameter. A scalar or a few integers is a constant, which stays on the host and out of
    the state dict. The rest are buffers. A weight's name is cut at dots and slashes to give its place in the module.
    """

    inputs: list[Input] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # better names for weights, to be used in the module
    aliases: dict[str, str] = field(default_factory=dict)  # further names that `outputs=` may use for values
    name: str = ""

    def unconsumed(self) -> list[str]:
        """The values that no node reads, in the order of their writing: the outputs, where a format lists none."""
        waiting: dict[str, None] = {}
        for node in self.nodes:
            for name in node.inputs:
                waiting.pop(name, None)
            waiting.update(dict.fromkeys(filter(None, node.outputs)))
        return list(waiting)


def subgraphs(attribute: Any) -> list[Graph]:
    if isinstance(attribute, (list, tuple)) and attribute and isinstance(attribute[0], Graph):
        return list(attribute)
    return [attribute] if isinstance(attribute, Graph) else []
