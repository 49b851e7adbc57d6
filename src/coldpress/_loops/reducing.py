"""A formula's values combined along dimensions: reductions and scans.

Floats add up in float64. A long reduction is cut into chunks whose size depends only on the shape, and the chunks'
results are reduced in turn, so a sum neither drifts nor depends on the number of threads.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, float32, float64
from .._base.layout import memory_order, merge_dimensions
from .._base.sizes import ceil_div
from .._base.symbolic import larger, smaller
from .._kernel import language as kl
from .._kernel.kernel import View
from .._runtime.program import Builder
from .combining import COMBINERS, accumulator_type, neutral
from .copying import copy, fill
from .epilogue import Epilogue, in_vectors
from .formula import Formula, Loops, bind, identity, read, strides_over
from .gpu.reducing import reduce_loops, scan_lines
from .mapping import block

_TASK_ELEMENTS = 16 << 10
_TASK_COLUMNS = 128


@kl.kernel
def reduce_kernel(
    kept: Any,
    reduced: Any,
    sizes: Any,
    inputs: Any,
    outputs: Any,
    divisor: Any,
    *,
    formula: Formula,
    how: str,
    across: bool,
) -> None:
    """Vectors run `across` neighbouring results if the input is contiguous that way, and otherwise along one."""
    chunk_size, block_size = sizes
    lanes = kl.target().lanes(float32) * (2 if across else 1)
    vector_dim = len(kept) - 1 if across else -1
    combine, types = COMBINERS[how], formula.terms[-1].results

    def start() -> list[kl.Variable]:
        return [kl.Variable(neutral(how, dtype), dtype, lanes) for dtype in types]

    def accumulate(totals: list[kl.Variable], index: Sequence[Any], count: Any) -> None:
        values = formula.evaluate([read(operand, index, lanes, count, vector_dim) for operand in inputs])
        for total, value, dtype in zip(totals, values, types):
            value = kl.splat(value, lanes)
            if count is not None and not across:
                value = kl.where(kl.lane_numbers(lanes) < count, value, neutral(how, dtype))
            total.value = combine(total.value, value)

    def finish(out: kl.Buffer, index: Sequence[Any], total: kl.Value, count: Any = None) -> None:
        out.at(*index).store(total if divisor is None else total / divisor, count=count, stride=out.strides[-1])

    for chunk, *outer, result_block in kl.parallel():
        ranges = [block(chunk, chunk_size, reduced[0]), *((0, extent) for extent in reduced[1:])]
        results = block(result_block, block_size, kept[-1])

        def reduce_across(column: Any, count: Any) -> None:
            totals = start()
            for inner in kl.nest(*ranges):
                accumulate(totals, (*outer, column, *inner), count)
            for out, total in zip(outputs, totals):
                finish(out, (chunk, *outer, column), total.value, count)

        if across:
            in_vectors(*results, lanes, reduce_across)
            continue
        for row in kl.range(*results):
            totals = start()
            for inner in kl.nest(*ranges[:-1]):
                in_vectors(*ranges[-1], lanes, lambda at, count: accumulate(totals, (*outer, row, *inner, at), count))
            for out, total in zip(outputs, totals):
                finish(out, (chunk, *outer, row), kl.fold_lanes(total.value, combine))


def reduce_body(
    b: Builder,
    how: str,
    body: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[View],
    *,
    cast: DType | None = None,
    divisor: float | None = None,
    shape: Sequence[int] | None = None,
) -> None:
    """Combine `body(*inputs)` along the dimensions where the outputs have size 1 and `shape` does not.

    `shape` is the first input's unless given. `how` is sum, prod, max or min. A sum is divided by `divisor`.
    """
    formula = Formula.call(body, len(inputs), cast, [accumulator_type(how, out.dtype) for out in outputs])
    reduce_formula(b, how, formula, inputs, outputs, inputs[0].shape if shape is None else shape, divisor)


def reduce_formula(
    b: Builder,
    how: str,
    formula: Formula,
    inputs: Sequence[Any],
    outputs: Sequence[View],
    shape: Sequence[int],
    divisor: float | None,
) -> None:
    """The formula's last term gives the values to combine, in their accumulators' types."""
    if not outputs[0].numel:
        return
    operands = [*inputs, *outputs]
    strides = [strides_over(operand, shape) for operand in operands]
    order = memory_order(shape, strides[: len(inputs)])
    is_kept = [size == outputs[0].shape[dim] for dim, size in enumerate(shape)]
    kept, reduced = (
        merge_dimensions(shape, strides, [dim for dim in order if is_kept[dim] == wanted])
        or [(1, (0,) * len(operands))]
        for wanted in (True, False)
    )
    across = is_kept[next((dim for dim in reversed(order) if shape[dim] != 1), 0)] if shape else False
    results = [
        out.restrided((1, *(extent for extent, _ in kept)), (0, *(steps[i] for _, steps in kept)))
        for i, out in enumerate(outputs, len(inputs))
    ]
    reduce = _reduce_loops if b.gpu is None else reduce_loops
    partials = reduce(b, how, formula, inputs, results, (kept, reduced), across, divisor)
    for partial, result in zip(partials, results) if partials is not results else ():
        reduce_body(b, how, identity, [partial], [result], divisor=divisor)


def _reduce_loops(
    b: Builder,
    how: str,
    formula: Formula,
    inputs: Sequence[Any],
    results: Sequence[View],
    loops: tuple[Loops, Loops],
    across: bool,
    divisor: float | None,
) -> Sequence[View]:
    """Returns `results`, or else partial ones that are still to be reduced along their first dimension."""
    kept, reduced = ([extent for extent, _ in side] for side in loops)
    layer = larger(1, math.prod(reduced[1:]))
    chunk_size = larger(1, _TASK_ELEMENTS // (layer * (smaller(kept[-1], _TASK_COLUMNS) if across else 1)))
    chunk_size = larger(chunk_size, 2)  # so that each stage leaves fewer values
    chunks = larger(1, ceil_div(reduced[0], chunk_size))
    block_size = _TASK_COLUMNS if across else larger(1, _TASK_ELEMENTS // (4 * layer * larger(1, reduced[0])))
    if chunks > 1:
        results = [b.temporary(accumulator_type(how, out.dtype), (chunks, *kept)) for out in results]
    b.launch(
        reduce_kernel,
        kept,
        reduced,
        (chunk_size, block_size),
        bind(inputs, [*loops[0], *loops[1]], len(kept) - 1 if across else -1),
        [view.with_fixed_stride() if across else view for view in results],
        divisor if chunks == 1 else None,
        grid=(chunks, *kept[:-1], ceil_div(kept[-1], block_size)),
        work=math.prod((*kept, *reduced)) * (len(inputs) + len(results)) // 2,
        formula=formula,
        how=how,
        across=across,
    )
    return results


@contextlib.contextmanager
def summing_in_parts(b: Builder, epilogue: Epilogue | None, parts: int) -> Iterator[Epilogue | None]:
    """An epilogue over (groups, rows, columns) with `parts` rows of partial sums, which are added up afterwards."""
    if epilogue is None or not epilogue.sums:
        yield epilogue
        return
    groups, _, columns = epilogue.sums[0].shape
    whole = b.temporary(float64, (len(epilogue.sums) * groups, parts, columns))
    partials = [whole.narrowed(0, start, groups) for start in range(0, whole.shape[0], groups)]
    fill(b, whole)
    yield epilogue._replace(sums=partials)
    reduce_body(b, "sum", lambda *values: values, partials, [total.narrowed(1, 0, 1) for total in epilogue.sums])


@contextlib.contextmanager
def summed_over_splits(b: Builder, out: View, splits: int, packed: bool = False) -> Iterator[View]:
    """Room for (splits, *out.shape), which is afterwards added up into `out`. Unless `packed`, it may be `out`."""
    dtype, single = dtypes.arithmetic_type(out.dtype), out.restrided((1, *out.shape), (0, *out.strides))
    if splits == 1 and out.dtype is dtype and not packed:
        yield single
        return
    partial = b.temporary(dtype, (splits, *out.shape))
    yield partial
    total = partial if splits == 1 else b.temporary(dtype, single.shape)
    if splits > 1:
        reduce_body(b, "sum", identity, [partial], [total])
    copy(b, total, single)


@kl.kernel
def scan_kernel(x: kl.Buffer, out: kl.Buffer, *, how: str) -> None:
    dtype = accumulator_type(how, out.dtype)
    for outer in kl.parallel():
        total = kl.Variable(neutral(how, dtype), dtype)
        for position in kl.range(x.shape[-1]):
            total.value = COMBINERS[how](total.value, x[*outer, position].to(dtype))
            out[*outer, position] = total.value


def scan(b: Builder, how: str, x: View, out: View, dim: int) -> None:
    """The running sum or product along `dim`."""
    order = [*(other for other in range(len(x.shape)) if other != dim), dim]
    x, out = x.permuted(order), out.permuted(order)
    if b.gpu is not None:
        return scan_lines(b, how, x, out)
    b.launch(scan_kernel, x, out, grid=x.shape[:-1], work=4 * x.numel, how=how)
