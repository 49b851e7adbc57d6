"""Softmax and layer norm along contiguous rows. Each row is read from memory once, and then stays in cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._base.dtypes import arithmetic_type, float32, float64
from ..._base.sizes import Shape, ceil_div
from ..._base.symbolic import larger
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._kernel.maths import exp_of_negative
from ..._loops.copying import fill
from ..._loops.epilogue import in_vectors
from ..._loops.mapping import block
from ..._loops.reducing import summed_over_splits
from ..._ops.normalization import (
    _from_moments,
    _normalize,
    _normalize_gradient,
    _scaled,
    _standardized,
    _to_input,
)
from ..._ops.softmaxes import _softmax, softmax_statistics
from ..._runtime.program import Builder
from ..as_rows import as_columns, as_rows, row_length, written_as_rows

_TASK_ELEMENTS = 8 << 10
_SPLIT_ROWS = 32  # whose gradients for the weight and the bias are added up in one task
_RUN = 1024  # elements that are added up in float32, before their sum joins one in float64


def _own_rows(x: kl.Buffer, task_rows: Any) -> Iterator[tuple[Any, Any]]:
    for (task,) in kl.parallel():
        for row in kl.range(*block(task, task_rows, x.shape[0])):
            yield task, row


def _lanes() -> int:
    """Two vectors at a time, which hides the latency of sums and of long formulas."""
    return 2 * kl.target().lanes(float32)


def _reader(row: Any) -> Callable[..., Any]:
    return lambda x, at, count, line=row: None if x is None else x.at(line, at).load(_lanes(), count=count)


def _sums(
    length: Any, count: int, terms: Callable[[Any, Any], Sequence[kl.Value]], dtype: Any = float32
) -> list[kl.Value]:
    """The float64 sums along a row of the `count` vectors `terms(start, lanes in use)`."""
    totals = [kl.Variable(0, float64) for _ in range(count)]
    for first in kl.range(0, length, _RUN):
        partials = [kl.Variable(0, dtype, _lanes()) for _ in totals]

        def add(at: Any, part: Any) -> None:
            for partial, term in zip(partials, terms(at, part)):
                partial.value += term if part is None else kl.where(_inside(part), term, 0)

        in_vectors(first, kl.minimum(first + _RUN, length), _lanes(), add)
        for total, partial in zip(totals, partials):
            total.value += kl.fold_lanes(partial.value, lambda a, b: a + b).to(float64)
    return [total.value for total in totals]


def _inside(count: Any) -> kl.Value:
    return kl.lane_numbers(_lanes(), float32) < count.to(float32)


def _launch(b: Builder, kernel: Any, x: View, *arguments: Any, task_rows: int = 0, **constants: Any) -> None:
    task_rows = task_rows or larger(1, _TASK_ELEMENTS // x.shape[1])
    b.launch(kernel, x, task_rows, *arguments, grid=(ceil_div(x.shape[0], task_rows),), work=4 * x.numel, **constants)


@kl.kernel
def softmax_kernel(x: kl.Buffer, task_rows: Any, out: Any, statistics: Any, *, logarithm: bool, masked: bool) -> None:
    length, keeps = x.shape[1], out is not None and not logarithm and out.dtype is float32
    for _, row in _own_rows(x, task_rows):
        read, peaks = _reader(row), kl.Variable(-math.inf, float32, _lanes())

        def compare(at: Any, part: Any) -> None:
            value = read(x, at, part) if part is None else kl.where(_inside(part), read(x, at, part), -math.inf)
            peaks.value = kl.where(value > peaks.value, value, peaks.value)  # a NaN shows in the total

        def weigh(at: Any, part: Any) -> list[kl.Value]:
            weight = exp_of_negative(read(x, at, part) - peak)
            if keeps:
                out.at(row, at).store(weight, count=part)
            return [weight]

        def write(at: Any, part: Any) -> None:
            if logarithm:
                out.at(row, at).store(read(x, at, part) - peak - total, count=part)
            else:
                out.at(row, at).store((read(out, at, part) if keeps else weigh(at, part)[0]) / total, count=part)

        in_vectors(0, length, _lanes(), compare)
        peak = kl.fold_lanes(peaks.value, kl.maximum)
        peak = kl.where(peak == -math.inf, 0, peak) if masked else peak
        total = _sums(length, 1, weigh)[0].to(float32)
        total = kl.where(total == 0, 1, total) if masked else total
        total = kl.log(total) if logarithm else total
        for statistic, value in zip(statistics, (peak, total)):
            statistic[row] = value
        if out is not None:
            in_vectors(0, length, _lanes(), write)


def _along_rows(b: Builder, x: View, out: View | None, statistics: Sequence[View], dim: int, **constants: Any) -> Any:
    if not x.numel or arithmetic_type(x.dtype) is not float32 or math.prod(x.shape[dim + 1 :]) > 1:
        return NotImplemented
    with written_as_rows(b, x.shape[dim], out) as rows:
        _launch(b, softmax_kernel, as_rows(b, x.shape[dim], x), rows, as_columns(*statistics), **constants)
    return None


@_softmax.tuned("cpu")
def _(b: Builder, out: View, x: View, *, dim: int, logarithm: bool, masked: bool) -> Any:
    return _along_rows(b, x, out, (), dim, logarithm=logarithm, masked=masked)


@softmax_statistics.tuned("cpu")
def _(b: Builder, peak: View, log_total: View, x: View, *, dim: int) -> Any:
    return _along_rows(b, x, None, (peak, log_total), dim, logarithm=True, masked=False)


@kl.kernel
def layer_norm_kernel(
    x: kl.Buffer, task_rows: Any, out: kl.Buffer, weight: Any, bias: Any, statistics: Any, eps: Any
) -> None:
    length = x.shape[1]
    for _, row in _own_rows(x, task_rows):
        read, count = _reader(row), length.to(float64)
        rough = (_sums(length, 1, lambda at, part: [read(x, at, part)])[0] / count).to(float32)

        def spread(at: Any, part: Any) -> list[kl.Value]:
            gap = read(x, at, part) - rough
            return [gap, gap * gap]

        def write(at: Any, part: Any) -> None:
            value = _standardized(read(x, at, part), mean, scale, read(weight, at, part, 0), read(bias, at, part, 0))
            out.at(row, at).store(value, count=part)

        correction, *rest = _from_moments(*_sums(length, 2, spread), eps, count)  # type: ignore[call-arg]
        mean, _, scale = measured = [value.to(float32) for value in (rough.to(float64) + correction, *rest)]
        for statistic, value in zip(statistics, measured):
            statistic[row] = value
        in_vectors(0, length, _lanes(), write)


@kl.kernel
def layer_norm_gradient_kernel(
    x: kl.Buffer, task_rows: Any, incoming: kl.Buffer, out: kl.Buffer, weight: Any, statistics: Any, partials: Any
) -> None:
    """Adds to `partials`, the gradients of the weight and the bias, which have a row for each task."""
    length = x.shape[1]
    for task, row in _own_rows(x, task_rows):
        read, (mean, scale) = _reader(row), (statistic[row] for statistic in statistics)

        def moments(at: Any, part: Any) -> list[kl.Value]:
            grad = read(incoming, at, part)
            terms = [grad * ((read(x, at, part) - mean) * scale), grad]
            for partial, term in zip(partials, terms):
                partial.at(task, at).store(read(partial, at, part, task) + term, count=part)
            return [_scaled(term, read(weight, at, part, 0)) for term in terms]

        def write(at: Any, part: Any) -> None:
            operands = read(incoming, at, part), read(x, at, part), mean, scale, read(weight, at, part, 0)
            out.at(row, at).store(_to_input(*operands, along, level), count=part)

        along, level = ((total / length.to(float64)).to(float32) for total in _sums(length, 2, moments))
        in_vectors(0, length, _lanes(), write)


@_normalize.tuned("cpu")
def _(b: Builder, out: View, *operands: Any, dims: Shape) -> Any:
    *statistics, x, weight, bias, eps = operands
    if not (length := row_length(x, statistics[0], weight, bias)):
        return NotImplemented
    x, weight, bias = (as_rows(b, length, view) for view in (x, weight, bias))
    with written_as_rows(b, length, out) as rows:
        _launch(b, layer_norm_kernel, x, rows, weight, bias, as_columns(*statistics), eps)
    return None


@_normalize_gradient.tuned("cpu")
def _(b: Builder, to_input: View, to_weight: View, to_bias: View, *inputs: Any, affine_shape: Shape) -> Any:
    incoming, x, mean, scale, weight = inputs
    if not (length := row_length(x, mean, to_weight)):
        return NotImplemented
    x, incoming, weight = (as_rows(b, length, view) for view in (x, incoming, weight))
    task_rows = max(_SPLIT_ROWS, _TASK_ELEMENTS // length)
    goals, splits = [view.restrided((length,), (1,)) for view in (to_weight, to_bias)], ceil_div(x.shape[0], task_rows)
    with (
        written_as_rows(b, length, to_input) as rows,
        summed_over_splits(b, goals[0], splits) as first,
        summed_over_splits(b, goals[1], splits) as second,
    ):
        partials, statistics = [first.with_fixed_stride(), second.with_fixed_stride()], as_columns(mean, scale)
        for partial in partials:
            fill(b, partial)
        _launch(b, layer_norm_gradient_kernel, x, incoming, rows, weight, statistics, partials, task_rows=task_rows)
    return None
