"""Giving each value a place, and each step its launch.

A value goes straight into its storage's own memory when it leads to that storage's last state and nothing still needs
what is there. Otherwise it goes in the arena, over an input that dies if it can, and is copied back at the end if the
storage needs it.
"""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._base.layout import Layout, strided
from .._base.sizes import round_up
from .._core.lowering import program_of
from .._kernel.kernel import Scalar
from .._ops.conversion import convert
from .._runtime.linking import NOWHERE, Launch, Place
from .._runtime.memory import ALIGNMENT
from .._runtime.program import Temporary
from .graph import Graph, Group, Node, Use, Value, whole
from .groups import describe_group, program_of_group
from .purify import copy_node

# Steady work is kept in two regions, whose slots follow the record's. What is made of weights has the first to itself,
# since that is the same whatever the batch's shape, and so plans can share it.
KEPT_REGIONS = 2


class Derivation:
    """Launches that fill a kept region."""

    def __init__(self, slot: int) -> None:
        self.slot, self.size = slot, 0
        self.launches: list[Launch] = []

    def reserve(self, size: int) -> Place:
        start, self.size = self.size, round_up(self.size + size, ALIGNMENT)
        return self.slot, start


class Placement:
    program_of, program_of_group = staticmethod(program_of), staticmethod(program_of_group)

    def __init__(self, graph: Graph, slot_count: int) -> None:
        self.graph, self.launches = graph, list[Launch]()
        self.derivations = [Derivation(slot_count + number) for number in range(KEPT_REGIONS)]
        self.places: dict[Value, Place] = {value: (slot, start) for slot, (value, start) in graph.inputs.items()}
        self.occupants = {slot: value for slot, (value, _) in graph.inputs.items()}
        self.steady = graph.steady_inputs().union(*(node.outputs for node in graph.hoisted))
        self.last_use = graph.last_uses()
        self.homeward = set(graph.outputs.values())
        for step in reversed(graph.steps):
            if type(step) is Node and step.base is not None and step.base.slot == step.outputs[0].slot:
                self.homeward.update([step.base] if step.outputs[0] in self.homeward else ())
        lowered = [self._lower(step) for step in graph.steps]
        self._place_hoisted(lowered)
        for number, (step, (program, operands)) in enumerate(zip(graph.steps, lowered)):
            self._place_outputs(step, number)
            self._launch(step, program, operands, self.launches)
        for slot, value in graph.outputs.items():
            if self.occupants.get(slot) is not value:
                self._copy(value, self._home(slot), Node(convert, (), [whole(value)], [value]))

    def _lower(self, step: Node | Group) -> tuple[Any, list[Any]]:
        """The step's program, and what is in each of its slots."""
        if len(step.members) > 1:
            description, operands = describe_group(step, self.steady)  # type: ignore[arg-type]
            return self.program_of_group(*description), operands + [whole(value) for value in step.outputs]
        node = step.members[0]
        outputs = [Use(value, *node.region) if node.region else whole(value) for value in node.outputs]
        operands, in_place = [*node.inputs, *outputs], node.primitive.updates and node.base is not None
        described = tuple([x and (x.kind if type(x) is Scalar else x.physical) for x in operands])
        packs = node.primitive.packs
        steady = tuple(
            [place for place, x in enumerate(node.inputs) if packs and type(x) is Use and x.value in self.steady]
        )
        return self.program_of(node.primitive, node.params, described, len(node.inputs), in_place, steady), operands

    def _place_hoisted(self, lowered: list[tuple[Any, list[Any]]]) -> None:
        """A hoisted value is kept only if something reads it after its own derivation has run."""
        if not self.graph.hoisted:
            return
        packed: set[Value] = set()
        read_later: set[Value] = set()
        for program, operands in lowered:
            for slot, x in enumerate(operands):
                if type(x) is Use and x.value in self.steady:
                    read_later.update([x.value] if program.reads(slot) else ())
                    packed.update([x.value] if program.preparation and program.preparation.reads(slot) else ())
        for node in reversed(self.graph.hoisted):
            packed.update(() if packed.isdisjoint(node.outputs) else [use.value for use in node.uses()])
        for node in self.graph.hoisted:
            read_later.update(
                packed.intersection(use.value for use in node.uses()) if packed.isdisjoint(node.outputs) else ()
            )
        for node in self.graph.hoisted:
            derivation = self.derivations[packed.isdisjoint(node.outputs)]
            for value in node.outputs:
                size = value.layout.span_bytes
                self.places[value] = derivation.reserve(size) if value in read_later else (Temporary(size), 0)
            self._launch(node, *self._lower(node), derivation.launches)

    def _home(self, slot: int) -> Place:
        return slot, self.graph.inputs[slot][1] if slot in self.graph.inputs else 0

    def _may_replace(self, old: Value, new: Value, step: Node | Group, number: int) -> bool:
        """Whether `step` can write `new` over `old`: it is the last to need `old`, and reads no element too late."""
        if self.last_use.get(old, -1) != number:
            return self.last_use.get(old, -1) < number
        if isinstance(step, Node) and step.base is old:
            return all(type(use) is not Use or use.value is not old for use in step.inputs[step.primitive.updates :])
        aligned = all(use.physical is new.physical and not use.offset for use in step.uses() if use.value is old)
        return aligned and all(node.primitive.elementwise and node.base is None for node in step.members)

    def _place_outputs(self, step: Node | Group, number: int) -> None:
        base = step.base if isinstance(step, Node) else None
        dying = [base] if base else [use.value for use in step.uses() if self.last_use[use.value] == number]
        dying = [
            old for old in dict.fromkeys(dying) if type(self.places[old][0]) is Temporary and old not in self.homeward
        ]
        # A fused loop writes only the values that something needs, but a node's own kernel writes them all.
        for value in step.outputs if len(step.members) > 1 else step.members[0].outputs:
            slot, size = value.slot, value.layout.span_bytes
            if slot is not None and value in self.homeward:
                occupant = self.occupants.get(slot)
                if occupant is None or (
                    occupant not in step.outputs and self._may_replace(occupant, value, step, number)
                ):
                    self.occupants[slot], self.places[value] = value, self._home(slot)
                    continue
            old = next(
                (old for old in dying if old.layout.span_bytes == size and self._may_replace(old, value, step, number)),
                None,
            )
            self.places[value] = (Temporary(size), 0) if old is None else self.places[old]
            dying = [other for other in dying if other is not old]
        if base is not None and self.places[base] != self.places[step.outputs[0]]:
            self._copy(base, self.places[step.outputs[0]], step)

    def _copy(self, value: Value, goal: Place, source: Any) -> None:
        layout: Layout = value.physical
        if layout.dtype is dtypes.bool_:  # it may view another type's bytes, which must not become 0 and 1
            layout = strided(dtypes.uint8, layout.shape, layout.strides, layout.device)
        program = self.program_of(convert, (("like", layout),), (layout, layout), 1, False, ())
        self.launches.append(
            Launch(program, [self.places[value], goal], copy_node(whole(value), value, origin=source.origin))
        )

    def _place_of(self, item: Any) -> Place:
        if type(item) is not Use:
            return NOWHERE if item is None else (item.slot, 0)
        region, start = self.places[item.value]
        return region, start + item.offset

    def _launch(self, step: Node | Group, program: Any, operands: list[Any], launches: list[Launch]) -> None:
        places = [self._place_of(item) for item in operands]
        if program.preparation is not None:
            places.append(self.derivations[0].reserve(program.kept_bytes))
            self.derivations[0].launches.append(
                Launch(program.preparation, _read_by(program.preparation, places), step)
            )
        launches.append(
            Launch(
                program,
                places
                if self.steady.isdisjoint(x.value for x in operands if type(x) is Use)
                else _read_by(program, places),
                step,
            )
        )


def _read_by(program: Any, places: list[Place]) -> list[Place]:
    """Without the places that the program does not touch, which may belong to another arena."""
    return [place if program.reads(slot) else NOWHERE for slot, place in enumerate(places)]
