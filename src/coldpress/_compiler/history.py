"""What one compiled function has seen and made, and the choice between replaying a record and planning it."""

from __future__ import annotations

import collections
import contextlib
import gc
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._base import settings
from .._base.device import CPU, Device
from .._core.storage import Storage, allocate_on
from .._runtime import host, memory
from .._runtime.linking import Schedule, StepFailed
from . import stored
from .plan import Derived, Plan, Runner, contents_of
from .planning import Guesses, make_plan
from .replay import replay, salvage
from .trie import Entry

REPLAYS_BEFORE_PLANNING = 1  # a record that is seen only once is not worth compiling
_PLAN_AT_ONCE_ABOVE = 1 << 30  # bytes of results. Planning then costs little beside running, and saves much memory.
_PLAN_NEW_SHAPE_AT_ONCE_ABOVE = 16 << 20  # for a record that has been seen with other shapes
_MOST_MISSES = 3  # runs in a row in which something that was taken to be steady has changed
_MAX_ENTRIES, _MAX_RECORDS, _MAX_PLANS = 200_000, 512, 256  # for each compiled function
VERIFY_EACH_PASS, USES_DISK = False, True  # the tests change these; the last graph is always verified
counts: collections.Counter[str] = collections.Counter()


class Pending(NamedTuple):
    """A record that is being flushed."""

    last: Entry
    slots: list[Any]
    existing: dict[Storage, Any]
    created: list[Storage | None]

    @property
    def live(self) -> bytes:
        return bytes([storage is not None for storage in self.created])

    def written(self) -> list[Storage]:
        """The existing storages that it changes."""
        slots = {target.slot for entry in self.last.history() for target in entry.targets}
        return [storage for storage, (slot, _, _) in self.existing.items() if slot in slots]

    def numbers(self) -> dict[int, Any]:
        return {x[0]: self.slots[x[0]] for entry in self.last.history() for x in entry.inputs if type(x) is tuple}

    def contents(self) -> dict[int, Any]:
        """By slot, what will be equal next time only if the slot holds the same."""
        storages = {place[0]: storage for storage, place in self.existing.items() if place[0] < len(self.slots)}
        return {slot: contents_of(self.slots[slot], storages.get(slot)) for slot in (*self.numbers(), *storages)}


class _Sighting(NamedTuple):
    times: int
    contents: dict[int, Any]


