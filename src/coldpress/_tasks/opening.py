"""`load_model`, for runs as well as for other frameworks' files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .._formats.errors import InputError
from .._readers import loading
from .runs import Run, is_run

PathLike = str | os.PathLike[str]


def load_model(
    path: PathLike, weights: PathLike | None = None, outputs: str | Sequence[str] | None = None, **options: Any
) -> Any:
    """Open a run or another framework's model as a module in evaluation mode, which can be run, trained and exported.

    The format is told from the content, and `weights` is looked for beside `path` if it is not given. The module takes
    the file's inputs in order and in the file's own layout, and returns a tensor or a tuple. `outputs` names inner
    layers or values to return instead; what they do not need is left out. No code from the file is run, and any
    fault in it raises a ValueError that says what is wrong.

    A run gives its network, whose `run.predict(inputs)` also does the preprocessing. Its one option is `model`, as
    `--model` was given in training, for a run that could not store the user's own network.
    """
    if not is_run(path):
        return loading.load_model(path, weights, outputs, **options)
    network = options.pop("model", None)
    if weights is not None or outputs is not None or options:
        stray = "weights" if weights is not None else "outputs" if outputs is not None else min(options)
        raise InputError(f"{path} is a run, which takes no {stray!r}; `FeatureExtractor` gives its inner layers")
    run = Run(path, network)
    vars(run.model)["run"] = run
    return run.model
