"""A formula applied to every element. With a `Window` among its operands it gathers or scatters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import DType, float32
from .._base.layout import memory_order, merge_dimensions
from .._base.sizes import ceil_div
from .._base.symbolic import larger
from .._kernel import language as kl
from .._kernel.kernel import View
from .._runtime.program import Builder, Complaint
from .formula import Formula, bind, read, strides_over
from .gpu.mapping import map_loops, scatter_loops

_TASK_ELEMENTS = 4096


def block(number: Any, size: Any, extent: Any) -> tuple[Any, Any]:
    """Where block `number` starts and stops, when `extent` is cut into blocks of `size`."""
    start = number * size
    return start, kl.minimum(start + size, extent)


@kl.kernel
def map_kernel(shape: Any, task_shape: Any, inputs: Any, outputs: Any, *, formula: Formula, lanes: int) -> None:
    def compute(index: Sequence[Any], width: int) -> None:
        # Everything is read before anything is written, so an output may be one of the inputs.
        results = formula.evaluate([read(operand, index, width) for operand in inputs])
        for out, result in zip(outputs, results):
            out.at(*index).store(kl.splat(result, width), stride=out.strides[-1])

    for *outer, row_block, column_block in kl.parallel():
        first, stop = block(column_block, task_shape[1], shape[-1])
        tail = first + ((stop - first) & -lanes)
        for row in kl.range(*block(row_block, task_shape[0], shape[-2])):
            for column in kl.range(first, tail, lanes):
                compute((*outer, row, column), lanes)
            if lanes > 1:
                for column in kl.range(tail, stop):
                    compute((*outer, row, column), 1)


def map_formula(
    b: Builder,
    formula: Formula,
    inputs: Sequence[Any],
    outputs: Sequence[View],
    shape: Sequence[int] | None = None,
    *,
    complaint: Complaint | None = None,
    scatters_by: Sequence[View] | None = None,
    combines: bool = False,
) -> None:
    """Inputs broadcast to `shape`, which is the first output's unless given.

    A formula that writes through a `Window` at the indices `scatters_by` runs in order on one thread, so that
    repeated indices give one result. A GPU needs to know whether it `combines` with what is there.
    """
    shape = outputs[0].shape if shape is None else shape
    if 0 in shape:
        return
    operands = [*outputs, *inputs]
    strides = [strides_over(operand, shape) for operand in operands]
    loops = merge_dimensions(shape, strides, memory_order(shape, strides) if scatters_by is None else None)
    if b.gpu is not None:
        if scatters_by is None:
            return map_loops(b, formula, operands, len(outputs), loops, complaint)
        return scatter_loops(b, formula, operands, loops, complaint, combines)
    loops = [(1, (0,) * len(operands))] * (2 - len(loops)) + loops
    *outer, rows, columns = extents = [extent for extent, _ in loops]
    lanes = b.target.lanes(float32) if loops[-1][0] > 1 else 1
    if any(step for operand, step in zip(operands, loops[-1][1]) if any(operand is i for i in scatters_by or ())):
        lanes = 1
    task_shape = (larger(1, _TASK_ELEMENTS // columns), _TASK_ELEMENTS)
    grid = (*outer, ceil_div(rows, task_shape[0]), ceil_div(columns, _TASK_ELEMENTS))
    bound = bind(operands, loops)
    b.launch(
        map_kernel,
        extents,
        task_shape,
        bound[len(outputs) :],
        bound[: len(outputs)],
        grid=grid,
        work=math.prod(shape) * (len(operands) + len(formula.terms)) // 4,
        serial=scatters_by is not None,
        complaint=complaint,
        formula=formula,
        lanes=lanes,
    )


def map_body(
    b: Builder, body: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[View], cast: DType | None = None
) -> None:
    """`outputs = body(*inputs)`, with the inputs first converted to `cast` if it is given."""
    map_formula(b, Formula.call(body, len(inputs), cast, [out.dtype for out in outputs]), inputs, outputs)