_pauses: set[object] = set()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is thousands of objects with no cycles. Seeing them survive, Python would rescan its whole heap."""
    if not gc.isenabled():  # perhaps by another thread, which will enable it
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_collector() -> None:
    """In a forked child, which lacks the thread that paused it."""
    if _pauses:
        _pauses.clear()
        gc.enable()


host.at_fork(after_in_child=_resume_collector)


class History:
    """All threads share it. Each call that is running has an arena to itself."""

    def __init__(self, budget: int | None = None, checks: bool = False) -> None:
        self.budget, self.checks = budget, checks
        self.forget()
        _histories.add(self)

    def forget(self) -> None:
        self.root, self.entries, self.records = Entry(), 0, 0
        self.planned: collections.deque[tuple[Entry, bytes]] = collections.deque()
        self.derived: weakref.WeakValueDictionary[bytes, Derived] = weakref.WeakValueDictionary()
        # For records that differ only in shapes: the first one's sighting, or the steady slots of the latest plan.
        self.by_skeleton: dict[tuple[int, bytes], _Sighting | frozenset[int]] = {}
        self.spare_arenas: dict[Device, list[tuple[Any, int, int]]] = {}

    def forget_if_full(self) -> None:
        if self.entries > _MAX_ENTRIES or self.records > _MAX_RECORDS:
            self.forget()

    def run(self, pending: Pending) -> None:
        counts["flushes"] += 1
        try:
            plan = self.plan_for(pending)
            counts["replays" if plan is None else "plan runs"] += 1
            if plan is None:
                replay(*pending)
            else:
                self.run_plan(plan, pending)
        except Exception:
            salvage(pending.last, pending.slots, pending.created)
            raise

    def run_plan(self, plan: Plan, pending: Pending, run: Runner = Schedule.run) -> None:
        spares, size = self.spare_arenas.setdefault(plan.device, []), plan.schedule.arena_bytes
        try:
            arena = spares.pop()
        except IndexError:
            arena = (None, 0, 0)
        try:
            if arena[2] < size:
                arena = (None, 0, 0)  # frees the smaller one first
                arena = (*(memory.allocate_arena(size) if plan.device is CPU else allocate_on(plan.device, size)), size)
            plan.run(pending.slots, pending.existing, pending.created, arena[1], run)
        except StepFailed as failure:
            raise self.with_graph(plan, pending).schedule.error(*failure.args) from None
        finally:
            spares.append(arena)

    def with_graph(self, plan: Plan, pending: Pending) -> Plan:
        """The same plan, with the graph and the launches that it was made from."""
        return plan if plan.graph is not None else self._make(pending, Guesses(*plan.guesses))

    def plan_for(self, pending: Pending, insist: bool = False) -> Plan | None:
        last, live = pending.last, pending.live
        found = last.plans.get(live)
        if type(found) is Plan:
            if len(found.recent_changes) >= _MOST_MISSES:  # not stored, since another process may well be steadier
                steady = found.guesses[0].difference(*found.recent_changes)
                return self._keep(
                    self._make(pending, Guesses(steady, pending.numbers() if found.guesses[1] else {})), pending, None
                )
            if found.suits(pending.slots):
                return found
            return self._keep(self._make(pending, Guesses(found.guesses[0], {})), pending, self._key(pending))
        with _collector_paused():
            return self._plan_for_new(pending, found, insist)

    def _plan_for_new(self, pending: Pending, found: _Sighting | None, insist: bool) -> Plan | None:
        last, live = pending.last, pending.live
        self.records += found is None
        key = self._key(pending)
        if found is None and key is not None and (plan := stored.read(key)) is not None and plan.suits(pending.slots):
            counts["plans read"] += 1
            return self._keep(plan, pending, None)
        sibling = self.by_skeleton.get((last.skeleton, live))
        worth_it_above = _PLAN_AT_ONCE_ABOVE if sibling is None else _PLAN_NEW_SHAPE_AT_ONCE_ABOVE
        insist = insist or self.checks or self.budget is not None or last.created_bytes > worth_it_above
        count = 0 if found is None else found.times
        if count < REPLAYS_BEFORE_PLANNING and not insist:
            last.plans[live] = _Sighting(count + 1, pending.contents())
            self.by_skeleton.setdefault((last.skeleton, live), last.plans[live])
            return None
        earlier = found or sibling
        if isinstance(earlier, _Sighting):
            steady = frozenset(slot for slot, held in pending.contents().items() if earlier.contents.get(slot) == held)
        else:  # a record that writes nothing is taken for inference, where most is steady
            steady = earlier if earlier is not None else frozenset(() if pending.written() else pending.contents())
        if self.budget is not None:  # what is kept between calls would escape it
            steady = frozenset()
        return self._keep(self._make(pending, Guesses(steady, pending.numbers())), pending, key)

    def _key(self, pending: Pending) -> str | None:
        return stored.key_of(pending.last, pending.live, self.budget) if USES_DISK else None

    def _make(self, pending: Pending, guesses: Guesses) -> Plan:
        counts["plans"] += 1
        plan = make_plan(pending.last, pending.live, guesses, self.budget, VERIFY_EACH_PASS)
        plan.guesses = guesses
        return plan

    def _keep(self, plan: Plan, pending: Pending, key: str | None) -> Plan:
        if key is not None:
            stored.write(key, plan)
        if plan.schedule.is_native:
            plan.shed()
        weights = plan.derived[0]
        if weights is not None and (identity := weights.identity()) is not None:
            plan.derived[0] = self.derived.setdefault(identity, weights)
        if type(pending.last.plans.get(pending.live)) is not Plan:
            self.planned.append((pending.last, pending.live))
        pending.last.plans[pending.live] = plan
        self.by_skeleton[pending.last.skeleton, pending.live] = plan.guesses[0]
        if len(self.planned) > _MAX_PLANS:
            oldest, live = self.planned.popleft()
            oldest.plans.pop(live, None)
        return plan


_histories: weakref.WeakSet[History] = weakref.WeakSet()


def forget_everything() -> None:
    """Drop every compiled function's records and plans."""
    for history in list(_histories):
        history.root.following.clear()  # a call that is running may still start from this root
        history.forget()


settings.on_change(forget_everything)
