"""A plan: what runs a record."""

from __future__ import annotations

import itertools
import marshal
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._base.device import CPU, Device
from .._core.storage import Storage, allocate_on
from .._runtime.linking import Linked, Schedule
from .graph import Graph

Runner = Callable[[Schedule, int, Sequence[Any]], None]


def contents_of(word: Any, storage: Storage | None) -> Any:
    """Equal another time only if a slot holds the same: a number, or an address in `storage`."""
    return repr(word) if storage is None else (weakref.ref(storage), storage.writes, word)


class Derived:
    """Memory that `schedule` fills from steady values, such as packed weights, and what they were at the time."""

    def __init__(self, schedule: Schedule, size: int, device: Device = CPU) -> None:
        self.schedule, self.size, self.device = schedule, size, device
        self.latest: tuple[Any, Any, int] = (None, None, 0)  # replaced whole, since other threads may be reading it

    def identity(self) -> bytes | None:
        """Equal for two that would hold the same."""
        if not self.schedule.is_native:
            return None
        return b"".join(part.words.tobytes() for part in self.schedule.parts if isinstance(part, Linked))

    def fresh(self, state: dict[int, Any], slots: list[Any], own_slot: int, run: Runner) -> tuple[Any, list[int]]:
        """Puts its address in `own_slot`. Returns its owner, and the slots that have changed since it was filled."""
        seen, owner, slots[own_slot] = self.latest
        if seen is state or seen == state:
            return owner, []
        self.latest, owner = (None, None, 0), None
        owner, slots[own_slot] = allocate_on(self.device, self.size)
        _arena_owner, arena = allocate_on(self.device, self.schedule.arena_bytes)
        run(self.schedule, arena, slots)
        self.latest = state, owner, slots[own_slot]
        return owner, [slot for slot, held in (seen or {}).items() if state.get(slot) != held]


class Plan:
    def __init__(
        self,
        schedule: Schedule,
        derived: list[Derived | None],
        sources: list[list[int]],
        results: list[tuple[int, int, int, Any]],
        equal_slots: list[tuple[int, int]],
        graph: Graph | None = None,
        device: Device = CPU,
    ) -> None:
        self.schedule, self.derived, self.graph, self.device = schedule, derived, graph, device
        self.sources = sources  # the slots that each of `derived` is made from
        self.results = results  # for each new storage that is live: which it is, its slot, size and hidden layouts
        self.equal_slots = equal_slots
        self.guesses: Any = None
        self._source_slots = frozenset().union(*sources)
        self._latest: tuple[Any, list[dict[int, Any]]] = (None, [])
        self.recent_changes: list[list[int]] = []  # the steady slots that had changed, for each run since none had

    def suits(self, slots: Sequence[Any]) -> bool:
        """Whether the numbers that it takes to be equal are. Zeros must have one sign."""
        return all(slots[a] == slots[b] and (slots[a] or str(slots[a]) == str(slots[b])) for a, b in self.equal_slots)

    def run(
        self,
        slots: list[Any],
        existing: dict[Storage, Any],
        created: Sequence[Any],
        arena: int,
        run: Runner = Schedule.run,
    ) -> None:
        """Results get memory of their own, never the arena's, since they belong to the caller."""
        owners, slots = [], [*slots, *[0] * len(self.derived)]
        _kept = self._derive(slots, existing, run) if any(self.derived) else None
        for _, slot, size, _ in self.results:
            owner, slots[slot] = allocate_on(self.device, size)
            owners.append(owner)
        run(self.schedule, arena, slots)
        for (index, slot, _, hidden), owner in zip(self.results, owners):
            storage: Storage = created[index]
            storage.take_memory(owner, slots[slot], hidden)

    def _derive(self, slots: list[Any], existing: dict[Storage, Any], run: Runner) -> list[Any]:
        """Bring the kept regions up to date. Returns their owners."""
        first_kept = len(slots) - len(self.derived)
        # The same facts as in `_states`, in a form that is several times quicker to gather.
        summary = (
            marshal.dumps([slots[slot] for slot in self._source_slots], 2),
            [
                (weakref.ref(storage), storage.writes)
                for storage, place in existing.items()
                if place[0] in self._source_slots
            ],
        )
        known, states = self._latest
        if known != summary:
            states = self._states(slots, existing, first_kept)
            self._latest = summary, states
        owners, changed = [], []
        for own_slot, (derived, state) in enumerate(zip(self.derived, states), first_kept):
            if derived is not None:
                owner, differing = derived.fresh(state, slots, own_slot, run)
                owners.append(owner)
                changed += differing
        self.recent_changes = [*self.recent_changes[-8:], changed] if changed else []
        return owners

    def _states(self, slots: list[Any], existing: dict[Storage, Any], first_kept: int) -> list[dict[int, Any]]:
        """What each kept region is made from. The second's state includes the first's, which it may read."""
        storages = {place[0]: storage for storage, place in existing.items()}
        own = [
            {slot: contents_of(slots[slot], storages.get(slot)) for slot in sources if slot < first_kept}
            for sources in self.sources
        ]
        return list(itertools.accumulate(own, operator.or_))

    def shed(self) -> None:
        """Forget how it was made, which takes far more memory than the plan does."""
        self.graph = None
        for schedule in (self.schedule, *(derived.schedule for derived in self.derived if derived)):
            schedule.launches = ()
