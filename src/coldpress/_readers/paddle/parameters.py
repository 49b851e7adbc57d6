"""The stored tensors. They have no names, and lie in the order of the names that the program declares."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ..._formats.errors import InputError
from ..arrays import Cursor
from ..files import Source, no_weights, other_network
from ..graph import Array, Graph
from ..protobuf import Schema

_SCHEMA = Schema("Tensor: 1 type int32, 2 dims int64*")
_CODES = {0: "?", 1: "i2", 2: "i4", 3: "i8", 4: "f2", 5: "f4", 6: "f8", 20: "u1", 21: "i1", 23: "c8", 24: "c16"}
DTYPES = {code: np.dtype(name) for code, name in _CODES.items()} | {22: np.dtype(ml_dtypes.bfloat16)}
_LEARNED_NAME = re.compile(r"\.[wb]_\d|weight|bias|scale$|offset$")


class Declared(NamedTuple):
    shape: tuple[int, ...]
    is_learned: bool


def _tensors(source: Source, most: int) -> list[Array]:
    cursor, found = Cursor(source.data), list[Array]()
    try:
        while cursor.left and len(found) < most:
            if cursor.integer(4):
                raise InputError("it is damaged, or holds no stored tensors; `paddle.jit.save` writes those")
            for _ in range(cursor.integer(8)):  # the offsets of sequences
                cursor.take(cursor.integer(8))
            cursor.take(4)
            about: Any = _SCHEMA.binary("Tensor", cursor.take(cursor.integer(4)))
            if about.type not in DTYPES:
                raise InputError(f"tensor {len(found)} has the unknown type {about.type}")
            found.append(cursor.array(f"tensor {len(found)}", DTYPES[about.type], about.dims))
    except InputError as error:
        raise InputError(f"{source} cannot be read: {error}") from None
    return found


def add_weights(graph: Graph, declared: dict[str, Declared], model: Source, weights: Source | None) -> None:
    names = sorted(declared)
    if weights is not None:
        arrays = _tensors(weights, len(names) + 1)
    elif all(model.inside(name).is_file() for name in names):  # Paddle 1 could write a file for each
        arrays = [array for name in names for array in _tensors(Source(model.inside(name)), 1)]
    else:
        raise no_weights(model, "a .pdiparams file")
    problems = [
        f"{name!r} has the shape {array.shape}, not {shape}"
        for name, array in zip(names, arrays)
        if (shape := declared[name].shape) != array.shape and min(shape, default=0) >= 0 and array.size > 1
    ]
    if len(arrays) != len(names):
        count = f"{len(arrays):,}" if len(arrays) < len(names) else "more"
        problems.append(
            f"it has {count} tensors where {len(names):,} are needed{'' if problems else ', or is truncated'}"
        )
    if problems:
        raise other_network(model, weights or model, problems)
    graph.weights = dict(zip(names, arrays))
    for name, array in graph.weights.items():
        if array.dtype.kind == "f" and not declared[name].is_learned and not _LEARNED_NAME.search(name):
            graph.roles[name] = "buffer"
