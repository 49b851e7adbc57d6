"""Example inputs for a model that comes without any, and which of their sizes it leaves free.

A file often declares sizes that could be others, and may declare none. So shapes are tried, without computing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._capture.probing import FreeSize
from .._capture.sketching import sketching
from .._core.interop import copy_of_array
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._readers import arrays
from .._readers.graph import Input
from .._readers.module import LoadedModel

Shapes = list[tuple[int, ...]]
_USUAL_SIZES = (32, 224, 28, 24, 48, 64, 227, 299, 112, 96, 128, 256, 12, 16, 300, 416, 512, 1)
_MAX_SCANNED, _MAX_REACH = 520, 64
_MAX_LOOPED_STEPS = 100_000
_MAX_GUESSED_ELEMENTS = 1 << 24


def _example(slot: Input, shape: Sequence[int], chance: Any = None) -> Tensor:
    """Floats are from 0 to 1, and integers 1, which serves as an index, a mask or a length."""
    kind = np.dtype(np.float32 if slot.dtype is None else slot.dtype)
    ones = arrays.filled(slot.name, 1, kind, shape)
    return copy_of_array(chance.random(shape, np.float32).astype(kind) if chance and kind.kind == "f" else ones)


def example_inputs(model: LoadedModel, shapes: Shapes) -> list[Tensor]:
    chance = np.random.default_rng(0)
    return [_example(slot, shape, chance) for slot, shape in zip(model._graph.inputs, shapes)]


class _Trial(NamedTuple):
    error: Exception | None
    steps: int  # that ran before it
    is_endless: bool = False


def _tried(model: LoadedModel, shapes: Shapes) -> _Trial:
    steps, most = 0, model._routine.total + _MAX_LOOPED_STEPS

    def count(*_: Any) -> None:
        nonlocal steps
        steps += 1
        if steps > most:
            raise InputError(f"its loops take over {_MAX_LOOPED_STEPS:,} steps on example inputs")

    try:
        with sketching():
            model._run(tuple(_example(slot, shape) for slot, shape in zip(model._graph.inputs, shapes)), count)
    except (InputError, TypeError) as error:
        return _Trial(error, steps, steps > most)
    return _Trial(None, steps)


def _filled(shape: Sequence[Any], first: int, middle: int, last: int) -> tuple[int, ...]:
    """With these sizes for the axes that are not declared."""
    guesses = [first, *[middle] * (len(shape) - 2), last]
    return tuple(size if isinstance(size, int) and size > 0 else guess for size, guess in zip(shape, guesses))


def _forms(shape: Any, channels: Sequence[int]) -> list[Any]:
    """A shape, with the likely channels of an image filled in, and a rank if it has none."""
    if shape is None:
        return [*_forms([None] * 4, channels)[:-1], [None, None], [None, 8, None]]
    if len(shape) < 4 or isinstance(shape[1], int) or isinstance(shape[-1], int):
        return [shape]
    return [*([shape[0], n, *shape[2:]] for n in channels), *([*shape[:-1], n] for n in channels), shape]


def _guesses(model: LoadedModel, forms: Sequence[Any]) -> Iterator[tuple[Any, Shapes]]:
    """A size that is not declared is a batch of 1, a usual one, or that of an early weight."""
    early = [size for weight in itertools.islice(model.parameters(), 6) for size in weight.shape]
    sizes = dict.fromkeys((*_USUAL_SIZES, *early, *(size // gates for size in early for gates in (3, 4) if size > 4)))
    for size, form in itertools.product(sizes, forms):
        yield form, [_filled(shape, 1, size, size) for shape in form]
        yield form, [_filled(shape, 1, size if len(shape) > 3 else 1, size) for shape in form]
    for first, middle, last in itertools.product((1, 8), (8, 3), sizes):
        yield forms[-1], [_filled(shape, first, middle, last) for shape in forms[-1]]


def declared_shapes(model: LoadedModel, given: Mapping[Any, Sequence[int]]) -> list[Any]:
    """`given` has some by their input's name or number."""
    slots = model._graph.inputs
    if unknown := [key for key in given if key not in (*model.input_names, *range(len(slots)))]:
        raise InputError(f"a shape is given for {unknown[0]!r}, but the inputs are {', '.join(model.input_names)}")
    return [given.get(slot.name, given.get(number, slot.shape)) for number, slot in enumerate(slots)]


