"""`softmax(formula(q @ k)) @ v`, as a plan finds it written out. A few rows of scores at a time stay in cache."""

from __future__ import annotations

import math
from typing import Any

from ..._base.dtypes import float32, float64
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.epilogue import Epilogue, in_vectors
from ..._loops.formula import Formula, read
from ..._runtime.program import Builder
from .matmul import tile_shape
from .packing import in_panels
from .tile import multiply_tile

_MOST_KEYS = 4096  # a tile's rows of scores must fit in the second-level cache
_PITCH = _MOST_KEYS + 80  # room for a whole last panel, and out of each other's cache sets
_TASK_TILES = 4


def _softmax_in_place(scores: kl.Pointer, keys: Any, score: Any, masked: bool, keep: Any) -> None:
    lanes = kl.target().lanes(scores.dtype)
    peaks, totals = kl.Variable(-math.inf, scores.dtype, lanes), kl.Variable(0, scores.dtype, lanes)

    def find_peak(column: Any, count: Any) -> None:
        value = kl.splat(score(column, count), lanes)
        value = value if count is None else kl.where(kl.lane_numbers(lanes) < count, value, -math.inf)
        (scores + column).store(value)
        peaks.value = kl.maximum(peaks.value, value)

    in_vectors(0, keys, lanes, find_peak)
    peak = kl.fold_lanes(peaks.value, kl.maximum)
    peak = kl.where(peak == -math.inf, 0, peak) if masked else peak
    for column in kl.range(0, keys, lanes):
        weight = kl.exp((scores + column).load(lanes) - peak)
        (scores + column).store(weight)
        totals.value += weight
    total = kl.fold_lanes(totals.value, lambda a, b: a + b)
    share = 1 / (kl.where(total == 0, 1, total) if masked else total)

    def normalise(column: Any, count: Any) -> None:
        weight = (scores + column).load(lanes) * share
        (scores + column).store(weight)
        keep(column, count, weight)

    in_vectors(0, keys, lanes, normalise)


@kl.kernel
def attention_kernel(
    q: kl.Buffer,
    k: kl.Buffer,
    v: kl.Buffer,
    extras: Any,
    out: kl.Buffer,
    weights: Any,
    *,
    formula: Formula | None,
    place: int,
    masked: bool,
) -> None:
    """`k` and `v` are in panels. `formula` takes `extras`, with the raw score at `place` among them."""
    dtype = out.dtype
    lanes, (height, width) = kl.target().lanes(dtype), tile_shape(kl.target(), dtype)
    scores, keys, rows = kl.scratch(dtype, height * _PITCH), v.shape[-2], out.shape[-2]

    def times_panel(starts: list[kl.Pointer], step: Any, panel: kl.Pointer, depth: Any) -> list[list[kl.Value]]:
        return multiply_tile(
            dtype,
            (height, width // lanes),
            (0, depth),
            lambda at: lambda below: starts[below][at * step],
            lambda at: [(panel + at * width + lane).load(lanes) for lane in range(0, width, lanes)],
        )

    for *batch, task in kl.parallel():
        for top in kl.range(task * _TASK_TILES * height, kl.minimum((task + 1) * _TASK_TILES * height, rows), height):
            queries = [q.at(*batch, kl.minimum(top + below, rows - 1)) for below in range(height)]
            lines = [scores + below * _PITCH for below in range(height)]
            for panel in kl.range(k.shape[-3]):
                for line, vectors in zip(lines, times_panel(queries, q.strides[-1], k.at(*batch, panel), q.shape[-1])):
                    for lane, vector in zip(range(0, width, lanes), vectors):
                        (line + panel * width + lane).store(vector)
            for row in kl.range(top, kl.minimum(top + height, rows)):
                line = scores + (row - top) * _PITCH

                def score(column: Any, count: Any) -> kl.Value:
                    operands = [read(x, (*batch, row, column), lanes, count) for x in extras]
                    operands[place] = (line + column).load(lanes)
                    return operands[place] if formula is None else formula.evaluate(operands)[0]

                def keep(column: Any, count: Any, weight: kl.Value) -> None:
                    if weights is not None:
                        weights.at(*batch, row, column).store(weight, count=count, stride=weights.strides[-1])

                _softmax_in_place(line, keys, score, masked, keep)
            for panel in kl.range(v.shape[-3]):
                tile = times_panel(lines, 1, v.at(*batch, panel), keys)
                for below, vectors in enumerate(tile):
                    for lane, vector in zip(range(0, width, lanes), vectors):
                        column = panel * width + lane
                        with kl.when((top + below < rows) & (column < out.shape[-1])):
                            out.at(*batch, top + below, column).store(
                                vector, count=out.shape[-1] - column, stride=out.strides[-1]
                            )


def attend(
    b: Builder,
    out: View,
    weights: View | None,
    q: View,
    k: View,
    v: View,
    scoring: Epilogue | None,
    raw: View,
    masked: bool,
) -> Any:
    """`k` is (*, depth, keys). `scoring` turns `raw`, which is never written, into the softmax's input."""
    if out.dtype not in (float32, float64) or not (out.numel and q.numel and 0 < k.shape[-1] <= _MOST_KEYS):
        return NotImplemented
    extras = [raw] if scoring is None else list(scoring.inputs)
    place = extras.index(raw)
    extras = [None if x is extras[place] else x.with_fixed_stride() if isinstance(x, View) else x for x in extras]
    b.launch(
        attention_kernel,
        q.with_fixed_stride(),
        in_panels(b, k, tile_shape(b.target, out.dtype)[1]),
        in_panels(b, v, tile_shape(b.target, out.dtype)[1]),
        extras,
        out.with_fixed_stride(),
        weights and weights.with_fixed_stride(),
        grid=(*out.shape[:-2], ceil_div(out.shape[-2], _TASK_TILES * tile_shape(b.target, out.dtype)[0])),
        work=raw.numel * (q.shape[-1] + out.shape[-1] + 64) // 8,
        formula=scoring and scoring.formula,
        place=place,
        masked=masked,
    )
    return None
