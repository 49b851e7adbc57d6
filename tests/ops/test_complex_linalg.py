"""The records of linear algebra, on complex matrices."""

import numpy as np
import pytest
import torch
from support.records import RECORDS

import coldpress

NAMES = [name for name in RECORDS if name.startswith("linalg.") or name in ("cholesky_solve", "geqrf", "ormqr")]
QUICK = ("linalg.solve", "linalg.cholesky", "linalg.svd")


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (list, tuple)) else [value]


def outputs_and_gradients(T, record):
    rng = np.random.default_rng(0)

    def draw(shape):
        return T.tensor(np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape)))

    inputs = [draw(data.shape).requires_grad_() for data in record.samples[0]]
    outputs = leaves(record.call(T, *inputs))
    if terms := [(out * draw(tuple(out.shape))).real.sum() for out in outputs if out.requires_grad]:
        sum(terms).backward()
    return [x.detach().resolve_conj().numpy() for x in (*outputs, *(x.grad for x in inputs if terms))]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in NAMES]
)
def test_values_and_gradients(name):
    for got, expected in zip(*(outputs_and_gradients(T, RECORDS[name]) for T in (coldpress, torch)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9, strict=True)
