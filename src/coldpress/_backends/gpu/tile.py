"""A team's tile of a product. The team is a square of threads, and each keeps a few rows by a few columns in registers.

Both operands pass through shared memory, a panel of `SIDE` steps of the depth at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import DType
from ..._kernel import language as kl
from ..._kernel import teams

SIDE = 16
Totals = list[list[kl.Variable]]


def own_rows(member: kl.Value, count: int) -> list[kl.Value]:
    return [(member >> 4) + SIDE * turn for turn in range(count)]


def own_columns(member: kl.Value, count: int) -> list[kl.Value]:
    return [(member & SIDE - 1) + SIDE * turn for turn in range(count)]


def guarded(condition: Any, dtype: DType, load: Callable[[], kl.Value]) -> kl.Value:
    """`load()`, or zero where it must not be read."""
    value = kl.Variable(0, dtype)
    with kl.when(condition):
        value.value = load().to(dtype)
    return value.value


class Panel(NamedTuple):
    """Steps of the depth by lines, in shared memory. This thread fetches one `step` of each of `lines`."""

    room: kl.Pointer
    pitch: int
    step: kl.Value
    lines: list[kl.Value]

    @staticmethod
    def of(member: kl.Value, dtype: DType, count: int, along_depth: bool, steps: int = SIDE) -> Panel:
        """Neighbouring threads fetch along the depth if the operand lies that way."""
        pitch = SIDE * count + 1  # odd, so that a step's threads write to different banks
        step, lines = (own_columns, own_rows) if along_depth else (own_rows, own_columns)
        return Panel(teams.shared(dtype, steps * pitch), pitch, step(member, 1)[0], lines(member, count))

    def fill(self, values: Sequence[kl.Value]) -> None:
        for line, value in zip(self.lines, values):
            self.room[self.step * self.pitch + line] = value


def zeros(dtype: DType, rows: int, columns: int) -> Totals:
    return [[kl.Variable(0, dtype) for _ in range(columns)] for _ in range(rows)]


def accumulate(totals: Totals, member: kl.Value, left: Panel, right: Panel, skip: Any = 0) -> None:
    """Add the product of two panels that the team has just filled. The left one's steps start at `skip`."""
    rows, columns = own_rows(member, len(totals)), own_columns(member, len(totals[0]))
    teams.barrier()
    for step in kl.range(SIDE):
        across = [right.room[step * right.pitch + column] for column in columns]
        for row, line in zip(rows, totals):
            factor = left.room[(skip + step) * left.pitch + row]
            for total, other in zip(line, across):
                total.value = kl.fma(factor, other, total.value)
    teams.barrier()
