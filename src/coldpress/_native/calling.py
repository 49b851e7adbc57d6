"""How a model was called and what it returned, as JSON, so that its library can be called in the same way."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from .._capture.program import CaptureError, Value, Varying, leaves
from .._core.tensor import Tensor

TENSOR = "tensor"


def structure_of(tree: Any) -> Any:
    if isinstance(tree, (Tensor, Value)):
        return TENSOR
    if isinstance(tree, dict):
        return {
            "dict": [[key if type(key) in (str, int) else str(key), structure_of(item)] for key, item in tree.items()]
        }
    if isinstance(tree, (tuple, list)):
        fields = {"name": type(tree).__name__, "fields": list(tree._fields)} if hasattr(tree, "_fields") else {}
        return {"list" if isinstance(tree, list) else "tuple": [*map(structure_of, tree)], **fields}
    if isinstance(tree, Varying):
        raise CaptureError("the model returns a Python number that follows a free size; return it as a tensor")
    is_plain = tree is None or type(tree) in (bool, int, str) or (type(tree) is float and abs(tree) < float("inf"))
    return {"fixed": tree} if is_plain else {"other": type(tree).__name__}


def rebuilt(structure: Any, tensors: Iterator[Any]) -> Any:
    if structure == TENSOR:
        return next(tensors)
    if "dict" in structure:
        return {key: rebuilt(item, tensors) for key, item in structure["dict"]}
    if "list" in structure:
        return [rebuilt(item, tensors) for item in structure["list"]]
    if "tuple" not in structure:
        return structure.get("fixed")
    items = [rebuilt(item, tensors) for item in structure["tuple"]]
    if "fields" in structure:
        return collections.namedtuple("Result", structure["fields"], rename=True)(*items)
    return tuple(items)


def tensors_in(structure: Any, given: Any, name: str) -> Iterator[Any]:
    """What stands in `given` where the example had tensors. Anything else must be as it was."""
    if structure == TENSOR:
        yield given
    elif "fixed" in structure and (isinstance(given, Tensor) or given != structure["fixed"]):
        raise ValueError(f"{name} was {structure['fixed']!r} when the model was exported, and cannot change")
    elif "dict" in structure:
        if not isinstance(given, dict) or given.keys() != dict(structure["dict"]).keys():
            raise TypeError(f"{name} must be a dict with the keys {[key for key, _ in structure['dict']]}")
        for key, item in structure["dict"]:
            yield from tensors_in(item, given[key], f"{name}[{key!r}]")
    elif (items := structure.get("tuple", structure.get("list"))) is not None:
        if not isinstance(given, (tuple, list)) or len(given) != len(items):
            raise TypeError(f"{name} must be a tuple or a list of {len(items)}")
        for number, item in enumerate(items):
            yield from tensors_in(item, given[number], f"{name}[{number}]")


def has_tensors(structure: Any) -> bool:
    return any(leaves(rebuilt(structure, itertools.repeat(Tensor)), type))
