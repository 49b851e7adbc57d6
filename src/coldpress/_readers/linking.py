"""From a description to routines that run fast: names become slots, and what no output needs is dropped."""

from __future__ import annotations

import collections
import difflib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core.tensor import Tensor
from .._formats.errors import InputError
from .graph import Array, Graph, Node, Role, subgraphs
from .limits import MAX_HOST_ELEMENTS, MAX_NESTING, MAX_NODES, within
from .table import CONVERSIONS, HOST_TYPES, Operator, Operators, as_tensor

ABSENT, DISCARDED = 0, 1  # the slots that an input which is left out reads, and an unwanted output writes


class RunError(InputError, RuntimeError):
    """A node failed, because of the file or of the model's inputs."""


@dataclass(eq=False)
class Weight:
    name: str
    array: Array
    stated_role: Role | None
    uses: set[str] = field(default_factory=set)  # the ways in which it is wanted
    is_computed_with: bool = False
    index: int = -1  # among those that are used

    @property
    def role(self) -> Role:
        if self.stated_role:
            return self.stated_role
        if self.array.dtype.kind in "OSU" or not self.is_computed_with:
            return "constant"
        if self.array.dtype.kind in "biu":
            is_index = self.array.size <= MAX_HOST_ELEMENTS and self.array.itemsize >= 4
            return "constant" if is_index or not self.array.ndim else "buffer"
        if not self.array.ndim or not self.array.size:
            return "constant"
        return "buffer" if "Frozen" in self.uses else "parameter"


@dataclass(slots=True)
class Step:
    node: Node
    operator: Operator
    inputs: list[int]
    outputs: list[int]
    bodies: dict[str, Any]  # for each attribute that holds graphs: a routine and the slots it reads, or a list of such
    reads: list[int]
    settings: dict[str, Any] = field(default_factory=dict)
    conversions: list[tuple[int, Any]] = field(default_factory=list)
    wants_mode: bool = False
    frees: list[int] = field(default_factory=list)


@dataclass
class Run:
    """What one call of a model shares with its sub-graphs."""

    weights: Sequence[Any]
    tensors: dict[int, Any]  # by the identity of a constant's array, the tensor that was made of it beforehand
    training: bool
    watch: Callable[[Node, list[Any], Sequence[Any]], None] | None = None


