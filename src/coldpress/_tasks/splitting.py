"""Holding out data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._formats.errors import InputError
from .task import Array

_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_MOST_TEST, _MOST_VALIDATION = 10_000, 5_000  # more would tell little more, and cost training data and time


def _numbered(keys: Sequence[Hashable] | Array) -> Array:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _held_out(strata: Array, count: int, chance: np.random.Generator) -> Array:
    """A mask of about `count`, with each stratum in proportion, and never the last of one."""
    shuffled = chance.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    sizes = np.bincount(strata)
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[strata[order]]
    size = sizes[strata[order]]
    position = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    taken = np.argsort(position, kind="stable")[:count]
    mask = np.zeros(len(strata), bool)
    mask[order[taken[np.isfinite(position[taken])]]] = True
    return mask


def split(
    count: int,
    seed: int,
    labels: Sequence[Hashable] | Array | None = None,
    keys: Sequence[Hashable] | None = None,
    *,
    with_test: bool = True,
    with_validation: bool = True,
) -> tuple[Array, Array, Array]:
    """Sorted indices for training, validation and test. A part that the data brings along itself is left empty.

    Each part gets its share of each of the `labels`. Examples with equal `keys` are repeats, and stay in one part,
    since a repeat of a training example would flatter the test.
    """
    groups = np.arange(count) if keys is None else _numbered(keys)
    firsts = np.unique(groups, return_index=True)[1]
    strata = np.zeros(len(firsts), np.int64) if labels is None else _numbered(labels)[firsts]
    part, chance = np.zeros(len(firsts), np.int64), np.random.default_rng([seed, 1])
    for number, wanted, share, most in (
        (2, with_test, _TEST_SHARE, _MOST_TEST),
        (1, with_validation, _VALIDATION_SHARE, _MOST_VALIDATION),
    ):
        if wanted:
            left = np.flatnonzero(part == 0)
            held = _held_out(strata[left], min(max(round(share * len(firsts)), 1), most), chance)
            if not held.any():
                raise InputError(
                    f"there are too few examples ({len(firsts):,} different) to hold some out; "
                    f"give at least three{' of each class' if labels is not None else ''}"
                )
            part[left[held]] = number
    train, validation, test = (np.flatnonzero(part[groups] == number) for number in range(3))
    return train, validation, test


def split_around(
    parts: Sequence[str | None] | Array,
    seed: int,
    labels: Sequence[Hashable] | Array | None = None,
    keys: Sequence[Hashable] | None = None,
) -> list[Array]:
    """As `split`, for data that may name an example's part. Its "validation" and "test" are used as they are."""
    given = [np.flatnonzero([part == name for part in parts]) for name in ("validation", "test")]
    pool = np.flatnonzero([part not in ("validation", "test") for part in parts])
    if not len(pool):
        raise InputError("the data has a part for validation or tests, but none for training")
    labels, keys = (None if values is None else [values[n] for n in pool.tolist()] for values in (labels, keys))
    train, *held = split(len(pool), seed, labels, keys, with_validation=not len(given[0]), with_test=not len(given[1]))
    return [pool[train], *(own if len(own) else pool[drawn] for own, drawn in zip(given, held))]
