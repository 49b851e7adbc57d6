"""Discrete Fourier transforms.

`norm` says which direction is divided by the length: "backward" (the default), "forward", or "ortho" for its root in
both. A size given for a dimension cuts it, or pads it with zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._base.dtypes import canonical
from ._base.sizes import dimensions
from ._core.tensor import Tensor
from ._ops.creation import arange, as_leaf, empty
from ._ops.expose import named, on_tensor
from ._ops.fourier import transform
from ._ops.keywords import add_keywords

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def _family(name: str, kind: str, inverse: bool, doc: str) -> list[Callable[..., Tensor]]:
    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and n < 1:
            raise RuntimeError(f"{name}: Invalid number of data points ({n}) specified")
        return transform(name, input, n, dim, norm, kind, inverse)

    def two(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None) -> Tensor:
        return transform(f"{name}2", input, s, dim, norm, kind, inverse)

    def many(input: Tensor, s: Any = None, dim: Any = None, norm: str | None = None) -> Tensor:
        return transform(f"{name}n", input, s, dim, norm, kind, inverse)

    forms: list[Any] = [(one, "", "one dimension"), (two, "2", "two dimensions"), (many, "n", "any dimensions")]
    return [on_tensor(named(form, name + end, f"{doc}, along {along}.")) for form, end, along in forms]


fft, fft2, fftn = _family("fft", "complex", False, "The Fourier transform")
ifft, ifft2, ifftn = _family("ifft", "complex", True, "The inverse Fourier transform")
rfft, rfft2, rfftn = _family("rfft", "of real", False, "Half the spectrum of a real signal")
irfft, irfft2, irfftn = _family("irfft", "to real", True, "A real signal from half its spectrum")
hfft, hfft2, hfftn = _family("hfft", "to real", False, "The real spectrum of a Hermitian signal, from half of that")
ihfft, ihfft2, ihfftn = _family("ihfft", "of real", True, "Half the Hermitian signal that has a real spectrum")


def _frequencies(bins: Tensor, n: int, d: float, dtype: Any, requires_grad: bool) -> Tensor:
    if dtype is not None and not canonical(dtype)._inexact:
        raise RuntimeError(f"fftfreq: the dtype must be floating point or complex, not {dtype}")
    result = empty(len(bins), dtype=dtype, device=bins.device).copy_(bins.double() / (n * d))
    return as_leaf(result, requires_grad)


def fftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples `d` apart."""
    bins = arange(n, device=device)
    return _frequencies(bins.where(2 * bins < n, bins - n), n, d, dtype, requires_grad)


def rfftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """The frequency of each bin of `rfft`."""
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype, requires_grad)


def _shifted(op: str, input: Tensor, dim: Any, rounds_up: bool) -> Tensor:
    dims = dimensions(op, range(input.ndim) if dim is None else dim, input.ndim)
    return input.roll([(input.shape[d] + rounds_up) // 2 for d in dims], dims) if input.ndim else input.clone()


@on_tensor
def fftshift(input: Tensor, dim: Any = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle."""
    return _shifted("fftshift", input, dim, False)


@on_tensor
def ifftshift(input: Tensor, dim: Any = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted("ifftshift", input, dim, True)


add_keywords(globals())
