"""What a library does once, when it is loaded: widening narrow weights, and packing or transforming them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.sizes import round_up
from .._core.storage import view_of
from .._kernel import language as kl
from .._loops.copying import copy
from .._loops.mapping import map_body
from .._runtime.linking import NOWHERE, Place
from .._runtime.memory import ALIGNMENT
from .._runtime.program import Builder, Machine, Temporary
from .exploring import Domain
from .objects import Kernels
from .planning import Call, Plan, Stored, lay_out
from .routines import Body, Routine, routine_of
from .runtime.layout import KEPT, WEIGHTS
from .weights import Narrow, Weights


def _scaled(level: kl.Value, scale: kl.Value) -> kl.Value:
    return level.to(scale.dtype) * scale


class Preparation:
    """Gives every constant in the plans its place, which is a register of the machine and an offset."""

    def __init__(self, plans: Sequence[Plan], weights: Weights, machine: Machine, kernels: Kernels) -> None:
        self.weights, self.machine, self.kernels = weights, machine, kernels
        self.calls: list[Call] = []
        self.kept_bytes = 0
        self._places: dict[Any, Place] = {}
        self._routines: dict[Body, Routine] = {}
        calls = [item for plan in plans for item in plan.items if type(item) is Call]
        self._read_later = {
            region for call in calls for n, (region, _) in enumerate(call.operands) if call.routine.reads(n)
        }
        for call in calls:
            call.kept = [self._prepared(body, size, call.operands) for body, size in call.routine.preparations]
            call.operands = self._placed(call.routine, call.operands)
        self.arena_bytes = lay_out(self.calls, [], int)

    def _keep(self, size: int) -> Place:
        start, self.kept_bytes = self.kept_bytes, self.kept_bytes + round_up(size, ALIGNMENT)
        return KEPT, start

    def _run(self, body: Body, operands: list[Place], kept: Sequence[Place] = ()) -> None:
        routine = self._routines.setdefault(body, Routine({body: 1}))
        self.calls.append(Call(routine, operands, None, Temporary(body.workspace) if body.workspace else None, [*kept]))

    def _widened(self, constant: Stored, narrow: Narrow) -> Place:
        layout = self.weights.constants.tensors[constant.slot]._layout

        def lower() -> Builder:
            b, goal, source = Builder(machine=self.machine), view_of(0, layout), view_of(1, narrow.layout)
            if narrow.scales is None:
                copy(b, source, goal)
            else:
                map_body(b, _scaled, [source, view_of(2, narrow.scales[1])], [goal])
            return b

        place = self._keep(layout.span_bytes) if constant in self._read_later else (Temporary(layout.span_bytes), 0)
        (body,) = routine_of(lower, Domain({}, {}, 1), self.kernels, ()).bodies
        self._run(body, [place, (WEIGHTS, narrow.offset), (WEIGHTS, narrow.scales[0]) if narrow.scales else NOWHERE])
        return place

    def _place(self, region: Any, offset: Any) -> Place:
        if type(region) is not Stored:
            return region, offset
        if region not in self._places:
            stored = self.weights.stored(region.slot)
            self._places[region] = self._widened(region, stored) if isinstance(stored, Narrow) else (WEIGHTS, stored)
        return self._places[region][0], self._places[region][1] + offset

    def _placed(self, reader: Body | Routine, operands: Sequence[Place]) -> list[Place]:
        return [self._place(*place) if reader.reads(number) else NOWHERE for number, place in enumerate(operands)]

    def _prepared(self, body: Body, size: int, operands: Sequence[Place]) -> Place:
        sources = self._placed(body, operands)
        # Operands are named by their places, since one weight may have another number in another routine.
        key = tuple(
            launch._replace(words=tuple((sources[n] if type(n) is int else n, added) for n, added in launch.words))
            for launch in body.launches
        )
        if key not in self._places:
            self._places[key] = self._keep(size)
            self._run(body, sources, [self._places[key]])
        return self._places[key]
