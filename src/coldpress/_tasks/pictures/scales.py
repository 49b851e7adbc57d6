"""The scale of pixels that another framework's network was trained on, as its first batch norm remembers it.

On the wrong scale such a network learns the training pictures and fails on all others, since its running statistics
take thousands of steps to catch up.
"""

from __future__ import annotations

import dataclasses
import re

from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._readers.loading import load_model, read_graph
from .preprocessing import Preprocessing

_USUAL_SCALES = (0.0, 255.0), (127.5, 127.5), (0.0, 1.0), (115.0, 1.0), (115.0, 58.0)  # means and deviations
_BATCH_NORM = re.compile("batch_?norm|spatialbn", re.I)
_MOST_MISFIT = 1.0  # on flower photos, published networks gave 0.4 to 0.85 on their true scales


@no_grad()
def _misfits(path: str, forms: list[Preprocessing], pixels: Tensor) -> list[float]:
    """For each, how far the norm's result by its stored statistics is from that by the pictures' own, in deviations."""
    norm = next((node for node in read_graph(path)[0].nodes if _BATCH_NORM.search(node.operator)), None)
    if norm is None:
        return [0.0] * len(forms)
    start = load_model(path, outputs=norm.outputs[0])
    stored = [start(form(pixels)) for form in forms]  # all first, since training moves the statistics
    own = [start.train()(form(pixels)) for form in forms]
    return [((a - b).square().mean() / b.var(0).mean()).sqrt().item() for a, b in zip(stored, own)]


def with_remembered_scale(path: str, custom: Preprocessing, pixels: Tensor) -> Preprocessing:
    """`custom`, unless the norm speaks against it and for another usual scale."""
    forms = [custom, *(dataclasses.replace(custom, mean=mean, std=std) for mean, std in _USUAL_SCALES)]
    try:
        found = _misfits(path, forms, pixels)
    except InputError:  # checking the whole network tells the cause
        return custom
    return forms[found.index(min(found))] if found[0] > _MOST_MISFIT > min(found) else custom
