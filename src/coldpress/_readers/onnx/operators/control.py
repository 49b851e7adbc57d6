"""Branches, loops, sequences and optional values. A sequence is a list, and an empty optional is None."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import coldpress as cp

from ...._core.tensor import Tensor
from ...._ops.checks import ensure
from ...._ops.control import cond, drops_checks, is_marking, unwatched
from ...graph import Node
from ...limits import MAX_LOOP_TURNS, within
from ...table import Array, Ints, Value, as_array, as_tensor
from ._table import operator

Body = Callable[..., list[Value]]


@operator("If")
def _branch(condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    if not (isinstance(condition, Tensor) and is_marking()):
        return tuple((then_branch if as_array(condition).item() else else_branch)())
    branches = [lambda body=body: tuple(map(as_tensor, body())) for body in (then_branch, else_branch)]
    with unwatched():
        holds, kinds = bool(condition), [_kinds(each) for each in branches]
    if kinds[0] is not None and kinds[0] == kinds[1]:
        return cond(condition, *branches)  # type: ignore[arg-type]
    if drops_checks():
        holds = as_array(condition).item()  # which a capture refuses, if it depends on the inputs
    # Many a branch is for inputs of other shapes, which an exported model does not take anyway.
    ensure(condition.bool() == holds, "an If goes the other way than on the example, which only other shapes can take")
    return tuple((then_branch if holds else else_branch)())


def _kinds(branch: Callable[[], Sequence[Tensor]]) -> list[Any] | None:
    try:
        return [(result.dtype, result.shape) for result in branch()]
    except (RuntimeError, ValueError, IndexError, TypeError):
        return None


def _stacked(parts: Sequence[Value], axis: int = 0) -> Tensor:
    return cp.stack([as_tensor(part) for part in parts], axis) if parts else cp.empty(0)


@operator("Loop")
def _loop(
    count: Ints | None = None, condition: Array | None = None, *carried: Value, body: Body, node: Node
) -> tuple[Value, ...]:
    goes_on, turn = condition is None or bool(condition.item()), 0
    scanned: list[list[Value]] = [[] for _ in node.outputs[len(carried) :]]
    while goes_on and (not count or turn < count[0]):
        within(turn, MAX_LOOP_TURNS, "the number of turns")
        flag, *results = body(np.array(turn), np.array(True), *carried)
        for parts, result in zip(scanned, results[len(carried) :]):
            parts.append(result)
        carried, turn = tuple(results[: len(carried)]), turn + 1
        goes_on = bool(as_array(flag).item())
    return *carried, *map(_stacked, scanned)


def _scan(body: Body, states: Sequence[Value], sequences: Sequence[Tensor], count: int) -> tuple[Any, Any]:
    scanned: list[list[Value]] = [[] for _ in range(count - len(states))]
    for items in zip(*(each.unbind() for each in sequences), strict=True):
        results = body(*states, *items)
        for parts, result in zip(scanned, results[len(states) :]):
            parts.append(result)
        states = results[: len(states)]
    return states, scanned


def _turned(sequences: Sequence[Tensor], axes: Ints | None, directions: Ints | None) -> list[Tensor]:
    moved = [each.movedim(axis, 0) for each, axis in zip(sequences, axes or [0] * len(sequences), strict=True)]
    return [each.flip(0) if back else each for each, back in zip(moved, directions or [0] * len(moved), strict=True)]


@operator("Scan", check=lambda node: "sequence_lens" * bool(node.attributes["opset"] < 9 and any(node.inputs[:1])))
def _scan_node(
    *inputs: Tensor,
    body: Body,
    node: Node,
    opset: int,
    num_scan_inputs: int,
    directions: Ints | None = None,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> tuple[Value, ...]:
    def scan(values: Sequence[Tensor]) -> list[Value]:
        sequences = _turned(values[-num_scan_inputs:], scan_input_axes, scan_input_directions or directions)
        states, scanned = _scan(body, values[:-num_scan_inputs], sequences, len(node.outputs))
        each = zip(scanned, scan_output_axes or [0] * len(scanned), scan_output_directions or [0] * len(scanned))
        return [*states, *(_stacked(parts[::-1] if back else parts, axis) for parts, axis, back in each)]

    if opset >= 9:
        return tuple(scan(inputs))
    # In version 8, every value has a batch dimension first.
    return tuple(map(_stacked, zip(*(scan(example) for example in zip(*(each.unbind() for each in inputs[1:]))))))


@operator("SequenceMap")
def _map(first: Value, *others: Value, body: Body, node: Node) -> tuple[list[Value], ...]:
    rows = [
        body(item, *(each[index] if isinstance(each, list) else each for each in others))
        for index, item in enumerate(first)
    ]
    return tuple([row[place] for row in rows] for place in range(len(node.outputs)))


operator("SequenceEmpty")(lambda *, dtype=1: [])
operator("SequenceConstruct")(lambda *items: list(items))


@operator("SequenceAt")
def _at(items: Value, place: Ints) -> Value:
    return items[place[0]]


@operator("SequenceLength")
def _length(items: Value) -> Array:
    return np.array(len(items))


@operator("SequenceInsert")
def _insert(items: Value, item: Tensor, place: Ints | None = None) -> Value:
    index = place[0] if place else len(items)
    if abs(index) > len(items):
        raise IndexError(f"a sequence of {len(items)} has no place {index}")
    return [*items[:index], item, *items[index:]]


@operator("SequenceErase")
def _erase(items: Value, place: Ints | None = None) -> Value:
    rest = list(items)
    del rest[place[0] if place else -1]
    return rest


@operator("SplitToSequence")
def _split(x: Tensor, sizes: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    if sizes is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(sizes.tolist(), axis))


@operator("ConcatFromSequence")
def _join(items: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    return (cp.stack if new_axis else cp.cat)([as_tensor(item) for item in items], axis)


@operator("Optional")
def _optional(x: Value = None, *, type: Any = None) -> Value:
    return x


@operator("OptionalHasElement")
def _has_element(x: Value = None) -> Array:
    return np.array(x is not None)


@operator("OptionalGetElement")
def _element(x: Value) -> Value:
    if x is None:
        raise ValueError("the optional value is empty")
    return x
