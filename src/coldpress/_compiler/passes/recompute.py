"""Trading time for memory: values that would wait through the peak are dropped, and computed again after it.

Every step but an effect is pure, random ones too, so a second computation gives the same bits.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from ..graph import Graph, Group, Value

_WORTH_DROPPING = 1 / 256  # of the largest waiting value; smaller ones, such as a norm's statistics, are kept
_SHRINK, _ATTEMPTS = 0.92, 48


class Lifetimes:
    """When each value in the arena is made and used, and which of them wait through the step where most are alive."""

    def __init__(self, graph: Graph) -> None:
        self.graph, results = graph, set(graph.outputs.values())
        self.born = {
            value: number
            for number, step in enumerate(graph.steps)
            for value in step.outputs
            if value not in results and not step.members[0].primitive.has_effects
        }
        self.uses: dict[Value, list[int]] = {}
        for number, step in enumerate(graph.steps):
            for use in step.uses():
                self.uses.setdefault(use.value, []).append(number)
        alive = self._bytes_by_step({value: self.uses.get(value, [born])[-1] for value, born in self.born.items()})
        self.most = max(alive, default=0)
        self.peak = alive.index(self.most) if alive else 0
        waiting = [value for value, born in self.born.items() if born < self.peak < self.uses.get(value, [0])[-1]]
        least = _WORTH_DROPPING * max((value.layout.span_bytes for value in waiting), default=0)
        self.waiting = [value for value in waiting if value.layout.span_bytes > least]

    def _bytes_by_step(self, ends: dict[Value, int]) -> list[int]:
        """The bytes that are alive after each step, if each value lasts until its step in `ends`."""
        changes = [0] * len(self.graph.steps)
        for value, end in ends.items():
            changes[self.born[value]] += value.layout.span_bytes
            changes[end] -= value.layout.span_bytes
        return list(itertools.accumulate(changes))

    def cheap_to_redo(self) -> set[Value]:
        """Results of one elementwise loop over values that wait anyway."""
        dropped: set[Value] = set()
        for value in self.waiting:
            step = self.graph.steps[self.born[value]]
            needed = next(number for number in self.uses[value] if number > self.peak)
            sources = {use.value for use in step.uses() if use.value in self.born}
            at_hand = all(source not in dropped and self.uses[source][-1] >= needed for source in sources)
            if type(step) is Group and step.kind == "pointwise" and at_hand:
                dropped.add(value)
        return dropped

    def by_segments(self) -> Iterator[tuple[int, set[Value], set[Value]]]:
        """Ever smaller allowances, each with what to drop and keep so that about that many bytes wait at any time."""
        early_ends = {
            value: max((number for number in self.uses.get(value, ()) if number <= self.peak), default=born)
            for value, born in self.born.items()
            if born < self.peak
        }
        crossing, made = self._bytes_by_step(early_ends), [0] * (self.peak + 1)
        for value in self.waiting:
            made[self.born[value] + 1] += value.layout.span_bytes
        before = list(itertools.accumulate(made))  # the waiting bytes that were made before each step
        for attempt in range(1, _ATTEMPTS):
            allowance = int(before[-1] * _SHRINK**attempt)
            if (cuts := _cuts(before, crossing, allowance)) is None:
                return
            kept = {value for value, end in early_ends.items() if any(self.born[value] <= cut < end for cut in cuts)}
            yield allowance, {value for value in self.waiting if self.born[value] <= cuts[-1]} - kept, kept


def _cuts(before: list[int], crossing: list[int], allowance: int) -> list[int] | None:
    """The steps after which segments end. What crosses a cut is kept, so later segments must be smaller.

    Nothing after the last cut is dropped, so that cut comes as early as it can.
    """
    cuts: list[int] = []
    start = 0
    while True:
        options = [cut for cut in range(start, len(before) - 1) if 0 < before[cut + 1] - before[start] <= allowance]
        final = next((cut for cut in options if crossing[cut] + before[-1] - before[cut + 1] <= allowance), None)
        if final is not None:
            return [*cuts, final]
        if not options:
            return None
        cuts.append(max(options, key=lambda cut: before[cut + 1] - 4 * crossing[cut]))
        start, allowance = cuts[-1] + 1, allowance - crossing[cuts[-1]]


def recomputing(graph: Graph, lifetimes: Lifetimes, dropped: set[Value], kept: set[Value]) -> Graph:
    """A graph in which each use of a dropped value after the peak is of a copy, made just before it is first needed."""
    copies: dict[Value, Value] = {}
    steps = graph.steps[: lifetimes.peak + 1]

    def is_gone(value: Value) -> bool:
        if value in copies or value in kept or value not in lifetimes.born:
            return False
        return value in dropped or lifetimes.uses[value][-1] <= lifetimes.peak

    for step in graph.steps[lifetimes.peak + 1 :]:
        wanted, redone = [use.value for use in step.uses() if use.value in dropped], set()
        while wanted:
            if is_gone(value := wanted.pop()) and lifetimes.born[value] not in redone:
                redone.add(lifetimes.born[value])
                wanted += [use.value for use in graph.steps[lifetimes.born[value]].uses()]
        for place in sorted(redone):
            again = graph.steps[place]
            copies.update(
                (value, Value(value.layout, None, value.physical)) for node in again.members for value in node.outputs
            )
            steps.append(_copy_of(again, copies))
        steps.append(_copy_of(step, copies) if any(use.value in copies for use in step.uses()) else step)
    return dataclasses.replace(graph, steps=steps)


def _copy_of(step: Any, copies: dict[Value, Value]) -> Any:
    members = [
        dataclasses.replace(node, outputs=[copies.get(value, value) for value in node.outputs]) for node in step.members
    ]
    for node in members:
        node.replace_values(copies)
        node.repeats |= step.members[0].outputs[0] in copies
    return (
        Group(members, [copies.get(value, value) for value in step.outputs], step.kind)
        if type(step) is Group
        else members[0]
    )
