"""Random Python numbers from the default generator. They need no op, so they are quick and never split a plan."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..._core.random import default_generator, scramble


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * (scramble(default_generator._reserve(1)) >> 11) * 2.0**-53


def below(count: int) -> int:
    return scramble(default_generator._reserve(1)) % count


def shuffled(items: Iterable[Any]) -> list[Any]:
    return sorted(items, key=lambda _: uniform())


def sides(area: float, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """A rectangle with a share of `area` in the range `scale`, whose first side over its second is in `ratio`."""
    area, aspect = area * uniform(*scale), math.exp(uniform(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


def symmetric(name: str, value: Any, lengths: tuple[int, ...] = (2,)) -> list[float]:
    """A range. One number `x` stands for (-x, x)."""
    values = [float(each) for each in (value if isinstance(value, Sequence) else (-value, value))]
    if len(values) not in lengths or (not isinstance(value, Sequence) and value < 0):
        raise ValueError(f"{name} must be a number that is not negative, or (least, most), not {value!r}")
    return values
