"""Nodes joined into groups, each of which runs as one kernel. Only attention changes a value, by rounding."""

from __future__ import annotations

import itertools
from typing import Any

from ..._ops.moments import moments
from ..._ops.products import product
from ..._ops.softmaxes import _softmax
from ..graph import Graph, Group, Node, Use, Value

_MAX_GROUP = 48  # nodes; a longer loop runs out of registers and takes long to compile
_MAX_DELAY = 3  # steps by which a product is put off to meet its epilogue, since its inputs must be kept meanwhile


def fuse_elementwise(graph: Graph) -> None:
    """An elementwise node joins the groups whose values it reads whole, and the group moves down to it.

    A group is closed once anything else reads from it, so moving it never passes one of its users.
    """
    steps: list[Any] = []
    open_groups: dict[Value, Group] = {}
    places: dict[Group, int] = {}

    def close(group: Group) -> None:
        for member in group.members:
            for value in member.outputs:
                open_groups.pop(value, None)

    for node in graph.steps:
        shape = node.outputs[0].layout.shape
        for use in node.uses():
            if use.value in open_groups and not (node.is_fusable and use.is_whole and use.layout.shape == shape):
                close(open_groups[use.value])
        if not node.is_fusable:
            if node.primitive.checked:  # what came before a failure must have happened
                open_groups.clear()
            steps.append(node)
            continue
        group = Group([])
        for earlier in dict.fromkeys(open_groups[use.value] for use in node.uses() if use.value in open_groups):
            close(earlier)
            if len(group.members) + len(earlier.members) < _MAX_GROUP:
                group.members += earlier.members
                steps[places.pop(earlier)] = None
        group.members.append(node)
        open_groups.update((value, group) for member in group.members for value in member.outputs)
        places[group] = len(steps)
        steps.append(group)

    graph.steps = [step for step in steps if step is not None]
    needed = {use.value for step in graph.steps for use in step.uses()}.union(graph.outputs.values())
    for group in places:
        group.outputs = [value for member in group.members for value in member.outputs if value in needed]


