"""Passes over the graph. None changes any value, NaN and infinity included."""

from __future__ import annotations

import collections
from typing import Any

from .graph import Graph, Group, Node, Use, Value, whole
from .purify import copy_node

_MAX_GROUP = 48  # nodes; a longer loop runs out of registers and takes long to compile


def drop_dead_code(graph: Graph) -> None:
    """An op that can fail on its data stays, so that it fails as it would eagerly."""
    needed, kept = set(graph.outputs.values()), []
    for node in reversed(graph.steps):
        if node.primitive.checked or not needed.isdisjoint(node.outputs):
            needed.update(use.value for use in node.uses())
            kept.append(node)
    graph.steps = kept[::-1]


def choose_layouts(graph: Graph) -> None:
    """Hidden orders flow forward as they do eagerly. Any view of a hidden value is taken from one plain copy."""
    plain: dict[Value, Value] = {}
    steps: list[Node] = []

    def in_plain_order(value: Value) -> Value:
        if value.physical is not value.layout and value not in plain:
            plain[value] = Value(value.layout)
            steps.append(copy_node(whole(value), plain[value]))
        return plain.get(value, value)

    for node in graph.steps:
        for index, item in enumerate(node.inputs):
            if type(item) is Use and (not item.is_whole or (node.primitive.updates and index == 0)):
                node.inputs[index] = item._replace(value=in_plain_order(item.value))
        if node.base is not None:
            node.base = in_plain_order(node.base)
        else:
            hidden = [use.physical for use in node.uses() if use.physical is not use.layout]
            for value, physical in zip(node.outputs, node.primitive.physical([v.layout for v in node.outputs], hidden)):
                if value.slot not in graph.inputs:  # the caller's storage keeps its order
                    value.physical = physical
        steps.append(node)
    graph.steps = steps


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
    needed = collections.Counter(use.value for step in graph.steps for use in step.uses())
    needed.update(graph.outputs.values())
    for group in places:
        group.outputs = [value for member in group.members for value in member.outputs if value in needed]


PASSES = (drop_dead_code, choose_layouts, fuse_elementwise)
