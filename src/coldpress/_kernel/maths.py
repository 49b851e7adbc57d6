"""Elementary functions for float32 and float64 vectors, needing no libm.

Each reduces its argument to a small interval and sums a series there. Errors, which the tests hold: 4 units in the
last place for `exp`, `expm1`, `log`, `log1p`, `tanh`, `sigmoid`, `sin` and `cos`, and 8 for `erf`. `power` is
within 2 in float32; in float64 its error grows with the result's exponent, to 3e-13 at the ends of the range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.dtypes import float32, float64, int32, int64
from .control import Variable, forever, leave_if
from .values import Value, alike, copysign, floor, fma, isnan, maximum, minimum, rint, where
from .vectors import any_lane

# ln 2 as a part short enough that its products with exponents are exact, and the rest.
_LN2_PARTS = {float32: (355 / 512, -2.1219444005469057e-4), float64: (2977044471 / 2**32, 1.9082149292705877e-10)}


def by_precision(x: Value, single: Any, double: Any) -> Any:
    return single if x.dtype is float32 else double


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule; the constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _clamped(x: Value, low: float, high: float) -> Value:
    """Written so that NaN passes through."""
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


def power_of_two(exponent: Value) -> Value:
    """2 to a whole power in the normal range. The addition leaves the biased exponent in the low bits."""
    integer, fraction_bits, bias = by_precision(exponent, (int32, 23, 127), (int64, 52, 1023))
    return ((exponent + float((1 << fraction_bits) + bias)).bitcast(integer) << fraction_bits).bitcast(exponent.dtype)


def _scaled(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent` in two steps, which reach the subnormals and overflow correctly."""
    half = floor(exponent * 0.5)
    return x * power_of_two(half) * power_of_two(exponent - half)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`n` and `m` such that exp(x) = 2**n * (1 + m)."""
    high, low = _LN2_PARTS[x.dtype]
    n = rint(x * math.log2(math.e))
    r = fma(n, -low, fma(n, -high, x))
    series = [1 / math.factorial(k) for k in range(2, by_precision(x, 8, 14))]
    return n, fma(r * r, polynomial(r, series), r)


def exp(x: Value) -> Value:
    n, m = _exp_parts(_clamped(x, *by_precision(x, (-105.0, 90.0), (-750.0, 711.0))))
    return _scaled(m + 1.0, n)


def exp_of_negative(x: Value) -> Value:
    """`exp` for x <= 0, in half the instructions. What would be subnormal is zero."""
    integer, fraction_bits, bias, least = by_precision(x, (int32, 23, 127, -87.0), (int64, 52, 1023, -708.0))
    (high, low), magic = _LN2_PARTS[x.dtype], float((3 << fraction_bits - 1) + bias)
    shifted = fma(x, math.log2(math.e), magic)  # rounding leaves the biased exponent in the low bits
    n = shifted - magic
    r = fma(n, -low, fma(n, -high, x))
    series = [1.0, 1.0, *_interpolated(_exp_remainder, -0.35, 0.35, by_precision(x, 4, 10))]
    return where(x < least, 0.0, polynomial(r, series) * (shifted.bitcast(integer) << fraction_bits).bitcast(x.dtype))


def _exp_remainder(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(20))


@functools.cache
def _interpolated(function: Callable[[float], float], low: float, high: float, degree: int) -> list[Any]:
    """The coefficients of the polynomial that equals `function` at Chebyshev points."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return fit.convert(kind=np.polynomial.Polynomial).coef.tolist()


_TAIL_RATE = 0.25


def _scaled_normal_tail(t: float) -> float:
    z = (1 / t - 1) / _TAIL_RATE
    return 0.5 * math.erfc(z * math.sqrt(0.5)) * math.exp(z * z / 2) / t


def normal_distribution(x: Value) -> tuple[Value, Value]:
    """The standard normal distribution function, within 2e-7 in float32, and the density."""
    bell = exp_of_negative(x * x * -0.5)
    if x.dtype is float64:
        return fma(erf(x * math.sqrt(0.5)), 0.5, 0.5), bell * (2 * math.pi) ** -0.5
    t = 1.0 / fma(abs(x), _TAIL_RATE, 1.0)
    tail = bell * t * polynomial(t, _interpolated(_scaled_normal_tail, 0.35, 1.0, 7))
    return where(x < 0.0, tail, 1.0 - tail), bell * (2 * math.pi) ** -0.5


def expm1(x: Value) -> Value:
    n, m = _exp_parts(_clamped(x, -40.0, by_precision(x, 90.0, 711.0)))
    scale = power_of_two(where(n > 64.0, 0.0, n))
    return where(n > 64.0, _scaled(m + 1.0, n), where(x == 0.0, x, fma(scale, m, scale - 1.0)))


def split_exponent(x: Value) -> tuple[Value, Value]:
    """`e` and `m` such that x = 2**e * m with m in [sqrt(1/2), sqrt(2)), for a positive finite x."""
    integer, fraction_bits, tiny = by_precision(x, (int32, 23, 2.0**-126), (int64, 52, 2.0**-1022))
    root_bits = int(by_precision(x, np.float32, np.float64)(math.sqrt(0.5)).view(by_precision(x, "i4", "i8")))
    subnormal = x < tiny
    bits = where(subnormal, x * 2.0**60, x).bitcast(integer)
    exponent = (bits - root_bits) >> fraction_bits
    whole = exponent.to(int32).to(x.dtype)
    return where(subnormal, whole - 60.0, whole), (bits - (exponent << fraction_bits)).bitcast(x.dtype)


