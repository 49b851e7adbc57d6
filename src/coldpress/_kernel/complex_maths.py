"""Elementary functions of complex values, with the usual branch cuts."""

from __future__ import annotations

import math

from . import inverse_trigonometry as real
from . import maths, trigonometry, values
from .values import Complex, copysign, where

FUNCTIONS = (
    "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh", "sigmoid", "sinh",
    "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh",
)  # fmt: skip


def _turned(z: Complex, quarters: int) -> Complex:
    """`z * 1j` or `z * -1j`, exactly."""
    return Complex(-z.imag, z.real) if quarters > 0 else Complex(z.imag, -z.real)


def exp(z: Complex) -> Complex:
    size = maths.exp(z.real)
    return Complex(size * trigonometry.cos(z.imag), where(z.imag == 0.0, z.imag, size * trigonometry.sin(z.imag)))


def expm1(z: Complex) -> Complex:
    half = trigonometry.sin(z.imag * 0.5)
    return Complex(maths.expm1(z.real) * trigonometry.cos(z.imag) - 2.0 * half * half, exp(z).imag)


def log(z: Complex) -> Complex:
    return Complex(maths.log(abs(z)), real.atan2(z.imag, z.real))


def log1p(z: Complex) -> Complex:
    far = log(_one_plus(z))
    near = 0.5 * maths.log1p(z.real * (z.real + 2.0) + z.imag * z.imag)
    return Complex(where(abs(z) < 0.5, near, far.real), far.imag)


def log2(z: Complex) -> Complex:
    return log(z) / math.log(2)


def log10(z: Complex) -> Complex:
    return log(z) / math.log(10)


def sqrt(z: Complex) -> Complex:
    large = values.sqrt(abs(z.real) * 0.5 + abs(z) * 0.5)
    small = where(large == 0.0, 0.0, abs(z.imag) / (2.0 * large))
    return Complex(where(z.real < 0.0, small, large), copysign(where(z.real < 0.0, large, small), z.imag))


def rsqrt(z: Complex) -> Complex:
    return 1.0 / sqrt(z)


def sinh(z: Complex) -> Complex:
    odd, even = real.sinh(z.real), real.cosh(z.real)
    return Complex(odd * trigonometry.cos(z.imag), even * trigonometry.sin(z.imag))


def cosh(z: Complex) -> Complex:
    odd, even = real.sinh(z.real), real.cosh(z.real)
    return Complex(even * trigonometry.cos(z.imag), odd * trigonometry.sin(z.imag))


def tanh(z: Complex) -> Complex:
    """Written with tanh and tan of the parts, which do not overflow."""
    a, b = maths.tanh(z.real), trigonometry.sin(z.imag) / trigonometry.cos(z.imag)
    return Complex(a, b) / Complex(1.0, a * b)


def sin(z: Complex) -> Complex:
    return _turned(sinh(_turned(z, 1)), -1)


def cos(z: Complex) -> Complex:
    return cosh(_turned(z, 1))


def tan(z: Complex) -> Complex:
    return _turned(tanh(_turned(z, 1)), -1)


# The inverse functions follow Kahan (1987), whose products of square roots put each branch cut where it belongs.


def _one_minus(z: Complex) -> Complex:
    return Complex(1.0 - z.real, -z.imag)


def _one_plus(z: Complex) -> Complex:
    return Complex(1.0 + z.real, z.imag)


def asin(z: Complex) -> Complex:
    a, b = sqrt(_one_minus(z)), sqrt(_one_plus(z))
    return Complex(real.atan2(z.real, (a * b).real), real.asinh(a.real * b.imag - a.imag * b.real))


def acos(z: Complex) -> Complex:
    a, b = sqrt(_one_minus(z)), sqrt(_one_plus(z))
    return Complex(2.0 * real.atan2(a.real, b.real), real.asinh(b.real * a.imag - b.imag * a.real))


def acosh(z: Complex) -> Complex:
    a, b = sqrt(Complex(z.real - 1.0, z.imag)), sqrt(_one_plus(z))
    return Complex(real.asinh(a.real * b.real + a.imag * b.imag), 2.0 * real.atan2(a.imag, b.real))


def asinh(z: Complex) -> Complex:
    return _turned(asin(_turned(z, 1)), -1)


def atanh(z: Complex) -> Complex:
    return (log1p(z) - log1p(-z)) * 0.5


def atan(z: Complex) -> Complex:
    return _turned(atanh(_turned(z, 1)), -1)


def sigmoid(z: Complex) -> Complex:
    return 1.0 / (exp(-z) + 1.0)


def power(z: Complex, exponent: Complex) -> Complex:
    return where(exponent == 0, 1, where((z == 0) & (exponent.real > 0.0), 0, exp(exponent * log(z))))
