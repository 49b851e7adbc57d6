"""Why a record needed a plan of its own: how it differs from the nearest of those that came before it."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from .._compiler.trie import Access, Entry
from .wording import place, shortened, typed


def _op(entry: Entry) -> str:
    return entry.primitive.name if entry.results else "a backward pass"


def _operand(item: Any) -> str:
    if type(item) is Access:
        return typed(item.layout)
    return "None" if item is None else f"a Python {item[1].__name__}"


def _operand_name(entry: Entry, index: int) -> str:
    if not entry.results:
        return "a value saved for the backward pass"
    names = entry.primitive.input_names
    if index >= len(entry.inputs):
        return f"the tensor that {_op(entry)} writes"
    return f"`{names[index]}` of {_op(entry)}" if index < len(names) else f"input {index + 1} of {_op(entry)}"


def _source(entry: Entry, slot: int) -> str:
    for earlier in entry.history():
        if slot in earlier.output_slots:
            return f"the result of {_op(earlier)} ({place(earlier.origin)})"
        for index, item in enumerate((*earlier.inputs, *earlier.targets)):
            if type(item) is Access and item.slot == slot:
                return f"the same memory as {_operand_name(earlier, index)}" + (
                    "" if earlier is entry else f" ({place(earlier.origin)})"
                )
    raise AssertionError("every slot of a record has a first use")


def _is_first_use(entry: Entry, index: int) -> bool:
    operands = (*entry.inputs, *entry.targets)
    assert entry.previous is not None
    slot = operands[index].slot
    return slot >= entry.previous.slot_count and all(item is None or item[0] != slot for item in operands[:index])


def _change(old: Entry, new: Entry) -> str:
    """Between two entries that follow the same one."""
    if old.primitive is not new.primitive:
        return (
            f"the program took another branch: the next op was {_op(old)} ({place(old.origin)}) and is now {_op(new)}"
        )
    if bool(old.targets) != bool(new.targets):
        return f"{_op(new)} " + ("now writes in place" if new.targets else "no longer writes in place")
    if len(old.inputs) != len(new.inputs) and new.results:
        return f"{_op(new)} had {len(old.inputs)} inputs and now has {len(new.inputs)}"
    pairs = list(enumerate(zip((*old.inputs, *old.targets), (*new.inputs, *new.targets))))
    if not new.results and old.params != new.params:
        return "the backward pass goes through other ops, or to other tensors that require gradients"
    for index, (was, now) in pairs:
        if _operand(was) != _operand(now):
            return f"{_operand_name(new, index)} was {_operand(was)} and is now {_operand(now)}"
    for (name, was), (_, now) in zip(old.params, new.params):
        if was != now:
            return f"`{name}` of {_op(new)} was {shortened(repr(was), 100)} and is now {shortened(repr(now), 100)}"
    for index, (was, now) in pairs:
        if type(was) is not Access or was == now:
            continue
        name = _operand_name(new, index)
        if was.slot != now.slot:
            before, after = (
                "a separate tensor" if _is_first_use(entry, index) else _source(entry, item.slot)
                for entry, item in ((old, was), (new, now))
            )
            return f"{name} was {before} and is now {after}"
        if was.layout is not now.layout:
            return f"{name} had strides {was.layout.strides} and now has {now.layout.strides}"
        if was.offset != now.offset:
            return f"{name} has moved by {now.offset - was.offset:,} bytes within a tensor that is also used elsewhere"
        return f"{name} lies in another order in memory, as a convolution's result does until something views it"
    return f"the program took another branch: {_op(new)} ({place(old.origin)}) is now called from another line"


def _other_results(last: Entry, was: bytes, now: bytes) -> str:
    makers = [entry for entry in last.history() for _ in entry.output_slots]
    changed = [(entry, kept) for entry, before, kept in zip(makers, was, now) if before != kept]
    entry, kept = changed[0]
    state = "was dropped and is now kept alive" if kept else "was kept alive and is now dropped"
    more = f" ({len(changed) - 1:,} more changed too)" if len(changed) > 1 else ""
    return f"the result of {_op(entry)} {state}{more}, at {place(entry.origin)}"


def why_again(last: Entry, live: bytes, is_new: bool, comes_first: bool, ends: set[Entry]) -> str | None:
    """None if the record has no forerunner.

    Every record starts from the root, so the call's other records, which have these `ends`, are its neighbours too.
    They are ignored.
    """
    same_call = {entry for end in ends for entry in end.history()}
    if last not in ends and (older_results := list(itertools.takewhile(live.__ne__, last.plans))):
        return _other_results(last, older_results[-1], live)
    if is_new and (longer := [entry for entry in last.following.values() if entry not in same_call]):
        return f"it ends sooner: {_op(longer[-1])} ({place(longer[-1].origin)}) came next before"
    for entry in reversed(last.history()):
        previous = entry.previous
        assert previous is not None
        siblings = list(previous.following.values())
        older = [
            other
            for other in itertools.takewhile(functools.partial(operator.is_not, entry), siblings)
            if other not in same_call
        ]
        if previous.previous is None and not comes_first:  # of the first ops of other records, only its own twins
            older = [other for other in older if other.origin == entry.origin]
        if older:
            nearest = max(
                reversed(older), key=lambda other: (other.origin == entry.origin, other.primitive is entry.primitive)
            )
            return f"{_change(nearest, entry)}, at {place(entry.origin)}"
        if is_new and previous.plans and previous not in ends:
            return f"it ended after {_op(previous)} before, and now goes on with {_op(entry)}, at {place(entry.origin)}"
    return None
