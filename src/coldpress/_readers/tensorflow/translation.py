"""From TensorFlow's nodes to ours: calls are inlined, identities vanish, and branches and loops become sub-graphs."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._formats.errors import InputError
from ..graph import Array, Graph, Input, Node
from ..limits import MAX_FILLED_BYTES, MAX_NESTING, MAX_NODES, within
from ..names import Names
from .dataflow import PASSING, Dataflow, Edge, Loop, Op
from .messages import array_of

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_STATISTIC_UPDATE = re.compile("AssignMovingAvg|AssignNewValue")  # batch norm does these itself in training


@dataclass
class Scope:
    """Where nodes are going, and our names for the values that can be seen from there."""

    flow: Dataflow
    graph: Graph
    names: collections.ChainMap[Edge, str]
    depth: int = 0  # within `flow`
    nesting: int = 0  # also counting calls

    def inner(self, graph: Graph, given: dict[Edge, str]) -> Scope:
        nesting = within(self.nesting + 1, MAX_NESTING, "the nesting of its functions, branches and loops")
        return Scope(self.flow, graph, self.names.new_child(given), self.depth + 1, nesting)


def _changes_state(op: Op) -> bool:
    return op.kind.startswith(("Assign", "ResourceScatter")) and not _STATISTIC_UPDATE.search(op.name)


class Translator:
    """`variable` gives a variable's value. `given` names the nodes that are inputs, whatever they were."""

    def __init__(self, graph_def: Any, given: Sequence[str], variable: Callable[[Op], Array]) -> None:
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._results = {
            name: [arg.name for arg in each.signature.output_arg] for name, each in self._functions.items()
        }
        self._flows: dict[str, tuple[Dataflow, list[str], list[Edge]]] = {}
        self.flow, self.graph = Dataflow(graph_def.node, given, self._results), Graph()
        self.variables: set[str] = set()
        self._variable = variable
        self._weights: dict[Op, str] = {}
        self._unclaimed = set(self.flow.ops)
        self._names = Names(self._unclaimed)
        self._work = self._filled = 0

    def function(self, name: str) -> tuple[Dataflow, list[str], list[Edge]]:
        """Its nodes, the names of its parameters, and its results."""
        if name not in self._functions:
            raise InputError(f"it calls the function {name!r}, which it does not hold; it may be truncated")
        if name not in self._flows:
            function = self._functions[name]
            parameters, returned = (
                [arg.name for arg in function.signature.input_arg],
                {r.key: r.value for r in function.ret},
            )
            flow = Dataflow(function.node_def, parameters, self._results)
            self._flows[name] = flow, parameters, [flow.edge(returned[result]) for result in self._results[name]]
        return self._flows[name]

    def translate(self, inputs: dict[Edge, Input], outputs: dict[str, Edge]) -> Graph:
        self._names.reserve([*outputs, *(each.name for each in inputs.values())])
        self._unclaimed -= {each.name for each in inputs.values()}
        scope = Scope(self.flow, self.graph, collections.ChainMap({edge: each.name for edge, each in inputs.items()}))
        self.graph.inputs, self.graph.outputs = list(inputs.values()), list(outputs)
        self.graph.nodes.append(Node("IdentityN", self._compute(scope, list(outputs.values())), list(outputs)))
        for (name, index), value in scope.names.items():
            self.graph.aliases[f"{name}:{index}"] = value
            self.graph.aliases.setdefault(name, scope.names.get((name, 0), value))
        return self.graph

    def _fresh(self, name: str, scope: Scope | None = None) -> str:
        """The main graph's nodes keep their names."""
        if scope is not None and scope.flow is self.flow and name in self._unclaimed:
            self._unclaimed.remove(name)
            return name
        return self._names.fresh(name)

    def _spend(self, count: int) -> None:
        self._work = within(self._work + count, MAX_NODES, "the number of its nodes, once calls are inlined")

    def _compute(self, scope: Scope, edges: Sequence[Edge]) -> list[str]:
        ops = scope.flow.needed(edges, scope.depth, scope.names)
        self._spend(len(ops) + 1)
        for op in ops:
            if (op.name, 0) not in scope.names:
                scope.names.update(((op.name, index), value) for index, value in enumerate(self._values(scope, op)))
        return [scope.names[edge] for edge in edges]

    def _add(self, scope: Scope, op: Op, kind: str, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
        name = self._fresh(op.name, scope)
        self._spend(op.outputs - 1)
        outputs = [name, *(f"{name}:{index}" for index in range(1, op.outputs))]
        scope.graph.nodes.append(Node(kind, inputs, outputs, attributes, name))
        return outputs

    def _values(self, scope: Scope, op: Op) -> list[str]:
        if op.kind == "Const" or op.kind in VARIABLES:
            return [self._weight(scope, op)]
        if op.kind == "Merge":
            return self._merge(scope, op)
        if op.kind == "Exit":
            self._loop(scope, scope.flow.loops[op.name], op)
            return []
        if op.kind == "Placeholder":  # listed as missing, unless the outputs that are chosen can do without it
            return self._add(scope, op, f"the input {op.name!r}", [], {})
        inputs = [scope.names[edge] for edge in op.inputs]
        if change := next(filter(_changes_state, (scope.flow.ops[name] for name in op.controls)), None):
            return self._add(scope, op, change.kind, inputs, {})
        if op.kind in PASSING or op.kind == "Switch":
            return inputs[:1] * 2 if op.kind == "Switch" else inputs[:1]
        if op.kind == "IdentityN":
            return inputs
        if op.kind in CALLS or op.kind in self._functions:
            return self._call(scope, op.attributes["f"] if op.kind in CALLS else op.kind, inputs)
        attributes = dict(op.attributes)
        if op.kind == "While":
            attributes |= {name: self._body(scope, attributes[name], len(inputs)) for name in ("cond", "body")}
        elif op.kind == "If":
            names = {name: attributes[name] for name in ("else_branch", "then_branch")}
            if (outcome := self._outcome(inputs[0])) is not None:
                return self._call(scope, list(names.values())[outcome], inputs[1:])
            attributes |= {name: self._branch(scope, function, inputs[1:]) for name, function in names.items()}
            inputs = inputs[:1]
        elif op.kind == "Case":
            attributes["branches"] = [self._branch(scope, function, inputs[1:]) for function in attributes["branches"]]
            inputs = inputs[:1]
        return self._add(scope, op, op.kind, inputs, attributes)

    def _weight(self, scope: Scope, op: Op) -> str:
        if op not in self._weights:
            name = self._weights[op] = self._fresh(op.name, scope)
            if op.kind == "Const":
                array = self.graph.weights[name] = array_of(name, op.attributes["value"])
                self._filled += 0 if op.attributes["value"].HasField("tensor_content") else array.nbytes
                within(self._filled, MAX_FILLED_BYTES, "the size in bytes of the constants that it does not store")
            else:
                self.graph.weights[name] = self._variable(op)
                self.variables.add(name)
        return self._weights[op]

    def _outcome(self, condition: str) -> int | None:
        """If it is a constant, such as the default of a flag for training."""
        array = self.graph.weights.get(condition)
        return None if array is None or condition in self.variables or array.size != 1 else int(bool(array.item()))

    def _call(self, scope: Scope, function: str, arguments: list[str]) -> list[str]:
        flow, parameters, results = self.function(function)
        given = {(name, 0): value for name, value in zip(parameters, arguments, strict=True)}
        inner = replace(scope.inner(scope.graph, {}), flow=flow, names=collections.ChainMap(given), depth=0)
        self._spend(len(flow.ops))
        values = self._compute(inner, results)
        if change := next(filter(_changes_state, flow.ops.values()), None):
            return self._add(inner, replace(change, outputs=len(values)), change.kind, values, {})
        return values

    def _branch(self, scope: Scope, function: str, arguments: list[str]) -> Graph:
        graph = Graph(name=function)
        graph.outputs = self._call(replace(scope, graph=graph), function, arguments)
        return graph

    def _body(self, scope: Scope, function: str, count: int) -> Graph:
        names = [self._fresh("carried") for _ in range(count)]
        graph = self._branch(scope, function, names)
        graph.inputs = [Input(name) for name in names]
        return graph

    def _merge(self, scope: Scope, op: Op) -> list[str]:
        contexts = [scope.flow.context_of(edge) for edge in op.inputs]
        sides = [context[-1] for context in contexts if len(context) == scope.depth + 1]
        by_outcome = {side[1]: edge for side, edge in zip(sides, op.inputs) if isinstance(side, tuple)}
        if len(op.inputs) == 1:
            return self._compute(scope.inner(scope.graph, {}), op.inputs)
        if len(op.inputs) != 2 or by_outcome.keys() != {0, 1} or op.outputs > 1:
            return self._add(scope, op, "Merge", [], {})  # listed as unsupported
        (condition,) = self._compute(scope, [sides[0][0]])  # type: ignore[list-item]
        if (outcome := self._outcome(condition)) is not None:
            return self._compute(scope.inner(scope.graph, {}), [by_outcome[outcome]])
        branches = {"else_branch": Graph(), "then_branch": Graph()}
        for outcome, graph in enumerate(branches.values()):
            graph.outputs = self._compute(scope.inner(graph, {}), [by_outcome[outcome]])
        return self._add(scope, op, "If", [condition], dict(branches))

    def _loop(self, scope: Scope, loop: Loop, first: Op) -> None:
        flow, carried = scope.flow, {merge.name: self._fresh("carried") for merge in loop.merges}
        given = {(name, 0): value for name, value in carried.items()}
        given |= {(switch.name, side): carried[switch.needs[0]] for switch in loop.switches for side in (0, 1)}
        ends = {"cond": [loop.switches[0].inputs[1]], "body": [flow.entry(merge, "Next") for merge in loop.merges]}
        graphs = {name: Graph([Input(value) for value in carried.values()]) for name in ends}
        for name, graph in graphs.items():
            graph.outputs = self._compute(scope.inner(graph, dict(given)), ends[name])
        starts = [scope.names[flow.ops[merge.needs[0]].inputs[0]] for merge in loop.merges]
        results = [self._fresh(f"{name}/last") for name in carried]
        scope.graph.nodes.append(Node("While", starts, results, dict(graphs), first.name))
        scope.names.update(((op.name, 0), last) for name, last in zip(carried, results) for op in loop.exits[name])
