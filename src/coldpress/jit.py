"""TorchScript's marks, which libraries put on their code. There is no TorchScript here: Python always runs.

So `script` and `trace` return what they are given. For speed, use `coldpress.compile`.
"""

from __future__ import annotations

import typing
from typing import Any, Final

from ._base.paths import add_module_path

__all__ = [
    "Final", "annotate", "export", "ignore", "interface", "is_scripting", "is_tracing", "script", "script_if_tracing",
    "trace", "unused",
]  # fmt: skip


def script(obj: Any, *args: Any, **options: Any) -> Any:
    return obj


trace = export = unused = interface = script_if_tracing = _overload = _overload_method = script


def ignore(drop: Any = False, **options: Any) -> Any:
    """Works with or without parentheses."""
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


__path__: list[str] = []
add_module_path(
    __name__,
    "annotations",
    **{name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple", "Union")},
)
