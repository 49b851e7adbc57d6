"""A model's graphs: one for each range of sizes over which its type rules go alike. Most models have one or two."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base.symbolic import Assumptions, Point, Symbolic, symbol
from .._capture.probing import FreeSize
from .._capture.program import CaptureError, Program, SizeError, Varying
from .._compiler.graph import Graph, Value, whole
from .._compiler.passes import PASSES
from .._compiler.passes.folding import fold_batch_norms, hoist_steady_work
from .._compiler.passes.simplify import drop_dead_code
from .._compiler.purify import copy_node, graph_of
from .._compiler.trie import Access
from .constants import Constants, is_fixed
from .exploring import Array, Domain, Guards, Range, atom_of, sample
from .replaying import Check, Control, Count, Replay, Stretch

_MOST_VARIANTS = 48
_MOST_BYTES = 1 << 40  # no size is planned for at which one tensor would be larger


@dataclasses.dataclass
class Variant:
    sizes: list[Symbolic]
    guards: Guards
    domain: Domain
    refusal: str | None  # why the model does not take these sizes, if it does not
    replay: Replay
    items: list[Any]  # the replay's, with a graph for each stretch


def _plain_results(graph: Graph) -> None:
    """What outlives a graph lies as its layout says."""
    for slot, value in graph.outputs.items():
        if value.physical is not value.layout:
            value.slot, graph.outputs[slot] = None, Value(value.layout, slot)
            graph.steps.append(copy_node(whole(value), graph.outputs[slot], None))


def _slots(item: Any) -> set[int]:
    if type(item) is Stretch:
        return {x.slot for entry in item for x in (*entry.inputs, *entry.targets) if type(x) is Access}
    return {item.slot} if type(item) in (Control, Count) else set()


def _graphs(replay: Replay) -> Iterator[Any]:
    constants = replay.constants
    instead = {fold_batch_norms: (drop_dead_code, constants.fold, fold_batch_norms, constants.fold)}
    passes = [
        each for usual in PASSES for each in (instead | {hoist_steady_work: (_plain_results,)}).get(usual, [usual])
    ]
    touched = [_slots(item) for item in replay.items]
    last_uses = {slot: number for number, slots in enumerate(touched) for slot in slots}
    last_uses |= {access.slot: len(touched) for access in replay.outputs}
    for number, item in enumerate(replay.items):
        if type(item) is Stretch:
            created = [slot for entry in item for slot in entry.output_slots]
            inputs = {
                slot: (Value(replay.layouts.get(slot) or constants.tensors[slot]._layout, slot), 0)
                for slot in sorted(touched[number].difference(created))
            }
            item = graph_of(item, inputs, [slot for slot in created if last_uses.get(slot, 0) > number])
            item.numbers = replay.numbers
            item.steady_slots = frozenset(
                (*(slot for slot in inputs if slot < 0), *(slot for slot, x in replay.numbers.items() if is_fixed(x)))
            )
            for improve in passes:
                improve(item)
        yield item


def _examples(size: Any, runs: int) -> Sequence[int]:
    return size.values if isinstance(size, Varying) else [size] * runs


def _with_counts(variant: Variant) -> None:
    """Guards on sizes that the data decide cannot choose a graph, so they become checks.

    One that only a count of 0 or 1 would fail is a type rule's short cut for those, and is dropped.
    """
    own, domain = {atom_of(size) for size in variant.sizes}, variant.domain
    for count in variant.replay.counted:
        domain = domain.with_count(count.size, count.capacity, max(*count.examples, 2))
    for condition, outcome in variant.guards.items():
        if counts := condition.symbols - own:
            fails = ~domain.passing({condition: outcome})
            if (fails & np.all([domain.columns[atom] > 1 for atom in counts], 0)).any():
                latest = max(n for n, x in enumerate(variant.items) if type(x) is Count and atom_of(x.size) in counts)
                needs = f"{'not ' * (not outcome)}{condition}"
                message = f"the model does not take the number of rows that these data give: it needs {needs}"
                variant.items.insert(latest + 1, Check(condition if outcome else 1 - condition, message))
                domain = domain.where(~fails)
    variant.guards = {condition: outcome for condition, outcome in variant.guards.items() if condition.symbols <= own}
    variant.domain = domain


def _variant(
    program: Program, free: Sequence[FreeSize], ranges: Sequence[Range], points: Array, index: int, constants: Constants
) -> tuple[Variant, Array]:
    """And the mask of the points that it serves. Its symbols are its own, since layouts remember what was assumed."""
    sizes = [symbol(each.name, bounds.least, bounds.most) for each, bounds in zip(free, ranges)]
    atoms, captured = [*map(atom_of, sizes)], [each.among(program.inputs) for each in free]
    domain = Domain(dict(zip(atoms, points)), {a: each.usual for a, each in zip(atoms, ranges)}, points.shape[1])
    runs = max(
        (len(size.values) for value in program.values for size in value.shape if type(size) is Varying), default=1
    )
    others = [Point({atom: _examples(size, runs)[run] for atom, size in zip(atoms, captured)}) for run in range(runs)]
    assumed, replay = Assumptions(domain.point(index), others), Replay(program, free, sizes, constants)

    def on_count(count: Count) -> None:
        seen = [max(each, 2) for each in count.examples]
        for point, value in zip((assumed.point, *others), [max(seen), *seen * runs]):
            point.values[atom_of(count.size)] = value

    replay.on_count, items, refusal = on_count, [], None
    with assumed.in_force():
        try:
            replay.run()
        except CaptureError:
            raise
        except (RuntimeError, IndexError, ValueError) as error:
            refusal = str(error)
        else:
            assumed.notes_order = False  # a pass compares sizes only to weigh costs
            items = list(_graphs(replay))
    served = domain.passing({each: outcome for each, outcome in assumed.guards.items() if each.symbols <= {*atoms}})
    evaluate, fits = domain.evaluator(), served.copy()
    for layout in set(replay.layouts.values()):
        with contextlib.suppress(KeyError):  # it follows a count, whose capacity is another's size
            fits &= evaluate(layout.span_bytes) <= _MOST_BYTES
    variant = Variant(sizes, assumed.guards, domain.where(fits if fits.any() else served), refusal, replay, items)
    if refusal is None:
        _with_counts(variant)
    else:
        variant.guards = {each: outcome for each, outcome in assumed.guards.items() if each.symbols <= {*atoms}}
    return variant, served


def variants_of(
    program: Program, free: Sequence[FreeSize], ranges: Sequence[Range], constants: Constants
) -> list[Variant]:
    """In the order in which they are to be tried."""
    points, variants = sample(ranges), list[Variant]()
    while points.shape[1]:
        # The first is made where no size is 1, and most often then serves that too.
        distances = sum(
            (abs(np.log((row + 0.5) / max(each.usual, 8))) for row, each in zip(points, ranges)), np.zeros(1)
        )
        variant, served = _variant(program, free, ranges, points, int(distances.argmin()), constants)
        variants.append(variant)
        if len(variants) > _MOST_VARIANTS:
            names = sorted({atom.name for condition in variant.guards for atom in condition.symbols})
            raise SizeError(f"the model needs another plan for each value of {' or '.join(names)}")
        points = points[:, ~served]
    if all(variant.refusal is not None for variant in variants):
        raise (SizeError if free else CaptureError)(f"the model cannot be planned: {variants[0].refusal}")
    return variants