def input_shapes(model: LoadedModel, given: Mapping[Any, Sequence[int]]) -> Shapes:
    """Shapes that the model takes. If no usual size does, every size is tried in the form that came furthest."""
    first = next((weight.shape for weight in model.parameters() if weight.ndim > 2), (1, 1))
    channels = list(dict.fromkeys((3, 1, first[1]) if 3 in first[1::2] else (1, 3, first[1])))
    each = [_forms(shape, channels) for shape in declared_shapes(model, given)]
    forms = [[own[min(n, len(own) - 1)] for own in each] for n in range(max(map(len, each), default=1))]
    trials: dict[Any, tuple[_Trial, Any]] = {}

    def furthest() -> Any:
        return max(trials, key=lambda shapes: trials[shapes][0].steps)

    def all_guesses() -> Iterator[tuple[Any, Shapes]]:
        yield from _guesses(model, forms)
        form = trials[furthest()][1]
        yield from ((form, [_filled(shape, 1, size, size) for shape in form]) for size in range(2, _MAX_SCANNED))

    for form, shapes in all_guesses():
        if tuple(shapes) not in trials and (not trials or max(map(math.prod, shapes)) <= _MAX_GUESSED_ELEMENTS):
            trials[tuple(shapes)] = (trial := _tried(model, shapes)), form
            if trial.error is None:
                return shapes
            if trial.is_endless:
                break
    example = f"with {' and '.join(map(str, furthest()))}, {trials[furthest()][0].error}"
    raise InputError(f"no shapes were found that the model takes ({example}); give them with --shape")


def free_sizes(model: LoadedModel, shapes: Shapes, declared: Sequence[Any]) -> list[FreeSize]:
    """Those that can grow, alone or together with others that are equal. The likely batch comes first.

    A size that had to be guessed may be one of a few that the model takes, and is then free among those.
    """

    def takes(places: Sequence[tuple[int, int]], size: int) -> bool:
        return size > 1 and _tried(model, with_size(shapes, places, size)).error is None

    def reach(place: tuple[int, int], size: int, step: int) -> int:
        further = range(size + step, size + step * _MAX_REACH, step)
        return [size, *itertools.takewhile(lambda other: takes([place], other), further)][-1]

    said = {(n, axis): size for n, shape in enumerate(declared) for axis, size in enumerate(shape or ())}
    left = sorted(((n, axis) for n, shape in enumerate(shapes) for axis in range(len(shape))), key=lambda p: p[::-1])
    found: dict[str, FreeSize] = {}
    while left:
        number, axis = place = left[0]
        size, own = shapes[number][axis], said.get(place)
        equal = [each for each in left if shapes[each[0]][each[1]] == size]
        named = [each for each in equal if isinstance(own, str) and said.get(each) == own]
        groups = dict.fromkeys(map(tuple, (named, [each for each in equal if each[1] == axis], [place], equal)))
        places = next((group for group in groups if group and takes(group, 2 * size) and takes(group, 3 * size)), ())
        name = str(own) if named else "batch" if place == (0, 0) else ""
        name = name if name and name not in found else f"{model.input_names[number]}_{axis}"
        if places:
            found[name] = FreeSize(name, places)
        elif not isinstance(own, int) and (ends := (reach(place, size, -1), reach(place, size, 1))) != (size, size):
            found[name] = FreeSize(name, [place], *ends)
        left = [each for each in left[1:] if each not in places]
    return list(found.values())


def with_size(shapes: Shapes, places: Sequence[tuple[int, int]], size: int) -> Shapes:
    """`places` are pairs of an input's number and an axis."""
    return [
        tuple(size if (number, axis) in places else old for axis, old in enumerate(shape))
        for number, shape in enumerate(shapes)
    ]
