"""From a record to a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .._base.device import CPU
from .._runtime.linking import Schedule, lay_out
from .._runtime.memory import OutOfMemoryError
from .graph import Graph
from .passes import FOR_CPU_KERNELS, PASSES
from .passes.recompute import Lifetimes, recomputing
from .placement import KEPT_REGIONS, Placement
from .plan import Derived, Plan
from .purify import purify
from .trie import Entry

# In a plan this large, nothing waits in cache for the backward pass, and one more loop costs little.
_REDO_CHEAP_STEPS_ABOVE = 256 << 20


class Guesses(NamedTuple):
    """What a plan may count on for its speed. It checks them at each run."""

    steady_slots: frozenset[int]
    numbers: dict[int, object]  # by slot, for finding those that are equal


def make_plan(last: Entry, live: bytes, guesses: Guesses, budget: int | None, verifies: bool) -> Plan:
    graph, device = purify(last, live), last.device or CPU
    graph.steady_slots, graph.numbers = guesses.steady_slots.difference(graph.outputs), guesses.numbers
    for improve in PASSES:
        if device is CPU or improve not in FOR_CPU_KERNELS:
            improve(graph)
        if verifies:
            graph.verify()
    graph = _within_budget(graph, last.slot_count, budget)
    graph.verify()
    placement, slot_count = Placement(graph, last.slot_count), last.slot_count + KEPT_REGIONS
    derived = [
        Derived(Schedule.of(part.launches, slot_count), part.size, device) if part.launches else None
        for part in placement.derivations
    ]
    created = [slot for entry in last.history() for slot in entry.output_slots]
    results = [
        (
            index,
            slot,
            value.layout.span_bytes,
            None if value.physical is value.layout else (value.layout, value.physical),
        )
        for index, slot in enumerate(created)
        if (value := graph.outputs.get(slot)) is not None
    ]
    sources = [
        sorted({region for launch in part.launches for region, _ in launch.operands if type(region) is int})
        for part in placement.derivations
    ]
    return Plan(
        Schedule.of(placement.launches, slot_count), derived, sources, results, graph.equal_slots, graph, device
    )


def _arena_bytes(graph: Graph, slot_count: int) -> int:
    return lay_out(Placement(graph, slot_count).launches)[1]


def _by_segments(starts: list[Lifetimes], budget: int) -> Iterator[Graph]:
    """Those that allow far more than the budget come last: they are tried only to find the least."""
    choices = [(start, *choice) for start in starts for choice in start.by_segments()]
    for start, _, dropped, kept in sorted(choices, key=lambda choice: choice[1] > 1.25 * budget):
        yield recomputing(start.graph, start, dropped, kept)


def _within_budget(graph: Graph, slot_count: int, budget: int | None) -> Graph:
    """With as little recomputed as will do."""
    if (
        budget is None
        and sum(value.layout.span_bytes for step in graph.steps for value in step.outputs) < _REDO_CHEAP_STEPS_ABOVE
    ):
        return graph
    lifetimes = Lifetimes(graph)
    cheap = recomputing(graph, lifetimes, lifetimes.cheap_to_redo(), set())
    if budget is None:
        return cheap if lifetimes.most > _REDO_CHEAP_STEPS_ABOVE else graph
    sizes = []
    for candidate in itertools.chain((graph, cheap), _by_segments([lifetimes, Lifetimes(cheap)], budget)):
        sizes.append(_arena_bytes(candidate, slot_count))
        if sizes[-1] <= budget:
            return candidate
    raise OutOfMemoryError(
        f"compile: memory_budget={budget:,} is too small. The least that this call can run in is {min(sizes):,} bytes; "
        f"with nothing recomputed it takes {sizes[0]:,}"
    )
