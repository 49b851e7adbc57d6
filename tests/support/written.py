"""The ops' records, as functions to be written out in another form."""

import math

import numpy as np

import coldpress
from coldpress._base import trees

from .records import RECORDS

REAL = {name: record for name, record in RECORDS.items() if record.dtypes[0] in ("float32", "int64", "bool")}


def case(name):
    """The function, inputs for its capture, and others for the comparison."""
    record, chance = REAL[name], np.random.default_rng(0)
    sample = max(record.samples, key=lambda sample: sum(math.prod(data.shape) for data in sample))
    dtype = record.dtypes[0]
    inputs = [
        [coldpress.tensor(data.draw(chance, dtype)).to(getattr(coldpress, data.dtype or dtype)) for data in sample]
        for _ in range(2)
    ]
    return (lambda *tensors: tuple(trees.leaves(record.call(coldpress, *tensors)))), *inputs


def assert_gives(got, function, inputs):
    for a, b in zip(got, function(*(x.clone() for x in inputs)), strict=True):
        b = b.numpy()
        scale = np.abs(b[np.isfinite(b)].astype(complex)).max(initial=1)
        np.testing.assert_allclose(np.asarray(a), b, rtol=1e-3, atol=1e-4 * scale, strict=True)
