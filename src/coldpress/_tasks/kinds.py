"""The kinds of task, and telling which one some data is for."""

from __future__ import annotations

import importlib
from typing import Any

from .._formats.errors import InputError
from .pictures.finding import find_pictures
from .task import Request, Task

# Each task's name, and its class, which is loaded only when it is needed.
_KINDS = {
    "pictures": "pictures.task:PictureTask",
    "table": "tabular.task:TableTask",
    "text": "language.text:TextTask",
    "tags": "language.tags:TagTask",
    "pairs": "language.pairs:PairTask",
    "plain": "language.plain:PlainTask",
    "style": "styles.task:StyleTask",
}  # fmt: skip
_WAYS = ("table-classes", "table-numbers")


def task_class(name: str) -> type[Task]:
    if name not in _KINDS:
        raise InputError(f"there is no task named {name!r}; the choices are: {', '.join(_KINDS)}")
    module, _, attribute = _KINDS[name].partition(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)


def recognise(request: Request) -> tuple[type[Task], Any]:
    """The task, and what was read in telling it."""
    if request.task not in (None, *_KINDS, *_WAYS):
        raise InputError(f"there is no task named {request.task!r}; the choices are: {', '.join([*_KINDS, *_WAYS])}")
    if request.task == "style":
        return task_class("style"), None
    if request.task in (None, "pictures") and (pictures := find_pictures(request)) is not None:
        return task_class("pictures"), pictures
    from .sources import find

    name, found = find(request)
    return task_class(name), found
