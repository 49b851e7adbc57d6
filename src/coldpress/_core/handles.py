"""What registering a hook returns."""

from __future__ import annotations

import itertools
from typing import Any

_hook_numbers = itertools.count()


class RemovableHandle:
    """`remove()` takes the hook off, as does leaving a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self._hooks, self.id = hooks, next(_hook_numbers)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
