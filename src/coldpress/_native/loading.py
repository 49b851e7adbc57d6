"""`load_library`."""

from __future__ import annotations

import os
from typing import Any

from .._base import dtypes
from .._core.interop import from_numpy, peek
from .._core.tensor import Tensor
from .._runtime.native import get_num_threads
from .bindings.coldpress_library import Library
from .calling import has_tensors, rebuilt, tensors_in


class LoadedLibrary:
    """An exported model. It takes and gives what the module did, and `description` tells the rest."""

    def __init__(self, library: Library) -> None:
        self._library, self.description = library, library.description
        self.input_names, self.output_names = (
            tuple(each["name"] for each in self.description[side]) for side in ("inputs", "outputs")
        )
        for each in (*self.description["inputs"], *self.description["outputs"]):
            dtypes.to_numpy(dtypes.by_name(each["dtype"]))  # NumPy knows bfloat16 only after this

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        parameters = dict(self.description["python"]["arguments"]["dict"])
        given = dict(zip(parameters, args)) | kwargs
        needed = {name for name, structure in parameters.items() if has_tensors(structure)}
        if len(given) != len(args) + len(kwargs) or not needed <= given.keys() <= parameters.keys():
            told = f"{len(args)}{f' and {list(kwargs)}' if kwargs else ''}"
            raise TypeError(f"the model takes the arguments {list(parameters)}, but it was given {told}")
        inputs = [x for name in parameters if name in given for x in tensors_in(parameters[name], given[name], name)]
        results = self._library.run(*(peek(x) if isinstance(x, Tensor) else x for x in inputs))
        return rebuilt(self.description["python"]["results"], map(from_numpy, results))

    def eval(self) -> LoadedLibrary:
        return self

    def close(self) -> None:
        """End its threads and free its memory now, and not when it is dropped."""
        self._library.close()

    def __repr__(self) -> str:
        return f"LoadedLibrary({', '.join(self.input_names)} -> {', '.join(self.output_names)})"


def load_library(
    path: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None, threads: int | None = None
) -> LoadedLibrary:
    """Open a `.so` that `export` wrote. It is machine code and it runs, so open only what you would run.

    A side file of `weights` is looked for beside it. By default it has as many `threads` as Coldpress does.
    """
    return LoadedLibrary(Library(path, weights, get_num_threads() if threads is None else threads))
