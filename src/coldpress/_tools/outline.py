"""A plan as plain facts, for the text and the drawing. It keeps no tensor alive."""

from __future__ import annotations

import collections
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from .._compiler.graph import Value
from .._compiler.plan import Plan
from .._compiler.trie import Entry
from .._runtime.linking import Launch
from .._runtime.program import Temporary
from .wording import counted, in_bytes, place, typed


class Step(NamedTuple):
    number: int  # from 1
    kind: str  # of fusion, or "" for one op
    ops: list[str]
    results: list[str]
    line: str
    recomputed: bool
    sources: list[int]  # the steps whose results it reads
    arena_bytes: int  # in use while it runs

    @property
    def result(self) -> str:
        return "".join(self.results[:1]) + (f" +{len(self.results) - 1}" if len(self.results) > 1 else "")


@dataclass(eq=False)
class Outline:
    last: Entry
    steps: list[Step]
    summary: list[str]
    runs: int = 1
    notes: list[str] = field(default_factory=list)  # on whether it is new, and why

    def title(self, number: int) -> str:
        ops = sum(bool(entry.results) for entry in self.last.history())
        often = f", run {self.runs:,} times" if self.runs > 1 else ""
        return f"Plan {number}: {counted(ops, 'op')} in {counted(len(self.steps), 'kernel')}{often}"


def _bytes_in_use(launches: list[Launch]) -> list[int]:
    changes = [0] * (len(launches) + 1)
    for region in {region for launch in launches for region, _ in launch.operands if type(region) is Temporary}:
        changes[region.first] += region.size
        changes[region.last + 1] -= region.size
    return [held + max(launch.program.arena_bytes, 0) for held, launch in zip(itertools.accumulate(changes), launches)]


def _steps(launches: list[Launch]) -> list[Step]:
    steps = []
    producers: dict[Value, int] = {}
    for number, ((_, _, source), held) in enumerate(zip(launches, _bytes_in_use(launches)), 1):
        steps.append(
            Step(
                number,
                source.kind if len(source.members) > 1 else "",
                [node.primitive.name for node in source.members],
                [typed(value.layout) for value in source.outputs],
                place(source.origin),
                source.members[0].repeats,
                sorted({producers[use.value] for use in source.uses() if use.value in producers}),
                held,
            )
        )
        producers.update(dict.fromkeys(source.outputs, number))
    return steps


def outline_of(last: Entry, plan: Plan) -> Outline:
    """`plan` must have its graph."""
    assert plan.graph is not None
    launches = list(plan.schedule.launches)
    steps = _steps(launches)
    kinds = collections.Counter(step.kind for step in steps if step.kind)
    fusions = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    fused_ops = sum(len(step.ops) for step in steps if step.kind)
    summary = [f"fused: {fusions} ({counted(fused_ops, 'op')} in all)" if kinds else "fused: nothing"]
    hoisted, packs = len(plan.graph.hoisted), sum(launch.program.preparation is not None for launch in launches)
    steady = [f"{counted(hoisted, 'op')} hoisted"] * bool(hoisted) + [f"{counted(packs, 'weight')} packed"] * bool(
        packs
    )
    if steady:
        summary.append(f"steady work, redone only if its inputs change: {', '.join(steady)}")
    if recomputed := sum(step.recomputed for step in steps):
        summary.append(f"recomputed to save memory: {counted(recomputed, 'kernel')}")
    results, kept = sum(result[2] for result in plan.results), sum(part.size for part in plan.derived if part)
    summary.append(
        f"memory: arena {in_bytes(plan.schedule.arena_bytes)}, results {in_bytes(results)}, "
        f"kept between calls {in_bytes(kept)}"
    )
    return Outline(last, steps, summary)
