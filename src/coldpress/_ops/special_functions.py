"""Logarithmic, error and gamma functions that are also methods. `coldpress.special` has the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.dtypes import float64
from .._base.sizes import integer
from .._core.dispatch import apply, call
from .._core.tensor import Tensor
from .._kernel import error_functions, gamma_functions
from .._kernel import language as kl
from .._kernel.language import Value
from .._kernel.maths import by_precision, power_of_two
from .comparison import where
from .creation import arange
from .elementwise import Elementwise, binary, elementwise, only_float, to_float
from .expose import Operand, method, method_only, operand, require_tensor, with_in_place
from .maths import function_of_one

__all__ = [
    "digamma", "erfc", "erfinv", "exp2", "igamma", "igammac", "lgamma", "logaddexp", "logaddexp2", "logit", "mvlgamma",
    "polygamma", "xlogy",
]  # fmt: skip
_ROOT_PI = math.sqrt(math.pi)


def _exp2(x: Value) -> Value:
    """Exact at whole numbers. The power is applied in two halves, which reach the subnormals and overflow."""
    limit = by_precision(x, 200.0, 1200.0)
    bounded = kl.minimum(kl.maximum(x, -limit), limit)
    whole = kl.rint(bounded)
    half = kl.floor(0.5 * whole)
    return kl.exp((bounded - whole) * math.log(2)) * power_of_two(half) * power_of_two(whole - half)


exp2 = function_of_one("exp2", _exp2, lambda grad, out: grad * out * math.log(2), "2 to the power `input`.")


def _log_of_sum(name: str, log_of_base: float, doc: str) -> Callable[[Operand, Operand], Tensor]:
    def body(x: Value, y: Value) -> Value:
        gap = kl.where(x == y, 0.0, abs(x - y))  # equal infinities have no difference
        return kl.maximum(x, y) + kl.log1p(kl.exp(gap * -log_of_base)) / log_of_base

    op = Elementwise(body, only_float, name=name)
    op.gradients(
        x=lambda grad, x, y: grad * ((x - y) * log_of_base).sigmoid(),
        y=lambda grad, x, y: grad * ((y - x) * log_of_base).sigmoid(),
    )
    return binary(op, doc)


logaddexp = _log_of_sum("logaddexp", 1.0, "`log(exp(input) + exp(other))`, without overflow.")
logaddexp2 = _log_of_sum("logaddexp2", math.log(2), "`log2(2**input + 2**other)`, without overflow.")


@elementwise(to_float)
def times_log(x: Value, y: Value, *, shift: int) -> Value:
    """`x * log(y + shift)`, for a shift of 0 or 1."""
    return kl.where((x == 0) & ~kl.isnan(y), 0.0, x * (kl.log1p(y) if shift else kl.log(y)))


times_log.gradients(
    x=lambda grad, x, y, shift: where((x == 0) & (y <= -shift), 0, call(times_log, grad, y, shift=shift)),
    y=lambda grad, x, y, shift: grad * x / (y + 1 if shift else y),
)


@with_in_place
@method_only
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    return call(times_log, operand("xlogy", input), operand("xlogy", other), shift=0)


@elementwise(to_float)
def _logit(x: Value) -> Value:
    return kl.log(x / (1 - x))


_logit.gradients(x=lambda grad, x: where((x >= 0) & (x <= 1), grad / (x * (1 - x)), math.nan))


@with_in_place
@method
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """`log(p / (1 - p))`, where p is `input`, first brought within `eps` of 0 and 1 if that is given."""
    if eps is not None and eps >= 0:
        input = where(input < eps, float(eps), where(input > 1 - eps, 1.0 - eps, input))
    return apply(_logit, (input,))


erfc = function_of_one(
    "erfc", error_functions.erfc, lambda grad, x: -2 / _ROOT_PI * (-x * x).exp() * grad, "`1 - erf(input)`, accurately."
)
erfinv = function_of_one(
    "erfinv", error_functions.erfinv, lambda grad, out: _ROOT_PI / 2 * (out * out).exp() * grad, "The inverse of `erf`."
)
lgamma = function_of_one(
    "lgamma",
    lambda x: gamma_functions.lgamma(x.to(float64)),
    lambda grad, x: grad * x.digamma(),
    "The logarithm of the gamma function's magnitude.",
)
digamma = function_of_one(
    "digamma",
    lambda x: gamma_functions.digamma(x.to(float64)),
    lambda grad, x: grad * polygamma(1, x),
    "The derivative of `lgamma`.",
)


@elementwise(to_float)
def _polygamma(x: Value, *, order: int) -> Value:
    factorial = float(math.factorial(order)) if order <= 170 else math.inf
    return gamma_functions.zeta(order + 1.0, x.to(float64)) * (factorial if order % 2 else -factorial)


_polygamma.gradients(x=lambda grad, x, order: grad * polygamma(order + 1, x))


def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    order, x = integer("polygamma", "n", n), require_tensor("polygamma", "input", input)
    if order < 0:
        raise RuntimeError(f"polygamma: n must not be negative, but is {n}")
    return call(_polygamma, x, order=order) if order else digamma(x)


def _polygamma_method(input: Tensor, n: int) -> Tensor:
    return polygamma(n, input)


_polygamma_method.__name__ = "polygamma"
with_in_place(method_only(_polygamma_method))


@with_in_place
@method
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if integer("mvlgamma", "p", p) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, not {p}")
    x = input * 1.0
    terms = lgamma(x.unsqueeze(-1) - arange(p, dtype=x.dtype, device=x.device) / 2)
    return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


def refused_gradient(op: str, name: str) -> Callable[[], Tensor]:
    def refuse() -> Tensor:
        raise NotImplementedError(f"{op}: the derivative with respect to {name} is not implemented")

    return refuse


def _incomplete_gamma(name: str, upper: bool, doc: str) -> Any:
    def gradient(grad: Tensor, a: Any, x: Tensor) -> Tensor:
        a = a if isinstance(a, Tensor) else x.new_full((), a)
        return (-grad if upper else grad) * ((a - 1) * x.log() - x - lgamma(a)).exp()

    op = Elementwise(
        lambda a, x: gamma_functions.incomplete_gamma(a.to(float64), x.to(float64), upper), only_float, name=name
    )
    op.gradients(a=refused_gradient(name, "input"), x=gradient)
    return binary(op, doc)


igamma = _incomplete_gamma("igamma", False, "The regularised lower incomplete gamma function P(input, other).")
igammac = _incomplete_gamma("igammac", True, "The regularised upper incomplete gamma function Q(input, other).")
