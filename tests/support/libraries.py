"""Exporting a model, and comparing its library with it."""

import coldpress as T
from coldpress._base import trees


def assert_agree(found, expected, tolerance=1e-4):
    found, expected = trees.leaves(found), trees.leaves(expected)
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected):
        if isinstance(theirs, T.Tensor):
            scale = max(theirs.double().abs().max().item(), 1) if theirs.numel() else 1
            T.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        else:
            assert ours == theirs


def exported(folder, model, example, dynamic_shapes=None, others=(), tolerance=1e-4, **options):
    """The loaded library, once it has agreed with the model on the example and on the `others`."""
    model = model.eval() if isinstance(model, T.nn.Module) else model
    T.export(model, example, folder / "model.so", dynamic_shapes=dynamic_shapes, **options)
    library = T.load_library(folder / "model.so")
    for inputs in (example, *others):
        with T.no_grad():
            assert_agree(library(*inputs), model(*(trees.mapped(_copy, each) for each in inputs)), tolerance)
    return library


def _copy(item):
    return item.clone() if isinstance(item, T.Tensor) else item
