"""The table that the files here fill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...graph import Node
from ...table import Operators

# Random numbers come from our own generator, and statistics and softmaxes are always summed in at least float32.
OPERATORS = Operators(ignored=["opset", "consumed_inputs", "seed", "stash_type", "softmax_precision", "is_test"])
operator = OPERATORS.add


def only(**allowed: Any) -> Callable[[Node], str]:
    """A check that each of these attributes, if it is given, has one of the listed values."""

    def check(node: Node) -> str:
        given = {name: node.attributes[name] for name in allowed if name in node.attributes}
        return ", ".join(f"{name}={value}" for name, value in given.items() if value not in tuple(allowed[name]))

    return check
