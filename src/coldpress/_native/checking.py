"""Trying a model at sizes at which it was not captured: between those, and at the ends of their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base import trees
from .._base.sizes import with_item
from .._capture.probing import FreeSize, resized
from .._capture.program import Program, SizeError
from .._compiler.trie import Access
from .._core import eager
from .._core.state import no_grad
from .._core.tensor import Tensor, make_tensor
from .constants import Constants
from .exploring import Range
from .replaying import Replay

_MOST_GROWTH, _MOST_ELEMENTS = 64, 1 << 20  # of the inputs, beyond which a maximum costs too much to try


def _run(replay: Replay, inputs: Sequence[Tensor]) -> list[Tensor]:
    held = replay.constants.tensors | {access.slot: x.contiguous() for access, x in zip(replay.inputs, inputs)}
    entries = [entry for stretch in replay.items for entry in stretch]
    last_uses = {
        x.slot: n for n, entry in enumerate(entries) for x in (*entry.inputs, *entry.targets) if type(x) is Access
    }
    last_uses |= {access.slot: len(entries) for access in replay.outputs}

    def value(item: Any) -> Any:
        if type(item) is not Access:
            return item and replay.numbers[item[0]]
        return make_tensor(held[item.slot]._storage, item.layout, held[item.slot]._offset + item.offset)

    for number, entry in enumerate(entries):
        results = eager.execute(
            entry.primitive, [*map(value, entry.inputs)], entry.params, [*map(value, entry.targets)]
        )
        held.update(zip(entry.output_slots, results))
        for item in entry.inputs:
            if type(item) is Access and last_uses[item.slot] == number:
                held.pop(item.slot, None)
    return [*map(value, replay.outputs)]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if ours.numel() != theirs.numel():
        return False
    ours, theirs = ours.flatten().double(), theirs.flatten().double()
    scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    return bool(ours.allclose(theirs, rtol=0.02, atol=0.01 * scale + 1e-6, equal_nan=True))


@no_grad()
def with_steps(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    program: Program,
    free: Sequence[FreeSize],
    ranges: Sequence[Range],
) -> list[Range]:
    """A model that halves and then doubles a size takes only multiples, and its capture says nothing of the rest."""

    def takes(number: int, size: int) -> bool:
        try:
            function(*resized(inputs, free, with_item([each.usual for each in ranges], number, size)))
        except Exception:
            return False
        return True

    found = []
    for number, (size, each) in enumerate(zip(free, ranges)):
        seen = size.among(program.inputs)
        common = math.gcd(*(value - each.usual for value in seen.values))
        steps = (step for step in range(1, common) if common % step == 0 and takes(number, each.usual + step))
        found.append(each._replace(step=next(steps, common)))
    return found


@no_grad()
def check_ends(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    program: Program,
    free: Sequence[FreeSize],
    ranges: Sequence[Range],
) -> None:
    """A model with branches, loops or counts is not tried."""
    if any(call.name in ("mark", "nonzero", "non_max_suppression") for call in program.calls):
        return
    usual, elements = [each.usual for each in ranges], sum(x.numel() for x in inputs)
    ends = [
        (with_item(usual, number, end), free[number].name, end)
        for number, each in enumerate(ranges)
        for end in (each.least, each.most)
        if (end - each.usual) % each.step == 0
        and end <= _MOST_GROWTH * each.usual
        and (end < 2 or elements * end <= _MOST_ELEMENTS * each.usual)
    ]
    for sizes, name, end in ends:
        tried = resized(inputs, free, sizes)
        try:
            expected = [x for x in trees.leaves(function(*(x.clone() for x in tried))) if isinstance(x, Tensor)]
            replay = Replay(program, free, sizes, Constants())
            replay.run()
            found = _run(replay, tried)
        except (RuntimeError, IndexError, ValueError):
            continue  # the model does not take these sizes, or the library will say so
        if len(found) != len(expected) or not all(map(_agree, found, expected)):
            bound = f"min={end + 1}" if end < 2 else "a smaller max"
            raise SizeError(f"the model takes other steps when {name} is {end}; fix that size, or give its Dim {bound}")
