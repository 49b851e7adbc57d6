"""A plan: what runs a record."""

from __future__ import annotations

import marshal
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._core.storage import Storage
from .._runtime.linking import Linked, Schedule
from .._runtime.memory import allocate
from .graph import Graph

Runner = Callable[[Schedule, int, Sequence[Any]], None]


class Derived:
    """Memory that `schedule` fills from steady values, such as packed weights, and what they were at the time."""

    def __init__(self, schedule: Schedule, size: int) -> None:
        self.schedule, self.size = schedule, size
        self.latest: tuple[Any, Any, int] = (None, None, 0)  # replaced whole, since other threads may be reading it

    def identity(self) -> bytes | None:
        """Equal for two that would hold the same."""
        if not self.schedule.is_native:
            return None
        return b"".join(part.words.tobytes() for part in self.schedule.parts if isinstance(part, Linked))

    def fresh(self, state: Any, slots: list[Any], own_slot: int, run: Runner) -> Any:
        """Puts its address in `own_slot`, and returns its owner."""
        seen, owner, slots[own_slot] = self.latest
        if seen != state:
            self.latest, owner = (None, None, 0), None
            owner, slots[own_slot] = allocate(self.size)
            _arena_owner, arena = allocate(self.schedule.arena_bytes)
            run(self.schedule, arena, slots)
            self.latest = state, owner, slots[own_slot]
        return owner


class Plan:
    def __init__(
        self,
        schedule: Schedule,
        derived: list[Derived | None],
        sources: list[list[int]],
        results: list[tuple[int, int, int, Any]],
        equal_slots: list[tuple[int, int]],
        graph: Graph | None = None,
    ) -> None:
        self.schedule, self.derived, self.graph = schedule, derived, graph
        self.sources = sources  # the slots that each of `derived` is made from
        self.results = results  # for each new storage that is live: which it is, its slot, size and hidden layouts
        self.equal_slots = equal_slots
        self.guesses: Any = None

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
        first_kept, owners, held = len(slots), [], []
        slots = [*slots, *[0] * len(self.derived)]
        if any(self.derived):
            storages = {place[0]: storage for storage, place in existing.items()}
            state: Any = None
            for own_slot, (derived, sources) in enumerate(zip(self.derived, self.sources), first_kept):
                if derived is not None:
                    contents = [
                        (weakref.ref(storages[slot]), storages[slot].writes) for slot in sources if slot in storages
                    ]
                    state = (state, contents, marshal.dumps([slots[slot] for slot in sources if slot < first_kept], 2))
                    held.append(derived.fresh(state, slots, own_slot, run))
        for _, slot, size, _ in self.results:
            owner, slots[slot] = allocate(size)
            owners.append(owner)
        run(self.schedule, arena, slots)
        for (index, slot, _, hidden), owner in zip(self.results, owners):
            storage: Storage = created[index]
            storage.take_memory(owner, slots[slot], hidden)

    def shed(self) -> None:
        """Forget how it was made, which takes far more memory than the plan does."""
        self.graph = None
        for schedule in (self.schedule, *(derived.schedule for derived in self.derived if derived)):
            schedule.launches = ()
