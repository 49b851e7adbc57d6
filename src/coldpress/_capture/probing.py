"""Running a model at several sizes, and merging the runs into one program whose numbers may vary."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._base.sizes import with_item
from .._core.interop import peek
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.creation import arange
from .program import Call, CaptureError, Program, SizeError, Value, varying
from .tracing import Vocabulary, trace

_RUNS, _BATCH_RUNS, _LEAST_RUNS, _ATTEMPTS = 8, 4, 4, 32
# Rows added in each run to a result whose length depends on data. One is large, to show up a cap on their number.
_EXTRA_ROWS = (0, 3, 1201, 14, 1, 37, 302, 6)
_MAX_VARYING_ELEMENTS = 64
_MAX_FAR_ELEMENTS = 1 << 16


class FreeSize(NamedTuple):
    """A size that the written model leaves open. `places` are pairs of an input's number and an axis."""

    name: str
    places: Sequence[tuple[int, int]]
    least: int = 1
    most: int = 1 << 62

    def among(self, inputs: Sequence[Tensor | Value]) -> Any:
        """What it is in these inputs. In a merged program's, that is a `Varying`."""
        number, axis = self.places[0]
        return inputs[number].shape[axis]


def _choices(example: int, size: FreeSize, is_batch: bool, chance: random.Random) -> Iterator[int]:
    """Sizes round the example, odd and even, and one very small; then multiples, for a model that takes no others."""
    small = chance.sample(range(2, 6), 4)
    near = chance.sample(range(example + 1, example + max(12, min(example // 2, 64))), 9)
    lower = [chance.randint(max(example // 2, 2), max(example, 2)) for _ in range(8)]
    unit = max(min(example & -example, 32), 2)
    multiples = [example + unit * step for step in chance.sample(range(1, 7), 6)] + [example * n for n in (2, 3, 4)]
    spread = [near[0], small[0], near[1], lower[0], *near[2:6], *lower[1:]]
    listed = (
        [*small, *small[::-1], example, *near, *multiples] if is_batch else [example, *spread, *multiples, *near[6:]]
    )
    if not (room := _room(size)):
        raise SizeError(f"the size {size.name!r} has no room to vary between {size.least} and {size.most}")
    allowed = [each for each in listed if each in room]
    if len(set(allowed)) < _RUNS and not is_batch:
        allowed = [example, room[0], room[:64][-1], *(chance.choice(room[:64]) for _ in range(_ATTEMPTS))]
    yield from itertools.cycle([each for each in allowed if each in room] or room[:_RUNS])


def _room(size: FreeSize) -> range:
    """A size of 1 broadcasts and squeezes, so it cannot stand for others."""
    return range(max(size.least, 2), size.most + 1)


def resized(inputs: Sequence[Tensor], free: Sequence[FreeSize], sizes: Sequence[int]) -> list[Tensor]:
    """The examples' own elements, repeated or cut, so that indices and masks stay valid."""
    results = [tensor.detach().clone() for tensor in inputs]
    for each, size in zip(free, sizes):
        for number, axis in each.places:
            results[number] = results[number].index_select(axis, arange(size) % inputs[number].shape[axis])
    return results


def capture(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    free: Sequence[FreeSize],
    vocabulary: Vocabulary,
    weights: Mapping[int, str],
) -> Program:
    """What `function(*inputs)` computes, for any `free` sizes."""
    examples = [each.among(inputs) for each in free]
    for each, example in zip(free, examples):
        if not example or any(inputs[number].shape[axis] != example for number, axis in each.places):
            raise CaptureError(f"the sizes named {each.name!r} must be equal and not 0 in the example inputs")
    if free:
        with no_grad():  # so that whatever a model keeps from its first call is the same in every run
            function(*resized(inputs, (), ()))
    first, has_data_sizes = trace(function, resized(inputs, (), ()), vocabulary, weights)
    if not free and not has_data_sizes:
        return first
    chance, are_batches = random.Random(0), [each.places[0][1] == 0 for each in free]
    supplies = [_choices(*each, chance) for each in zip(examples, free, are_batches)]
    wanted = _BATCH_RUNS if are_batches == [True] and not has_data_sizes else _RUNS
    runs = [first] if min(examples, default=2) > 1 else []
    tried, failure = {tuple(examples)}, None

    def attempt(sizes: tuple[int, ...]) -> None:
        nonlocal failure
        if sizes in tried and free:
            return
        tried.add(sizes)
        extra_rows = _EXTRA_ROWS[len(runs) % len(_EXTRA_ROWS)]
        try:
            runs.append(trace(function, resized(inputs, free, sizes), vocabulary, weights, extra_rows)[0])
        except CaptureError:
            raise
        except Exception as error:  # the model does not take these sizes
            failure = f"at {dict(zip((each.name for each in free), sizes))} it fails: {error}"

    for _ in range(_ATTEMPTS):
        if len(runs) < wanted:
            attempt(tuple(map(next, supplies)))
    # Where it is cheap, each size also goes far beyond its example, which shows up a cap on it or a coarse division.
    usual, elements = [max(example, 2) for example in examples], sum(tensor.numel() for tensor in inputs)
    for number, (each, size) in enumerate(zip(free, usual)):
        if (far := 4 * size + 29) <= each.most and elements * far // examples[number] <= _MAX_FAR_ELEMENTS:
            attempt(with_item(usual, number, far))
    taken = [{each.among(run.inputs) for run in runs} for each in free]
    stuck = [each.name for each, sizes in zip(free, taken) if len(sizes) < min(len(_room(each)), 3)]
    if len(runs) < min(_LEAST_RUNS, math.prod(len(_room(each)) for each in free) if free else _LEAST_RUNS) or stuck:
        raise SizeError(f"the model does not take enough values of {', '.join(stuck) or 'its free sizes'}: {failure}")
    return _merged(runs)


class _Mismatch(Exception):
    pass


def _merged_tree(trees: Sequence[Any]) -> Any:
    first = trees[0]
    if all(type(each) in (int, float) for each in trees):
        return varying(trees)
    if any(type(each) is not type(first) for each in trees):
        raise _Mismatch
    if isinstance(first, slice):
        return slice(*_merged_tree([(each.start, each.stop, each.step) for each in trees]))
    if isinstance(first, (dict, tuple, list)):
        if any(len(each) != len(first) or (isinstance(first, dict) and each.keys() != first.keys()) for each in trees):
            raise _Mismatch
        if isinstance(first, dict):
            return {key: _merged_tree([each[key] for each in trees]) for key in first}
        items = [_merged_tree(column) for column in zip(*trees)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    if any(each.index != first.index if isinstance(first, Value) else each != first for each in trees):
        raise _Mismatch
    return first


def _where(call: Call) -> str:
    parts = call.name.rpartition(".")[2], call.scope and f"in {call.scope!r}", call.origin and f"({call.origin})"
    return " ".join(filter(None, parts))


def _merge_constant(values: Sequence[Value], user: str) -> None:
    arrays = [peek(value.tensor) for value in values if value.tensor is not None]
    if any(each.shape != arrays[0].shape or each.tobytes() != arrays[0].tobytes() for each in arrays):
        if any(each.shape != arrays[0].shape for each in arrays) or arrays[0].size > _MAX_VARYING_ELEMENTS:
            raise SizeError(f"a tensor that follows a free size is made outside our ops, before {user}; use `arange`")
        values[0].elements = [varying(column) for column in zip(*(each.reshape(-1).tolist() for each in arrays))]


def _merged(runs: Sequence[Program]) -> Program:
    """The first run, with what differs in the others as `Varying`."""
    program, place, done = runs[0], "its end", 0
    try:
        for calls in zip(*(run.calls for run in runs)):
            place = _where(calls[0])
            _merged_tree([(call.name, call.start, call.written) for call in calls])
            calls[0].arguments = _merged_tree([call.arguments for call in calls])
            calls[0].results = _merged_tree([call.results for call in calls])
            for values in zip(*(run.values[done : calls[0].start] for run in runs)):
                if values[0].kind == "constant":
                    _merge_constant(values, place)
            done = calls[0].start
        program.outputs = _merged_tree([(len(run.calls), run.outputs) for run in runs])[1]
        if len({(len(run.calls), len(run.values)) for run in runs}) > 1:
            raise _Mismatch
        for values in zip(*(run.values for run in runs)):
            values[0].shape = _merged_tree([value.shape for value in values])
            if values[0].kind == "constant" and values[0].index >= done:
                _merge_constant(values, "its end")
    except _Mismatch:
        raise SizeError(
            f"the model takes other steps at other sizes, as a loop or an `if` on one does: see {place}"
        ) from None
    return program
