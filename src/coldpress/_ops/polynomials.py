"""Orthogonal polynomials, by their three-term recurrences. As in PyTorch, they have no gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.dtypes import float64
from .._core.dispatch import call
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.inverse_trigonometry import acos
from .._kernel.language import Value
from .elementwise import elementwise, to_float
from .expose import Operand, named, operand

_LONGEST_RECURRENCE = 1 << 24


def _chebyshev_step(x: Value, k: Value, here: Value, before: Value) -> Value:
    return 2 * x * here - before


# For each family, the polynomial of degree 1, and the step from degrees k and k - 1 to the next.
_FAMILIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev_step),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev_step),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev_step),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev_step),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, here, before: 2 * (x * here - k * before)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, here, before: x * here - k * before),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, here, before: ((2 * k + 1 - x) * here - k * before) / (k + 1),
    ),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, here, before: ((2 * k + 1) * x * here - k * before) / (k + 1)),
}


def _chebyshev_in_closed_form(x: Value, n: Value, first: Value) -> Value:
    """For |x| <= 1, the solution of the recurrence that starts with 1 and `first`."""
    angle, sign = acos(abs(x)), kl.where((x < 0) & (kl.rint(0.5 * n) != 0.5 * n), -1.0, x * 0 + 1)
    growth = kl.where(angle == 0, n, kl.sin(n * angle) / kl.sin(angle))
    return sign * (kl.cos(n * angle) + kl.where(x < 0, x - first, first - x) * growth)


@elementwise(to_float)
def _orthogonal_polynomial(point: Value, degree: Value, *, family: str, shifted: bool) -> Value:
    """A degree too high to reach in reasonable time gives NaN."""
    (start, step), lanes = _FAMILIES[family], max(point.lanes, degree.lanes)
    x, n = point.to(float64), kl.trunc(degree.to(float64))
    x = 2 * x - 1 if shifted else x
    closed = (abs(x) <= 1) & (n > 64) & (step is _chebyshev_step)
    here, before, k = kl.Variable(start(x), lanes=lanes), kl.Variable(1.0, float64, lanes), kl.Variable(1.0)
    with kl.forever():
        going = (k.value < n) & (n <= _LONGEST_RECURRENCE) & ~closed & ~kl.isnan(here.value)
        kl.leave_if(~kl.any_lane(going))
        following = step(x, k.value, here.value, before.value).to(point.dtype).to(float64)
        here.value, before.value = kl.where(going, following, here.value), here.value
        k.value += 1
    result = kl.where(n > _LONGEST_RECURRENCE, math.nan, here.value)
    if step is _chebyshev_step:
        result = kl.where(closed, _chebyshev_in_closed_form(x, n, start(x)), result)
    return kl.where(n > 0, result, (n == 0).to(float64))


def _polynomial(name: str) -> Callable[[Operand, Operand], Tensor]:
    family = name.removeprefix("shifted_")

    def function(x: Operand, n: Operand) -> Tensor:
        return call(_orthogonal_polynomial, operand(name, x), operand(name, n), family=family, shifted=family != name)

    where = "`x`" if family == name else "`2 * x - 1`"
    author, _, letter = family.title().split("_")
    return named(function, name, f"The {author} polynomial {letter} of degree `n`, at {where}.")


chebyshev_polynomial_t = _polynomial("chebyshev_polynomial_t")
chebyshev_polynomial_u = _polynomial("chebyshev_polynomial_u")
chebyshev_polynomial_v = _polynomial("chebyshev_polynomial_v")
chebyshev_polynomial_w = _polynomial("chebyshev_polynomial_w")
hermite_polynomial_h = _polynomial("hermite_polynomial_h")
hermite_polynomial_he = _polynomial("hermite_polynomial_he")
laguerre_polynomial_l = _polynomial("laguerre_polynomial_l")
legendre_polynomial_p = _polynomial("legendre_polynomial_p")
shifted_chebyshev_polynomial_t = _polynomial("shifted_chebyshev_polynomial_t")
shifted_chebyshev_polynomial_u = _polynomial("shifted_chebyshev_polynomial_u")
shifted_chebyshev_polynomial_v = _polynomial("shifted_chebyshev_polynomial_v")
shifted_chebyshev_polynomial_w = _polynomial("shifted_chebyshev_polynomial_w")
