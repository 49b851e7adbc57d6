"""The complementary error function, scaled, logged and inverted, with relative accuracy far into the tail."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import int32, int64
from .control import Variable, loop
from .maths import by_precision, erf, exp, expm1, log, log1p
from .values import Value, copysign, fma, minimum, sqrt, where


def _scaled_tail(x: Value) -> Value:
    """exp(x**2) erfc(x) for x >= 0, which is 2 / pi times the integral over t > 0 of x exp(-t**2) / (x**2 + t**2).

    Once the pole's residue is added, the midpoint rule with step h errs by only exp(-(pi / h)**2).
    """
    step, count = by_precision(x, (0.7, 7), (0.5, 13))
    inverse = 1.0 / x
    total: Any = 0.0
    for k in reversed(range(count)):
        square = ((k + 0.5) * step) ** 2
        total = total + 2 * step / math.pi * math.exp(-square) / fma(inverse, square, x)
    rate = 2 * math.pi / step
    residue = 2.0 * exp(x * (x - rate)) / (1.0 + exp(x * -rate))
    return total + where(x < rate / 2, residue, 0.0)


def _exp_of_square(x: Value, sign: float) -> Value:
    """exp(sign * x**2). The square of the leading bits is exact, so its rounding is not magnified."""
    integer, dropped = by_precision(x, (int32, 12), (int64, 27))
    size = minimum(abs(x), 30.0)
    leading = (size.bitcast(integer) & -(1 << dropped)).bitcast(x.dtype)
    return exp(sign * leading * leading) * exp(sign * (size - leading) * (size + leading))


def erfc(x: Value) -> Value:
    tail = _exp_of_square(x, -1.0) * _scaled_tail(abs(x))
    return where(x < 0.0, 2.0 - tail, tail)


def erfcx(x: Value) -> Value:
    tail = _scaled_tail(abs(x))
    return where(x < 0.0, 2.0 * _exp_of_square(x, 1.0) - tail, tail)


def log_ndtr(x: Value) -> Value:
    """The logarithm of the standard normal distribution function."""
    half_square, tail = 0.5 * x * x, 0.5 * _scaled_tail(abs(x) * math.sqrt(0.5))
    return where(x < 0.0, log(tail) - half_square, log1p(-tail * exp(-half_square)))


def _inverse_of_log_erfc(goal: Value) -> Value:
    """The x >= 0 at which log(erfc(x)) is `goal`.

    Winitzki's approximation has three digits, and each step of Halley's method trebles them.
    """
    y = -expm1(goal)
    logarithm = log1p(where(y < 0.5, -y * y, y)) + where(y < 0.5, 0.0, goal)  # of 1 - y**2
    middle, product = fma(logarithm, 0.5, 2 / (math.pi * 0.147)), logarithm * (-1 / 0.147)
    larger = sqrt(fma(middle, middle, product)) + abs(middle)
    root = Variable(sqrt(where(middle > 0.0, product / larger, larger)))
    for _ in loop(by_precision(goal, 1, 2)):
        x = root.value
        scaled = _scaled_tail(x)
        excess = log1p(where(x < 0.5, -erf(x), scaled - 1.0)) - where(x < 0.5, 0.0, x * x) - goal
        newton = excess * scaled * (math.sqrt(math.pi) / 2)
        root.value = abs(x + newton / (1.0 - newton * x + 0.5 * excess))
    return where(goal == -math.inf, math.inf, root.value)


def erfinv(x: Value) -> Value:
    return copysign(_inverse_of_log_erfc(log1p(-abs(x))), x)


def ndtri(p: Value) -> Value:
    """The standard normal quantile."""
    return copysign(math.sqrt(2) * _inverse_of_log_erfc(log(2.0 * minimum(p, 1.0 - p))), p - 0.5)
