"""Bessel functions of orders 0 and 1, and Airy's function. All take and return float64.

They come from series, recurrences and quadratures whose coefficients are formulas, so there are no fitted tables.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import float64
from .buffers import table
from .control import Variable, loop
from .gamma_functions import EULER
from .inverse_trigonometry import asinh, cosh
from .maths import exp, log, polynomial
from .trigonometry import cos, sin
from .values import Value, copysign, fma, minimum, sqrt, where

_FAR = 25.0  # from here on, Hankel's expansions reach float64's precision


def _hankel_terms(order: float, count: int = 24) -> list[float]:
    """The coefficients of x**-k in the expansions for large x."""
    ratios = ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, count))
    return list(itertools.accumulate(ratios, operator.mul, initial=1.0))


def _waves(x: Value, order: float, count: int = 24) -> tuple[Value, Value]:
    """Hankel's P and Q: the parts of the expansion that are in and out of phase."""
    terms, step = _hankel_terms(order, count), -1.0 / (x * x)
    return polynomial(step, terms[::2]), polynomial(step, terms[1::2]) / x


def _power_series(x: Value, order: int, count: int, weight: Callable[[int], float] = lambda k: 1.0) -> Value:
    """The series of I, with each term weighted."""
    terms = [weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]
    total = polynomial(0.25 * x * x, terms)
    return 0.5 * x * total if order else total


def bessel_i(x: Value, order: int, scaled: bool) -> Value:
    """If `scaled`, times exp(-|x|)."""
    size = abs(x)
    near = _power_series(size, order, 42)
    far = polynomial(-1.0 / size, _hankel_terms(order)) / sqrt(2 * math.pi * size)
    growth = exp(-size if scaled else 0.5 * size)
    far = far if scaled else where(size == math.inf, size, far * growth * growth)
    result = where(size < _FAR, near * growth if scaled else near, far)
    return copysign(result, x) if order else result


def _scaled_k_integral(x: Value, weight: Callable[[Value], Any]) -> Value:
    """exp(x) K(x) for x >= 2: the integral of exp(-x (cosh t - 1)) cosh(order t) over t > 0.

    With u = sqrt(2 x) sinh(t / 2) it is Gaussian, and the midpoint rule converges at once. `weight` maps
    sinh(t / 2) to cosh(order t).
    """
    step, count = 0.28, 23
    gaussian = table([2 * step * math.exp(-(((k + 0.5) * step) ** 2)) for k in range(count)], float64)
    total, unit = Variable(0.0, float64, x.lanes), math.sqrt(0.5) / sqrt(x)
    for k in loop(count):
        s = (k.to(float64) + 0.5) * step * unit
        total.value += gaussian[k] * weight(s) / sqrt(fma(s, s, 1.0))
    return total.value * unit


def bessel_k(x: Value, order: int, scaled: bool) -> Value:
    """If `scaled`, times exp(x)."""

    def harmonic(k: int) -> float:
        return sum(1 / n for n in range(1, k + 1))

    mean_harmonics = _power_series(x, order, 14, lambda k: (harmonic(k) + harmonic(k + order)) / 2)
    near = mean_harmonics - (log(0.5 * x) + EULER) * _power_series(x, order, 14)
    near = 1.0 / x - near if order else near
    far = _scaled_k_integral(x, lambda s: fma(2.0 * s, s, 1.0) if order else 1.0)
    result = where(x < 2.0, near * exp(x), far) if scaled else where(x < 2.0, near, far * exp(-x))
    return where(x == 0.0, math.inf, result)


def _neumann_sums(x: Value, weights: Sequence[Callable[[int], float]]) -> list[Value]:
    """For each function, the sum of `weight(k) * J_k(x)` over all orders k, by Miller's downward recurrence.

    It runs on J_k k! / (x / 2)**k, which cannot overflow, and is normalised by J_0 + 2 J_2 + 2 J_4 + ... = 1.
    """
    top, half = 64, 0.5 * x
    weights = [lambda k: 1 if k == 0 else 2 * (k % 2 == 0), *weights]
    tables = [table([weight(k) for k in range(top + 1)], float64) for weight in weights]
    here, above, *sums = (Variable(start, float64, x.lanes) for start in (1.0, 0.0, *[0.0] * len(tables)))
    for step in loop(top + 1):
        k = (top - step).to(float64)
        ratio = half / (k + 1.0)
        for total, numbers in zip(sums, tables):
            total.value = fma(total.value, ratio, numbers[top - step] * here.value)
        here.value, above.value = here.value - half / k * ratio * above.value, here.value
    return [total.value / sums[0].value for total in sums[1:]]


def _even_weight(k: int) -> float:
    """Of J_k in Neumann's series for Y_0."""
    return 0.0 if k <= 0 or k % 2 else -4 * (-1) ** (k // 2) / k


def _oscillation(x: Value, order: int, second_kind: bool) -> Value:
    p, q = _waves(x, order)
    sine, cosine = sin(x), cos(x)
    along, across = cosine + sine, sine - cosine  # the phase is x - pi / 4, less a right angle for each of these
    for _ in range(order + second_kind):
        along, across = across, -along
    return (p * along - q * across) / sqrt(math.pi * x)


def bessel_j(x: Value, order: int) -> Value:
    size = abs(x)
    (near,) = _neumann_sums(minimum(size, _FAR), [lambda k: k == order])
    result = where(size < _FAR, near, _oscillation(size, order, False))
    return where(x < 0.0, -result, result) if order else result


def bessel_y(x: Value, order: int) -> Value:
    """Y_1 is -Y_0', and 2 J_k' is J_(k-1) - J_(k+1)."""
    weight = (lambda k: (_even_weight(k - 1) - _even_weight(k + 1)) / 2) if order else _even_weight
    j0, j1, rest = _neumann_sums(minimum(x, _FAR), [lambda k: k == 0, lambda k: k == 1, weight])
    logarithm = log(0.5 * x) + EULER
    near = 2 / math.pi * (rest + (logarithm * j1 - j0 / x if order else logarithm * j0))
    return where(x == 0.0, -math.inf, where(x < _FAR, near, _oscillation(x, order, True)))


def airy_ai(x: Value) -> Value:
    """Maclaurin's series in the middle, and Bessel functions of order 1/3 outside it. The error is below 1e-11."""

    def series(first: float, power: int) -> Value:
        ratios = (1 / ((3 * k + power - 1) * (3 * k + power)) for k in range(1, 30))
        return polynomial(x * x * x, list(itertools.accumulate(ratios, operator.mul, initial=first)))

    middle = series(3 ** (-2 / 3) / math.gamma(2 / 3), 0) - x * series(3 ** (-1 / 3) / math.gamma(1 / 3), 1)
    root = sqrt(abs(x))
    phase = 2 / 3 * abs(x) * root
    decaying = (
        root / (math.pi * math.sqrt(3)) * exp(-phase) * _scaled_k_integral(phase, lambda s: cosh(2 / 3 * asinh(s)))
    )
    p, q = _waves(phase, 1 / 3)
    waving = ((p + q) * cos(phase) + (p - q) * sin(phase)) / sqrt(2 * math.pi * root)
    return where(x > 2.1, decaying, where(x < -7.0, waving, middle))
