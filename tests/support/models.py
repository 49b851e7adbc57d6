"""The sample models of every format, found by their content."""

import functools
from pathlib import Path

import numpy as np

import coldpress
from coldpress._base import trees
from coldpress._readers import registry
from coldpress._readers.files import Source

SAMPLES = Path(__file__).parents[1] / "samples" / "models"


@functools.cache
def samples():
    """By a name such as "onnx/convnet/model.onnx", the path to open."""
    found = {}
    for path in sorted(SAMPLES.glob("*/**/*")):
        if path.is_file() and path.suffix not in (".py", ".pyc") and path.name not in ("case.json", "io.npz"):
            identity = registry.identify(Source(path))
            if identity and identity[1] == "model":
                found[path.relative_to(SAMPLES).as_posix()] = path
    return found


def recorded_inputs(path):
    """Those that the sample was saved with, if any."""
    stored = next((folder / "io.npz" for folder in path.parents[:2] if (folder / "io.npz").exists()), None)
    arrays = np.load(stored) if stored else {}
    return [coldpress.tensor(arrays[key]) for key in sorted(arrays) if key.startswith("in")]


def opened(name):
    """The model, and inputs for it."""
    model, inputs = coldpress.load_model(samples()[name]), recorded_inputs(samples()[name])
    if not inputs:
        shapes = [[size if isinstance(size, int) else 5 for size in slot.shape] for slot in model._graph.inputs]
        inputs = [coldpress.randn(shape) for shape in shapes]
    return model, inputs


def assert_same(got, expected):
    for a, b in zip(trees.leaves(got), trees.leaves(expected), strict=True):
        a, b = (np.asarray(each.detach() if hasattr(each, "detach") else each) for each in (a, b))
        slack = 1 if b.dtype.itemsize == 1 and b.dtype != bool else 1e-3 * np.abs(b.astype(float)).max(initial=1e-6)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=0, atol=slack)


def results(model, inputs):
    with coldpress.no_grad():
        return model(*inputs)
