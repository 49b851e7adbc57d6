"""From a list of samples to a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import float64
from ..._core.interop import copy_of_array
from ..._core.tensor import Tensor
from ..._ops.creation import tensor
from ..._ops.joining import stack


def default_collate(batch: Sequence[Any]) -> Any:
    """Tensors, arrays and numbers gain a first dimension. Mappings and sequences are collated part by part."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.ndarray, np.generic)):
        if len(shapes := {np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples must have one shape, not {sorted(shapes)}")
        return copy_of_array(np.stack(batch))
    if isinstance(first, (int, float)):
        return tensor(list(batch), dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: a batch must hold tensors, arrays, numbers, dicts or lists, not {type(first).__name__}"
        )
    if len(lengths := {len(sample) for sample in batch}) > 1:
        raise RuntimeError(f"default_collate: the samples must be of equal length, not {sorted(lengths)}")
    parts = [default_collate(part) for part in zip(*batch)]
    return type(first)(*parts) if hasattr(first, "_fields") else parts
