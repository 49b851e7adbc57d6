"""A cache that cannot grow without limit and whose hits cost one plain dictionary lookup."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int) -> V:
    """Store `value`, first dropping the older half of a full cache."""
    if len(cache) >= limit:
        for old in list(cache)[: (limit + 1) // 2]:
            cache.pop(old, None)
    cache[key] = value
    return value
