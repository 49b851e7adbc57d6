"""Attention a tile of scores at a time, so that they never reach memory.

One kernel finds each query's statistics. With those known, the result and the three gradients all have one form:
a team owns some queries or some keys, weighs each tile of the others, and adds up the weights times one operand.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..._base.dtypes import DType, arithmetic_type, bool_, float32
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._kernel.kernel import View
from ..._kernel.maths import exp_of_negative
from ..._loops.copying import copy
from ..._loops.gpu.reducing import power_of_two_above
from ..._loops.reducing import reduce_body
from ..._ops.sampling import _bernoulli
from ..._ops.tiled_attention import attention, attention_gradient
from ..._runtime.program import Builder
from .tile import SIDE, Panel, Totals, accumulate, guarded, own_columns, own_rows, zeros


class _Tiles:
    """Within a kernel: square tiles of the scores, whose rows are the team's own queries, or keys if `by_key`."""

    def __init__(self, scoring: Any, count: int, causal: bool, by_key: bool) -> None:
        (*self.head, self.block, self.part), self.member = teams.team()
        self.q, self.k, self.mask, scale, self.start, self.chance = scoring
        self.dtype: DType = arithmetic_type(self.q.dtype)
        self.scale, self.count, self.causal, self.by_key = scale.to(self.dtype), count, causal, by_key
        self.panels = [Panel.of(self.member, self.dtype, count, along_depth=True) for _ in range(2)]
        self.first, self.lengths = self.block * (SIDE * count), (self.q.shape[2], self.k.shape[2])
        self.rows = [self.first + row for row in own_rows(self.member, count)]

    def others(self) -> Iterator[Any]:
        """Where each tile starts that is not wholly masked."""
        size, (queries, keys) = SIDE * self.count, self.lengths
        if self.by_key:
            return kl.range(self.first if self.causal else 0, queries, size)
        return kl.range(0, kl.minimum(keys, self.first + size) if self.causal else keys, size)

    def element(self, x: kl.Buffer, position: Any, column: Any) -> kl.Value:
        exists = (position < x.shape[2]) & (column < x.shape[3])
        return guarded(exists, self.dtype, lambda: x[*self.head, position, column])

    def products(self, by_query: kl.Buffer, by_key: kl.Buffer, other: Any) -> Totals:
        totals, sides = (
            zeros(self.dtype, self.count, self.count),
            (by_key, by_query) if self.by_key else (by_query, by_key),
        )
        for start in kl.range(0, by_query.shape[3], SIDE):
            for panel, x, first in zip(self.panels, sides, (self.first, other)):
                panel.fill([self.element(x, first + line, start + panel.step) for line in panel.lines])
            accumulate(totals, self.member, *self.panels)
        return totals

    def scores(self, other: Any) -> Iterator[tuple[int, int, Any, Any, kl.Value]]:
        """This thread's, each with its place among them, its query and its key. Those are always ones that exist."""
        products = self.products(self.q, self.k, other)
        for i, row in enumerate(self.rows):
            for j, column in enumerate(own_columns(self.member, self.count)):
                query, key = (other + column, row) if self.by_key else (row, other + column)
                seen = (query < self.lengths[0]) & (key < self.lengths[1]) & (key <= query if self.causal else True)
                query, key = kl.minimum(query, self.lengths[0] - 1), kl.minimum(key, self.lengths[1] - 1)
                score = products[i][j].value * self.scale
                if self.mask is not None and self.mask.dtype is bool_:
                    seen &= self.mask[*self.head, query, key]
                elif self.mask is not None:
                    score += self.mask[*self.head, query, key].to(self.dtype)
                yield i, j, query, key, kl.where(seen, score, -math.inf)

    def dropped(self, value: kl.Value, query: Any, key: Any) -> kl.Value:
        if self.start is None:
            return value
        position = ((self.head[0] * self.q.shape[1] + self.head[1]) * self.lengths[0] + query) * self.lengths[1] + key
        kept = _bernoulli.body(self.start, self.chance, position, dtype=bool_)
        return kl.where(kept, value * (1 / self.chance).to(self.dtype), 0)


def _finite(peak: kl.Value) -> kl.Value:
    return kl.where(peak == -math.inf, 0, peak)


