"""The formats, which are the sub-packages here, and which of them a file belongs to."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .._formats.errors import InputError
from .files import Format, Kind, Source, beside
from .graph import Graph
from .table import Operators

_MAX_FOLDER = 200  # files that are looked into, when a folder is given
_LOOKALIKES = {
    b"\x80": "a pickle, which holds no description of a network; `coldpress.load` reads PyTorch's checkpoints",
    b"PK": "a zip archive that is truncated or holds no model; `coldpress.load` reads PyTorch's checkpoints",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"<!doctype html": "a web page; the download went wrong",
    b"<html": "a web page; the download went wrong",
}


def _part(name: str, part: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}{part}")


@functools.cache
def formats() -> dict[str, Format]:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]
    return {name: _part(name, "").FORMAT for name in names}


def reader(name: str) -> Callable[..., Graph]:
    return _part(name, ".reader").read


def operators(name: str) -> Operators:
    return _part(name, ".operators").OPERATORS


def _kind(source: Source, name: str) -> Kind | None:
    try:
        return formats()[name].recognise(source)
    except (ValueError, LookupError, TypeError, OSError, ArithmeticError, RecursionError):
        return None


def identify(source: Source) -> tuple[str, Kind] | None:
    """A format that lists the file's suffix is asked first."""
    names = sorted(formats(), key=lambda name: not source.path.name.lower().endswith(tuple(formats()[name].suffixes)))
    return next(((name, kind) for name in names if (kind := _kind(source, name))), None)


def _unknown(source: Source) -> InputError:
    if not source.head:
        return InputError(f"{source} holds no model" if source.is_folder else f"{source} is empty")
    start = source.head[:256].lstrip()
    for mark, what in _LOOKALIKES.items():
        if start.startswith(mark) or start.lower().startswith(mark):
            return InputError(f"{source} is {what}")
    titles = ", ".join(sorted({each.title for each in formats().values()}))
    return InputError(f"{source} is truncated, damaged, or not in a format that can be opened ({titles})")


def _only(paths: Iterable[Path], what: str) -> Source | None:
    found = list(paths)
    if len(found) > 1:
        raise InputError(f"there are several files that could be {what}: {', '.join(map(str, found[:8]))}; name one")
    return Source(found[0]) if found else None


def _companion(source: Source, name: str, kind: Kind, patterns: Iterable[str]) -> Source | None:
    for paths in beside(source.path, patterns):
        if len(paths) > 1:
            paths = [path for path in paths if _kind(Source(path), name) == kind]
        if found := _only(paths, f"the {kind} for {source}"):
            return found
    return None


def _model_in(folder: Source) -> Source:
    paths = sorted(path for path in folder.path.iterdir() if path.is_file())[:_MAX_FOLDER]
    models = (path for path in paths if (found := identify(Source(path))) and found[1] == "model")
    return _only(models, "the model") or folder


def resolve(path: Any, weights_path: Any) -> tuple[str, Source, Source | None]:
    """The format's name, the model's file, and that of the weights if there is one."""
    model, weights = Source(path), None if weights_path is None else Source(weights_path)
    found = identify(model)
    if found is None and model.is_folder:
        model = _model_in(model)
        found = identify(model)
    other = weights and identify(weights)
    if other and other[1] == "model" and formats()[other[0]].weights_beside and (not found or found[1] == "weights"):
        raise InputError(f"the arguments seem to be swapped: {weights} is the model, and it should come first")
    if found is None:
        raise _unknown(model)
    name, kind = found
    rules = formats()[name]
    if kind == "weights":
        described = None if weights else _companion(model, name, "model", rules.model_beside(model.path))
        if described is None:
            raise InputError(f"{model} holds only {rules.title} weights; give the model's file first, and this second")
        return name, described, model
    if rules.weights_beside is None:
        if weights is not None:
            raise InputError(f"{model} is in the {rules.title} format, which takes no separate file of weights")
        return name, model, None
    if weights is None:
        return name, model, _companion(model, name, "weights", rules.weights_beside(model.path))
    if other and not _kind(weights, name) and formats()[other[0]].title != rules.title:
        raise InputError(f"{model} is in the {rules.title} format, but {weights} is in {formats()[other[0]].title}'s")
    return name, model, weights
