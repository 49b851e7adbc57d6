"""Winograd's minimal filtering F(m, r): `m` outputs of a filter of `r` taps from `m + r - 1` products.

With matrices from polynomial interpolation, a tile `d` of the image and a filter `g` give the tile
`A' ((G g G') * (B' d B)) A` of the result. The points come in pairs of opposite sign, which share their sums.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._kernel import language as kl
from .tile import zero_scratch

Matrix = tuple[tuple[float, ...], ...]
# By the tile's side, besides 0 and infinity. 5/8 and 3/2 have half the error of the usual 1 and 2.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (1.0, 2.0, 0.5)}
SIDES = tuple(_POINTS)
CHUNK = 64  # channels; a half-transformed tile of them stays in the first-level cache


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


def _with_roots(roots: Sequence[float], length: int) -> tuple[float, ...]:
    """A monic polynomial's coefficients, the constant first."""
    coefficients = [1.0] + [0.0] * (length - 1)
    for root in roots:
        coefficients = [lower - root * same for lower, same in zip([0.0, *coefficients], coefficients)]
    return tuple(coefficients)


class Filtering(NamedTuple):
    outputs: int
    taps: int

    @property
    def side(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def _points(self) -> list[float]:
        return [0.0, *(sign * point for point in _POINTS[self.side] for sign in (1, -1))]

    def _powers(self, count: int) -> list[tuple[float, ...]]:
        return [*(tuple(point**k for k in range(count)) for point in self._points), (0.0,) * (count - 1) + (1.0,)]

    @property
    def of_image(self) -> Matrix:
        """B'."""
        points = self._points
        return tuple(_with_roots([q for q in points if q != p], self.side) for p in [*points, math.inf])

    @property
    def of_filter(self) -> Matrix:
        """G."""
        scales = [*(math.prod(p - q for q in self._points if q != p) for p in self._points), 1.0]
        return tuple(tuple(power / scale for power in row) for row, scale in zip(self._powers(self.taps), scales))

    @property
    def of_result(self) -> Matrix:
        """A, which transforms the result's gradient."""
        return tuple(self._powers(self.outputs))

    @property
    def to_result(self) -> Matrix:
        return _transposed(self.of_result)

    @property
    def to_filter(self) -> Matrix:
        return _transposed(self.of_filter)


def _combined(coefficients: Sequence[float], values: Sequence[kl.Value]) -> kl.Value:
    (factor, first), *rest = sorted(((c, v) for c, v in zip(coefficients, values) if c), key=lambda term: term[0] != 1)
    return functools.reduce(lambda total, term: _plus(total, *term), rest, first if factor == 1 else first * factor)


def _plus(total: kl.Value, factor: float, value: kl.Value) -> kl.Value:
    return total + value if factor == 1 else total - value if factor == -1 else kl.fma(value, factor, total)


def times(matrix: Matrix, values: Sequence[kl.Value]) -> list[kl.Value]:
    """One of a filtering's matrices times a column of vectors."""
    if len(matrix) < len(values):  # the pairs of points are columns
        pairs = list(zip(values[1:-1:2], values[2:-1:2]))
        shared = [[values[0], *(_plus(a, sign, b) for a, b in pairs), values[-1]] for sign in (1, -1)]
        return [_combined((row[0], *row[1::2]), shared[power % 2]) for power, row in enumerate(matrix)]
    results = [_combined(matrix[0], values)]
    for row, opposite in zip(matrix[1:-1:2], matrix[2:-1:2]):
        same, changing = ([a * (a == sign * b) for a, b in zip(row, opposite)] for sign in (1, -1))
        factor = next(c for c in reversed(changing) if c)
        even, odd = _combined(same, values), _combined([c / factor for c in changing], values)
        results += [_plus(even, factor, odd), _plus(even, -factor, odd)]
    return [*results, _combined(matrix[-1], values)]


class Workspace(NamedTuple):
    """A thread's room for a half-transformed tile, and a pixel of zeros."""

    halfway: kl.Pointer
    zeros: kl.Pointer

    @staticmethod
    def new(dtype: Any, side: int) -> Workspace:
        return Workspace(kl.scratch(dtype, side * side * CHUNK), zero_scratch(dtype, CHUNK))


def transform(
    matrix: Matrix,
    row_of: Callable[[Any, Any], Callable[[Any], list[kl.Value]]],
    channels: Any,
    goal: kl.Pointer,
    pitch: Any,
    room: Workspace,
) -> None:
    """`goal[point * pitch + channel]`, for a tile whose vectors in a row are `row_of(row, chunk's start)(channel)`."""
    side, size, lanes = len(matrix), len(matrix[0]), kl.target().lanes(goal.dtype)
    for first in kl.range(0, channels, CHUNK):
        count = kl.minimum(CHUNK, channels - first)
        for row in kl.range(size):
            values = row_of(row, first)
            for channel in kl.range(0, count, lanes):
                for column, value in enumerate(times(matrix, values(channel))):
                    (room.halfway + (row * CHUNK + channel) + column * size * CHUNK).store(value)
        for column, channel in kl.nest(side, (0, count, lanes)):
            start = room.halfway + (column * size * CHUNK + channel)
            for y, value in enumerate(times(matrix, [(start + y * CHUNK).load(lanes) for y in range(size)])):
                (goal + (column * pitch + first) + y * side * pitch + channel).store(value)


def transform_tile(
    matrix: Matrix,
    image: kl.Buffer,
    corner: Sequence[Any],
    channels: tuple[Any, Any],
    goal: kl.Pointer,
    pitch: Any,
    room: Workspace,
    ragged: bool,
) -> None:
    """For the tile at (sample, y, x) of a channels-last image that has zeros round it.

    Channels are a range, which ends in a part of a vector only if `ragged`.
    """
    (sample, top, left), (_, height, width, _) = corner, image.shape
    lanes, count = kl.target().lanes(image.dtype), channels[1] - channels[0]

    def row_of(row: Any, first: Any) -> Callable[[Any], list[kl.Value]]:
        within, start = (top + row >= 0) & (top + row < height), image.at(sample, top + row, left, channels[0] + first)
        pixels = [
            (start + x * image.strides[2]).if_else(within & (left + x >= 0) & (left + x < width), room.zeros)
            for x in range(len(matrix[0]))
        ]
        return lambda at: [(pixel + at).load(lanes, count=count - first - at if ragged else None) for pixel in pixels]

    transform(matrix, row_of, count, goal, pitch, room)


def transform_back(
    matrix: Matrix,
    source: kl.Pointer,
    pitch: Any,
    count: Any,
    rows: Any,
    room: Workspace,
    take_row: Callable[[Any, Callable[[Any], list[kl.Value]]], None],
) -> None:
    """The first `rows` rows of the tile whose points are `pitch` apart, for `count` channels of at most a chunk.

    `take_row(row, values)` gets each, where `values(channel)` gives a vector for each of the row's pixels.
    """
    side, lanes = len(matrix[0]), kl.target().lanes(source.dtype)
    for column, channel in kl.nest(side, (0, count, lanes)):
        values = [(source + column * pitch + y * side * pitch + channel).load(lanes) for y in range(side)]
        for y, value in enumerate(times(matrix, values)):
            (room.halfway + (column * CHUNK + channel) + y * side * CHUNK).store(value)
    for row in kl.range(rows):
        start = room.halfway + row * side * CHUNK
        take_row(row, lambda at: times(matrix, [(start + at + x * CHUNK).load(lanes) for x in range(side)]))