def _log_near_one(m: Value) -> Value:
    """log(m) = 2 atanh(s) with s = (m - 1) / (m + 1), arranged so that the exact m - 1 leads."""
    f = m - 1.0
    s = f / (m + 1.0)
    square = s * s
    tail = square * polynomial(square, [2 / (2 * k + 3) for k in range(by_precision(m, 4, 10))])
    return fma(s, tail - f, f)


def _log_of_special(x: Value, ordinary: Value) -> Value:
    return where(x < math.inf, where(x > 0.0, ordinary, where(x == 0.0, -math.inf, ordinary * math.nan)), x)


def log(x: Value) -> Value:
    high, low = _LN2_PARTS[x.dtype]
    e, m = split_exponent(x)
    return _log_of_special(x, fma(e, high, fma(e, low, _log_near_one(m))))


def log2(x: Value) -> Value:
    e, m = split_exponent(x)
    return _log_of_special(x, fma(_log_near_one(m), math.log2(math.e), e))


def log1p(x: Value) -> Value:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total  # what rounding the sum took from the logarithm
    return where(total == 1.0, x, log(total) + where(isnan(lost), 0.0, lost))


def tanh(x: Value) -> Value:
    n, m = _exp_parts(_clamped(abs(x), 0.0, 20.0) * 2.0)
    scale = power_of_two(n)
    grown = fma(scale, m, scale - 1.0)
    return copysign(grown / (grown + 2.0), x)


def _logistic(x: Value, small: Value) -> Value:
    return where(x < 0.0, small, 1.0) / (small + 1.0)


def sigmoid(x: Value) -> Value:
    return _logistic(x, exp(-abs(x)))


def logistic_gate(x: Value) -> Value:
    """A quicker `sigmoid`, for use as a factor: what would be subnormal is zero."""
    return _logistic(x, exp_of_negative(-abs(x)))


def erf(x: Value) -> Value:
    """Taylor's series below 1. Above, 1 - exp(-x**2) * q(1 / x), with q interpolated at Chebyshev points."""
    terms, degree, limit = by_precision(x, (11, 8, 4.0), (19, 22, 6.0))
    size = _clamped(abs(x), 0.0, limit)
    square = size * size
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)]
    slope, middle = (1 - 1 / limit) / 2, (1 + 1 / limit) / 2

    def scaled_erfc(points: Any) -> Any:
        return np.array([math.erfc(t) * math.exp(t * t) for t in 1 / (points * slope + middle)])

    chebyshev = np.polynomial.chebyshev
    fit = chebyshev.chebinterpolate(scaled_erfc, degree)
    fit += chebyshev.chebinterpolate(lambda u: scaled_erfc(u) - chebyshev.chebval(u, fit), degree)  # undoes rounding
    q = polynomial(fma(1.0 / size, 1 / slope, -middle / slope), chebyshev.cheb2poly(fit).tolist())
    return copysign(where(size < 1.0, size * polynomial(square, series), fma(-exp(-square), q, 1.0)), x)


def integer_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring, for an integer `exponent` that is not negative."""
    lanes = max(base.lanes, exponent.lanes)
    result, square = Variable(1, base.dtype, lanes), Variable(base, lanes=lanes)
    remaining = Variable(exponent)
    with forever():
        result.value = where((remaining.value & 1) == 1, result.value * square.value, result.value)
        remaining.value >>= 1
        leave_if(~any_lane(remaining.value > 0))
        square.value *= square.value
    return result.value


def power(base: Any, exponent: Any) -> Value:
    x, y = alike(base, exponent)
    size, wide = abs(x).to(float64), y.to(float64)
    result = exp(wide * log(size))
    whole = rint(y) == y
    if x.dtype is float64:  # small whole powers come out exact where they can
        small = whole & (abs(y) <= 64.0)
        product = integer_power(size, where(small, abs(y), 0.0).to(int32))
        usable = small & (product < math.inf) & (product >= 2.0**-1022)
        result = where(usable, where(y < 0.0, 1.0 / product, product), result)
    magnitude = where((y == 0.0) | (x == 1.0) | ((x == -1.0) & whole), 1.0, result.to(x.dtype))
    odd = whole & (rint(y * 0.5) != y * 0.5)
    undefined = (x < 0.0) & (x > -math.inf) & ~whole
    return where(undefined, math.nan, where(odd, copysign(magnitude, x), magnitude))


def fmod(dividend: Any, divisor: Any) -> Value:
    """The exact remainder with the dividend's sign, by long division in binary."""
    x, y = alike(dividend, divisor)
    size = abs(y)
    defined = (abs(x) < math.inf) & (size > 0.0)
    rest = Variable(where(defined, abs(x), 0.0))
    limit = by_precision(x, 250.0, 2040.0)
    with forever():
        active = defined & (rest.value >= size)
        leave_if(~any_lane(active))
        gap = split_exponent(rest.value)[0] - split_exponent(size)[0]
        near = _scaled(size, _clamped(gap - 1.0, 0.0, limit))
        near = where(gap - 1.0 > limit, _scaled(near, gap - 1.0 - limit), near)
        multiple = where(near * 2.0 <= rest.value, near * 2.0, near)
        rest.value = where(active, rest.value - minimum(maximum(multiple, size), rest.value), rest.value)
    return where(defined, copysign(rest.value, x), math.nan)
