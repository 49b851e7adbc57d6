"""What all of a pipeline's stages share.

Tickets
-------
Each item travels with a ticket, made of integers, that says where it came from: 17 for the eighteenth of a list,
[2, 5] for the sixth record of the third file, a list of tickets for a batch. Any stage can make an item again from
its ticket. So a saved position holds no data, only counters and the tickets of what lay in buffers, and resuming
redoes only those. A map's random numbers come from the ticket too, and so do not depend on threads.

An error travels as a value, a `Failure`, and is raised when its turn comes. So it too survives a saved position.
"""

from __future__ import annotations

import abc
import collections
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from .._core.random import scramble

Ticket = Any
Item = tuple[Ticket, Any]
Flow = Generator[Item, None, None]
State = dict[str, Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Failure:
    error: BaseException
    may_skip: bool = True  # false if the source itself broke, and nobody knows what is lost


def mixed(key: int, value: Ticket) -> int:
    """A new 64-bit key, from an integer or nested lists of them."""
    if isinstance(value, int):
        return scramble(scramble(key + 1) ^ (value + 1))
    for each in (len(value), *value):
        key = mixed(key, each)
    return key


@dataclasses.dataclass(frozen=True)
class Run:
    """One pass over a stage."""

    seed: int
    epoch: tuple[int, ...]  # the pipeline's, and then each enclosing repeat's
    readings: dict[Any, Any] = dataclasses.field(default_factory=dict)  # open files and iterators

    def key(self, *salt: int) -> int:
        return mixed(self.seed, [*self.epoch, *salt])

    def within(self, turn: int) -> Run:
        return Run(self.seed, (*self.epoch, turn), self.readings)

    def close(self) -> None:
        while self.readings:
            self.readings.popitem()[1].close()


class Stage(abc.ABC):
    upstream: Any  # None for a source

    @abc.abstractmethod
    def describe(self) -> str:
        """All that decides which items come, and in what order."""

    @abc.abstractmethod
    def flow(self, cursor: Cursor) -> Flow:
        """The items from the cursor's position on. At each yield, the cursor must describe what is still to come."""

    def start(self, run: Run, state: State | None) -> Cursor:
        return Cursor(self, run, state, self.upstream and self.upstream.start(run, state and state["upstream"]))

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        """Their values. Streams hear of the tickets at once and are read later, so that one reading serves all."""
        return self.upstream.fetch(tickets, run)

    def length(self) -> int | None:
        return self.upstream.length()

    def reordered(self, order: Callable[[Stage], Stage | None]) -> Stage | None:
        """This stage over `order(source)`, if that gives the same items, so that no unwanted one is worked on."""
        return None

    def chain(self) -> list[Stage]:
        return [*(self.upstream.chain() if self.upstream else ()), self]

    def identity(self) -> str:
        """`describe`, and what can be told of the items' values. It tells a stale cache."""
        return self.describe()


class Cursor:
    """A position in one pass: a count, the items that have been taken in and not passed on, and the same upstream."""

    def __init__(self, stage: Stage, run: Run, state: State | None, upstream: Any = None) -> None:
        self.run, self.upstream = run, upstream
        self.count: Any = state["count"] if state else 0
        self.held: Any = collections.deque()
        self._awaited = list(state["held"]) if state else []
        self._refetched = stage.upstream.fetch(self._awaited, run) if self._awaited else ()
        self.items = stage.flow(self)

    def restore(self, holder: Callable[[Iterable[Item]], Any] = collections.deque) -> Any:
        """Fill `held` with what it had when the position was saved, and return it."""
        self.held, self._awaited = holder(zip(self._awaited, self._refetched)), []
        return self.held

    def pull(self) -> bool:
        """Add the next item from upstream to `held`, if there is one."""
        for item in self.upstream.items:
            self.held.append(item)
            return True
        return False

    def state(self) -> State:
        held = [*self._awaited, *(ticket for ticket, _ in self.held)]
        return {"count": self.count, "held": held, "upstream": self.upstream and self.upstream.state()}

    def close(self) -> None:
        self.items.close()
        if self.upstream is not None:
            self.upstream.close()
