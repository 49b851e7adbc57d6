"""Windows of `M` samples, under SciPy's names. With `sym=False` each is periodic, for spectral analysis.

The options of each are `dtype`, `device` and `requires_grad`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .._core.tensor import Tensor
from .._ops import windows as _profiles
from .._ops.checks import ensure as _ensure
from .._ops.keywords import add_keywords as _add_keywords

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine", "general_hamming", "hamming", "hann",
    "kaiser", "nuttall",
]  # fmt: skip


def _window(op: str, length: int, sym: bool, profile: _profiles.Profile, options: dict[str, Any]) -> Tensor:
    _ensure(length >= 0, f"{op}: the length must not be negative, but is {length}", ValueError)
    return _profiles.sampled(op, length, sym, profile, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _window("bartlett", M, sym, _profiles.triangle, options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """The sum of `(-1)**k * a[k] * cos(2 * pi * k * n / (M - 1))`."""
    weights = tuple(a)
    _ensure(bool(weights), "general_cosine: there must be at least one coefficient", ValueError)
    return _window("general_cosine", M, sym, _profiles.cosines(*weights), options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`general_cosine` with the coefficients `alpha` and `1 - alpha`."""
    return _window("general_hamming", M, sym, _profiles.cosines(alpha, 1 - alpha), options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`general_hamming` with `alpha` 0.54."""
    return _window("hamming", M, sym, _profiles.cosines(0.54, 0.46), options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`general_hamming` with `alpha` 0.5."""
    return _window("hann", M, sym, _profiles.cosines(0.5, 0.5), options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window("blackman", M, sym, _profiles.cosines(0.42, 0.5, 0.08), options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Nuttall's sum of four cosines, which has the lowest side lobes."""
    return _window("nuttall", M, sym, _profiles.cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411), options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`sin(pi * (n + 0.5) / M)`."""
    return _window("cosine", M, sym, lambda offsets, reach: (math.pi * offsets / (2 * reach + 1)).cos(), options)


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """`exp(-abs(n - center) / tau)`."""
    _ensure(tau > 0, f"exponential: tau must be positive, not {tau}", ValueError)
    _ensure(center is None or not sym, "exponential: a symmetric window cannot be given a center", ValueError)

    def profile(offsets: Tensor, reach: float) -> Tensor:
        return (abs(offsets if center is None else offsets + (reach - center)) / -tau).exp()

    return _window("exponential", M, sym, profile, options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell whose standard deviation is `std` samples."""
    _ensure(std > 0, f"gaussian: std must be positive, not {std}", ValueError)
    return _window("gaussian", M, sym, lambda offsets, reach: ((offsets / std) ** 2 / -2).exp(), options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    _ensure(beta >= 0, f"kaiser: beta must not be negative, but is {beta}", ValueError)
    return _window("kaiser", M, sym, _profiles.kaiser(beta), options)


_add_keywords(globals())
