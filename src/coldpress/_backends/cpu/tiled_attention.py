"""Attention and its gradient, a block of keys at a time, so that scores never leave the first-level cache.

Forward, vectors run along the queries, which makes the running softmax need no sums across lanes. Backward, they run
along the keys, and the weights are computed again from each row's statistics. Blocks that are masked out are skipped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import DType, arithmetic_type, bool_
from ..._base.sizes import ceil_div, round_up
from ..._base.symbolic import usual
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._kernel.maths import exp_of_negative
from ..._loops.epilogue import in_vectors
from ..._loops.formula import read
from ..._loops.mapping import block
from ..._loops.reducing import reduce_body, summed_over_splits
from ..._ops.sampling import _bernoulli
from ..._ops.tiled_attention import MOST_DEPTH, attention, attention_gradient
from ..._runtime.program import Builder
from .packing import pack_panels, panel_depth, unpack_panel
from .tile import Rows, best_tile, multiply_blocks

_KEYS, _QUERIES = 96, 128  # a forward block
_BACK_KEYS, _BACK_QUERIES = 64, 48
_PITCH = MOST_DEPTH + 80  # the most for a row of a copied block
_ROWS_AHEAD = 8
_LEAST_TASKS = 16  # backward; with fewer heads, each one's keys are split


class Scoring(NamedTuple):
    """Within a kernel: what happens to a vector of scores that runs along dimension `along` of (N, heads, L, S)."""

    mask: kl.Buffer | None
    start: Any
    chance: Any
    shape: Sequence[Any]
    along: int
    dtype: DType

    def bias(self, index: Sequence[Any]) -> kl.Value:
        lanes, index = kl.target().lanes(self.dtype), list(index)
        index[self.along] = kl.minimum(index[self.along], self.shape[self.along] - 1)
        value = read(self.mask, index, lanes, self.shape[self.along] - index[self.along], self.along)
        if value.dtype is bool_:
            value = kl.where(value, kl.constant(0, self.dtype), -math.inf)
        return kl.splat(value.to(self.dtype), lanes)

    def visible(self, scores: kl.Value, query: Any, key: Any) -> kl.Value:
        """Under a causal mask."""
        lane, gap = kl.lane_numbers(scores.lanes, self.dtype), (query - key).to(self.dtype)
        return kl.where(lane >= -gap if self.along == 2 else lane <= gap, scores, -math.inf)

    def dropped(self, values: Sequence[kl.Value], index: Sequence[Any]) -> list[kl.Value]:
        if self.start is None:
            return list(values)
        _, heads, queries, keys = self.shape
        strides = (heads * queries * keys, queries * keys, keys, 1)
        position = kl.lane_numbers(values[0].lanes) * strides[self.along] + kl.dot(index, strides)
        kept = _bernoulli.body(self.start, self.chance, position, dtype=bool_)
        return [kl.where(kept, value * (1 / self.chance).to(self.dtype), 0) for value in values]

    def fill(self, scores: kl.Pointer, pitch: int, corner: Sequence[Any], extents: Sequence[Any]) -> Any:
        """Start a block of scores from the mask. Returns whether any of it can be seen."""
        if self.mask is None:
            return True
        lanes = kl.target().lanes(self.dtype)
        seen = kl.Variable(False, lanes=lanes)
        for row, column in kl.nest(extents[0], (0, extents[1], lanes)):
            index = list(corner)
            index[5 - self.along] += row
            index[self.along] += column
            bias = self.bias(index)
            (scores + (row * pitch + column)).store(bias)
            seen.value |= bias != -math.inf
        return kl.any_lane(seen.value)


def _copy_rows(source: kl.Buffer, corner: Sequence[Any], count: Any, goal: kl.Pointer, pitch: Any) -> None:
    lanes, stride = kl.target().lanes(goal.dtype), source.strides[-1]
    for row in kl.range(count):
        start = source.at(*corner[:2], corner[2] + row)

        def move(at: Any, part: Any) -> None:
            (start + _ROWS_AHEAD * source.strides[2] + at).prefetch()
            (goal + (row * pitch + at)).store((start + at * stride).load(lanes, count=part, stride=stride))

        in_vectors(0, source.shape[-1], lanes, move)


def _pitch_of(depth: Any, width: int) -> Any:
    """Whole tiles, and an odd number of cache lines."""
    return round_up(depth, width) | 16


@kl.kernel
def tiled_attention_kernel(
    out: kl.Buffer,
    result: kl.Buffer,
    statistics: kl.Buffer,
    q: kl.Buffer,
    k: kl.Buffer,
    v: kl.Buffer,
    mask: Any,
    numbers: Any,
    task_queries: Any,
    *,
    causal: bool,
) -> None:
    dtype, target = statistics.dtype, kl.target()
    lanes, tile = target.lanes(dtype), best_tile(target, dtype, _KEYS, _QUERIES)
    width, (length, depth), (key_count, value_depth) = tile[1] * lanes, q.shape[2:], v.shape[2:]
    scoring, scale = Scoring(mask, numbers[1], numbers[2], (*q.shape[:3], key_count), 2, dtype), numbers[0].to(dtype)
    queries, mixed = (kl.scratch(dtype, _QUERIES * _PITCH) for _ in range(2))
    keys, values = (kl.scratch(dtype, _KEYS * _PITCH) for _ in range(2))
    scores, peaks, totals = kl.scratch(dtype, _KEYS * width), kl.scratch(dtype, _QUERIES), kl.scratch(dtype, _QUERIES)
    key_pitch, value_pitch, mixed_rows = (
        _pitch_of(depth, 16),
        _pitch_of(value_depth, 16),
        round_up(value_depth, tile[0] * lanes),
    )
    zero = kl.constant(0, dtype, lanes)
    for *head, query_block in kl.parallel():
        top, bottom = block(query_block, task_queries, length)
        pack_panels(q.at(*head, top), q.strides[:1:-1], depth, bottom - top, queries, width)
        padded = round_up(bottom - top, width)
        for column in kl.range(0, padded, lanes):
            (peaks + column).store(zero - math.inf)
            (totals + column).store(zero)
        for place in kl.range(0, padded * mixed_rows, lanes):
            (mixed + place).store(zero)
        for first in kl.range(0, kl.minimum(key_count, bottom) if causal else key_count, _KEYS):
            held = kl.minimum(_KEYS, key_count - first)
            _copy_rows(k, (*head, first), held, keys, key_pitch)
            _copy_rows(v, (*head, first), held, values, value_pitch)
            for column in kl.range(kl.maximum(first - top, 0) & -width if causal else 0, bottom - top, width):
                query, sums = top + column, mixed + column * mixed_rows
                count = kl.minimum(held, query + width - first) if causal else held
                with kl.when(scoring.fill(scores, width, (*head, query, first), (count, width))):
                    right = Rows(queries + column * panel_depth(depth, lanes), width)
                    multiply_blocks(
                        tile,
                        Rows(keys, key_pitch),
                        right,
                        Rows(scores, width),
                        (count, depth, width),
                        mask is not None,
                        scale=scale,
                    )
                    before = (peaks + column).load(width)
                    peak = kl.Variable(before)
                    for key in kl.range(count):
                        place = scores + key * width
                        score = place.load(width)
                        if causal:
                            place.store(score := scoring.visible(score, query, first + key))
                        peak.value = kl.where(score > peak.value, score, peak.value)  # a NaN shows in the total
                    level, total = kl.where(peak.value == -math.inf, 0, peak.value), kl.Variable(0, dtype, width)
                    for key in kl.range(count):
                        place = scores + key * width
                        weight = exp_of_negative(place.load(width) - level)
                        total.value += weight
                        place.store(scoring.dropped([weight], (*head, query, first + key))[0])
                    shrink, running = exp_of_negative(before - level), totals + column
                    running.store(kl.fma(running.load(width), shrink, total.value))
                    (peaks + column).store(peak.value)
                    for row in kl.range(kl.where(first > 0, value_depth, 0)):
                        (sums + row * width).store((sums + row * width).load(width) * shrink)
                    multiply_blocks(
                        tile,
                        Rows(values, 1, value_pitch),
                        Rows(scores, width),
                        Rows(sums, width),
                        (value_depth, count, width),
                        True,
                    )
        for column in kl.range(0, bottom - top, lanes):
            peak_now, total_now = ((each + column).load(lanes) for each in (peaks, totals))
            share, count = kl.where(total_now == 0, 0, 1 / total_now), bottom - top - column
            for row, value in enumerate((kl.where(peak_now == -math.inf, 0, peak_now), share)):
                statistics.at(*head, row, top + column).store(value, count=count)
            source = mixed + ((column & -width) * mixed_rows + (column & width - 1))
            for copy in kl.range(kl.where(result.shape[0] > 0, 2, 1)):
                goal = out.at(*head, top + column).if_else(copy == 0, result.at(*head, top + column))
                unpack_panel(source, width, value_depth, count, goal, out.strides[2], share)


@kl.kernel
def attention_gradient_kernel(
    to_query: kl.Buffer,
    to_key: kl.Buffer,
    to_value: kl.Buffer,
    incoming: kl.Buffer,
    statistics: kl.Buffer,
    levels: kl.Buffer,
    q: kl.Buffer,
    k: kl.Buffer,
    v: kl.Buffer,
    mask: Any,
    numbers: Any,
    block_keys: Any,
    *,
    causal: bool,
) -> None:
    """`to_query` has a part for each split of the keys. `levels` are the sums of `incoming` times the result."""
    dtype, target = statistics.dtype, kl.target()
    lanes, tile = target.lanes(dtype), best_tile(target, dtype, _BACK_QUERIES, _BACK_KEYS)
    width, (length, depth), (key_count, value_depth) = tile[1] * lanes, q.shape[2:], v.shape[2:]
    scoring, scale = Scoring(mask, numbers[1], numbers[2], (*q.shape[:3], key_count), 3, dtype), numbers[0].to(dtype)
    keys, key_panels, value_panels = (kl.scratch(dtype, _BACK_KEYS * _PITCH) for _ in range(3))
    queries, grads, query_sums = (kl.scratch(dtype, _BACK_QUERIES * _PITCH) for _ in range(3))
    pitch, zero = _BACK_KEYS + 16, kl.constant(0, dtype, lanes)
    key_sums, value_sums = (kl.scratch(dtype, _PITCH * pitch) for _ in range(2))
    weights, slopes = (kl.scratch(dtype, _BACK_QUERIES * pitch) for _ in range(2))
    key_pitch, value_pitch = _pitch_of(depth, width), _pitch_of(value_depth, 16)
    for *head, split in kl.parallel():
        for row in kl.range(length):
            in_vectors(0, depth, lanes, lambda at, n: to_query.at(split, *head, row, at).store(zero, count=n))
        for first in kl.range(split * block_keys, key_count, to_query.shape[0] * block_keys):
            held = kl.minimum(block_keys, key_count - first)
            _copy_rows(k, (*head, first), held, keys, key_pitch)
            pack_panels(keys, (1, key_pitch), depth, held, key_panels, width)
            pack_panels(v.at(*head, first), v.strides[:1:-1], value_depth, held, value_panels, width)
            for sums, rows in ((key_sums, depth), (value_sums, value_depth)):
                for row, column in kl.nest(rows + 8, (0, block_keys, lanes)):
                    (sums + (row * pitch + column)).store(zero)
            for top in kl.range(first if causal else 0, length, _BACK_QUERIES):
                count = kl.minimum(_BACK_QUERIES, length - top)
                with kl.when(scoring.fill(weights, pitch, (*head, top, first), (count, held))):
                    _copy_rows(q, (*head, top), count, queries, key_pitch)
                    _copy_rows(incoming, (*head, top), count, grads, value_pitch)
                    for (turn,) in kl.nest(2):  # one loop for both products halves their code
                        is_first = turn == 0
                        terms = kl.where(is_first, depth, value_depth)
                        multiply_blocks(
                            tile,
                            Rows(queries.if_else(is_first, grads), kl.where(is_first, key_pitch, value_pitch)),
                            Rows(key_panels.if_else(is_first, value_panels), width, panel_depth(terms, lanes)),
                            Rows(weights.if_else(is_first, slopes), pitch),
                            (count, terms, held),
                            mask is not None and is_first,
                            scale=kl.where(is_first, scale, 1),
                        )
                    for row in kl.range(count):
                        peak, share = (statistics[*head, which, top + row] for which in range(2))
                        level = levels[*head, top + row]
                        for column in kl.range(0, held, lanes):
                            place, other = weights + (row * pitch + column), slopes + (row * pitch + column)
                            score = (
                                scoring.visible(place.load(lanes), top + row, first + column)
                                if causal
                                else place.load(lanes)
                            )
                            weight = exp_of_negative(score - peak) * share
                            kept, slope = scoring.dropped(
                                [weight, other.load(lanes)], (*head, top + row, first + column)
                            )
                            place.store(kept)
                            other.store((slope - level) * weight * scale)
                    for (turn,) in kl.nest(2):
                        is_first = turn == 0
                        multiply_blocks(
                            tile,
                            Rows(queries.if_else(is_first, grads), 1, kl.where(is_first, key_pitch, value_pitch)),
                            Rows(slopes.if_else(is_first, weights), pitch),
                            Rows(key_sums.if_else(is_first, value_sums), pitch),
                            (kl.where(is_first, depth, value_depth), count, held),
                            True,
                        )
                    left, right = Rows(slopes, pitch), Rows(keys, key_pitch)
                    multiply_blocks(tile, left, right, Rows(query_sums, key_pitch), (count, held, depth), False)
                    for row in kl.range(count):

                        def add(at: Any, part: Any) -> None:
                            goal, new = to_query.at(split, *head, top + row, at), query_sums + (row * key_pitch + at)
                            goal.store(goal.load(lanes, count=part) + new.load(lanes), count=part)

                        in_vectors(0, depth, lanes, add)
            for sums, goal in ((key_sums, to_key), (value_sums, to_value)):
                for column in kl.range(0, held, lanes):
                    corner = goal.at(*head, first + column)
                    unpack_panel(sums + column, pitch, goal.shape[3], held - column, corner, goal.strides[2])


def _fixed(views: Sequence[View]) -> list[View]:
    return [view.with_fixed_stride() for view in views]


def _rows(view: View) -> View:
    """Of a result, whose last dimension is contiguous whatever stride it reports for a size of one."""
    return view.restrided(view.shape, (*view.strides[:-1], 1)).with_fixed_stride()


@attention.tuned("cpu")
def _(b: Builder, *operands: Any, causal: bool, keeps: bool) -> None:
    out, result, statistics, q, k, v, mask, *numbers = operands
    heads, length = q.shape[0] * q.shape[1], q.shape[2]
    task_queries = _QUERIES if usual(heads * ceil_div(length, _QUERIES)) >= 4 * b.threads else _QUERIES // 2
    b.launch(
        tiled_attention_kernel,
        *(
            *map(_rows, (out, result, statistics)),
            *_fixed([q, k, v]),
            mask and mask.with_fixed_stride(2),
            numbers,
            task_queries,
        ),
        grid=(*q.shape[:2], ceil_div(length, task_queries)),
        work=heads * length * k.shape[2] * (q.shape[3] + v.shape[3]) // 4,
        causal=causal,
    )


@attention_gradient.tuned("cpu")
def _(b: Builder, *operands: Any, causal: bool) -> None:
    to_query, to_key, to_value, incoming, result, statistics, q, k, v, mask, *numbers = operands
    heads, dtype = q.shape[0] * q.shape[1], arithmetic_type(q.dtype)
    levels = b.temporary(dtype, (*q.shape[:3], 1))
    reduce_body(b, "sum", lambda grad, value: grad * value, [incoming, result], [levels], cast=dtype)
    width = best_tile(b.target, dtype, _BACK_QUERIES, _BACK_KEYS)[1] * b.target.lanes(dtype)
    block_keys = (
        max(width, _BACK_KEYS // 2) if causal and k.shape[2] <= 256 else _BACK_KEYS
    )  # less lies past the diagonal
    splits = min(ceil_div(_LEAST_TASKS, heads), ceil_div(k.shape[2], block_keys))
    with summed_over_splits(b, _rows(to_query), splits) as partial:
        b.launch(
            attention_gradient_kernel,
            *map(_rows, (partial, to_key, to_value)),
            *(incoming.with_fixed_stride(), _rows(statistics), levels, *_fixed([q, k, v])),
            *(mask and mask.with_fixed_stride(), numbers, block_keys),
            grid=(*q.shape[:2], splits),
            work=heads * q.shape[2] * k.shape[2] * (q.shape[3] + v.shape[3]) // 2,
            causal=causal,
        )
