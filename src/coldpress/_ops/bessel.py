"""Modified Bessel functions of the first kind, which are differentiable."""

from __future__ import annotations

from .._base.dtypes import float64
from .._core.dispatch import call
from .._core.tensor import Tensor
from .._kernel.bessel_functions import bessel_i
from .._kernel.language import Value
from .comparison import where
from .elementwise import elementwise, to_float
from .expose import method, with_in_place

__all__ = ["i0"]


@elementwise(to_float)
def modified_bessel(x: Value, *, order: int, scaled: bool) -> Value:
    return bessel_i(x.to(float64), order, scaled)


def _gradient(grad: Tensor, x: Tensor, out: Tensor, order: int, scaled: bool) -> Tensor:
    slope = call(modified_bessel, x, order=1 - order, scaled=scaled)
    if order:
        slope = slope - where(x == 0, 0.5, out / where(x == 0, 1, x))
    return grad * (slope - x.sign() * out if scaled else slope)


modified_bessel.gradients(x=_gradient)


@with_in_place
@method
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return call(modified_bessel, input, order=0, scaled=False)
