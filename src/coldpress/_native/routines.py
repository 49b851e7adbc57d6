"""One launch of a plan, lowered for every size."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.symbolic import Assumptions, Point, Real, Symbolic, is_equal, larger, smaller, symbols_of
from .._capture.program import SizeError
from .._runtime.program import Builder, Step, Temporary, in_order_of_use
from .arena import place_for_any_size
from .exploring import Domain, Guards, atom_of
from .objects import Kernels
from .runtime.layout import CULPRIT, FAILED, INDEX, LIMIT

WORKSPACE, KEPT = "workspace", "kept"
_MOST_WAYS = 200
_STAND_INS = 7_111_111_111_111_111, 7_222_222_222_222_222


class Launch(NamedTuple):
    kernel: int
    words: tuple[tuple[Any, Any], ...]  # an operand's number, WORKSPACE, KEPT or None; and what to add to it
    tasks: Any
    work: Any
    serial: bool
    in_bulk: bool
    turns: Any
    failure: tuple[int, str]  # a status and a message, should one of its checks fail


class Body(NamedTuple):
    launches: tuple[Launch, ...]
    workspace: Any  # in bytes
    preparation: Body | None = None  # fills the kept memory, once
    kept_bytes: int = 0

    def reads(self, operand: int) -> bool:
        return any(slot == operand for launch in self.launches for slot, _ in launch.words)


def condition_of(guards: Guards) -> Any:
    """1 where they all pass, and 0 elsewhere."""
    return functools.reduce(smaller, (each if outcome else 1 - each for each, outcome in guards.items()), 1)


@dataclasses.dataclass(eq=False)
class Routine:
    """Bodies, each with the condition under which it is right."""

    bodies: dict[Body, Any]
    preparation = None  # as a `Program` has, for placement

    @functools.cached_property
    def preparations(self) -> list[tuple[Body, int]]:
        return list(dict.fromkeys((body.preparation, body.kept_bytes) for body in self.bodies if body.preparation))

    def reads(self, operand: int) -> bool:
        return any(body.reads(operand) for body in self.bodies)


def _pinned(item: Any) -> Any:
    """What is compiled into a kernel has to be a plain number."""
    if isinstance(item, tuple):
        return type(item)(*map(_pinned, item)) if hasattr(item, "_fields") else type(item)(map(_pinned, item))
    return int(item) if type(item) is Symbolic else float(item) if type(item) is Real else item


def _failure(step: Step) -> tuple[int, str]:
    error = step.error(*_STAND_INS)
    text = re.sub("|".join(map(str, _STAND_INS)), lambda n: CULPRIT if n[0][1] == "1" else LIMIT, str(error))
    return INDEX if isinstance(error, IndexError) else FAILED, text


def _body(b: Builder, point: Point, kernels: Kernels, kept_slot: int | None) -> Body:
    workspace = place_for_any_size(in_order_of_use(b.steps), point)

    def word(slot: Any, constant: Any) -> tuple[Any, Any]:
        if type(slot) is Temporary:
            return WORKSPACE, slot.offset + constant
        return KEPT if slot is not None and slot == kept_slot else slot, constant

    launches = tuple(
        Launch(
            kernels.number_of(step),
            tuple(word(slot, constant) for slot, constant, _ in step.words),
            *(step.tasks, step.work, step.serial, step.in_bulk, step.turns, _failure(step)),
        )
        for step in b.steps
    )
    if b.preparation is None or not b.preparation.steps:
        return Body(launches, workspace)
    return Body(launches, workspace, _body(b.preparation, point, kernels, kept_slot), b.preparation.size)


def _essential(guards: Guards) -> Guards:
    """Without those that follow from a size's being pinned."""
    pins = {}
    for condition, outcome in guards.items():
        (atom,), *_ = condition.terms
        size, value = atom.operands
        is_bare = len(symbols_of(size)) == 1 and size.terms == {tuple(size.symbols): 1}
        if outcome and atom.name == "==" and is_bare and type(value) is int:
            pins[atom_of(size)] = value
    kept = {condition: outcome for condition, outcome in guards.items() if not condition.symbols <= pins.keys()}
    return kept | {is_equal(Symbolic({(atom,): 1}), value): True for atom, value in pins.items()}


def routine_of(lower: Callable[[], Builder], domain: Domain, kernels: Kernels, what: Sequence[Any]) -> Routine:
    bodies: dict[Body, Any] = {}
    left, evaluate = np.ones(domain.count, bool), domain.evaluator()
    for ways, index in enumerate(domain.in_turn(left)):
        with Assumptions(domain.point(index)).in_force() as assumed:
            b = lower()
            for step in (*b.steps, *(b.preparation.steps if b.preparation else ())):
                step.constants = _pinned(step.constants)
        if ways == _MOST_WAYS:
            names = sorted({atom.name for condition in assumed.guards for atom in condition.symbols})
            ops, sizes = " and ".join(map(str, dict.fromkeys(what))), " or ".join(names)
            raise SizeError(f"{ops} needs other code for each value of {sizes}; fix that size, or give it a small max")
        body = _body(b, assumed.point, kernels, b.preparation.slot if b.preparation else None)
        bodies[body] = larger(bodies.get(body, 0), condition_of(_essential(assumed.guards)))
        left &= ~domain.passing(assumed.guards, evaluate)
    return Routine(bodies)
