"""Window functions. Each is a shape over [-1, 1], sampled in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.dtypes import float64
from .._base.sizes import integer
from .._core.dispatch import call
from .._core.tensor import Tensor
from .bessel import modified_bessel
from .creation import arange, as_leaf, new_layout
from .expose import require_float
from .keywords import with_keywords

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]
Profile = Callable[[Tensor, float], Tensor]  # of the distances from the centre in samples, and of the half width


@with_keywords
def sampled(
    op: str,
    length: int,
    symmetric: bool,
    profile: Profile,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A window that is not symmetric is periodic: a symmetric one that is a sample longer, without its last."""
    layout = new_layout(op, integer(op, "the length", length), dtype, device)
    require_float(op, layout.dtype)
    reach = (length - 1 if symmetric or length == 1 else length) / 2
    return as_leaf(
        profile(arange(length, dtype=float64, device=layout.device) - reach, reach).to(layout.dtype), requires_grad
    )


def cosines(*weights: float) -> Profile:
    def profile(offsets: Tensor, reach: float) -> Tensor:
        if not reach:
            return offsets + 1
        return sum((weight * (offsets * (k * math.pi / reach)).cos() for k, weight in enumerate(weights)), offsets * 0)

    return profile


def triangle(offsets: Tensor, reach: float) -> Tensor:
    return 1 - abs(offsets) / (reach or 1)


def kaiser(beta: float) -> Profile:
    def profile(offsets: Tensor, reach: float) -> Tensor:
        x, peak = abs(beta) * (1 - (offsets / (reach or 1)) ** 2).sqrt(), offsets.new_full((), abs(beta))
        top, bottom = (call(modified_bessel, item, order=0, scaled=True) for item in (x, peak))
        return top / bottom * (x - peak).exp()

    return profile


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle. The options are `dtype`, `device` and `requires_grad`, as for the other windows."""
    return sampled("bartlett_window", window_length, not periodic, triangle, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return sampled("blackman_window", window_length, not periodic, cosines(0.42, 0.5, 0.08), **options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha - beta * cos(2 * pi * n / N)`."""
    return sampled("hamming_window", window_length, not periodic, cosines(alpha, beta), **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """`sin(pi * n / N)**2`."""
    return sampled("hann_window", window_length, not periodic, cosines(0.5, 0.5), **options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    return sampled("kaiser_window", window_length, not periodic, kaiser(beta), **options)
