"""Example inputs for a model that comes without any, and which of their sizes it leaves free.

A file often declares sizes that could be others, and may declare none. So shapes are tried, without computing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
_MAX_GUESSES = 800
_MAX_GUESSED_BYTES = 1 << 26


def _example(slot: Input, shape: Sequence[int], chance: Any = None) -> Tensor:
    """Floats are from 0 to 1, and integers 1, which serves as an index, a mask or a length."""
    kind = np.dtype(np.float32 if slot.dtype is None else slot.dtype)
    ones = arrays.filled(slot.name, 1, kind, shape)
    return copy_of_array(chance.random(shape, np.float32).astype(kind) if chance and kind.kind == "f" else ones)


def example_inputs(model: LoadedModel, shapes: Shapes) -> list[Tensor]:
    chance = np.random.default_rng(0)
    return [_example(slot, shape, chance) for slot, shape in zip(model._graph.inputs, shapes)]


def _failure(model: LoadedModel, shapes: Shapes) -> Exception | None:
    try:
        with sketching():
            model(*(_example(slot, shape) for slot, shape in zip(model._graph.inputs, shapes)))
    except (InputError, TypeError) as error:
        return error
    return None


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


def _guesses(model: LoadedModel, declared: Sequence[Any]) -> Iterator[Shapes]:
    """A size that is not declared is a batch of 1, a usual one, or that of an early weight."""
    early = [size for weight in itertools.islice(model.parameters(), 6) for size in weight.shape]
    sizes = dict.fromkeys((*_USUAL_SIZES, *early, *(size // gates for size in early for gates in (3, 4) if size > 4)))
    forms = [
        _forms(shape, list(dict.fromkeys((*(n for n in early[:4] if n == 3), 1, 3, *early[1:2])))) for shape in declared
    ]
    choices = [[each[min(n, len(each) - 1)] for each in forms] for n in range(max(map(len, forms), default=1))]
    for size, shapes in itertools.product(sizes, choices):
        yield [_filled(shape, 1, size, size) for shape in shapes]
        yield [_filled(shape, 1, size if len(shape) > 3 else 1, size) for shape in shapes]
    for first, middle, last in itertools.product((1, 8), (8, 3), sizes):
        yield [_filled(shape, first, middle, last) for shape in choices[-1]]


def input_shapes(model: LoadedModel, given: Mapping[Any, Sequence[int]]) -> Shapes:
    """Shapes that the model takes. `given` has some by their input's name or number."""
    slots = model._graph.inputs
    if unknown := [key for key in given if key not in (*model.input_names, *range(len(slots)))]:
        raise InputError(f"a shape is given for {unknown[0]!r}, but the inputs are {', '.join(model.input_names)}")
    declared = [given.get(slot.name, given.get(number, slot.shape)) for number, slot in enumerate(slots)]
    first = None
    tried: set[Any] = set()
    for shapes in itertools.islice(_guesses(model, declared), _MAX_GUESSES):
        if tuple(shapes) not in tried and (
            not tried or all(4 * np.prod(each, dtype=float) <= _MAX_GUESSED_BYTES for each in shapes)
        ):
            tried.add(tuple(shapes))
            if (failure := _failure(model, shapes)) is None:
                return shapes
            first = first or f"with {' and '.join(map(str, shapes))}, {failure}"
    raise InputError(f"no shapes were found that the model takes ({first}); give them with --shape")


def free_sizes(model: LoadedModel, shapes: Shapes) -> list[FreeSize]:
    """Those that can grow, alone or together with others that are equal. The likely batch comes first."""

    def can_grow(places: Sequence[tuple[int, int]]) -> bool:
        def grown(factor: int) -> Shapes:
            return [
                tuple(size * factor if (number, axis) in places else size for axis, size in enumerate(shape))
                for number, shape in enumerate(shapes)
            ]

        return all(_failure(model, grown(factor)) is None for factor in (2, 3))

    declared = {
        (number, axis): each
        for number, slot in enumerate(model._graph.inputs)
        if len(slot.shape or ()) == len(shapes[number])
        for axis, each in enumerate(slot.shape or ())
    }
    left = sorted(
        ((number, axis) for number, shape in enumerate(shapes) for axis in range(len(shape))),
        key=lambda place: place[::-1],
    )
    found: dict[str, FreeSize] = {}
    while left:
        number, axis = place = left[0]
        equal = [each for each in left if shapes[each[0]][each[1]] == shapes[number][axis]]
        named = [
            each for each in equal if isinstance(declared.get(place), str) and declared.get(each) == declared[place]
        ]
        groups = dict.fromkeys(map(tuple, (named, [each for each in equal if each[1] == axis], [place], equal)))
        places = next((group for group in groups if group and can_grow(group)), ())
        name = str(declared[place]) if named else "batch" if place == (0, 0) else ""
        name = name if name and name not in found else f"{model.input_names[number]}_{axis}"
        if places:
            found[name] = FreeSize(name, places)
        left = [each for each in left[1:] if each not in places]
    return list(found.values())
