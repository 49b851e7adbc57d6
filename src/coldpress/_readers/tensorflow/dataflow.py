"""The nodes of a graph or a function, put in order, each with the branches and loops that it lies within.

TensorFlow 1 has no nested graphs. A Switch sends a value down one of two edges, and a Merge takes whichever arrives.
A loop's variable comes in by an Enter, and goes round through a Merge, a Switch and a NextIteration until it leaves by
an Exit. Following the edges gives each value a context, from which the nesting is rebuilt.
"""

from __future__ import annotations

import collections
import functools
import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..._formats.errors import InputError
from ..limits import MAX_NESTING, MAX_NODES, within
from ..table import words
from .messages import attributes_of

Edge = tuple[str, int]  # a node's name, and which of its outputs
Context = tuple[tuple[Edge, int] | str, ...]  # outermost first: a condition and its outcome, or a loop's name
PASSING = frozenset(
    words("""
        Identity Snapshot DeepCopy ReadVariableOp PlaceholderWithDefault CheckNumerics EnsureShape Print
        GuaranteeConst DebugIdentityV2 Enter NextIteration LoopCond DisableCopyOnRead
    """)
)
# A function names outputs, where a graph numbers them. These are the operators that have several.
OUTPUT_NAMES = {
    operator: names.split()
    for operators, names in {
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": "y batch_mean batch_variance",
        "TopK TopKV2": "values indices",
        "Unique UniqueWithCounts": "y idx count",
        "ListDiff": "out idx",
        "Switch": "output_false output_true",
        "Merge": "output value_index",
        "NonMaxSuppressionV4": "selected_indices valid_outputs",
        "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
        "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
        "MaxPoolWithArgmax": "output argmax",
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
        "TensorArrayV3": "handle flow",
        "TensorArrayConcatV3": "value lengths",
        "TensorListConcat TensorListConcatV2": "tensor lengths",
        "TensorListPopBack": "output_handle tensor",
        "LSTMBlockCell BlockLSTM": "i cs f o ci co h",
    }.items()
    for operator in operators.split()
}
_MAX_OUTPUTS = 1 << 16


@dataclass(eq=False)
class Op:
    name: str
    kind: str
    message: Any = None
    inputs: list[Edge] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # what must be computed first; for an Exit, its whole loop
    outputs: int = 1  # up to the last that is read
    context: Context = ()
    position: int = 0

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.message) if self.message is not None else {}


@dataclass
class Loop:
    merges: list[Op] = field(default_factory=list)
    exits: dict[str, list[Op]] = field(default_factory=lambda: collections.defaultdict(list))  # by their Merge's name
    switches: list[Op] = field(default_factory=list)


