"""Elementwise work that a product does on each part of its result, while that is still in cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.dtypes import float32
from .._kernel import language as kl
from .._kernel.kernel import View
from .formula import Formula, read

LINE_BYTES = 64


class Epilogue(NamedTuple):
    """`outputs = formula(*inputs)`. The views have the shape of the product's result, which is among the inputs.

    The formula's further values are added up over the rows, into float64 `sums`, which are broadcast along the rows.
    """

    formula: Formula
    inputs: Sequence[Any]
    outputs: Sequence[View]
    sums: Sequence[View] = ()

    def arranged(self, arrange: Callable[[View], View | None]) -> Epilogue | None:
        """With `arrange` applied to each view; or None if some view cannot be had that way."""
        sides: Any = [[arrange(x) if isinstance(x, View) else x for x in side] for side in self[1:]]
        if any(new is None and old is not None for pair in zip(sides, self[1:]) for new, old in zip(*pair)):
            return None
        return Epilogue(self.formula, *sides)

    def operands(self) -> tuple[Any, ...]:
        """As a kernel's argument. Last come the views that are worth prefetching, each once."""
        sides = [[x.with_fixed_stride() if isinstance(x, View) else x for x in side] for side in self[1:]]
        views = [x for x in (*sides[0], *sides[1]) if isinstance(x, View) and x.strides[-1] == 1 and x.strides[-2]]
        return *sides, list({(x.slot, x.offset): x for x in views}.values())


def in_vectors(first: Any, stop: Any, lanes: int, run: Callable[[Any, Any], object], ragged: bool = True) -> None:
    """Call `run(start, None)` for each whole vector of a range, and if `ragged`, `run(start, count)` for the rest."""
    tail = first + ((stop - first) & -lanes) if ragged else stop
    for position in kl.range(first, tail, lanes):
        run(position, None)
    if ragged:
        with kl.when(tail < stop):
            run(tail, stop - tail)


def prefetch_operands(operands: Any, index: Sequence[Any], count: int = 1) -> None:
    """Within a kernel: start to fetch the `count` elements that the epilogue will read and write from `index` on."""
    for operand in operands[-1] if operands else ():
        for skip in range(0, count, LINE_BYTES // operand.dtype.itemsize):
            (operand.at(*index) + skip).prefetch()


def finish_block(
    formula: Formula,
    operands: Any,
    batch: Sequence[Any],
    rows: Any,
    columns: Any,
    part: Any = None,
    ragged: bool = True,
    numbered: Callable[[Any], Any] = lambda row: row,
) -> None:
    """Within a kernel: the epilogue over a range of `rows` and of `columns`. Sums are added to their row `part`.

    The operands' rows are `numbered(row)`.
    """
    (inputs, outputs, sums, _), lanes = operands, kl.target().lanes(float32)

    def finish(row: Any, column: Any, count: Any, lanes: int = lanes) -> list[kl.Value]:
        index = (*batch, numbered(row), column)
        results = formula.evaluate([read(x, index, lanes, count) for x in inputs])
        for out, result in zip(outputs, results):
            out.at(*index).store(kl.splat(result, lanes), count=count, stride=out.strides[-1])
        return results[len(outputs) :]

    def add_up(column: Any, count: Any) -> None:
        places = [partial.at(*batch, part, column) for partial in sums]
        totals = [kl.Variable(place.load(lanes, count=count)) for place in places]
        for row in kl.range(*rows):
            for total, value in zip(totals, finish(row, column, count)):
                total.value += value
        for place, total in zip(places, totals):
            place.store(total.value, count=count)

    if sums:
        in_vectors(columns[0], columns[1], lanes, add_up, ragged)
        return
    is_long = formula.is_long(lambda: [read(x, (*batch, 0, 0), lanes) for x in inputs])
    middle = columns[0] + ((columns[1] - columns[0]) & -2 * lanes) if is_long else columns[0]
    for row in kl.range(*rows):
        for column in kl.range(columns[0], middle, 2 * lanes) if is_long else ():
            finish(row, column, None, 2 * lanes)
        in_vectors(middle, columns[1], lanes, lambda column, count: finish(row, column, count), ragged)
