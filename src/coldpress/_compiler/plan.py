"""A plan: a record's graph, optimised, given memory, and lowered to one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Layout
from .._core.storage import Storage, view_of
from .._kernel.kernel import Scalar, View
from .._loops.copying import copy
from .._loops.formula import Formula
from .._loops.mapping import map_formula
from .._runtime.memory import allocate
from .._runtime.program import Builder, Temporary
from .graph import Graph, Group, Node, Use, Value, whole
from .passes import PASSES
from .purify import purify
from .trie import Entry


class Plan:
    def __init__(self, last: Entry, live: bytes) -> None:
        self.graph = graph = purify(last, live)
        for improve in PASSES:
            improve(graph)
            graph.verify()
        self.program = _Lowering(graph).builder.finish(last.slot_count)
        created = [slot for entry in last.history() for slot in entry.output_slots]
        self.results = [
            (
                index,
                slot,
                value.layout.span_bytes,
                None if value.physical is value.layout else (value.layout, value.physical),
            )
            for index, slot in enumerate(created)
            if (value := graph.outputs.get(slot)) is not None
        ]

    def run(self, slots: list[Any], created: Sequence[Any]) -> None:
        """Results get memory of their own, never the arena's, since they belong to the caller."""
        owners = []
        for _, slot, size, _ in self.results:
            owner, slots[slot] = allocate(size)
            owners.append(owner)
        self.program.run(slots)
        for (index, slot, _, hidden), owner in zip(self.results, owners):
            storage: Storage = created[index]
            storage.take_memory(owner, slots[slot], hidden)


class _Lowering:
    """Gives each value a place, and each step its kernels.

    A value goes straight into its storage's own memory when it leads to that storage's last state and nothing still
    needs what is there. Otherwise it goes in the arena, and is copied back at the end if the storage needs it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, Builder()
        self.places: dict[Value, tuple[Any, int]] = {
            value: (slot, start) for slot, (value, start) in graph.inputs.items()
        }
        self.occupants = {slot: value for slot, (value, _) in graph.inputs.items()}
        self.last_use = {use.value: number for number, step in enumerate(graph.steps) for use in step.uses()}
        self.homeward = set(graph.outputs.values())
        for step in reversed(graph.steps):
            if type(step) is Node and step.base is not None and step.outputs[0] in self.homeward:
                self.homeward.add(step.base)
        for number, step in enumerate(graph.steps):
            for value in step.outputs:
                self.places[value] = self._place(value, step, number)
            self.builder.origin = step.members[0].origin
            self._lower_group(step) if len(step.members) > 1 else self._lower_node(step.members[0])
        for slot, value in graph.outputs.items():
            if self.occupants.get(slot) is not value:
                copy(self.builder, self._view(whole(value)), view_of(slot, value.physical, self._home(slot)[1]))

    def _home(self, slot: int) -> tuple[int, int]:
        return slot, self.graph.inputs[slot][1] if slot in self.graph.inputs else 0

    def _may_replace(self, old: Value, new: Value, step: Node | Group, number: int) -> bool:
        """Whether `step` can write `new` over `old`: it is the last to need `old`, and reads no element too late."""
        if self.last_use.get(old, -1) != number:
            return self.last_use.get(old, -1) < number
        if isinstance(step, Node) and step.base is old:
            return all(type(use) is not Use or use.value is not old for use in step.inputs[step.primitive.updates :])
        aligned = all(use.physical is new.physical and not use.offset for use in step.uses() if use.value is old)
        return aligned and all(node.primitive.elementwise and node.base is None for node in step.members)

    def _place(self, value: Value, step: Node | Group, number: int) -> tuple[Any, int]:
        slot = value.slot
        if slot is not None and value in self.homeward:
            occupant = self.occupants.get(slot)
            if occupant is None or (occupant not in step.outputs and self._may_replace(occupant, value, step, number)):
                self.occupants[slot] = value
                return self._home(slot)
        base = step.base if isinstance(step, Node) else None
        if (
            base is not None
            and type(self.places[base][0]) is Temporary
            and self._may_replace(base, value, step, number)
        ):
            return self.places[base]
        return Temporary(value.layout.span_bytes), 0

    def _view(self, item: Any) -> Any:
        if type(item) is not Use:
            return item
        region, start = self.places[item.value]
        return view_of(region, item.physical, start + item.offset)

    def _lower_node(self, node: Node) -> None:
        inputs = [self._view(item) for item in node.inputs]
        for value in node.outputs:  # a fused loop would simply not write the ones that nothing needs
            self.places.setdefault(value, (Temporary(value.layout.span_bytes), 0))
        outputs: list[View] = [self._view(whole(value)) for value in node.outputs]
        if node.base is not None and node.region is not None:
            if self.places[node.base] != self.places[node.outputs[0]]:
                copy(self.builder, self._view(whole(node.base)), outputs[0])
            outputs = [self._view(Use(node.outputs[0], *node.region))]
            if node.primitive.updates:
                inputs[0] = outputs[0]
        node.primitive.lower(self.builder, node.outputs[0].layout.device.type, outputs, inputs, node.params)

    def _lower_group(self, group: Group) -> None:
        shape = tuple(group.members[0].outputs[0].layout.shape)
        inside = [value for node in group.members for value in node.outputs]
        arguments = []
        for node in group.members:
            extra = node.primitive.extra_operands(shape)  # type: ignore[attr-defined]
            arguments.append(
                [i.value if type(i) is Use and i.value in inside else self._view(i) for i in node.inputs] + extra
            )
        operands = list(dict.fromkeys(item for items in arguments for item in items if type(item) is not Value))
        numbers = {item: number for number, item in enumerate([*operands, *inside])}
        terms = []
        for node, items in zip(group.members, arguments):
            described = [_described(item) for item in node.inputs]
            term = node.primitive.term(described, node.params)  # type: ignore[attr-defined]
            terms.append(term._replace(arguments=tuple(numbers[item] for item in items)))
        formula = Formula(tuple(terms), tuple(numbers[value] for value in group.outputs))
        map_formula(self.builder, formula, operands, [self._view(whole(value)) for value in group.outputs])


def _described(item: Use | Scalar | None) -> Layout | type | None:
    return None if item is None else item.kind if isinstance(item, Scalar) else item.layout
