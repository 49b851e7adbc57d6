"""`coldpress inspect`."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._capture.sketching import sketching
from .._formats.errors import InputError
from .._readers import registry
from .._readers.graph import Graph, Node
from .._readers.linking import Linker, Routine, Step, Weight, bodies_of
from .._readers.loading import blaming, read_graph
from .._readers.module import LoadedModel
from .._tools.wording import columns, counted, printable, shortened
from .examples import example_inputs, input_shapes


class Row(NamedTuple):
    name: str  # which `outputs=` takes
    operator: str
    sources: list[int]  # the rows that it reads, where the inputs are the first rows
    shapes: list[tuple[int, ...]] | None  # None where they are unknown
    parameters: int
    flops: int | None
    is_supported: bool = True


class Report(NamedTuple):
    format: str
    rows: list[Row]
    outputs: list[str]
    missing: dict[str, int]
    notes: list[str]

    @property
    def parameters(self) -> int:
        return sum(row.parameters for row in self.rows)

    @property
    def flops(self) -> int:
        return sum(row.flops or 0 for row in self.rows)

    def as_json(self) -> dict[str, Any]:
        layers = [{key: value for key, value in row._asdict().items() if key != "sources"} for row in self.rows]
        totals = {"parameters": self.parameters, "flops": self.flops, "unsupported": self.missing}
        return {"format": self.format, "layers": layers, "outputs": self.outputs, **totals, "notes": self.notes}

    def lines(self) -> list[str]:
        table = [("Layer", "Operator", "Shape", "Parameters", "FLOPs")]
        for row in self.rows:
            operator = row.operator if row.is_supported else f"{row.operator} (unsupported)"
            numbers = (f"{number:,}" if number else "" for number in (row.parameters, row.flops))
            table.append((printable(row.name), printable(operator), shortened(shown_shapes(row), 48), *numbers))  # type: ignore[arg-type]
        missing = ", ".join(f"{name} x{count}" for name, count in sorted(self.missing.items()))
        is_whole = all(row.shapes is not None for row in self.rows)
        flops = f"{'' if is_whole else 'at least '}{self.flops:,} FLOPs"
        layers = counted(sum(row.operator != "input" for row in self.rows), "layer")
        return [
            *columns(table, "<<<>>"),
            "",
            f"{self.format}: {layers}, {counted(self.parameters, 'parameter')}, {flops}",
            f"Outputs: {', '.join(self.outputs)}",
            f"Unsupported operators: {missing or 'none'}",
            *self.notes,
        ]


def shown_shapes(row: Row) -> str:
    return "?" if row.shapes is None else ", ".join("x".join(map(str, shape)) or "scalar" for shape in row.shapes)


def _routines(step: Step) -> list[Routine]:
    found = [routine for routine, _ in bodies_of(step.bodies)]
    return found + [inner for routine in found for each in routine.steps for inner in _routines(each)]


def _measure(graph: Graph, name: str, shapes: Mapping[Any, Sequence[int]]) -> tuple[Any, dict[int, Any]]:
    """The inputs' shapes, and each node's shapes and FLOPs by its identity."""
    model = LoadedModel(graph, name)
    measured: dict[int, Any] = {}
    found = input_shapes(model, shapes)
    own, done = {id(node) for node in graph.nodes}, 0

    def watch(node: Node, inputs: Any, results: Sequence[Any]) -> None:
        nonlocal done
        if id(node) in own:
            measured[id(node)] = [tuple(each.shape) for each in results if hasattr(each, "shape")], sketch.flops - done
            done = sketch.flops

    inputs = tuple(example_inputs(model, found))
    with sketching() as sketch:
        model._run(inputs, watch)
    return found, measured


def _runnable_part(graph: Graph, routine: Routine, lacking: set[int]) -> Graph:
    blocked: set[int] = set()
    for step in routine.steps:
        if id(step) in lacking or not blocked.isdisjoint(step.reads):
            blocked.update(step.outputs)
    nodes = [step.node for step in routine.steps if blocked.isdisjoint(step.outputs)]
    return dataclasses.replace(
        graph, nodes=nodes, outputs=Graph(nodes=nodes).unconsumed() if blocked else graph.outputs
    )


def _layers(routine: Routine, lacking: set[int], measured: dict[int, Any]) -> Iterator[Row]:
    """A parameter is counted for the first layer that uses it."""
    makers = {slot: number for number, slot in enumerate(routine.inputs)}
    stored, uses = dict(routine.weights), collections.Counter(step.node.name for step in routine.steps)
    seen: set[Weight] = set()
    for number, step in enumerate(routine.steps, len(routine.inputs)):
        node = step.node
        held = {stored[slot] for slot in step.reads if slot in stored}
        held.update(weight for inner in _routines(step) for _, weight in inner.weights)
        parameters = sum(weight.array.size for weight in held - seen if weight.role == "parameter")
        sources = list(dict.fromkeys(makers[slot] for slot in step.reads if slot in makers))
        seen |= held
        makers |= dict.fromkeys(step.outputs, number)
        name = node.name if node.name and uses[node.name] == 1 else next(filter(None, node.outputs))
        shapes, flops = measured.get(id(node), (None, None))
        yield Row(
            name, node.operator.removeprefix("coldpress."), sources, shapes, parameters, flops, id(step) not in lacking
        )


def inspect_model(
    path: Path, weights: Path | None, outputs: Sequence[str], shapes: Mapping[Any, Sequence[int]], /, **options: Any
) -> Report:
    """What comes before any unsupported operator is run, for its shapes."""
    graph, name = read_graph(path, weights, outputs or None, **options)
    linker = Linker(registry.operators(name))
    with blaming(path, weights):
        routine = linker.link(graph)

    def is_lacking(step: Step) -> bool:
        inner = (each for body in _routines(step) for each in body.steps)
        return any(linker.operators.lacks(each.node) for each in (step, *inner))

    lacking = {id(step) for step in routine.steps if is_lacking(step)}
    notes, found = [], [None] * len(graph.inputs)
    measured: dict[int, Any] = {}
    try:
        with blaming(path, weights):
            found, measured = _measure(_runnable_part(graph, routine, lacking), name, shapes)
    except InputError as error:
        if shapes:
            raise
        notes.append(f"Shapes are unknown: {str(error).partition('cannot be opened: ')[2] or error}")
    inputs = [
        Row(slot.name, "input", [], None if shape is None else [shape], 0, None)
        for slot, shape in zip(graph.inputs, found)
    ]
    rows = [*inputs, *_layers(routine, lacking, measured)]
    return Report(registry.formats()[name].title, rows, list(graph.outputs), dict(linker.missing), notes)
