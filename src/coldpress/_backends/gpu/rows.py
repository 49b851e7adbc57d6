"""Softmax and layer norm in one launch each. Some of a team's threads share each row, which stays in their cache."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._base.dtypes import arithmetic_type, float32
from ..._base.sizes import Shape, ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._kernel.kernel import Kernel, View
from ..._kernel.maths import exp_of_negative
from ..._loops.gpu.reducing import power_of_two_above
from ..._loops.reducing import reduce_body
from ..._ops.normalization import _moments, _normalize, _normalize_gradient, _standardized, _to_input
from ..._ops.softmaxes import _softmax, softmax_statistics
from ..._runtime.program import Builder
from ..as_rows import as_columns, as_rows, row_length, written_as_rows

_TURNS = 8  # elements of a row for each thread, until the whole team is on it


class _Row:
    """Within a kernel: the row that this thread works on. Threads past the last row read that, and write nothing."""

    def __init__(self, x: kl.Buffer, parties: Any) -> None:
        (block,), self.member = teams.team()
        number = block * (teams.TEAM // parties) + self.member // parties
        self.number, self.exists = kl.minimum(number, x.shape[0] - 1), number < x.shape[0]
        self.length, self.parties, self.party = x.shape[1], parties, self.member & parties - 1

    def combined(
        self, terms: Callable[[Any], Sequence[Any]], starts: Sequence[float], combine: Any = operator.add
    ) -> Any:
        totals = [kl.Variable(start, float32) for start in starts]
        for column in kl.range(self.party, self.length, self.parties):
            for total, term in zip(totals, terms(column)):
                total.value = combine(total.value, term)
        return teams.pooled([total.value for total in totals], combine, self.member, self.parties, 1)

    def written_columns(self) -> Iterator[Any]:
        return kl.range(self.party, kl.where(self.exists, self.length, 0), self.parties)

    def keep(self, statistics: Sequence[kl.Buffer], values: Sequence[kl.Value]) -> None:
        with kl.when(self.exists & (self.party == 0)):
            for statistic, value in zip(statistics, values):
                statistic[self.number] = value


def _launch(b: Builder, kernel: Kernel, x: View, *arguments: Any, **constants: Any) -> None:
    parties = min(teams.TEAM, power_of_two_above(ceil_div(x.shape[1], _TURNS)))
    grid = (ceil_div(x.shape[0], teams.TEAM // parties),)
    b.launch(kernel, x, parties, *arguments, grid=grid, work=4 * x.numel, **constants)


@kl.kernel
def softmax_kernel(x: kl.Buffer, parties: Any, out: Any, statistics: Any, *, logarithm: bool, masked: bool) -> None:
    row = _Row(x, parties)
    (peak,) = row.combined(lambda column: [x[row.number, column]], [-math.inf], kl.maximum)
    peak = kl.where(peak == -math.inf, 0, peak) if masked else peak
    (total,) = row.combined(lambda column: [exp_of_negative(x[row.number, column] - peak)], [0])
    total = kl.where(total == 0, 1, total) if masked else total
    total = kl.log(total) if logarithm else total
    row.keep(statistics, (peak, total))
    for column in () if out is None else row.written_columns():
        lowered = x[row.number, column] - peak
        out[row.number, column] = lowered - total if logarithm else exp_of_negative(lowered) / total


def _along_rows(b: Builder, x: View, out: View | None, statistics: Sequence[View], dim: int, **constants: Any) -> Any:
    if not x.numel or arithmetic_type(x.dtype) is not float32 or math.prod(x.shape[dim + 1 :]) > 1:
        return NotImplemented
    with written_as_rows(b, x.shape[dim], out) as rows:
        return _launch(b, softmax_kernel, as_rows(b, x.shape[dim], x), rows, as_columns(*statistics), **constants)


@_softmax.tuned("gpu")
def _(b: Builder, out: View, x: View, *, dim: int, logarithm: bool, masked: bool) -> Any:
    return _along_rows(b, x, out, (), dim, logarithm=logarithm, masked=masked)


@softmax_statistics.tuned("gpu")
def _(b: Builder, peak: View, log_total: View, x: View, *, dim: int) -> Any:
    return _along_rows(b, x, None, (peak, log_total), dim, logarithm=True, masked=False)


def _at(affine: kl.Buffer | None, column: Any) -> Any:
    return None if affine is None else affine[0, column]


@kl.kernel
def layer_norm_kernel(x: kl.Buffer, parties: Any, out: kl.Buffer, affine: Any, statistics: Any, eps: Any) -> None:
    row = _Row(x, parties)
    count = row.length.to(float32)
    rough = row.combined(lambda column: [x[row.number, column]], [0])[0] / count

    def spread(column: Any) -> list[kl.Value]:
        gap = x[row.number, column] - rough
        return [gap, gap * gap]

    correction, square = (total / count for total in row.combined(spread, [0, 0]))
    mean, variance = rough + correction, kl.maximum(square - correction * correction, 0.0)
    scale = 1 / kl.sqrt(variance + eps.to(float32))
    row.keep(statistics, (mean, variance, scale))
    for column in row.written_columns():
        out[row.number, column] = _standardized(x[row.number, column], mean, scale, *(_at(a, column) for a in affine))


@kl.kernel
def layer_norm_gradient_kernel(
    x: kl.Buffer, parties: Any, incoming: kl.Buffer, out: kl.Buffer, weight: Any, statistics: Any
) -> None:
    row = _Row(x, parties)
    mean, scale = (statistic[row.number] for statistic in statistics)

    def operands(column: Any) -> Any:
        return incoming[row.number, column], x[row.number, column], mean, scale, _at(weight, column)

    along, level = (total / row.length.to(float32) for total in row.combined(lambda c: _moments(*operands(c)), [0, 0]))
    for column in row.written_columns():
        out[row.number, column] = _to_input(*operands(column), along, level)  # type: ignore[call-arg]


@_normalize.tuned("gpu")
def _(b: Builder, out: View, *operands: Any, dims: Shape) -> Any:
    *statistics, x, weight, bias, eps = operands
    if not (length := row_length(x, statistics[0], weight, bias)):
        return NotImplemented
    x, *affine = (as_rows(b, length, view) for view in (x, weight, bias))
    with written_as_rows(b, length, out) as rows:
        return _launch(b, layer_norm_kernel, x, rows, affine, as_columns(*statistics), eps)


@_normalize_gradient.tuned("gpu")
def _(b: Builder, to_input: View, to_weight: View, to_bias: View, *inputs: Any, affine_shape: Shape) -> Any:
    incoming, x, mean, scale, weight = inputs
    if not (length := row_length(x, mean, to_weight)):
        return NotImplemented
    reduce_body(b, "sum", _moments, [*inputs[:4], None], [to_weight, to_bias], cast=float32)
    x, incoming, weight = (as_rows(b, length, view) for view in (x, incoming, weight))
    with written_as_rows(b, length, to_input) as rows:
        return _launch(b, layer_norm_gradient_kernel, x, incoming, rows, weight, as_columns(mean, scale))
