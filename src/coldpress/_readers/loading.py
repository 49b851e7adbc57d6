"""`load_model`."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator, Sequence
from typing import Any

from .._formats.errors import InputError
from . import registry
from .graph import Graph
from .linking import choose_outputs
from .module import LoadedModel

PathLike = str | os.PathLike[str]


class _UnknownOption(InputError, TypeError):
    pass


@contextlib.contextmanager
def blaming(*paths: Any) -> Iterator[None]:
    """Whatever goes wrong within it is a fault of these files, and the error names them."""
    names = [str(path) for path in paths if path is not None]
    try:
        yield
    except InputError as error:
        if not any(name in str(error) for name in names):
            error.args = (f"{' with '.join(names)} cannot be opened: {error}",)
        raise
    except (ImportError, PermissionError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        raise InputError(f"{' or '.join(names)} is truncated or damaged ({cause})") from error


def read_graph(
    path: PathLike, weights: PathLike | None = None, outputs: str | Sequence[str] | None = None, **options: Any
) -> tuple[Graph, str]:
    """A file's description, and the name of its format."""
    name, model, stored = registry.resolve(path, weights)
    read = registry.reader(name)
    allowed = [each.name for each in inspect.signature(read).parameters.values() if each.kind is each.KEYWORD_ONLY]
    if unknown := options.keys() - allowed:
        others = f"only {', '.join(allowed)}" if allowed else "nor any other"
        raise _UnknownOption(f"{registry.formats()[name].title} files have no option {min(unknown)!r}, {others}")
    with blaming(model, stored):
        graph = read(model, stored, **options)
        if outputs is not None:
            choose_outputs(graph, [outputs] if isinstance(outputs, str) else list(outputs))
        if not graph.outputs:
            raise InputError("it has no outputs; it may be truncated")
    return graph, name


def load_model(
    path: PathLike, weights: PathLike | None = None, outputs: str | Sequence[str] | None = None, **options: Any
) -> LoadedModel:
    """What the public `load_model` does with anything but a run."""
    graph, name = read_graph(path, weights, outputs, **options)
    with blaming(path, weights):
        return LoadedModel(graph, name)
