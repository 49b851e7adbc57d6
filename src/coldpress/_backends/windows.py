"""Within a pooling kernel: where a window lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.dtypes import int32
from .._base.sizes import ceil_div
from .._kernel import language as kl
from .._ops.pooling import Windows


def window_at(
    windows: Windows, place: Sequence[Any], sizes: Sequence[Any], counts: Sequence[Any]
) -> tuple[list[Any], Any]:
    """The range that a window covers along each dimension of the image, and its average's divisor."""
    ranges: list[Any] = []
    divisor: Any = 1
    for dim, (index, size, count) in enumerate(zip(place, sizes, counts)):
        if windows.kernel is None:
            start, stop, step = index * size // count, ceil_div((index + 1) * size, count), 1
            covered = stop - start
        else:
            step, margin = windows.dilation[dim], windows.padding[dim]
            corner = index * windows.stride[dim] - margin
            end = corner + (windows.kernel[dim] - 1) * step + 1
            start = corner + ceil_div(kl.maximum(-corner, 0), step) * step if margin else corner
            stop = kl.minimum(end, size)
            covered = kl.minimum(end, size + margin) - corner if windows.counts_padding else stop - start
        ranges.append((start, stop, step))
        divisor = divisor * covered
    return ranges, windows.divisor or divisor


def flat_position(tap: Sequence[Any], sizes: Sequence[Any]) -> Any:
    position = tap[0]
    for index, size in zip(tap[1:], sizes[1:]):
        position = position * size + index
    return kl.as_value(position).to(int32)
