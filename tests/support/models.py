"""The sample models of every format, found by their content."""

import functools
from pathlib import Path

import numpy as np

import coldpress
from coldpress._base import trees
from coldpress._conversion import examples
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


def inputs_for(model, batch=1):
    """Random ones. `batch` is used if the model leaves it free."""
    shapes = examples.input_shapes(model, {})
    places = [place for size in examples.free_sizes(model, shapes) if size.name == "batch" for place in size.places]
    sized = [
        [batch if (n, axis) in places else size for axis, size in enumerate(shape)] for n, shape in enumerate(shapes)
    ]
    return examples.example_inputs(model, sized)


def assert_same(got, expected):
    for a, b in zip(trees.leaves(got), trees.leaves(expected), strict=True):
        a, b = (np.asarray(each.detach() if hasattr(each, "detach") else each) for each in (a, b))
        slack = 1 if b.dtype.itemsize == 1 and b.dtype != bool else 1e-3 * np.abs(b.astype(float)).max(initial=1e-6)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=0, atol=slack)


def results(model, inputs):
    with coldpress.no_grad():
        return model(*inputs)
