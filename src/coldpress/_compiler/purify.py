"""From a record, which writes in place and through views, to a pure graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Layout
from .._kernel.kernel import Scalar
from .._ops.conversion import convert
from .graph import Graph, Node, Use, Value, whole
from .trie import Access, Entry


def copy_node(source: Use, out: Value, origin: str | None, **placement: Any) -> Node:
    like = source.layout.packed(dtype=out.layout.dtype) if placement else out.layout
    return Node(convert, (("like", like),), [source], [out], origin, **placement)


def _existing_storages(entries: Sequence[Entry]) -> dict[int, tuple[Value, int]]:
    """A storage that existed before is, to the graph, the stretch of memory that the record touches."""
    created = {slot for entry in entries for slot in entry.output_slots}
    accesses: dict[int, list[Access]] = {}
    for entry in entries:
        for item in (*entry.inputs, *entry.targets):
            if type(item) is Access and item.slot not in created:
                accesses.setdefault(item.slot, []).append(item)
    inputs = {}
    for slot, found in accesses.items():
        if found[0].hidden:
            inputs[slot] = Value(found[0].hidden[0], slot, found[0].hidden[1]), 0
            continue
        filled = [item for item in found if item.layout.numel] or found[:1]
        start = min(item.offset for item in filled)
        size = max(item.offset + item.layout.span_bytes for item in filled) - start
        layout = found[0].layout
        covers = layout.dense and layout.span_bytes == size
        dtype = min((item.layout.dtype for item in found), key=lambda dtype: dtype.itemsize)
        inputs[slot] = Value(layout if covers else layout.packed((size // dtype.itemsize,), dtype), slot), start
    return inputs


def purify(last: Entry, live: bytes) -> Graph:
    entries = last.history()
    created = [slot for entry in entries for slot in entry.output_slots]
    return graph_of(entries, _existing_storages(entries), [slot for slot, reachable in zip(created, live) if reachable])


def graph_of(entries: Sequence[Entry], inputs: dict[int, tuple[Value, int]], live_slots: Sequence[int]) -> Graph:
    states = {slot: value for slot, (value, _) in inputs.items()}
    nodes: list[Node] = []

    def use(item: Any) -> Any:
        if type(item) is not Access:
            return item and Scalar(*item)
        return Use(states[item.slot], item.layout, item.offset - (inputs[item.slot][1] if item.slot in inputs else 0))

    def covers(target: Use) -> bool:
        return target.layout.dense and not target.offset and target.layout.span_bytes == target.value.layout.span_bytes

    def write(result: Layout, target: Access, node: Node, later: list[Node]) -> Value:
        """The value that `node` should produce so that `target` comes to hold it."""
        goal = use(target)
        state = states[target.slot] = Value(goal.layout if covers(goal) else goal.value.layout, target.slot)
        if covers(goal) and result.dtype is goal.layout.dtype and not node.primitive.updates:
            return state
        placement: dict[str, Any] = {} if covers(goal) else {"base": goal.value, "region": goal[1:]}
        if node.primitive.updates:
            node.base, node.region = goal.value, goal[1:]
            states[target.slot] = Value(goal.value.layout, target.slot)
            return states[target.slot]
        later.append(copy_node(whole(Value(result)), state, node.origin, **placement))
        return later[-1].inputs[0].value

    for entry in entries:
        node = Node(entry.primitive, entry.params, [use(item) for item in entry.inputs], [], entry.origin)
        later: list[Node] = []
        if entry.targets:
            node.outputs = [write(result, target, node, later) for result, target in zip(entry.results, entry.targets)]
        else:
            node.outputs = [Value(result, slot) for result, slot in zip(entry.results, entry.output_slots)]
            states.update(zip(entry.output_slots, node.outputs))
        nodes += [node, *later]

    outputs = {slot: states[slot] for slot, (first, _) in inputs.items() if states[slot] is not first}
    outputs |= {slot: states[slot] for slot in live_slots}
    return Graph(inputs, nodes, outputs)
