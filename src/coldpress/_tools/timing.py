"""What a profile has measured, and the mode and watcher that measure it."""

from __future__ import annotations

import dataclasses
import functools
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base.frames import users_line
from .._compiler.checking import checked
from .._compiler.history import History, Pending
from .._compiler.plan import Plan
from .._compiler.replay import replay
from .._core import eager
from .._core.primitive import Params, Primitive
from .._core.storage import Storage
from .._core.tensor import Tensor
from .._runtime.linking import Launch, Schedule
from .costs import Cost, cost_of_op, cost_of_step

MAX_EVENTS, MAX_ROWS = 200_000, 20_000
EAGER, COMPILED, LABEL = "eager", "compiled", "label"


class Site(NamedTuple):
    """What is measured as one."""

    cost: Cost
    category: str
    origin: str | None


_OTHER = Cost("(others)", (), 0, 0)


@dataclasses.dataclass(slots=True)
class Totals:
    """Times are in nanoseconds."""

    site: Site
    calls: int = 0
    time: int = 0
    own_time: int = 0  # outside the kernels and labels within it
    flops: int = 0
    bytes: int = 0


class Timer:
    """It is both the thread's mode, for eager ops, and its watcher, for flushes."""

    runs_kernels = True

    def __init__(self) -> None:
        self.totals: dict[Site, Totals] = {}
        self.events: list[tuple[Site, int, int]] = []  # with the start and the end
        self.dropped = 0
        self.accounted = 0  # the sum of all own times so far
        self._twins: weakref.WeakKeyDictionary[Plan, tuple[Plan | None, dict[int, Site]]] = weakref.WeakKeyDictionary()

    def add(self, site: Site, start: int, end: int, inside: int = 0) -> None:
        row = site if site in self.totals or len(self.totals) < MAX_ROWS else Site(_OTHER, site.category, None)
        totals = self.totals.get(row) or self.totals.setdefault(row, Totals(row))
        totals.calls += 1
        totals.time += end - start
        totals.own_time += end - start - inside
        totals.flops += site.cost.flops
        totals.bytes += site.cost.bytes
        self.accounted += end - start - inside
        self.mark(totals.site if row is site else site, start, end)  # events share one copy

    def mark(self, site: Site, start: int, end: int) -> None:
        """In the trace only."""
        if len(self.events) < MAX_EVENTS:
            self.events.append((site, start, end))
        else:
            self.dropped += 1

    def adopt(self, storage: Storage) -> None:
        pass

    def execute(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        params: Params,
        targets: Sequence[Tensor] = (),
        origin: str | None = None,
    ) -> Any:
        start = time.perf_counter_ns()
        outputs = eager.execute(primitive, inputs, params, targets)
        for written in (targets or outputs)[:1]:
            if (gpu := written.device._gpu) is not None:
                with gpu:
                    gpu.synchronize()
        end = time.perf_counter_ns()
        read = [item._layout if isinstance(item, Tensor) else None for item in inputs]
        cost = cost_of_op(primitive, params, read, [item._layout for item in targets or outputs])
        self.add(Site(cost, EAGER, origin or users_line()), start, end)
        return outputs

    def run(self, history: History, pending: Pending, reason: str) -> None:
        if history.checks:
            checked(pending, functools.partial(self._flush, history))
        else:
            self._flush(history, pending)

    def _flush(self, history: History, pending: Pending) -> None:
        plan = history.plan_for(pending)
        if plan is None:
            origins = (entry.origin for entry in pending.last.history() if entry.results)
            replay(*pending, execute=lambda *call: self.execute(*call, origin=next(origins)))  # type: ignore[misc]
            return
        if plan not in self._twins:
            twin = _with_launches(history, plan, pending)
            self._twins[plan] = None if twin is plan else twin, _sites(twin)  # a value must not keep its key alive
        kept, sites = self._twins[plan]

        def run(schedule: Schedule, arena: int, slots: Sequence[Any]) -> None:
            if schedule.launches:
                schedule.run_timed(arena, slots, lambda launch, *times: self.add(sites[id(launch)], *times))
            elif schedule.parts:  # it is shared with a plan that has shed its launches
                start = time.perf_counter_ns()
                schedule.run(arena, slots)
                self.add(Site(Cost("pack weights", (), 0, 0), COMPILED, users_line()), start, time.perf_counter_ns())

        history.run_plan(kept or plan, pending, run)

    def finish(self) -> None:
        self._twins.clear()


def _with_launches(history: History, plan: Plan, pending: Pending) -> Plan:
    """It takes over the packed weights, so that a profile shows no work that the call would not have done."""
    twin = history.with_graph(plan, pending)
    for ours, theirs in zip(twin.derived, plan.derived):
        if ours and theirs and ours.identity() is not None and ours.identity() == theirs.identity():
            ours.latest = theirs.latest
    return twin


def _sites(plan: Plan) -> dict[int, Site]:
    """By the id of each launch."""

    def site(launch: Launch, is_steady: bool) -> Site:
        cost = cost_of_step(launch.source)
        if is_steady and launch.source.members[0].primitive.takes_epilogue:
            cost = Cost("pack weights", cost.shapes, 0, 0)
        return Site(cost, COMPILED, launch.source.origin)

    steady = {id(launch): site(launch, True) for part in plan.derived if part for launch in part.schedule.launches}
    return steady | {id(launch): site(launch, False) for launch in plan.schedule.launches}
