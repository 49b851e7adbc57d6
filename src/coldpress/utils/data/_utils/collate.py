"""From a list of samples to a batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ...._base.dtypes import float64
from ...._core.interop import copy_of_array
from ...._core.tensor import Tensor
from ...._ops.creation import tensor
from ...._ops.joining import stack


def _like(example: Any, parts: Any) -> Any:
    """`parts`, a dict or a list, in a container of the example's type if one can be made. Plain tuples become lists."""
    if isinstance(example, tuple):
        return type(example)(*parts) if hasattr(example, "_fields") else parts
    try:
        if not isinstance(example, (MutableMapping, list)):
            return type(example)(parts)
        result = copy.copy(example)  # keeps attributes, and suits any constructor
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            result[key] = part
        return result
    except TypeError:
        return parts


def _arrays(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    if len(shapes := {np.shape(sample) for sample in batch}) > 1:
        raise RuntimeError(f"default_collate: the samples must have one shape, not {sorted(shapes)}")
    return copy_of_array(np.array(batch))


default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: lambda batch, **_: stack(list(batch)),
    (np.ndarray, np.bool_, np.number): _arrays,
    float: lambda batch, **_: tensor(list(batch), dtype=float64),
    int: lambda batch, **_: tensor(list(batch)),
    (str, bytes): lambda batch, **_: batch,
}


def collate(batch: Sequence[Any], *, collate_fn_map: dict[Any, Callable[..., Any]] | None = None) -> Any:
    """Go through mappings and sequences, and collate each leaf with the function that its type has in the map."""
    first, functions = batch[0], collate_fn_map or {}
    for kind in (type(first), *functions):
        if kind in functions and isinstance(first, kind):
            return functions[kind](batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _like(first, {key: collate([each[key] for each in batch], collate_fn_map=functions) for key in first})
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise TypeError(
            f"default_collate: a batch must hold tensors, arrays, numbers, dicts or lists, not {type(first).__name__}"
        )
    if len(lengths := {len(sample) for sample in batch}) > 1:
        raise RuntimeError(f"default_collate: the samples must be of equal length, not {sorted(lengths)}")
    return _like(first, [collate(part, collate_fn_map=functions) for part in zip(*batch)])


def default_collate(batch: Sequence[Any]) -> Any:
    """Tensors, arrays and numbers gain a first dimension. Mappings and sequences are collated part by part."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy numbers and arrays of numbers made tensors."""
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.kind in "OSU" else copy_of_array(np.asarray(data))
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, [default_convert(part) for part in data])
    return data
