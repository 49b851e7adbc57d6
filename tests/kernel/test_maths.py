"""The stated error of each elementary function, against extended precision."""

import math

import numpy as np
import pytest

import coldpress as T
from coldpress._base.dtypes import to_numpy

each_precision = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log2", "log1p", "tanh", "sin", "cos")}
REFERENCES |= {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "erf": np.vectorize(math.erf)}
SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1e-40, 1e30]


def arguments(dtype):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 256, 20_000 * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        return np.concatenate([rng.uniform(-6, 6, 30_000), rng.uniform(-800, 800, 10_000), any_bits, SPECIAL]).astype(
            dtype
        )


def worst_error(got, exact):
    """In units in the last place. Infinities, NaN and the signs of zeros must be exactly right."""
    rounded = exact.astype(got.dtype)
    finite, zero = np.isfinite(rounded), exact == 0
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(rounded[zero]))
    return (np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))).max()


@each_precision
@pytest.mark.parametrize("name", REFERENCES)
@np.errstate(all="ignore")
def test_error_in_the_last_place(name, dtype, each_target):
    x = arguments(dtype)
    got = getattr(T, name)(T.tensor(x)).numpy()
    assert worst_error(got, REFERENCES[name](x.astype(np.longdouble))) <= (8 if name == "erf" else 4)


@each_precision
@np.errstate(all="ignore")
def test_power(dtype):
    special = np.array(SPECIAL, dtype)
    x = np.concatenate([np.abs(arguments(dtype)), special.repeat(len(special))])
    y = np.concatenate(
        [np.random.default_rng(1).uniform(-3, 3, len(x) - len(special) ** 2), np.tile(special, len(special))]
    )
    y = y.astype(dtype)
    error = worst_error((T.tensor(x) ** T.tensor(y)).numpy(), x.astype(np.longdouble) ** y)
    assert error <= (2 if dtype == "f4" else 3e-13 / 2**-53)
    assert (T.tensor(np.array([2, 3, 10], dtype)) ** T.tensor(5)).tolist() == [32, 243, 100_000]


@each_precision
@np.errstate(all="ignore")
def test_fmod_is_exact(dtype):
    x = arguments(dtype)[::7]
    x, y = (
        np.concatenate([x, np.repeat(SPECIAL, 15)]).astype(dtype),
        np.concatenate([x[::-1], SPECIAL * 15]).astype(dtype),
    )
    np.testing.assert_array_equal(T.fmod(T.tensor(x), T.tensor(y)).numpy(), np.fmod(x, y))


@pytest.mark.parametrize("dtype", [T.float16, T.bfloat16], ids=str)
@np.errstate(all="ignore")
def test_half_precision_converts_exactly(dtype, each_target):
    every = np.arange(1 << 16, dtype=np.uint16).view(to_numpy(dtype))
    wide = every.astype("f4")
    np.testing.assert_array_equal(T.tensor(every).float().numpy(), wide)
    x = np.concatenate([wide, wide[1:] / 2 + wide[:-1] / 2, arguments(np.dtype("f4"))])
    np.testing.assert_array_equal(T.tensor(x).to(dtype).numpy().astype("f4"), x.astype(every.dtype).astype("f4"))
