"""How each captured call is said in ONNX.

A translation takes the builder, the call's results, and then its arguments: by name for a whole function, which may
leave out those that it does not need, and in order for a primitive or a view. It returns a name for each result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..._capture.tracing import Arguments, Whole

Translation = TypeVar("Translation", bound=Callable[..., Any])
OpsetNeeded = Callable[[Arguments], int]
TRANSLATIONS: dict[str, Callable[..., Any]] = {}
_WHOLES: list[tuple[Whole, OpsetNeeded | None]] = []


def translates(
    *ops: Any, adapt: Callable[[Arguments], Arguments | None] | None = None, since: OpsetNeeded | None = None
) -> Callable[[Translation], Translation]:
    """Each of `ops` is a function, or a name such as "primitive.add" or "view.permute".

    A call is looked into, and not translated whole, in an opset before the one that `since` gives for its arguments.
    """

    def register(translation: Translation) -> Translation:
        for op in ops:
            name = op if isinstance(op, str) else f"{op.__module__}.{op.__name__}"
            TRANSLATIONS[name] = translation
            if not isinstance(op, str):
                _WHOLES.append((Whole(name, op, adapt), since))
        return translation

    return register


def wholes_in(opset: int) -> list[Whole]:
    def limited(whole: Whole, since: OpsetNeeded) -> Whole:
        adapt = whole.adapt or (lambda arguments: arguments)
        return whole._replace(adapt=lambda arguments: adapt(arguments) if since(arguments) <= opset else None)

    return [whole if since is None else limited(whole, since) for whole, since in _WHOLES]
