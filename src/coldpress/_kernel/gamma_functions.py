"""The gamma function's logarithm and derivatives, Hurwitz's zeta function, and the incomplete gamma functions.

All take and return float64.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from .control import Variable, forever, leave_if, loop, when
from .error_functions import erfc
from .maths import exp, log, log1p, polynomial
from .trigonometry import sin
from .values import Value, alike, copysign, floor, fma, isnan, minimum, rint, sqrt, where
from .vectors import any_lane

EULER = 0.5772156649015329
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)  # B2, B4, ...
_FAR = 10  # from here on, the asymptotic series reach float64's precision


def sin_pi(x: Value) -> Value:
    """sin(pi * x), exactly zero at the integers."""
    turn = x - 2.0 * rint(0.5 * x)
    return sin(math.pi * copysign(minimum(abs(turn), 1.0 - abs(turn)), turn))


def _zeta_tail_factor(s: Any, start: Any) -> Any:
    """The sum of (start + k)**-s over k >= 0, divided by its first term, by Euler and Maclaurin's formula."""
    total, rising = start / (s - 1.0) + 0.5, s / start
    for k, number in enumerate(_BERNOULLI, 1):
        total = total + rising * (number / math.factorial(2 * k))
        rising = rising * (s + (2.0 * k - 1)) * (s + 2.0 * k) / (start * start)
    return total


@functools.cache
def _series_about_two() -> list[float]:
    """The coefficients of lgamma(2 + t) / t."""
    zetas = {k: math.fsum(n**-k for n in range(2, 30)) + 30.0**-k * _zeta_tail_factor(k, 30.0) for k in range(2, 28)}
    return [1 - EULER, *((-1) ** k * zeta / k for k, zeta in zetas.items())]


def _stirling_correction(x: Value) -> Value:
    series = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    return polynomial(1.0 / (x * x), series) / x


def lgamma(x: Value) -> Value:
    size = abs(x)
    whole = rint(size)
    t = size - whole
    factor = where(whole == 0.0, size * (size + 1.0), where(whole == 1.0, size, 1.0))
    for k in range(2, _FAR):
        factor = where(whole > k, factor * (t + k), factor)
    logarithm = log(where(size < _FAR, factor, size))
    near = fma(t, polynomial(t, _series_about_two()), where(whole < 2.0, -logarithm, logarithm))
    far = (size - 0.5) * (logarithm - 1.0) + (math.log(2 * math.pi) - 1) / 2 + _stirling_correction(size)
    result = Variable(where(size < _FAR, near, far))
    with when(any_lane(x < 0.0)):
        reflected = math.log(math.pi) - log(abs(sin_pi(x))) - log(size) - result.value
        result.value = where(x < 0.0, reflected, result.value)
    return where(size == math.inf, math.inf, result.value)


def digamma(x: Value) -> Value:
    start = where(x < 0.0, 1.0 - x, x)
    steps: Any = 0.0
    for k in reversed(range(_FAR)):
        steps = steps + 1.0 / (start + k)
    far = start + _FAR
    series = [0.0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    result = Variable(log(far) - 0.5 / far - polynomial(1.0 / (far * far), series) - steps)
    with when(any_lane(x < 0.0)):
        part = x - rint(x)
        reflected = result.value - math.pi * sin_pi(0.5 - abs(part)) / sin_pi(part)
        result.value = where(x < 0.0, where(part == 0.0, math.nan, reflected), result.value)
    return where(x == 0.0, -1.0 / x, result.value)


def _zeta_of_positive(s: Value, q: Value) -> Value:
    total, term = Variable(0.0, q.dtype, q.lanes), Variable(0.0, q.dtype, q.lanes)
    for k in loop(_FAR + 3):
        total.value += term.value
        base = q + k.to(q.dtype)
        term.value = where(base == 1.0, 1.0, exp(-s * log(base)))
    return total.value + where(term.value == 0.0, 0.0, term.value * _zeta_tail_factor(s, q + (_FAR + 2.0)))


def zeta(exponent: Any, offset: Any) -> Value:
    """The sum of (offset + k)**-exponent over k >= 0."""
    s, q = alike(exponent, offset)
    part = q - floor(q)
    result = Variable(_zeta_of_positive(s, where(q < 0.0, part, q)))
    with when(any_lane(q < 0.0)):  # the terms with a negative base are the difference of two such sums
        mirrored = _zeta_of_positive(s, 1.0 - part) - _zeta_of_positive(s, 1.0 - q)
        signed = where(rint(0.5 * s) == 0.5 * s, mirrored, where(rint(s) == s, -mirrored, math.nan))
        result.value = where(q < 0.0, result.value + signed, result.value)
    at_pole = (s == 1.0) | ((q <= 0.0) & (q == floor(q)))
    return where(s < 1.0, math.nan, where(at_pole, math.inf, result.value))


_LARGE_SHAPE = 1e5  # the series and the fraction take about 9 sqrt(a) steps; beyond this, an expansion takes none


def _deviance(a: Value, x: Value) -> Value:
    """r - 1 - log(r) for r = x / a, which cancels near r = 1 unless it is summed as a series."""
    excess = (x - a) / a
    s = excess / (excess + 2.0)
    series = s * (excess - s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(12)]))
    return where(abs(s) < 0.2, series, excess - where(excess > -0.5, log1p(excess), log(x / a)))


