"""Reductions and scans. How they are cut depends only on the shape, so results are the same at every run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._kernel.kernel import View
from ..._kernel.teams import TEAM
from ..._runtime.program import Builder
from ..combining import COMBINERS, accumulator_type, neutral
from ..formula import Formula, Loops, bind, read

BUSY = 1 << 18  # threads that fill a large GPU
_LEAST_TURNS = 8  # values that are worth a thread
_NEIGHBOURS = 32  # threads whose loads go to memory together
_ALONE = 32  # the most values that a result's one thread takes, when threads are to spare
_SCAN_CHUNK = 128


@kl.kernel
def reduce_kernel(
    shapes: Any, sizes: Any, sharing: Any, inputs: Any, outputs: Any, divisor: Any, *, formula: Formula, how: str
) -> None:
    """With `sharing`, each result has `parties` threads of a team, which are `gap` apart."""
    (kept, reduced), (results, length, chunk_size), types = shapes, sizes, formula.terms[-1].results

    def totals_of(chunk: Any, place: Sequence[Any], first: Any, step: Any) -> list[kl.Value]:
        totals, start = [kl.Variable(neutral(how, dtype), dtype) for dtype in types], chunk * chunk_size
        for number in kl.range(start + first, kl.minimum(start + chunk_size, length), step):
            index = (*place, *teams.coordinates(number, reduced))
            for total, value in zip(totals, formula.evaluate([read(operand, index, 1) for operand in inputs])):
                total.value = COMBINERS[how](total.value, value)
        return [total.value for total in totals]

    def finish(chunk: Any, place: Sequence[Any], totals: Sequence[kl.Value]) -> None:
        for out, total in zip(outputs, totals):
            out[chunk, *place] = total if divisor is None else total / divisor

    if sharing is None:
        for chunk, result in kl.parallel():
            place = teams.coordinates(result, kept)
            finish(chunk, place, totals_of(chunk, place, 0, 1))
        return
    ((chunk, block), member), (parties, gap) = teams.team(), sharing
    party, result = member // gap % parties, block * (TEAM // parties) + member // (gap * parties) * gap + member % gap
    place = teams.coordinates(kl.minimum(result, results - 1), kept)
    totals = teams.pooled(totals_of(chunk, place, party, parties), COMBINERS[how], member, parties, gap)
    with kl.when((party == 0) & (result < results)):
        finish(chunk, place, totals)


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def reduce_loops(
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
    count, length = math.prod(kept), math.prod(reduced)
    gap = min(power_of_two_above(count), _NEIGHBOURS) if across else 1
    is_alone = length <= _ALONE or (across and count >= BUSY)
    parties = 1 if is_alone else min(TEAM // gap, power_of_two_above(length // _LEAST_TURNS))
    chunks = max(1, min(BUSY // (count * parties), length // (4 * _LEAST_TURNS * parties)))
    if chunks > 1:
        results = [b.temporary(accumulator_type(how, out.dtype), (chunks, *kept)) for out in results]
    b.launch(
        reduce_kernel,
        (teams.divisors(kept), teams.divisors(reduced)),
        (count, length, ceil_div(length, chunks)),
        None if is_alone else (parties, gap),
        bind(inputs, [*loops[0], *loops[1]], len(kept) - 1 if across else -1),
        results,
        divisor if chunks == 1 else None,
        grid=(chunks, count if is_alone else ceil_div(count, TEAM // parties)),
        work=count * length,
        formula=formula,
        how=how,
    )
    return results


@kl.kernel
def scan_kernel(x: kl.Buffer, before: Any, out: Any, totals: Any, size: Any, *, how: str, dtype: Any) -> None:
    """A chunk's running values go to `out`, starting from the chunks `before`; or only its last, to `totals`."""
    for chunk, *line in kl.parallel():
        total = kl.Variable(neutral(how, dtype), dtype)
        if before is not None:
            with kl.when(chunk > 0):
                total.value = before[*line, chunk - 1]
        for position in kl.range(chunk * size, kl.minimum((chunk + 1) * size, x.shape[-1])):
            total.value = COMBINERS[how](total.value, x[*line, position].to(dtype))
            if out is not None:
                out[*line, position] = total.value
        if totals is not None:
            totals[*line, chunk] = total.value


def scan_lines(b: Builder, how: str, x: View, out: View) -> None:
    """Along the last dimension."""
    (*lines, length), dtype, before = x.shape, accumulator_type(how, out.dtype), None
    size = _SCAN_CHUNK if math.prod(lines) < BUSY else max(length, 1)
    grid = (ceil_div(length, size), *lines)
    if grid[0] > 1:
        before = b.temporary(dtype, (*lines, grid[0]))
        b.launch(scan_kernel, x, None, None, before, size, grid=grid, how=how, dtype=dtype)
        scan_lines(b, how, before, before)
    b.launch(scan_kernel, x, before, out, None, size, grid=grid, work=x.numel, how=how, dtype=dtype)