class _Merger:
    """Moves steps down into a later one. That is valid unless a step between them reads from them or can fail."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, graph.steps
        self.producers = {value: number for number, step in enumerate(graph.steps) for value in step.outputs}
        self.readers: dict[Value, list[int]] = {value: [len(graph.steps)] for value in graph.outputs.values()}
        for number, step in enumerate(graph.steps):
            for use in step.uses():
                self.readers.setdefault(use.value, []).append(number)

    def producer(self, use: Any) -> Any:
        return self.steps[self.producers[use.value]] if type(use) is Use and use.value in self.producers else None

    def feeds_only(self, step: Any, reader: Any) -> bool:
        place = self.producers[reader.outputs[0]]
        return all(set(self.readers.get(value, ())) == {place} for value in step.outputs)

    def merge(self, kind: str, parts: list[Any], delay: int | None = None) -> None:
        places = [self.producers[part.outputs[0]] for part in parts]
        between = [self.steps[place] for place in range(places[0], places[-1]) if place not in places]
        values = [value for part in parts for value in part.outputs]
        outside = {value: [place for place in self.readers.get(value, ()) if place not in places] for value in values}
        if delay is not None and len(list(filter(None, between))) > delay:
            return
        if any(step is not None and step.members[0].primitive.checked for step in between):
            return
        if any(place < places[-1] for found in outside.values() for place in found):
            return
        group = Group(
            [node for part in parts for node in part.members], [value for value in values if outside[value]], kind
        )
        for place in places:
            self.steps[place] = None
        self.steps[places[-1]] = group
        self.producers.update(dict.fromkeys(values, places[-1]))
        for use in group.uses():
            self.readers[use.value] = [places[-1] if place in places else place for place in self.readers[use.value]]

    def finish(self) -> None:
        self.graph.steps = [step for step in self.steps if step is not None]


def _is_plain_map(step: Any) -> bool:
    """An elementwise group whose every lane may hold anything, as those past the end of a row do."""
    return (
        type(step) is Group and step.kind == "pointwise" and not any(node.primitive.positions for node in step.members)
    )


def _is(step: Any, primitive: Any) -> bool:
    return type(step) is Node and step.primitive is primitive and step.base is None


def fuse_attention(graph: Graph) -> None:
    """`softmax(f(q @ k)) @ v`, for any elementwise `f`, however it was written. The scores never reach memory."""
    merger = _Merger(graph)
    for mixing in graph.steps:
        if not _is(mixing, product) or mixing.inputs[2] is not None or dict(mixing.params)["flips"][0]:
            continue
        softmax = merger.producer(mixing.inputs[0])
        if not (_is(softmax, _softmax) and mixing.inputs[0].is_whole and softmax.inputs[0].is_whole):
            continue
        shape, options, before = (
            softmax.outputs[0].layout.shape,
            dict(softmax.params),
            merger.producer(softmax.inputs[0]),
        )
        if options["logarithm"] or options["dim"] != len(shape) - 1 or mixing.inputs[1].value is softmax.outputs[0]:
            continue
        parts = [before, softmax, mixing]
        if _is_plain_map(before):
            reads = [use for use in before.uses() if _is(merger.producer(use), product)]
            if len(set(reads)) != 1 or not reads[0].is_whole or reads[0].layout.shape != shape:
                continue
            parts.insert(0, merger.producer(reads[0]))
        scoring = parts[0]
        if (
            not _is(scoring, product)
            or scoring.inputs[2] is not None
            or scoring.outputs[0].layout.dtype is not mixing.outputs[0].layout.dtype
        ):
            continue
        if all(
            len(part.outputs) == 1 and merger.feeds_only(part, after) for part, after in itertools.pairwise(parts[:-1])
        ):
            merger.merge("attention", parts)
    merger.finish()


def fuse_reductions(graph: Graph) -> None:
    """A sum, mean, product or extreme computes its input as it goes, if nothing else needs that input."""
    merger = _Merger(graph)
    for step in graph.steps:
        if type(step) is Node and step.primitive.reduce_formula is not None and step.inputs[0].is_whole:
            source = merger.producer(step.inputs[0])
            if _is_plain_map(source) and len(source.outputs) == 1 and merger.feeds_only(source, step):
                merger.merge("reduction", [source, step], _MAX_DELAY)
    merger.finish()


def _sees_in_order(use: Use) -> bool:
    """Whether it is the whole value, perhaps under another shape."""
    own = use.value.physical
    return use.is_whole or (
        own.contiguous and use.layout.contiguous and (use.layout.dtype, use.layout.numel) == (own.dtype, own.numel)
    )


def fuse_epilogues(graph: Graph) -> None:
    """An elementwise group joins the product, convolution or pool that it reads, unless it overwrites an input."""
    merger = _Merger(graph)
    for step in graph.steps:
        if not _is_plain_map(step) or any(value.slot in graph.inputs for value in step.outputs):
            continue
        uses, shape = list(step.uses()), step.outputs[0].layout.shape
        heads = [head for use in uses if type(head := merger.producer(use)) is Node and head.primitive.takes_epilogue]
        head = max(heads, key=lambda head: merger.producers[head.outputs[0]], default=None)
        reads = {use for use in uses if head is not None and use.value is head.outputs[0]}
        if head is not None and any(use.value in head.outputs[1:] for use in uses):
            continue
        if len(reads) == 1 and all(_sees_in_order(use) and use.layout.shape == shape for use in reads):
            merger.merge("epilogue", [head, step], _MAX_DELAY)
    merger.finish()


def fuse_moments(graph: Graph) -> None:
    """A batch norm's sums join the convolution or pool that makes what they add up, after any epilogue."""
    merger = _Merger(graph)
    for step in graph.steps:
        source = merger.producer(step.inputs[0]) if _is(step, moments) and step.inputs[0].is_whole else None
        if source is None or getattr(source, "kind", "epilogue") != "epilogue":
            continue
        head, inside = source.members[0], {value for node in source.members for value in node.outputs}
        if (
            head.primitive.takes_sums
            and source.members[-1].primitive is not moments
            and step.inputs[0].layout.shape == head.outputs[0].layout.shape
            and all(use.is_whole for use in step.uses() if use.value in inside)
        ):
            merger.merge("epilogue", [source, step], _MAX_DELAY)
    merger.finish()
