"""`serving.json`, which says which of a model's versions are served, and how they are opened."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._base.files import write_atomically
from .._formats.errors import InputError
from .settings import Recipe

FILE, FORMAT_VERSION = "serving.json", 1
MAX_BATCH = 4096
_MAX_BYTES = 1 << 20
_LABEL = re.compile(r"[\w.-]{1,64}")


@dataclasses.dataclass(frozen=True)
class Policy:
    recipe: Recipe
    keep: int = 1  # of the latest versions
    pin: int | None = None
    labels: Mapping[str, int] = dataclasses.field(default_factory=dict)


def _whole(least: int, most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def _list_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is list and all(map(fits, value))


def _object_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is dict and all(map(fits, value.values()))


_is_version = _whole(0, (1 << 63) - 1)
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "format_version": (_whole(1, FORMAT_VERSION), f"{FORMAT_VERSION}; a later one needs a later Coldpress"),
    "keep": (_whole(1, 1000), "a count from 1 to 1000"),
    "pin": (_is_version, "a version's number"),
    "labels": (
        lambda value: _object_of(_is_version)(value) and all(map(_LABEL.fullmatch, value)),
        'like {"stable": 3}, with names of letters, digits, dots and dashes',
    ),
    "max_batch": (_whole(1, MAX_BATCH), f"a count from 1 to {MAX_BATCH}"),
    "layers": (_list_of(lambda name: type(name) is str), "a list of names"),
    "shapes": (_object_of(_list_of(_whole(1, 1 << 31))), 'like {"data": [1, 3, 224, 224]}'),
    "options": (
        lambda value: type(value) is dict and not value.keys() & {"path", "weights", "outputs", "model"},
        "an object of the format's own options; `model` would run code, so only the command takes it",
    ),
}


def _checked(path: Path, content: Any) -> dict[str, Any]:
    if type(content) is not dict:
        raise InputError(f"{path} must hold a JSON object")
    content = {key: value for key, value in content.items() if value is not None}
    for key in sorted(content, key=lambda key: key != "format_version"):
        if key not in _KEYS:
            raise InputError(f"{path} has the unknown key {key[:60]!r}; the keys are {', '.join(_KEYS)}")
        if not _KEYS[key][0](content[key]):
            raise InputError(f"in {path}, {key} must be {_KEYS[key][1]}")
    return content


def _stored(folder: Path) -> dict[str, Any]:
    path = folder / FILE
    if not path.exists():
        return {}
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} must be a file of at most {_MAX_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    return _checked(path, content)


def read_policy(folder: Path, recipe: Recipe) -> Policy:
    """The file overrules the command's `recipe`."""
    stored = _stored(folder)
    own = {key: stored[key] for key in ("max_batch", "layers", "shapes", "options") if key in stored}
    return Policy(
        dataclasses.replace(recipe, **own), stored.get("keep", 1), stored.get("pin"), stored.get("labels", {})
    )


def write_pin(folder: Path, version: int | None, label: str | None) -> None:
    """Point a label, or else requests that name no version, at `version`. None takes that back."""
    stored: dict[str, Any] = {"format_version": FORMAT_VERSION} | _stored(folder)
    if label is None:
        stored["pin"] = version
    else:
        labels = stored.get("labels", {})
        if version is None and label not in labels:
            raise InputError(f"{folder} has no label {label!r}")
        stored["labels"] = {name: n for name, n in (labels | {label: version}).items() if n is not None} or None
    write_atomically(folder / FILE, f"{json.dumps(_checked(folder / FILE, stored), indent=2)}\n".encode())
