"""The functions that only `coldpress.special` offers. It loads on first use, so none of these is a method."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .._base.dtypes import float64
from .._core.dispatch import call
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._kernel import bessel_functions, error_functions, gamma_functions
from .._kernel import language as kl
from .._kernel.language import Value
from .bessel import modified_bessel
from .elementwise import Elementwise, elementwise, to_float
from .expose import Operand, named, on_tensor, operand
from .special_functions import erfc, refused_gradient, times_log

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _of_one(name: str, op: Primitive, doc: str, **constants: Any) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        return call(op, input, **constants)

    return on_tensor(named(function, name, doc))


def _smooth(
    name: str, body: Callable[[Value], Value], gradient: Callable[..., Tensor], doc: str
) -> Callable[[Tensor], Tensor]:
    op = Elementwise(body, to_float, name=name)
    op.gradients(x=gradient)
    return _of_one(name, op, doc)


erfcx = _smooth(
    "erfcx",
    error_functions.erfcx,
    lambda grad, x, out: 2 * grad * (x * out - 1 / math.sqrt(math.pi)),
    "`exp(input**2) * erfc(input)`, without overflow.",
)
log_ndtr = _smooth(
    "log_ndtr",
    error_functions.log_ndtr,
    lambda grad, x: grad * (2 / _ROOT_TWO_PI) / erfcx(x * -math.sqrt(0.5)),
    "`log(ndtr(input))`, accurate far into the tail.",
)
ndtri = _smooth(
    "ndtri",
    lambda x: error_functions.ndtri(x),
    lambda grad, out: grad * _ROOT_TWO_PI * (out * out / 2).exp(),
    "The inverse of `ndtr`.",
)
entr = _smooth(
    "entr",
    lambda x: kl.where(x < 0, -math.inf, kl.where(x == 0, 0.0, -x * kl.log(x))),
    lambda grad, x: -grad * (1 + x.log()),
    "`-input * log(input)`; 0 at 0, and -inf below.",
)


@on_tensor
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return erfc(input * -math.sqrt(0.5)) / 2


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return call(times_log, operand("xlog1py", input), operand("xlog1py", other), shift=1)


@elementwise(to_float)
def _zeta(s: Value, q: Value) -> Value:
    return gamma_functions.zeta(s.to(float64), q.to(float64))


_zeta.gradients(s=refused_gradient("zeta", "input"), q=lambda grad, s, q: -grad * s * zeta(s + 1, q))


def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of `(k + other)**-input` over k from 0."""
    return call(_zeta, operand("zeta", input), operand("zeta", other))


i0e = _of_one("i0e", modified_bessel, "`exp(-abs(input)) * i0(input)`.", order=0, scaled=True)
i1 = _of_one(
    "i1", modified_bessel, "The modified Bessel function of the first kind, of order 1.", order=1, scaled=False
)
i1e = _of_one("i1e", modified_bessel, "`exp(-abs(input)) * i1(input)`.", order=1, scaled=True)

_CYLINDRICAL: dict[str, Callable[..., Value]] = {
    "bessel_j": bessel_functions.bessel_j,
    "bessel_y": bessel_functions.bessel_y,
    "modified_bessel_i": functools.partial(bessel_functions.bessel_i, scaled=False),
    "modified_bessel_k": functools.partial(bessel_functions.bessel_k, scaled=False),
    "scaled_modified_bessel_k": functools.partial(bessel_functions.bessel_k, scaled=True),
    "spherical_bessel_j": lambda x, order: kl.where(x == 0, 1.0, kl.where(abs(x) == math.inf, 0.0, kl.sin(x) / x)),
    "airy_ai": lambda x, order: bessel_functions.airy_ai(x),
}


@elementwise(to_float)
def _cylindrical(x: Value, *, family: str, order: int) -> Value:
    """As in PyTorch, these have no gradient."""
    return _CYLINDRICAL[family](x.to(float64), order)


def _orders(family: str, what: str) -> list[Callable[[Tensor], Tensor]]:
    return [_of_one(f"{family}{n}", _cylindrical, f"{what}, of order {n}.", family=family, order=n) for n in (0, 1)]


bessel_j0, bessel_j1 = _orders("bessel_j", "The Bessel function of the first kind")
bessel_y0, bessel_y1 = _orders("bessel_y", "The Bessel function of the second kind")
modified_bessel_i0, modified_bessel_i1 = _orders("modified_bessel_i", "The modified Bessel function I")
modified_bessel_k0, modified_bessel_k1 = _orders("modified_bessel_k", "The modified Bessel function K")
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = _orders("scaled_modified_bessel_k", "`exp(input)` times K")
spherical_bessel_j0 = _of_one(
    "spherical_bessel_j0", _cylindrical, "`sin(input) / input`.", family="spherical_bessel_j", order=0
)
airy_ai = _of_one("airy_ai", _cylindrical, "Airy's function Ai.", family="airy_ai", order=0)
