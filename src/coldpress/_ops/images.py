"""What the ops on (N, C, *spatial) share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Layout, channels_last_order
from .._core.tensor import Tensor


def image_layout(shape: Sequence[int], *sources: Layout) -> Layout:
    """Channels-last if any source is, as in PyTorch."""
    order = channels_last_order(len(shape))
    follows = len(shape) > 3 and any(not x.contiguous and x.order == order and x.strides[1] == 1 for x in sources)
    return sources[0].packed(shape, order=order if follows else None)


def batched(op: str, input: Tensor, rank: int) -> Tensor:
    """The input as (N, C, *spatial), given with or without N."""
    if input.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{op}: expected {rank + 1} (unbatched) or {rank + 2} dimensions, not an input of {tuple(input.shape)}"
        )
    return input if input.ndim == rank + 2 else input.unsqueeze(0)


def cubic_weight(distance: Any, a: float, where: Any) -> Any:
    """Keys's cubic, for distances up to 2. It serves kernels and tensors, each with their own `where`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a)
