"""A GPU's steps, as its driver takes them. A place is a slot of the run's table, and what to add to that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._kernel.emit_c import Source
from ..._kernel.teams import TEAM
from ..program import Step

Fault = tuple[int, int, int]  # the command's number, from 1, and its check's two integers
Places = tuple[tuple[int, int], ...]


class KernelCommand(NamedTuple):
    places: Places
    source: Source
    constants: tuple[int, ...]
    step: Step

    @property
    def teams(self) -> int:
        return self.step.tasks if self.source.has_teams else -(-self.step.tasks // TEAM)


class LibraryCommand(NamedTuple):
    """`call(*addresses)` queues work of the vendor's."""

    places: Places
    call: Callable[..., None]


Command = KernelCommand | LibraryCommand
