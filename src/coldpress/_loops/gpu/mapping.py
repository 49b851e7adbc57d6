"""A formula applied to every element, by a thread for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._base import settings
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._runtime.program import Builder, Complaint
from ..formula import Cursor, Formula, Loops, Window, bind, read

_IN_FLIGHT = 4  # elements that a thread reads before it writes any, to keep enough loads under way
_MANY = 1 << 18  # elements; with fewer, it is threads that are lacking
_SHORT = 64  # writes that one thread may as well do in order


@kl.kernel
def map_kernel(shape: Any, count: Any, inputs: Any, outputs: Any, *, formula: Formula, each: int) -> None:
    for (thread,) in kl.parallel():
        member = thread & teams.TEAM - 1
        numbers = [(thread - member) * each + member + turn * teams.TEAM for turn in range(each)]
        places = [teams.coordinates(kl.minimum(number, count - 1), shape) for number in numbers]
        operands = [[read(operand, place, 1) for operand in inputs] for place in places]
        for number, place, values in zip(numbers, places, operands):
            with kl.when(number < count):
                for out, result in zip(outputs, formula.evaluate(values)):
                    out[place] = result


@kl.kernel
def scatter_kernel(apart: Any, in_order: Any, inputs: Any, *, formula: Formula, contended: bool) -> None:
    for (thread,) in kl.parallel():
        own = teams.coordinates(thread, apart)
        for rest in kl.nest(*in_order):
            values = [read(operand, (*rest, *own), 1) for operand in inputs]
            formula.evaluate([x._replace(contended=contended) if isinstance(x, Cursor) else x for x in values])


def map_loops(
    b: Builder, formula: Formula, operands: Sequence[Any], written: int, loops: Loops, complaint: Complaint | None
) -> None:
    """The first `written` of the operands are the outputs."""
    loops = loops or [(1, (0,) * len(operands))]
    shape, bound = [extent for extent, _ in loops], bind(operands, loops)
    count = math.prod(shape)
    each = _IN_FLIGHT if count >= _MANY else 1
    b.launch(
        map_kernel,
        teams.divisors(shape),
        count,
        bound[written:],
        bound[:written],
        grid=(ceil_div(count, each * teams.TEAM) * teams.TEAM,),
        work=count * len(operands),
        complaint=complaint,
        formula=formula,
        each=each,
    )


def scatter_loops(
    b: Builder, formula: Formula, operands: Sequence[Any], loops: Loops, complaint: Complaint | None, combines: bool
) -> None:
    """Writes can meet only along the loops in which the window stands still.

    One thread takes those in order, as the CPU does, if they are short or if that is asked for or is the only way.
    """
    place, window = next((place, x) for place, x in enumerate(operands) if isinstance(x, Window))
    meeting, dtype = [loop for loop in loops if not loop[1][place]], window.view.dtype
    can_race = dtype in teams.ATOMIC_TYPES if combines else not dtype.is_complex
    races = can_race and not settings.algorithms.deterministic and math.prod(n for n, _ in meeting) > _SHORT
    in_order = [] if races else meeting
    apart = [loop for loop in loops if races or loop[1][place]] or [(1, (0,) * len(operands))]
    b.launch(
        scatter_kernel,
        teams.divisors([extent for extent, _ in apart]),
        [extent for extent, _ in in_order],
        bind(operands, [*in_order, *apart]),
        grid=(math.prod(extent for extent, _ in apart),),
        complaint=complaint,
        formula=formula,
        contended=races and combines,
    )
