"""Elementwise work that a product does on each part of its result, while that is still in cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.dtypes import float32
from .._kernel import language as kl
from .._kernel.kernel import View
from .formula import Formula, read


class Epilogue(NamedTuple):
    """`outputs = formula(*inputs)`. The views have the shape of the product's result, which is among the inputs."""

    formula: Formula
    inputs: Sequence[Any]
    outputs: Sequence[View]

    def arranged(self, arrange: Callable[[View], View | None]) -> Epilogue | None:
        """With `arrange` applied to each view; or None if some view cannot be had that way."""
        sides: Any = [[arrange(x) if isinstance(x, View) else x for x in side] for side in (self.inputs, self.outputs)]
        if any(
            new is None and old is not None for new, old in zip([*sides[0], *sides[1]], [*self.inputs, *self.outputs])
        ):
            return None
        return Epilogue(self.formula, *sides)

    def operands(self) -> tuple[Any, ...]:
        """As a kernel's argument."""
        return tuple([x.with_fixed_stride() if isinstance(x, View) else x for x in side] for side in self[1:])


def in_vectors(first: Any, stop: Any, lanes: int, run: Callable[[Any, Any], None]) -> None:
    """Call `run(start, None)` for each whole vector of a range, and `run(start, count)` for what is left."""
    tail = first + ((stop - first) & -lanes)
    for position in kl.range(first, tail, lanes):
        run(position, None)
    with kl.when(tail < stop):
        run(tail, stop - tail)


def finish_block(formula: Formula, operands: Any, batch: Sequence[Any], rows: Any, columns: Any) -> None:
    """Within a kernel: the epilogue over a range of `rows` and of `columns`."""
    (inputs, outputs), lanes = operands, kl.target().lanes(float32)
    for row in kl.range(*rows):

        def finish(column: Any, count: Any) -> None:
            index = (*batch, row, column)
            for out, result in zip(outputs, formula.evaluate([read(x, index, lanes, count) for x in inputs])):
                out.at(*index).store(kl.splat(result, lanes), count=count, stride=out.strides[-1])

        in_vectors(columns[0], columns[1], lanes, finish)