@kl.kernel
def statistics_kernel(scoring: Any, statistics: kl.Buffer, *, count: int, causal: bool) -> None:
    tiles = _Tiles(scoring, count, causal, by_key=False)
    peaks, totals = ([kl.Variable(start, tiles.dtype) for _ in range(count)] for start in (-math.inf, 0))
    for other in tiles.others():
        lines: list[list[kl.Value]] = [[] for _ in peaks]
        for i, *_, score in tiles.scores(other):
            lines[i].append(score)
        for peak, total, scores in zip(peaks, totals, lines):
            before = peak.value
            for score in scores:
                peak.value = kl.maximum(peak.value, score)
            terms = [exp_of_negative(score - _finite(peak.value)) for score in (before, *scores)]
            total.value = sum(terms[1:], total.value * terms[0])
    highest = [*map(_finite, teams.pooled([peak.value for peak in peaks], kl.maximum, tiles.member, SIDE, 1))]
    shares = [total.value * exp_of_negative(peak.value - top) for total, peak, top in zip(totals, peaks, highest)]
    for query, top, total in zip(tiles.rows, highest, teams.pooled(shares, lambda a, b: a + b, tiles.member, SIDE, 1)):
        with kl.when(((tiles.member & SIDE - 1) == 0) & (query < tiles.lengths[0])):
            statistics[*tiles.head, 0, query] = top
            statistics[*tiles.head, 1, query] = kl.where(total == 0, 0, 1 / total)


@kl.kernel
def mixing_kernel(
    scoring: Any,
    statistics: kl.Buffer,
    slopes: Any,
    operand: kl.Buffer,
    out: kl.Buffer,
    *,
    count: int,
    width: int,
    causal: bool,
    by_key: bool,
) -> None:
    """The weights are attention's own; or with `slopes`, the gradient of the scores."""
    tiles = _Tiles(scoring, count, causal, by_key)
    member, totals, left = tiles.member, zeros(tiles.dtype, count, width), tiles.part * (SIDE * width)
    weights = Panel.of(member, tiles.dtype, count, along_depth=True, steps=SIDE * count)
    mixed = Panel.of(member, tiles.dtype, width, along_depth=False)
    for other in tiles.others():
        to_weights = slopes and tiles.products(slopes[0], slopes[1], other)
        for i, j, query, key, score in tiles.scores(other):
            weight = exp_of_negative(score - statistics[*tiles.head, 0, query]) * statistics[*tiles.head, 1, query]
            if slopes:
                level = slopes[2][*tiles.head, query]
                weight *= (tiles.dropped(to_weights[i][j].value, query, key) - level) * tiles.scale
            else:
                weight = tiles.dropped(weight, query, key)
            weights.room[(weights.step + SIDE * j) * weights.pitch + weights.lines[i]] = weight
        for start in kl.range(0, SIDE * count, SIDE):
            mixed.fill([tiles.element(operand, other + start + mixed.step, left + line) for line in mixed.lines])
            accumulate(totals, member, weights, mixed, start)
    for row, line in zip(tiles.rows, totals):
        for column, total in zip(own_columns(member, width), line):
            with kl.when((row < out.shape[2]) & (left + column < out.shape[3])):
                out[*tiles.head, row, left + column] = total.value


def _count(scoring: Sequence[Any], columns: int) -> int:
    """A thread's rows. Shared memory stays within the 32 KB that every GPU has."""
    is_long = min(scoring[0].shape[2], scoring[1].shape[2]) > 2 * SIDE
    return 4 if is_long and arithmetic_type(scoring[0].dtype) is float32 and columns <= 4 * SIDE else 2


def _mix(b: Builder, out: View, scoring: Any, statistics: View, slopes: Any, operand: View, **constants: Any) -> None:
    most = 8 if arithmetic_type(out.dtype) is float32 else 4
    count, width = _count(scoring, out.shape[3]), min(most, power_of_two_above(ceil_div(out.shape[3], SIDE)))
    grid = (*out.shape[:2], ceil_div(out.shape[2], SIDE * count), ceil_div(out.shape[3], SIDE * width))
    arguments = (scoring, statistics, slopes, operand, out)
    b.launch(
        mixing_kernel, *arguments, grid=grid, work=out.numel * operand.shape[2], count=count, width=width, **constants
    )


@attention.tuned("gpu")
def _(b: Builder, out: View, result: View, statistics: View, *inputs: Any, causal: bool, keeps: bool) -> None:
    q, k, v, *rest = inputs
    scoring = (q, k, *rest)
    count = _count(scoring, 0)
    grid = (*q.shape[:2], ceil_div(q.shape[2], SIDE * count), 1)
    b.launch(statistics_kernel, scoring, statistics, grid=grid, count=count, causal=causal)
    _mix(b, out, scoring, statistics, None, v, causal=causal, by_key=False)
    if keeps:
        copy(b, out, result)


@attention_gradient.tuned("gpu")
def _(b: Builder, to_query: View, to_key: View, to_value: View, *inputs: Any, causal: bool) -> None:
    incoming, result, statistics, q, k, v, *rest = inputs
    levels, scoring = b.temporary(statistics.dtype, (*q.shape[:3], 1)), (q, k, *rest)
    reduce_body(b, "sum", lambda grad, value: grad * value, [incoming, result], [levels])
    _mix(b, to_query, scoring, statistics, (incoming, v, levels), k, causal=causal, by_key=False)
    _mix(b, to_key, scoring, statistics, (incoming, v, levels), q, causal=causal, by_key=True)
    _mix(b, to_value, scoring, statistics, None, incoming, causal=causal, by_key=True)