def _sums(a: Value, x: Value, active: Value) -> tuple[Value, Value]:
    """The lower function's series where x < a + 1, and elsewhere the upper one's continued fraction, by Lentz's method.

    Each is in units of x**a exp(-x) / gamma(a). Returns it, and the derivative of its logarithm with respect to `a`.
    """
    below = x < a + 1.0
    first = where(below, 1.0 / a, 1.0 / (x + 1.0 - a))
    total, term, c, d = Variable(first), Variable(first), Variable(math.inf, a.dtype, a.lanes), Variable(first)
    # The derivatives of the logarithms of those four.
    slope, term_slope = Variable(where(below, -first, first)), Variable(-first)
    c_slope, d_slope = Variable(0.0, a.dtype, a.lanes), Variable(first)
    n, going = Variable(1.0), Variable(active)
    with forever():
        leave_if(~any_lane(going.value))
        k = n.value
        term.value *= x / (a + k)
        term_slope.value -= 1.0 / (a + k)
        top, bottom = k * (a - k), x - a + (2.0 * k + 1.0)
        new_d, new_c = 1.0 / fma(top, d.value, bottom), bottom + top / c.value
        d_slope.value = new_d * (1.0 - d.value * fma(top, d_slope.value, k))
        c_slope.value = ((k - top * c_slope.value) / c.value - 1.0) / new_c
        c.value, d.value = new_c, new_d
        grown = where(below, total.value + term.value, total.value * (new_c * new_d))
        change = where(below, (term_slope.value - slope.value) * term.value / grown, c_slope.value + d_slope.value)
        moves = (abs(grown - total.value) > 5e-16 * grown) | (abs(change) > 1e-14 * abs(slope.value))
        total.value = where(going.value, grown, total.value)
        slope.value = where(going.value, slope.value + change, slope.value)
        going.value &= moves & (k < 10_000.0)
        n.value = k + 1.0
    return total.value, slope.value


def _is_ordinary(a: Value, x: Value) -> Value:
    return (a > 0.0) & (a <= _LARGE_SHAPE) & (x > 0.0) & (x < math.inf)


def incomplete_gamma(shape: Any, limit: Any, upper: bool) -> Value:
    """The share of the gamma function's integral that lies below `limit`, or above it."""
    a, x = alike(shape, limit)
    exponent = a * _deviance(a, x)
    of_stirling = 0.5 * log(a / (2 * math.pi)) - _stirling_correction(a) - exponent
    unit = exp(where(a < _FAR, a * log(x) - x - lgamma(a), of_stirling))
    smaller = Variable(unit * _sums(a, x, _is_ordinary(a, x))[0])
    below = x < a + 1.0
    with when(any_lane(a > _LARGE_SHAPE)):  # Temme's uniform expansion
        eta = copysign(minimum(sqrt(2.0 * exponent / a), 1.0), x - a)
        first = polynomial(eta, [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515])
        correction = (
            exp(-exponent) / sqrt(2 * math.pi * a) * (first + polynomial(eta, [-1 / 540, -1 / 288, 1 / 378]) / a)
        )
        sign = where(below, -1.0, a / a)
        expanded = 0.5 * erfc(sign * copysign(sqrt(exponent), x - a)) + sign * correction
        smaller.value = where(a > _LARGE_SHAPE, expanded, smaller.value)
    none_below, all_below = (x == 0.0) | (a == math.inf), (a == 0.0) | (x == math.inf)
    result = where(below ^ upper, smaller.value, 1.0 - smaller.value)
    result = where(none_below, float(upper), where(all_below, float(not upper), result))
    return where((a < 0.0) | (x < 0.0) | isnan(a) | isnan(x) | (none_below & all_below), math.nan, result)


def gamma_quantile_slope(shape: Any, sample: Any) -> Value:
    """How fast a gamma variate moves with its shape, when its quantile is held fixed."""
    a, x = alike(shape, sample)
    total, slope = _sums(a, x, _is_ordinary(a, x))
    exact = x * total * (log(x) - digamma(a) + slope)
    excess = x / a - 1.0
    nearly_normal = polynomial(excess, [1.0, 1 / 2, -1 / 6, 1 / 12]) + 1.0 / (6.0 * a)
    return where(x == 0.0, 0.0, where(a > _LARGE_SHAPE, nearly_normal, where(x < a + 1.0, -exact, exact)))
