"""How each captured call is said in ONNX.

A translation takes the builder, the call's results, and then its arguments: by name for a whole function, which may
leave out those that it does not need, and in order for a primitive or a view. It returns a name for each result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..._capture.tracing import Arguments, Whole

Translation = TypeVar("Translation", bound=Callable[..., Any])
TRANSLATIONS: dict[str, Callable[..., Any]] = {}
WHOLES: list[Whole] = []


def translates(
    *ops: Any, adapt: Callable[[Arguments], Arguments | None] | None = None
) -> Callable[[Translation], Translation]:
    """Each of `ops` is a function, or a name such as "primitive.add" or "view.permute"."""

    def register(translation: Translation) -> Translation:
        for op in ops:
            name = op if isinstance(op, str) else f"{op.__module__}.{op.__name__}"
            TRANSLATIONS[name] = translation
            if not isinstance(op, str):
                WHOLES.append(Whole(name, op, adapt))
        return translation

    return register