class Dataflow:
    """`given` names the nodes whose values come from outside. `functions` has the names of each function's outputs."""

    def __init__(self, nodes: Iterable[Any], given: Iterable[str], functions: dict[str, list[str]]) -> None:
        self._functions = functions
        self.ops = {node.name: Op(node.name, _plain_kind(node.op), node) for node in nodes}
        self.ops |= {name: Op(name, "Placeholder") for name in given}
        within(len(self.ops), MAX_NODES, "the number of its nodes")
        for op in self.ops.values():
            for text in op.message.input if op.message is not None else ():
                if text.startswith("^"):
                    op.controls.append(self.edge(text[1:])[0])
                else:
                    op.inputs.append(self.edge(text))
            op.needs = [name for name, _ in op.inputs]
        self.loops: dict[str, Loop] = {}  # by the names of their Merge, Switch and Exit nodes
        self._find_loops()
        self._sort()

    def edge(self, text: str) -> Edge:
        """From "node", "node:1" or "node:output:1"."""
        name, *rest = text.split(":")
        if name not in self.ops:
            raise InputError(f"it has no node named {name!r}; it may be truncated")
        op, index = self.ops[name], int(rest[-1]) if rest and rest[-1].isdigit() else 0
        names = self._functions.get(op.kind) or OUTPUT_NAMES.get(op.kind)
        if names and rest and not rest[0].isdigit():
            index += names.index(rest[0]) if rest[0] in names else len(names)
        op.outputs = max(op.outputs, within(index, _MAX_OUTPUTS, f"the number of an output of {name!r}") + 1)
        return name, index

    def origin(self, edge: Edge) -> Edge:
        """Where a value was made, before any node that only passes it on."""
        for _ in range(MAX_NESTING):
            if self.ops[edge[0]].kind not in PASSING:
                break
            edge = self.ops[edge[0]].inputs[0]
        return edge

    def entry(self, merge: Op, kind: str) -> Edge:
        """A loop's Merge has one input from an Enter, and one from a NextIteration."""
        return next(edge for edge in merge.inputs if (self.ops[edge[0]].kind == "NextIteration") == (kind != "Enter"))

    def _find_loops(self) -> None:
        by_frame: dict[str, Loop] = collections.defaultdict(Loop)
        for op in self.ops.values():
            if op.kind == "Merge" and any(self.ops[name].kind == "NextIteration" for name in op.needs):
                op.needs = [self.entry(op, "Enter")[0]]
                self.loops[op.name] = by_frame[self.ops[op.needs[0]].attributes["frame_name"]]
                self.loops[op.name].merges.append(op)
        for op in self.ops.values():
            if op.kind == "Switch" and self.ops[op.needs[1]].kind == "LoopCond":
                self.loops[op.name] = self.loops[op.needs[0]]
                self.loops[op.name].switches.append(op)
        for op in self.ops.values():
            if op.kind == "Exit":
                loop = self.loops[op.name] = self.loops[op.needs[0]]
                loop.exits[self.ops[op.needs[0]].needs[0]].append(op)
        for name, loop in by_frame.items():
            whole = Op(f":{name}", "NoOp", needs=[edge[0] for merge in loop.merges for edge in merge.inputs])
            self.ops[whole.name] = whole
            for op in (op for exits in loop.exits.values() for op in exits):
                op.needs.append(whole.name)

    def _sort(self) -> None:
        """As near to the file's order as the edges allow."""
        ops, users = list(self.ops.values()), collections.defaultdict(list)
        waiting = [len(op.needs) + len(op.controls) for op in ops]
        for number, op in enumerate(ops):
            for name in (*op.needs, *op.controls):
                users[name].append(number)
        ready, position = [number for number, count in enumerate(waiting) if not count], 0
        while ready:
            op = ops[heapq.heappop(ready)]
            op.position, op.context, position = position, self._context(op), position + 1
            within(len(op.context), MAX_NESTING, "the nesting of its branches and loops")
            for number in users[op.name]:
                waiting[number] -= 1
                if not waiting[number]:
                    heapq.heappush(ready, number)
        if position < len(ops):
            raise InputError(f"the node {next(op.name for op, count in zip(ops, waiting) if count)!r} needs itself")

    def context_of(self, edge: Edge) -> Context:
        op = self.ops[edge[0]]
        if op.kind == "Switch" and op.name not in self.loops:
            return (*op.context[:-1], (op.inputs[1], edge[1]))
        return op.context

    def _context(self, op: Op) -> Context:
        if op.name in self.loops or op.name.startswith(":"):
            inner = self.ops[op.needs[0]].context
            return inner[:-1] if op.kind == "Exit" else inner
        contexts = [self.context_of(edge) for edge in op.inputs]
        if op.kind == "Merge":
            return max(contexts, key=len)[:-1]
        deepest = max((*contexts, *(self.ops[name].context for name in op.controls)), key=len, default=())
        if op.kind == "Switch":
            return (*deepest, (op.inputs[1], 0))
        return (*deepest, op.attributes["frame_name"]) if op.kind == "Enter" else deepest

    def needed(self, edges: Iterable[Edge], depth: int, known: Any) -> list[Op]:
        """The nodes at `depth` that `edges` need, in order. Those further out, or in `known`, are already computed."""
        found: dict[str, Op] = {}
        waiting = [name for name, _ in edges]
        while waiting:
            op = self.ops[waiting.pop()]
            if op.name not in found and len(op.context) >= depth and (op.name, 0) not in known:
                found[op.name] = op
                waiting += op.needs
        chosen = (op for op in found.values() if len(op.context) == depth and not op.name.startswith(":"))
        return sorted(chosen, key=lambda op: op.position)


def _plain_kind(kind: str) -> str:
    if kind in ("RefSwitch", "RefMerge", "RefEnter", "RefExit", "RefNextIteration", "RefIdentity"):
        return kind.removeprefix("Ref")
    return kind.removeprefix("Stateless") if kind in ("StatelessIf", "StatelessWhile", "StatelessCase") else kind
