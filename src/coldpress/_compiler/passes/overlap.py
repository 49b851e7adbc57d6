"""Transfers that start as soon as they can, and so run beside the rest of the plan."""

from __future__ import annotations

from typing import Any

from ..graph import Graph, Value


def _is_early(step: Any) -> bool:
    node = step.members[0]
    return node.primitive.has_effects and dict(node.params)["early"]


def _feeders(graph: Graph) -> set[Any]:
    """The elementwise steps that only early effects need, such as the sum of a gradient's old and new values."""
    needed_by_others, feeders = set(graph.outputs.values()), set()
    for step in reversed(graph.steps):
        if all(node.is_fusable for node in step.members) and needed_by_others.isdisjoint(step.outputs):
            feeders.add(step)
        elif not _is_early(step):
            needed_by_others.update(use.value for use in step.uses())
    return feeders


def start_early(graph: Graph) -> None:
    """An early effect moves up to the last step that makes one of its inputs, but never past another early one.

    This is how gradients are sent during a backward pass that was recorded, and matched, with no thought of them.
    """
    if not any(map(_is_early, graph.steps)):
        return
    feeders, made = _feeders(graph), dict[Value, int]()
    places: list[tuple[int, int, Any]] = []
    floor = -1
    for number, step in enumerate(graph.steps):
        place, ready = number, max([made.get(use.value, -1) for use in step.uses()], default=-1)
        if _is_early(step):
            place = floor = max(floor, ready)
        elif step in feeders:
            place = ready
        made.update(dict.fromkeys(step.outputs, place))
        places.append((place, number, step))
    graph.steps = [step for _, _, step in sorted(places)]
