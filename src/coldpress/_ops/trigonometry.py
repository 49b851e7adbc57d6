"""Inverse trigonometric and hyperbolic functions, and other functions of angles."""

from __future__ import annotations

import math

from .._base.dtypes import float64
from .._core.tensor import Tensor
from .._kernel import inverse_trigonometry as scalar
from .._kernel import language as kl
from .._kernel.gamma_functions import sin_pi
from .._kernel.language import Value
from .comparison import where
from .elementwise import Elementwise, binary, only_float, to_float
from .expose import synonyms
from .maths import function_of_one

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan",
    "atan2", "atanh", "cosh", "deg2rad", "hypot", "rad2deg", "sinc", "sinh",
]  # fmt: skip
_DEGREE = math.pi / 180

asin = arcsin = function_of_one("asin", scalar.asin, lambda grad, x: grad * (1 - x * x).rsqrt(), "The inverse sine.")
acos = arccos = function_of_one("acos", scalar.acos, lambda grad, x: -grad * (1 - x * x).rsqrt(), "The inverse cosine.")
atan = arctan = function_of_one("atan", scalar.atan, lambda grad, x: grad / (1 + x * x), "The inverse tangent.")
sinh = function_of_one("sinh", scalar.sinh, lambda grad, x: grad * x.cosh(), "The hyperbolic sine.")
cosh = function_of_one("cosh", scalar.cosh, lambda grad, x: grad * x.sinh(), "The hyperbolic cosine.")
asinh = arcsinh = function_of_one(
    "asinh", scalar.asinh, lambda grad, x: grad * (x * x + 1).rsqrt(), "The inverse hyperbolic sine."
)
acosh = arccosh = function_of_one(
    "acosh", scalar.acosh, lambda grad, x: grad * (x - 1).rsqrt() * (x + 1).rsqrt(), "The inverse hyperbolic cosine."
)
atanh = arctanh = function_of_one(
    "atanh", scalar.atanh, lambda grad, x: grad / (1 - x * x), "The inverse hyperbolic tangent."
)
deg2rad = function_of_one("deg2rad", lambda x: x * _DEGREE, lambda grad: grad * _DEGREE, "Degrees as radians.")
rad2deg = function_of_one("rad2deg", lambda x: x * (1 / _DEGREE), lambda grad: grad / _DEGREE, "Radians as degrees.")


def _sinc(x: Value) -> Value:
    wide = x.to(float64)
    return kl.where(x == 0, 1.0, sin_pi(wide) / (math.pi * wide))


def _sinc_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """Near zero the exact form cancels, so the series stands in."""
    near, angle = abs(x) < 0.01, math.pi * x
    series = math.pi * angle * (angle**2 * (1 / 30 - angle**2 * (1 / 840 - angle**2 / 45360)) - 1 / 3)
    return grad * where(near, series, (angle.cos() - out) / where(near, 1, x))


sinc = function_of_one("sinc", _sinc, _sinc_gradient, "`sin(pi * input) / (pi * input)`, and 1 at 0.")


def _over_squared_length(value: Tensor, y: Tensor, x: Tensor) -> Tensor:
    square = x * x + y * y
    return where(square == 0, 0, value / where(square == 0, 1, square))


_atan2 = Elementwise(scalar.atan2, to_float, name="atan2")
_atan2.gradients(
    rise=lambda grad, rise, run: _over_squared_length(grad * run, rise, run),
    run=lambda grad, rise, run: _over_squared_length(-grad * rise, rise, run),
)
atan2 = arctan2 = binary(_atan2, "The angle of the point (`other`, `input`), from -pi to pi.")

_hypot = Elementwise(scalar.hypot, only_float, name="hypot")
_hypot.gradients(
    first=lambda grad, first, out: grad * (first / out), second=lambda grad, second, out: grad * (second / out)
)
hypot = binary(_hypot, "`sqrt(input**2 + other**2)`, without overflow.")

for _inverse in (asin, acos, atan, atan2, asinh, acosh, atanh):
    synonyms(_inverse, f"arc{_inverse.__name__[1:]}")
