"""Running many rows a few at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from .signatures import Array

Function = Callable[[Sequence[Array]], list[Array]]


def in_pieces(function: Function, arrays: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
    """The rows are independent, and `sizes` add up to their number."""
    if len(sizes) == 1:
        return function(arrays)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    results = [function([array[start:stop] for array in arrays]) for start, stop in bounds]
    return [np.concatenate(parts) for parts in zip(*results)]


def full_pieces(rows: int, most: int) -> list[int]:
    return [most] * (rows // most) + [rows % most] * (rows % most > 0)


def powers_of_two(rows: int, most: int) -> list[int]:
    """`most` is one of them."""
    return [most] * (rows // most) + [1 << bit for bit in range(most.bit_length()) if rows % most >> bit & 1]
