"""Names for a graph's values, where a file's own may repeat."""

from __future__ import annotations

import collections
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = collections.Counter(("", *taken))

    def reserve(self, names: Iterable[str]) -> None:
        self._counts.update(names)

    def fresh(self, name: str) -> str:
        """`name` itself the first time, and then with a number."""
        while self._counts[name]:
            self._counts[name] += 1
            name = f"{name}_{self._counts[name] - 1}"
        self._counts[name] = 1
        return name
