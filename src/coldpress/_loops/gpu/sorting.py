"""A stable merge sort with a thread for each entry, which finds its own place by a search of the other run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._base.dtypes import int64
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._runtime.program import Builder

_FIRST_RUN = 32  # entries that are ranked by counting


@kl.kernel
def rank_kernel(x: kl.Buffer, runs: kl.Buffer, inversion: Any, *, key: Callable[[kl.Value], kl.Value]) -> None:
    for i, j, position in kl.parallel():
        own, start = key(x[i, position, j]) ^ inversion, position & -_FIRST_RUN
        rank = kl.Variable(start)
        for other in kl.range(start, kl.minimum(start + _FIRST_RUN, x.shape[1])):
            rival = key(x[i, other, j]) ^ inversion
            rank.value += ((rival < own) | ((rival == own) & (other < position))).to(int64)
        runs[0, i, j, rank.value], runs[1, i, j, rank.value] = own, position


@kl.kernel
def merge_kernel(runs: kl.Buffer, merged: kl.Buffer, width: Any) -> None:
    for i, j, position in kl.parallel():
        own, is_left = runs[0, i, j, position], (position & width) == 0
        first = kl.minimum((position & -width) ^ width, runs.shape[3])
        low, high = kl.Variable(first), kl.Variable(kl.minimum(first + width, runs.shape[3]))
        with kl.forever():
            kl.leave_if(low.value >= high.value)
            middle = low.value + high.value >> 1
            rival = runs[0, i, j, middle]
            is_before = (rival < own) | ((rival == own) & ~is_left)
            low.value, high.value = kl.where(is_before, middle + 1, low.value), kl.where(is_before, high.value, middle)
        goal = (position & ~width) + low.value - first
        merged[0, i, j, goal], merged[1, i, j, goal] = own, runs[1, i, j, position]


def sorted_places(b: Builder, x: View, descending: bool, key: Callable[[kl.Value], kl.Value]) -> View:
    """Of all the values along the middle of three dimensions."""
    outer, length, inner = x.shape
    grid, width = (outer, inner, length), _FIRST_RUN
    runs, spare = (b.temporary(int64, (2, *grid)) for _ in range(2))  # keys, and then places
    b.launch(rank_kernel, x, runs, -int(descending), grid=grid, work=_FIRST_RUN * x.numel, key=key)
    while width < length:
        b.launch(merge_kernel, runs, spare, width, grid=grid, work=8 * x.numel)
        runs, spare, width = spare, runs, 2 * width
    return runs.restrided(x.shape, (inner * length, 1, length), x.numel)
