"""The cost model that picks Winograd's tile size and blocking, or the direct algorithm.

Costs are cycles for each vector, fitted on Zen 3. The tile size changes rounding, so the shapes alone decide it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..._base.dtypes import float32
from ..._base.sizes import ceil_div, round_up
from ..._base.target import Target
from .tile import best_tile, tile_cost
from .winograd import MOST_BLOCK, Blocking, tile_counts
from .winograd_gradient import MOST_SUMS, GradientBlocking
from .winograd_transforms import SIDES, Filtering

_FMA = 0.5
_IMAGE, _RESULT, _FILTER = 6.5, 8.0, 4.3  # to transform, for each point
_SHARED_CACHE, _WRITING, _MEMORY, _PACKING = 1.0, 12.0, 10.5, 15.0  # to move
_EXPOSED = 0.25
_LEAST_CHANNELS = 16
_LEAST_SAVING = 0.85  # the direct algorithm rounds less, so it wins a near thing
_LEAST_CYCLES = 100_000
_MOST_READY_BYTES = 40 << 20
_SPLIT_TILES = 256  # a split's sums take about as long to transform and add as 16 tiles take to multiply
_OPTIONS = 6


def _overlapped(working: float, streaming: float) -> float:
    """Steady weights come from memory, which prefetching overlaps with the rest."""
    return max(working, streaming) + _EXPOSED * min(working, streaming)


class Problem(NamedTuple):
    target: Target
    sizes: tuple[int, ...]  # (N, H, W) of the result
    taps: int
    inputs: int
    outputs: int

    def tiles(self, filtering: Filtering) -> int:
        return math.prod(tile_counts(self.sizes, filtering))

    def vectors(self, channels: int) -> int:
        return ceil_div(channels, self.target.lanes(float32))

    def direct_cost(self, steady: bool = False) -> float:
        arithmetic = 1.3 * _FMA * math.prod(self.sizes)
        each = _overlapped(arithmetic, _MEMORY) if steady else arithmetic + _PACKING
        return self.taps**2 * self.inputs * self.vectors(self.outputs) * each

    def filterings(self) -> list[Filtering]:
        if min(self.inputs, self.outputs) < _LEAST_CHANNELS or self.direct_cost() < _LEAST_CYCLES or self.taps < 2:
            return []
        return [Filtering(side - self.taps + 1, self.taps) for side in SIDES if side > self.taps]


def _even(extent: int, most: int, unit: int) -> int:
    """A block of about `most`, in whole units, such that the last is not much smaller."""
    return round_up(ceil_div(extent, ceil_div(extent, max(most // unit, 1) * unit)), unit)


def _blockings(problem: Problem, filtering: Filtering) -> Iterator[Blocking]:
    tiles, lanes = problem.tiles(filtering), problem.target.lanes(float32)
    tile = best_tile(problem.target, float32, tiles, problem.outputs)
    inputs = _even(problem.inputs, 64, lanes)
    for block_tiles, outputs in itertools.product(
        sorted({_even(tiles, most, tile[0]) for most in (12, 24, 48, 64)}),
        sorted({_even(problem.outputs, most, tile[1] * lanes) for most in (16, 32, 64, 128)}),
    ):
        if max(block_tiles, inputs) * outputs <= MOST_BLOCK:
            fits = [4 * filtering.side**2 * n * problem.inputs <= _MOST_READY_BYTES for n in (tiles, problem.outputs)]
            for ready in itertools.product(*[(False, True)[: 1 + fit] for fit in fits]):
                yield Blocking(filtering, tile, block_tiles, inputs, outputs, *ready)


def _cost(problem: Problem, plan: Blocking, threads: int, steady: bool) -> float:
    tiles, points = problem.tiles(plan.filtering), plan.filtering.side**2
    tile_blocks, output_blocks = ceil_div(tiles, plan.tiles), ceil_div(problem.outputs, plan.outputs)
    columns = round_up(problem.vectors(problem.outputs), plan.tile[1])
    images, filters = points * tiles * problem.vectors(problem.inputs), points * problem.inputs * columns
    held = plan.tiles * (plan.outputs + plan.inputs * (not plan.images_ready))
    held += plan.inputs * plan.outputs * (not plan.filters_ready)
    spilled = min(1.0, max(0.0, 4 * points * held / problem.target.l2_bytes - 0.75))
    inside = filters * round_up(tiles, plan.tile[0]) * _FMA * tile_cost(plan.tile)
    inside += points * tiles * columns * (_RESULT + spilled * ceil_div(problem.inputs, plan.inputs))
    inside += images * output_blocks * (_SHARED_CACHE if plan.images_ready else _IMAGE + spilled)
    inside += filters * tile_blocks * (_SHARED_CACHE if plan.filters_ready else _FILTER + spilled)
    before = images * (_IMAGE + _WRITING) * plan.images_ready
    if steady:
        streamed = filters * _MEMORY * (1 if plan.filters_ready else problem.taps**2 / points)
        inside = _overlapped(inside, streamed)
    else:
        before += filters * (problem.taps**2 / points * _PACKING + plan.filters_ready * (_FILTER + _WRITING))
    tasks = tile_blocks * output_blocks
    idle = (round_up(tasks, threads) + 0.25 * (threads - 1)) / tasks  # threads end a part of a task apart
    return before + inside * idle


@functools.lru_cache(maxsize=1024)
def forward_options(problem: Problem, threads: int, steady: bool, sums: bool) -> list[Blocking | None]:
    """The likeliest first; None is the direct algorithm. With `sums`, blocks of tiles must not depend on threads."""
    plans = {filtering: list(_blockings(problem, filtering)) for filtering in problem.filterings()}
    alone = {filtering: min((_cost(problem, p, 1, False), p) for p in found) for filtering, found in plans.items()}
    ranked: list[list[Blocking | None]] = []
    for filtering in sorted(alone, key=alone.__getitem__)[:2]:
        found = [plan for plan in plans[filtering] if not sums or plan.tiles == alone[filtering][1].tiles]
        ranked.append([*sorted(found, key=lambda plan: _cost(problem, plan, threads, steady))[: _OPTIONS // 2]])
    options = [plan for each in ranked for plan in each]
    if not alone:
        return [None]
    # Whether the weights are steady must not decide it, so both cases count. Small images are mostly met in inference.
    cost, best = min(alone.values())
    if_steady = min(_cost(problem, plan, 1, True) for plan in plans[best.filtering])
    wins = cost + if_steady < _LEAST_SAVING * (problem.direct_cost() + problem.direct_cost(steady=True))
    return [*options, None] if wins else [None, *options[:1]]


def _gradient_blockings(problem: Problem) -> Iterator[tuple[float, GradientBlocking]]:
    lanes = problem.target.lanes(float32)
    tile = best_tile(problem.target, float32, problem.outputs, problem.inputs)
    for filtering, most_inputs, most_outputs in itertools.product(problem.filterings(), (64, 128), (72, 144)):
        tiles, points = problem.tiles(filtering), filtering.side**2
        inputs = _even(problem.inputs, most_inputs, tile[1] * lanes)
        outputs = _even(problem.outputs, most_outputs, tile[0])
        if outputs < problem.outputs:
            outputs = _even(problem.outputs, most_outputs, math.lcm(tile[0], lanes))
        blocks = ceil_div(problem.inputs, inputs), ceil_div(problem.outputs, outputs)
        splits = max(
            1,
            min(ceil_div(64, math.prod(blocks)), max(tiles // _SPLIT_TILES, min(tiles // 64, 4 // math.prod(blocks)))),
        )
        block_tiles = _even(ceil_div(tiles, splits), 32, 4)
        sums = points * round_up(problem.outputs, tile[0]) * round_up(problem.vectors(problem.inputs), tile[1])
        cost = sums * (tiles * (_FMA * tile_cost(tile) + _SHARED_CACHE / block_tiles) + splits * _RESULT)
        transformed = problem.vectors(problem.inputs) * blocks[1] + problem.vectors(problem.outputs) * blocks[0]
        cost += points * tiles * transformed * _IMAGE
        cost *= 1 + 0.02 * 4 * points * inputs * outputs / problem.target.l2_bytes + 0.5 / (splits * math.prod(blocks))
        if inputs * outputs <= MOST_SUMS:
            yield cost, GradientBlocking(filtering, tile, block_tiles, inputs, outputs, splits)


def _shared_out(problem: Problem, plan: GradientBlocking, threads: int) -> GradientBlocking:
    """With blocks of channels halved until every thread has a task, if they can be."""
    lanes = problem.target.lanes(float32)
    while plan.splits * ceil_div(problem.inputs, plan.inputs) * ceil_div(problem.outputs, plan.outputs) < threads:
        inputs = round_up(plan.inputs // 2, plan.tile[1] * lanes)
        outputs = round_up(plan.outputs // 2, math.lcm(plan.tile[0], lanes))
        if inputs < plan.inputs and (plan.inputs >= plan.outputs or outputs >= plan.outputs):
            plan = plan._replace(inputs=inputs)
        elif outputs < plan.outputs:
            plan = plan._replace(outputs=outputs)
        else:
            break
    return plan


@functools.lru_cache(maxsize=1024)
def gradient_options(problem: Problem, threads: int) -> list[GradientBlocking | None]:
    """For the filter's gradient. Splits change rounding too, so only the blocks of channels depend on the threads."""
    ranked = sorted(set(_gradient_blockings(problem)))
    options = [_shared_out(problem, plan, threads) for _, plan in ranked[:_OPTIONS]]
    wins = ranked and ranked[0][0] < _LEAST_SAVING * problem.direct_cost()
    return [*options, None] if wins else [None, *options[:1]]
