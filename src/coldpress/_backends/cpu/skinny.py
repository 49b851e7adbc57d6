"""Products with only a few rows. They are bound by reading the right operand, so it is read once, as it lies."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ..._base.sizes import ceil_div, round_up
from ..._base.symbolic import smaller
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.copying import in_order
from ..._loops.epilogue import Epilogue, finish_block, in_vectors
from ..._loops.formula import Formula
from ..._loops.mapping import block
from ..._runtime.program import Builder

_HEIGHT = 4
_RUN = 4096  # terms that a vector adds up before the sum across its lanes
_TASK_BYTES = 128 << 10
_MOST_COLUMNS = 1024
_STEPS = 4  # rows of the right operand for each visit to the sums
_BLOCK_STEPS = 512


def _bias_at(bias: kl.Buffer, column: Any, readable: kl.Pointer) -> kl.Value:
    """Zero if `bias` is empty. Then `readable` is loaded in its place, which spares a branch."""
    return kl.where(bias.shape[0] > 0, bias.at(column).if_else(bias.shape[0] > 0, readable).load(), 0)


@kl.kernel
def dots_kernel(
    x: kl.Buffer,
    y: kl.Buffer,
    bias: Any,
    out: kl.Buffer,
    task_columns: Any,
    finishing: Any,
    *,
    height: int,
    formula: Formula | None,
) -> None:
    """Both operands are contiguous along the depth."""
    dtype, (rows, depth) = out.dtype, x.shape[-2:]
    lanes, width = kl.target().lanes(dtype), 3 if height > 2 and kl.target().registers < 32 else 4
    for *batch, column_block in kl.parallel():
        left, right = block(column_block, task_columns, out.shape[-1])
        for column, top in kl.nest((left, right, width), (0, rows, height)):
            # A row or column past the edge repeats the last.
            across = [kl.minimum(column + step, right - 1) for step in range(width)]
            down = [kl.minimum(top + step, rows - 1) for step in range(height)]
            lefts, rights = [x.at(*batch, row) for row in down], [y.at(*batch, 0, at) for at in across]
            shifts = [_bias_at(bias, at, y.at(*batch)) for at in across]
            totals = [[kl.Variable(shift) for shift in shifts] for _ in down]
            for first in kl.range(0, depth, _RUN):
                sums = [[kl.Variable(0, dtype, lanes) for _ in across] for _ in down]

                def step(k: Any, count: Any) -> None:
                    def load(start: kl.Pointer) -> kl.Value:
                        value = (start + k).load(lanes, count=count)
                        return value if count is None else kl.where(kl.lane_numbers(lanes) < count, value, 0)

                    vectors = [load(start) for start in rights]
                    for start in rights if height < _HEIGHT else ():
                        (start + (k + 128)).prefetch()
                    for start, line in zip(lefts, sums):
                        value = load(start)
                        for total, vector in zip(line, vectors):
                            total.value = kl.fma(value, vector, total.value)

                in_vectors(first, kl.minimum(first + _RUN, depth), lanes, step)
                for line, partials in zip(totals, sums):
                    for total, partial in zip(line, partials):
                        total.value += kl.fold_lanes(partial.value, operator.add)
            for row, line in zip(down, totals):
                for at, total in zip(across, line):
                    out[*batch, row, at] = total.value
        if formula is not None:
            finish_block(formula, finishing, batch, (0, rows), (left, right))


@kl.kernel
def combinations_kernel(
    x: kl.Buffer,
    y: kl.Buffer,
    bias: Any,
    out: kl.Buffer,
    task_columns: Any,
    finishing: Any,
    *,
    height: int,
    formula: Formula | None,
) -> None:
    """The right operand is contiguous along the columns. There are `height` rows."""
    dtype, depth = out.dtype, x.shape[-1]
    lanes, sums = kl.target().lanes(dtype), kl.scratch(dtype, height * (_MOST_COLUMNS + 16))
    lines = [sums + row * (_MOST_COLUMNS + 16) for row in range(height)]
    for *batch, column_block in kl.parallel():
        left, right = block(column_block, task_columns, out.shape[-1])
        for row, column in kl.nest(height, (left, right)):
            out[*batch, row, column] = _bias_at(bias, column, y.at(*batch))

        def add_rows(steps: Sequence[Any]) -> None:
            scalars = [[x[*batch, row, k] for k in steps] for row in range(height)]

            def add(at: Any, count: Any) -> None:
                vectors = [y.at(*batch, k, left + at).load(lanes, count=count) for k in steps]
                for k in steps:
                    y.at(*batch, k + _STEPS, left + at).prefetch()
                for line, factors in zip(lines, scalars):
                    total = (line + at).load(lanes)
                    for factor, vector in zip(factors, vectors):
                        total = kl.fma(factor, vector, total)
                    (line + at).store(total)

            in_vectors(0, right - left, lanes, add)

        for first in kl.range(0, depth, _BLOCK_STEPS):
            for at in kl.range(0, right - left, lanes):
                for line in lines:
                    (line + at).store(kl.constant(0, dtype, lanes))
            stop = kl.minimum(first + _BLOCK_STEPS, depth)
            tail = stop - (stop - first) % _STEPS
            for k in kl.range(first, tail, _STEPS):
                add_rows([k + step for step in range(_STEPS)])
            for k in kl.range(tail, stop):
                add_rows([k])
            for row in kl.range(height):

                def gather(at: Any, count: Any) -> None:
                    goal, stride = out.at(*batch, row, left + at), out.strides[-1]
                    total = goal.load(lanes, count=count, stride=stride) + (
                        sums + (row * (_MOST_COLUMNS + 16) + at)
                    ).load(lanes)
                    goal.store(total, count=count, stride=stride)

                in_vectors(0, right - left, lanes, gather)
        if formula is not None:
            finish_block(formula, finishing, batch, (0, height), (left, right))


def suits(rows: int, y: View) -> bool:
    """Whether this beats packing `y` for the register tile."""
    if y.strides[-2] == 1 and y.shape[-2] > 1:
        return rows <= _HEIGHT or (rows <= 2 * _HEIGHT and y.shape[-2] >= 128)
    return y.strides[-1] == 1 and rows <= _HEIGHT


def multiply(b: Builder, out: View, x: View, y: View, bias: View, epilogue: Epilogue | None) -> None:
    """`bias` may be empty."""
    (*batch, rows, columns), depth = out.shape, x.shape[-1]
    if y.strides[-2] == 1 and depth > 1:
        kernel, y = dots_kernel, y.with_fixed_stride(-2)
        x = (x if x.strides[-1] == 1 else in_order(b, x, tuple(range(len(x.shape))))).with_fixed_stride()
        task_columns = round_up(ceil_div(_TASK_BYTES, depth * y.dtype.itemsize), 12)
    else:
        kernel, y = combinations_kernel, y.with_fixed_stride()
        task_columns = smaller(
            _MOST_COLUMNS, round_up(ceil_div(columns, ceil_div(b.threads, out.numel // (rows * columns))), 64)
        )
    b.launch(
        kernel,
        *(x, y, bias, out.with_fixed_stride(), task_columns, epilogue and epilogue.operands()),
        grid=(*batch, ceil_div(columns, task_columns)),
        work=y.numel * (3 + rows) // 8,
        height=int(smaller(rows, _HEIGHT)),
        formula=epilogue and epilogue.formula,
    )
