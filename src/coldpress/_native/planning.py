"""From a variant's graphs to calls of routines, with a place for every operand."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.symbolic import ON_SIZES, Assumptions, Point, is_less, larger, symbols_of
from .._compiler.graph import Graph, Group, Node
from .._compiler.groups import lowered_group
from .._compiler.placement import Placement
from .._core.lowering import lowered
from .._runtime.linking import Launch, Place
from .._runtime.program import Builder, Machine, Temporary
from .arena import place_for_any_size
from .constants import is_fixed
from .exploring import atom_of
from .graphs import Variant
from .objects import Kernels
from .replaying import Check, Control
from .routines import Routine, routine_of


class Input(NamedTuple):
    number: int


class Stored(NamedTuple):
    """A constant."""

    slot: int


@dataclasses.dataclass(eq=False)
class Call:
    routine: Routine
    operands: list[Place]  # in an `Input`, a `Stored`, a `Temporary` or kept memory; or a number, in None
    origin: str | None = None
    workspace: Temporary | None = None
    kept: list[Place] = dataclasses.field(default_factory=list)  # for each of the routine's preparations


class Read(NamedTuple):
    """A `Control` or a `Count`, and where its value is."""

    item: Any
    place: Place


@dataclasses.dataclass
class Plan:
    variant: Variant
    items: list[Any]  # calls, reads and checks
    outputs: list[Place]
    arena_bytes: Any = 0


class _Placement(Placement):
    def __init__(self, graph: Graph, routine: Callable[..., Routine]) -> None:
        self.program_of = functools.partial(routine, lowered)
        self.program_of_group = functools.partial(routine, lowered_group)  # type: ignore[assignment]
        super().__init__(graph, 0)

    def _lower(self, step: Node | Group) -> tuple[Any, list[Any]]:
        """A part of a constant that follows a free size cannot be prepared beforehand."""
        steady = self.steady
        self.steady = steady - {use.value for use in step.uses() if not is_fixed((use.layout, use.offset))}
        try:
            return super()._lower(step)
        finally:
            self.steady = steady

    def _launch(self, step: Node | Group, program: Any, operands: list[Any], launches: list[Launch]) -> None:
        launches.append(Launch(program, [self._place_of(item) for item in operands], step))


def _regions(item: Any) -> list[Temporary]:
    places = [*item.operands, (item.workspace, 0)] if type(item) is Call else [item.place] if type(item) is Read else []
    return [region for region, _ in places if type(region) is Temporary]


def lay_out(items: Sequence[Any], outputs: Sequence[Place], usual: Callable[[Any], int]) -> Any:
    """Place the temporaries, and return the arena's size. What a loop finds made is kept to the loop's end."""
    regions: list[Temporary] = []
    loops: list[int] = []
    for number, used in enumerate([*map(_regions, items), [region for region, _ in outputs]]):
        for region in used:
            if region.first < 0:
                region.first = number
                regions.append(region)
            region.last = number
        control = items[number].item if number < len(items) and type(items[number]) is Read else None
        if type(control) is Control and control.kind == "loop":
            loops.append(number)
        elif type(control) is Control and control.kind == "repeat":
            start = loops.pop()
            for region in regions:
                region.last = number if region.first < start <= region.last else region.last
    return place_for_any_size(regions, usual)


class _Planner:
    def __init__(self, variant: Variant, machine: Machine, kernels: Kernels) -> None:
        self.variant, self.machine, self.kernels, replay = variant, machine, kernels, variant.replay
        self.routines: dict[Any, Routine] = {}
        self.regions: dict[Any, Any] = {access.slot: Input(number) for number, access in enumerate(replay.inputs)}
        self.at_capacity = Point({atom_of(size): size for size in variant.sizes}, ON_SIZES)
        for count in replay.counted:
            self.at_capacity.values[atom_of(count.size)] = self.at_capacity(count.capacity)
        self.counts = {atom_of(count.size) for count in replay.counted}
        self.needs: dict[Temporary, Any] = {}  # the true sizes of those that were given room for the most

    def _routine(self, lower: Callable[..., Builder], *description: Any) -> Routine:
        if description not in self.routines:
            what = [description[0]] if lower is lowered else [member.primitive for member in description[1]]
            with Assumptions.none():
                self.routines[description] = routine_of(
                    lambda: lower(*description, machine=self.machine), self.variant.domain, self.kernels, what
                )
        return self.routines[description]

    def _temporary(self, size: Any) -> Temporary:
        region = Temporary(self.at_capacity(size) if symbols_of(size) & self.counts else size)
        if region.size is not size:
            self.needs[region] = size
        return region

    def _place(self, region: Any, offset: Any = 0) -> Place:
        replay = self.variant.replay
        if region is None or region in replay.numbers:
            return None, replay.numbers.get(region, 0)
        if region not in self.regions:
            if type(region) is Temporary:
                self.regions[region] = self._temporary(region.size)
            else:
                self.regions[region] = (
                    Stored(region) if region < 0 else self._temporary(replay.layouts[region].span_bytes)
                )
        return self.regions[region], offset

    def _workspace(self, routine: Routine) -> Temporary | None:
        size = functools.reduce(larger, (body.workspace * condition for body, condition in routine.bodies.items()))
        if not symbols_of(size) & self.counts:
            return Temporary(size) if symbols_of(size) or size else None
        # Fewer rows can need a little more room, as when they are shared out otherwise.
        region = Temporary(
            2 * functools.reduce(larger, (self.at_capacity(body.workspace) for body in routine.bodies)) + 4096
        )
        self.needs[region] = size
        return region

    def _items(self, item: Any) -> list[Any]:
        if type(item) is not Graph:
            return [item if type(item) is Check else Read(item, self._place(item.slot))]
        items: list[Any] = []
        with Assumptions.none():
            launches = _Placement(item, self._routine).launches
        for routine, operands, source in launches:
            call = Call(routine, [self._place(*each) for each in operands], source.origin, self._workspace(routine))
            for region in _regions(call):
                if region in self.needs:
                    fits = 1 - is_less(region.size, self.needs.pop(region))
                    items.append(Check(fits, "the data give more rows than there is room for"))
            items.append(call)
        return items

    def plan(self) -> Plan:
        items = [each for item in self.variant.items for each in self._items(item)]
        plan = Plan(self.variant, items, [self._place(each.slot, each.offset) for each in self.variant.replay.outputs])
        if self.variant.refusal is None:
            domain = self.variant.domain
            plan.arena_bytes = lay_out(items, plan.outputs, Point(domain.usual))
        return plan


def plan_of(variant: Variant, machine: Machine, kernels: Kernels) -> Plan:
    return _Planner(variant, machine, kernels).plan()
