"""The inverse trigonometric functions, the hyperbolic ones and their inverses."""

from __future__ import annotations

import math

from .._base.dtypes import float64
from .maths import by_precision, expm1, log1p, polynomial
from .values import Value, alike, copysign, fma, maximum, sqrt, where

_HUGE = 1e18  # 1 is lost beside it, and its square still fits in float32


def atan(x: Value) -> Value:
    """Taylor's series, about whichever of 0, pi / 4 and pi / 2 is nearest to the result."""
    size = abs(x)
    steep, middling = size > math.sqrt(2) + 1, size > math.sqrt(2) - 1
    top = where(steep, -1.0, where(middling, size - 1.0, size))
    r = top / where(steep, size, where(middling, size + 1.0, 1.0))
    series = [(-1) ** k / (2 * k + 1) for k in range(1, by_precision(x, 9, 21))]
    rest = fma(r * r * r, polynomial(r * r, series), r)
    return copysign(where(steep, rest + math.pi / 2, where(middling, rest + math.pi / 4, rest)), x)


def atan2(rise: Value, run: Value) -> Value:
    y, x = alike(rise, run)
    angle = atan(where(abs(y) == abs(x), (y != 0.0).to(y.dtype), abs(y / x)))
    return copysign(where(copysign(1.0, x) < 0.0, math.pi - angle, angle), y)


def asin(x: Value) -> Value:
    return atan(x / sqrt((1.0 - x) * (1.0 + x)))


def acos(x: Value) -> Value:
    return 2.0 * atan(sqrt((1.0 - x) / (1.0 + x)))


def hypot(first: Value, second: Value) -> Value:
    x, y = alike(abs(first).to(float64), abs(second).to(float64))
    larger = maximum(x, y)
    scale = where(larger > 2.0**500, 2.0**-600, where(larger < 2.0**-500, 2.0**600, 0.0 * x + 1.0))
    length = sqrt(fma(x * scale, x * scale, (y * scale) * (y * scale))) / scale
    return where((x == math.inf) | (y == math.inf), math.inf, length).to(first.dtype)


def _hyperbolic(x: Value, odd: bool) -> Value:
    """A large result is made from exp(|x| / 2), since exp(|x|) overflows before it does."""
    large = abs(x) > 40.0
    less_one = expm1(where(large, 0.5 * abs(x), abs(x)))
    grown = less_one + 1.0
    return where(large, 0.5 * grown * grown, 0.5 * (less_one + less_one / grown if odd else grown + 1.0 / grown))


def sinh(x: Value) -> Value:
    return copysign(_hyperbolic(x, odd=True), x)


def cosh(x: Value) -> Value:
    return _hyperbolic(x, odd=False)


def _log1p_or_of_double(size: Value, moderate: Value) -> Value:
    """log1p(moderate), or log(2 * size) where `size` is huge."""
    logarithm = log1p(where(size > _HUGE, size, moderate))
    return where(size > _HUGE, logarithm + math.log(2), logarithm)


def asinh(x: Value) -> Value:
    return copysign(_log1p_or_of_double(abs(x), abs(x) + x * x / (1.0 + sqrt(fma(x, x, 1.0)))), x)


def acosh(x: Value) -> Value:
    excess = x - 1.0
    return where(x < 1.0, math.nan, _log1p_or_of_double(x, excess + sqrt(excess * (excess + 2.0))))


def atanh(x: Value) -> Value:
    return copysign(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x)
