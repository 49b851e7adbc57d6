"""Placing buffers whose sizes are symbolic.

They are first placed at their usual sizes. Each then starts where the highest of those ends that lay below it and live
at the same time, which is right at any sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._base.sizes import round_up
from .._base.symbolic import larger
from .._runtime.memory import ALIGNMENT
from .._runtime.program import Temporary, place


def _meet(a: Temporary, b: Temporary) -> bool:
    return a.first <= b.last and b.first <= a.last


def place_for_any_size(regions: Sequence[Temporary], usual: Callable[[Any], int]) -> Any:
    """Set their offsets, and return the arena's size. They come in order of first use."""
    models = [Temporary(max(usual(region.size), 0), region.first, region.last) for region in regions]
    total = place(models, 0)
    if all(type(region.size) is int for region in regions):
        for region, model in zip(regions, models):
            region.offset = model.offset
        return round_up(total, ALIGNMENT)
    below: dict[Temporary, set[Temporary]] = {}
    ends: dict[Temporary, Any] = {}

    def highest(candidates: list[Temporary]) -> Any:
        covered = set().union(*(below[each] for each in candidates))
        return functools.reduce(larger, dict.fromkeys(ends[each] for each in candidates if each not in covered), 0)

    for _, region in sorted(zip(models, regions), key=lambda pair: pair[0].offset):
        neighbours = [other for other in ends if _meet(other, region)]
        region.offset, below[region] = highest(neighbours), set(neighbours)
        ends[region] = region.offset + round_up(larger(region.size, 0), ALIGNMENT)
    return highest(list(ends))
