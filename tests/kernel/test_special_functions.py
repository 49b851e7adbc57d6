"""The special functions against mpmath, in float64, where PyTorch's own are not always exact enough to judge by."""

import mpmath as mp
import numpy as np
import pytest

import coldpress as T

SMALL, LARGE = np.geomspace(1e-300, 1e-3, 12), np.geomspace(30, 1e300, 12)
MIDDLE = np.linspace(0.013, 29.9, 90)
POSITIVE = np.concatenate([SMALL, MIDDLE, LARGE])
UNIT = np.concatenate([SMALL, np.linspace(0.01, 0.99, 40), 1 - np.geomspace(1e-15, 1e-3, 9)])
BOUNDED = np.concatenate([SMALL, MIDDLE, [55.5, 300.0, 700.0]])


def signed(points):
    return np.concatenate([points, -points])


def normal_quantile(p):
    start = mp.mpf(T.special.ndtri(T.tensor(float(p), dtype=T.float64)).item())
    return start - (mp.ncdf(start) - p) / mp.npdf(start)


# The function, its reference, the points, and the size below which the error is measured absolutely.
CASES = {
    "asin": (mp.asin, signed(UNIT), 0),
    "acos": (mp.acos, signed(UNIT), 0),
    "atan": (mp.atan, signed(POSITIVE), 0),
    "sinh": (mp.sinh, signed(BOUNDED), 0),
    "cosh": (mp.cosh, signed(BOUNDED), 0),
    "asinh": (mp.asinh, signed(POSITIVE), 0),
    "acosh": (mp.acosh, 1 + POSITIVE, 0),
    "atanh": (mp.atanh, signed(UNIT), 0),
    "exp2": (lambda x: 2**x, signed(BOUNDED), 0),
    "erfc": (mp.erfc, signed(MIDDLE[MIDDLE < 26]), 0),
    "erfinv": (mp.erfinv, signed(UNIT), 0),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), np.concatenate([BOUNDED, -MIDDLE[:70]]), 0),
    "ndtri": (normal_quantile, UNIT, 0),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), np.concatenate([-BOUNDED, MIDDLE[:15]]), 0),
    "lgamma": (lambda x: mp.loggamma(x).real, np.concatenate([POSITIVE, 1 + SMALL, 2 - SMALL, -MIDDLE[15:]]), 0),
    "digamma": (mp.digamma, np.concatenate([POSITIVE, -MIDDLE]), 1),
    "i0": (lambda x: mp.besseli(0, x), signed(BOUNDED), 0),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), signed(BOUNDED), 0),
    "bessel_j0": (lambda x: mp.besselj(0, x), signed(BOUNDED), 0.1),
    "bessel_j1": (lambda x: mp.besselj(1, x), signed(BOUNDED), 0.1),
    "bessel_y0": (lambda x: mp.bessely(0, x), BOUNDED[::3], 0.2),
    "bessel_y1": (lambda x: mp.bessely(1, x), BOUNDED[::3], 0.2),
    "modified_bessel_k0": (lambda x: mp.besselk(0, x), BOUNDED[::3], 0),
    "scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), BOUNDED[::3], 0),
    "airy_ai": (mp.airyai, signed(MIDDLE[:60]), 1000),
}


def worst_error(got, reference, *points, floor=0):
    with mp.workdps(60):
        expected = np.array([float(reference(*map(mp.mpf, point))) for point in zip(*points)])
    return (np.abs(got.numpy() - expected) / np.maximum(np.abs(expected), max(floor, 1e-300))).max()


@pytest.mark.parametrize("name", CASES)
def test_functions_of_one_argument(name):
    reference, points, floor = CASES[name]
    function = getattr(T, name, None) or getattr(T.special, name)
    assert worst_error(function(T.tensor(points)), reference, points, floor=floor) < 2e-14


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "sinh", "asinh", "atanh", "erfc", "erfinv", "ndtri"])
def test_float32_forms_agree_with_the_float64_ones(name):
    function = getattr(T, name, None) or getattr(T.special, name)
    x = T.tensor(np.concatenate([np.geomspace(1e-30, 0.1, 200), np.linspace(0.1, 0.9999999, 999)])).float()
    T.testing.assert_close(function(x), function(x.double()).float(), rtol=1e-6, atol=0)


def test_zeta_and_polygamma():
    s, q = (grid.ravel() for grid in np.meshgrid([1.01, 2, 3.5, 12, 60], [1e-3, 0.7, 1, 9.5, 300]))
    with mp.workdps(200):
        expected = np.array([float(mp.zeta(*pair)) for pair in zip(s, q)])
    np.testing.assert_allclose(T.special.zeta(T.tensor(s), T.tensor(q)).numpy(), expected, rtol=2e-13)
    x = signed(MIDDLE[::5])
    assert worst_error(T.polygamma(3, T.tensor(x)), lambda x: mp.polygamma(3, x), x) < 1e-13
    assert T.polygamma(1, T.tensor(-1e15 - 0.5, dtype=T.float64)).item() == pytest.approx(np.pi**2)


@pytest.mark.parametrize("shape", [1e-3, 0.5, 3.0, 40.0, 5e3, 2e5])
def test_incomplete_gamma_in_both_tails(shape):
    x = shape + np.linspace(-6, 12, 10) * max(shape**0.5, 0.1)
    x = x[x > 0]
    a = T.full(x.shape, shape, dtype=T.float64)
    assert worst_error(T.igammac(a, T.tensor(x)), lambda x: mp.gammainc(shape, x, regularized=True), x) < 1e-11
    assert worst_error(T.igamma(a, T.tensor(x)), lambda x: 1 - mp.gammainc(shape, x, regularized=True), x) < 1e-11


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("chebyshev_polynomial_t", mp.chebyt),
        ("chebyshev_polynomial_u", mp.chebyu),
        ("chebyshev_polynomial_v", lambda n, x: mp.chebyu(n, x) - mp.chebyu(n - 1, x)),
        ("shifted_chebyshev_polynomial_w", lambda n, x: mp.chebyu(n, 2 * x - 1) + mp.chebyu(n - 1, 2 * x - 1)),
        ("hermite_polynomial_h", mp.hermite),
        ("hermite_polynomial_he", lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n),
        ("laguerre_polynomial_l", lambda n, x: mp.laguerre(n, 0, x, zeroprec=200)),
    ],
)
def test_orthogonal_polynomials(name, reference):
    n, x = (grid.ravel() for grid in np.meshgrid([1.0, 2, 7, 70, 71], [-1.3, -1, -0.45, 0.2, 0.93, 1, 2.1]))
    assert worst_error(getattr(T.special, name)(T.tensor(x), T.tensor(n)), reference, n, x, floor=1) < 1e-11


def test_huge_arguments_do_not_hang():
    huge = T.tensor([1e300, T.inf, -T.inf, T.nan, 1e15], dtype=T.float64)
    for function in (T.igamma, T.special.zeta, T.special.legendre_polynomial_p, T.special.chebyshev_polynomial_t):
        assert function(huge[:, None], huge).shape == (5, 5)
    assert T.igamma(huge[0], huge[0]).item() == pytest.approx(0.5)