@dataclass
class Routine:
    """A graph, linked."""

    size: int = 2
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    captures: dict[str, int] = field(default_factory=dict)
    weights: list[tuple[int, Weight]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    needed: set[int] = field(default_factory=lambda: {ABSENT})
    total: int = 0  # of steps, counting those of sub-graphs
    depth: int = 0

    def new_slot(self) -> int:
        self.size += 1
        return self.size - 1

    def run(self, run: Run, captured: Sequence[Any], *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.inputs):
            raise InputError(f"a sub-graph takes {len(self.inputs)} inputs, but is given {len(inputs)}")
        values: list[Any] = [None] * self.size
        for slot, value in zip((*self.inputs, *self.captures.values()), (*inputs, *captured)):
            values[slot] = value
        for slot, weight in self.weights:
            values[slot] = run.weights[weight.index]
        for step in self.steps:
            arguments = [values[slot] for slot in step.inputs]
            try:
                results = call_step(step, arguments, values, run)
                if len(step.outputs) == 1 and not isinstance(results, tuple):
                    values[step.outputs[0]] = results
                else:
                    results = results if isinstance(results, tuple) else (results,)
                    if len(results) < len(step.outputs):
                        raise ValueError(f"it gives {len(results)} results, but {len(step.outputs)} are wanted")
                    for slot, value in zip(step.outputs, results):
                        values[slot] = value
            except RunError:
                raise
            except Exception as error:
                raise RunError(f"{describe(step.node)} failed: {error}") from error
            if run.watch:
                run.watch(step.node, arguments, [values[slot] for slot in step.outputs])
            for slot in step.frees:
                values[slot] = None
        return [values[slot] for slot in self.outputs]


def _is_on_host(value: Any) -> bool:
    return value is None or isinstance(value, HOST_TYPES)


def call_step(step: Step, arguments: list[Any], values: list[Any], run: Run) -> Any:
    settings = step.settings
    if step.wants_mode:
        settings = {**settings, "training": run.training}
    if step.bodies:
        settings = {**settings, **{name: _bound(body, values, run) for name, body in step.bodies.items()}}
    host = step.operator.host
    if host is not None and Tensor not in map(type, arguments) and all(map(_is_on_host, arguments)):
        for position, convert in step.conversions:
            if convert is not as_tensor:
                arguments[position] = convert(arguments[position])
        with np.errstate(all="ignore"):
            return host(*arguments, **settings)
    for position, convert in step.conversions:
        value = arguments[position]
        if convert is not as_tensor:
            arguments[position] = convert(value)
        elif isinstance(value, HOST_TYPES):
            ready = run.tensors.get(id(value))
            arguments[position] = convert(value) if ready is None else ready
    return step.operator.function(*arguments, **settings)


def _bound(body: Any, values: list[Any], run: Run) -> Any:
    if isinstance(body, list):
        return [_bound(each, values, run) for each in body]
    routine, slots = body
    return functools.partial(routine.run, run, [values[slot] for slot in slots])


def describe(node: Node) -> str:
    return f"the {node.operator} node {node.name or next(iter(node.outputs), '')!r}"


class Linker:
    """After `link`: `weights` are those in use, and `missing` counts the nodes that cannot run, by what they lack."""

    def __init__(self, operators: Operators) -> None:
        self.operators = operators
        self.weights: list[Weight] = []
        self.missing: collections.Counter[str] = collections.Counter()
        self._routines: dict[Graph, Routine] = {}
        self._finished: set[int] = set()

    def link(self, graph: Graph) -> Routine:
        routine = self._routine(graph, 0)
        if routine.captures:
            raise InputError(f"it uses {next(iter(routine.captures))!r}, which nothing before that defines")
        self._finish(routine, {})
        return routine

    def _routine(self, graph: Graph, depth: int) -> Routine:
        within(depth, MAX_NESTING, "the nesting of its sub-graphs")
        if graph not in self._routines:
            self._routines[graph] = self._build(graph, depth)
        return self._routines[graph]

    def _build(self, graph: Graph, depth: int) -> Routine:
        routine, slots = Routine(), {"": ABSENT}

        def read(name: str) -> int:
            if name not in slots:
                slots[name] = routine.captures[name] = routine.new_slot()
            return slots[name]

        def write(name: str) -> int:
            if not name:
                return DISCARDED
            slots[name] = routine.new_slot()
            return slots[name]

        def body(inner: Graph) -> tuple[Routine, list[int]]:
            linked = self._routine(inner, depth + 1)
            return linked, [read(name) for name in linked.captures]

        weights = [
            (write(name), Weight(graph.labels.get(name, name), array, graph.roles.get(name)))
            for name, array in graph.weights.items()
        ]
        routine.inputs = [write(each.name) for each in graph.inputs]
        steps = []
        for node in graph.nodes:
            inputs = [read(name) for name in node.inputs]
            bodies = {
                name: body(value) if isinstance(value, Graph) else [body(each) for each in value]
                for name, value in node.attributes.items()
                if subgraphs(value)
            }
            reads = inputs + [slot for _, captured in bodies_of(bodies) for slot in captured]
            operator: Any = self.operators.entries.get(node.operator)
            steps.append(Step(node, operator, inputs, [write(name) for name in node.outputs], bodies, reads))
        routine.outputs = [read(name) for name in graph.outputs]

        needed = routine.needed
        needed.update(routine.outputs)
        for step in reversed(steps):
            if not needed.isdisjoint(step.outputs):
                while step.outputs[-1] not in needed:
                    step.outputs.pop()
                step.frees = [slot for slot in {*step.reads, *step.outputs} if slot not in needed]
                needed.update(step.reads)
                routine.steps.append(step)
        routine.steps.reverse()
        routine.weights = [(slot, weight) for slot, weight in weights if slot in needed]
        routine.captures = {name: slot for name, slot in routine.captures.items() if slot in needed}
        inner = [linked for step in routine.steps for linked, _ in bodies_of(step.bodies)]
        routine.total = within(len(steps) + sum(each.total for each in inner), MAX_NODES, "the number of its nodes")
        routine.depth = max((each.depth + 1 for each in inner), default=0)
        within(routine.depth, MAX_NESTING, "the nesting of its sub-graphs")
        return routine

    def _finish(self, routine: Routine, outer: dict[int, Weight]) -> None:
        """Bind each step that is left to its operator, and note how it uses weights."""
        is_new = id(routine) not in self._finished
        self._finished.add(id(routine))
        weights = {**outer, **dict(routine.weights)}
        for _, weight in routine.weights if is_new else ():
            weight.index = len(self.weights)
            self.weights.append(weight)
        for slot in weights.keys() & routine.outputs:
            weights[slot].uses.add("Value")
        computed = set(routine.outputs)  # the values that are wanted for more than settling a size or a setting
        for step in reversed(routine.steps):
            for inner, captured in bodies_of(step.bodies):
                computed.update(captured)
                pairs = zip(inner.captures.values(), captured)
                self._finish(inner, {slot: weights[source] for slot, source in pairs if source in weights})
            lacking = self.operators.lacks(step.node)
            if lacking:
                self.missing[lacking] += is_new
            kinds = ["Tensor" if lacking else step.operator.kind(position) for position in range(len(step.inputs))]
            for slot, kind in zip(step.inputs, kinds):
                if slot in weights:
                    weights[slot].uses.add(kind)
                if kind not in ("Array", "Ints") and not computed.isdisjoint(step.outputs):
                    computed.add(slot)
            if is_new and not lacking:
                step.settings, step.wants_mode = step.operator.settings(step.node), "training" in step.operator.keywords
                step.conversions = [(place, CONVERSIONS[kind]) for place, kind in enumerate(kinds) if CONVERSIONS[kind]]
                step.bodies = {name: body for name, body in step.bodies.items() if name in step.settings}
        for slot in weights.keys() & computed:
            weights[slot].is_computed_with = True


def bodies_of(bodies: dict[str, Any]) -> list[tuple[Routine, list[int]]]:
    return [each for body in bodies.values() for each in (body if isinstance(body, list) else [body])]


def choose_outputs(graph: Graph, names: Sequence[str]) -> None:
    """Make the values or nodes `names` the graph's outputs."""
    known = {each.name: each.name for each in graph.inputs} | {name: name for name in graph.weights}
    known |= {node.name: node.outputs[0] for node in graph.nodes if node.name and node.outputs}
    known |= {name: name for node in graph.nodes for name in node.outputs if name} | graph.aliases
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(str(name), list(known)[:20_000], cutoff=0.4)
            hint = f"the nearest are {', '.join(map(repr, near))}" if near else "`coldpress inspect` lists them"
            raise InputError(f"it has no layer or value named {name!r}; {hint}")
    graph.outputs = [known[name] for name in names]
