"""Finding every way that some code goes, over the sizes that a model may be given.

The code is run at one point, and its guards tell at which others it would have gone the same way. It is then run at a
point that is left, until none is. The points are a dense sample. A library checks the guards again when it runs, so a
way that the sample missed is an error there, and never a wrong result.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.symbolic import Atom, Point, Symbolic

Array = np.ndarray[Any, Any]
Guards = Mapping[Symbolic, bool]
_GRID, _LINE, _SCATTERED = 10_000, 1100, 6000
_USUAL_BATCH = 8  # stands for "more than one", where the example has only one


def _dividing(function: Callable[..., Array]) -> Callable[[Any, Any], Array]:
    return lambda a, b: np.where(b == 0, 0, function(a, np.where(b == 0, 1, b)))


def _floor(a: Any, b: Any) -> Array:
    return np.floor(a / b)


# In float64, which is exact for any size that fits in memory, and does not wrap round for the others.
_ON_ARRAYS = {
    "//": _dividing(_floor), "%": _dividing(lambda a, b: a - _floor(a, b) * b), "min": np.minimum, "max": np.maximum,
    "<": lambda a, b: 1.0 * (a < b), "==": lambda a, b: 1.0 * (a == b),
}  # fmt: skip


class Range(NamedTuple):
    least: int
    usual: int
    most: int
    step: int = 1  # a size differs from the usual one by a multiple of this


def _scattered(least: Any, usual: Any, most: Any, count: int, chance: np.random.Generator) -> Array:
    """Small values, the usual one, the ends, values round powers of two, and any."""
    spread = np.floor((most + 1.0) ** chance.random(count))
    powers = 2 ** np.floor(np.log2(spread)) + chance.integers(-1, 2, count)
    ways = [least, usual, most, least + chance.integers(0, 6, count), chance.integers(0, 80, count), spread, powers]
    return np.clip(np.choose(chance.integers(0, len(ways), count), np.broadcast_arrays(*ways)), least, most)


def sample(ranges: Sequence[Range]) -> Array:
    """A row for each size, and a column for each point. The first point is the usual one."""
    if not ranges:
        return np.empty((0, 1))
    chance, side = np.random.default_rng(0), max(2, int(_GRID ** (1 / len(ranges))))
    axes = [range(each.least, min(each.least + side, each.most + 1)) for each in ranges]
    _, usual, most, step = np.array(ranges, float).T[:, :, None]
    parts = [usual, most, np.array(list(itertools.islice(itertools.product(*axes), _GRID)), float).T]
    for (number, each), others in itertools.product(enumerate(ranges), (1, 2, 3, 5, 9, None)):
        line = np.arange(each.least, min(each.least + _LINE, each.most + 1))
        parts.append(np.repeat([[np.clip(others or r.usual, r.least, r.most)] for r in ranges], len(line), 1))
        parts[-1][number] = line
    parts.append(np.array([_scattered(*each[:3], _SCATTERED, chance) for each in ranges]))
    points = np.concatenate(parts, 1)
    points = points + (usual - points) % step
    points = np.where(points > most, points - step, points)
    return points[:, np.sort(np.unique(points, axis=1, return_index=True)[1])]


def atom_of(size: Symbolic) -> Atom:
    (atom,) = size.symbols
    return atom


class Domain:
    """Points, as a column of values for each symbol. Those near the `usual` values are tried first."""

    def __init__(self, columns: Mapping[Atom, Array], usual: Mapping[Atom, int], count: int) -> None:
        self.columns, self.usual, self.count = dict(columns), dict(usual), count

    def evaluator(self) -> Point:
        return Point(self.columns, _ON_ARRAYS)

    def point(self, index: int) -> Point:
        return Point({atom: int(column[index]) for atom, column in self.columns.items()})

    def where(self, chosen: Array) -> Domain:
        count = len(np.arange(self.count)[chosen])
        return Domain({atom: column[chosen] for atom, column in self.columns.items()}, self.usual, count)

    def with_count(self, size: Symbolic, capacity: Any, usual: int) -> Domain:
        """With a further size, which the data decide."""
        domain = self if self.count >= _SCATTERED else self.where(np.arange(_SCATTERED) % self.count)
        most, chance = domain.evaluator()(capacity), np.random.default_rng(len(self.columns))
        column = _scattered(0, usual, most, domain.count, chance)
        column[-_LINE:] = np.minimum(np.arange(_LINE), np.broadcast_to(most, column.shape)[-_LINE:])
        return Domain(domain.columns | {atom_of(size): column}, self.usual | {atom_of(size): usual}, domain.count)

    def passing(self, guards: Guards, evaluate: Point | None = None) -> Array:
        evaluate, passes = evaluate or self.evaluator(), np.ones(self.count, bool)
        for condition, outcome in guards.items():
            passes &= evaluate(condition) == outcome
        return passes

    def in_turn(self, left: Array) -> Iterator[int]:
        """Points of the mask `left`, from which the caller clears those that it has dealt with."""

        def distances(least: int) -> Array:
            terms = (abs(np.log((column + 0.5) / (max(self.usual[atom], least) + 0.5))) for atom, column in columns)
            return sum(terms, np.zeros(self.count))

        columns = self.columns.items()
        first, later = distances(0), distances(_USUAL_BATCH)
        for measure in itertools.chain([first], itertools.repeat(later)):
            if not left.any():
                return
            yield (index := int(np.where(left, measure, np.inf).argmin()))
            left[index] = False
