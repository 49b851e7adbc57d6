"""Sine and cosine for arguments of any size."""

from __future__ import annotations

import functools
import math

from .._base.dtypes import float64, int32, int64
from .buffers import table
from .control import Variable, when
from .maths import by_precision, polynomial, power_of_two
from .values import Value, floor, fma, maximum, rint, where
from .vectors import any_lane

_BITS = 1300  # of pi: enough to reduce the largest float64
_DIGIT = 24  # bits in a digit of 2 / pi, so that its product with half a float64 is exact
_LARGE = 2.0**20


@functools.cache
def _scaled_pi() -> int:
    """pi * 2**_BITS, by Machin's formula."""

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (1 << _BITS) // (n ** (2 * k + 1) * (2 * k + 1)) for k in range(_BITS // 4))

    return 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)


def _reduce_small(x: Value) -> tuple[Value, Value]:
    """Subtracts pi / 2 in 32-bit parts, whose products with the quadrant are exact."""
    quadrant, rest = rint(x * (2 / math.pi)), x
    for part in range(4):
        digit = _scaled_pi() >> _BITS - 30 - 32 * part & 0xFFFFFFFF
        rest = fma(quadrant, -math.ldexp(digit, -31 - 32 * part), rest)
    return quadrant, rest


def _reduce_large(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method: multiplies by only those digits of 2 / pi that matter modulo 4."""
    count = 50
    two_over_pi = (2 << _BITS + _DIGIT * count) // _scaled_pi()
    digits = table([two_over_pi >> _DIGIT * (count - 1 - k) & (1 << _DIGIT) - 1 for k in range(count)], float64)
    first = maximum(((x.bitcast(int64) >> 52) - 1077).to(int32), 0) // _DIGIT
    scaled = x * power_of_two(first.to(float64) * -float(_DIGIT))
    high = (scaled.bitcast(int64) & -(1 << 27)).bitcast(float64)
    quadrant = rest = lost = x * 0.0
    for k in range(8):
        digit = digits[first + k] * 2.0 ** (-_DIGIT * (k + 1))
        for half in (high, scaled - high):
            product = half * digit
            term = product - 4.0 * rint(product * 0.25)
            total = rest + term
            seen = total - rest
            lost += (rest - (total - seen)) + (term - seen)
            whole = rint(total)
            quadrant, rest = quadrant + whole, total - whole
    return quadrant, (rest + lost) * (math.pi / 2)


def _sine_of_size(x: Value, quarter_turns: int) -> Value:
    """sin(|x| + quarter_turns * pi / 2), computed in float64."""
    size = abs(x).to(float64)
    quadrant, rest = map(Variable, _reduce_small(size))
    with when(any_lane(size > _LARGE)):
        for variable, value in zip((quadrant, rest), _reduce_large(where(size > _LARGE, size, _LARGE))):
            variable.value = where(size > _LARGE, value, variable.value)
    turns, r = quadrant.value + float(quarter_turns), rest.value
    turns -= 4.0 * floor(turns * 0.25)
    square, terms = r * r, range(1, by_precision(x, 6, 9))
    sine = fma(r * square, polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = fma(square, polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1.0)
    value = where((turns == 1.0) | (turns == 3.0), cosine, sine)
    return where(turns >= 2.0, -value, value).to(x.dtype)


def sin(x: Value) -> Value:
    value = _sine_of_size(x, 0)
    return where(x == 0.0, x, where(x < 0.0, -value, value))


def cos(x: Value) -> Value:
    return _sine_of_size(x, 1)
