"""Discrete Fourier transforms. NumPy computes three unscaled primitives, and the rest is composed from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import Shape, dimensions, integers, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .creation import arange
from .joining import cat

_Array = np.ndarray[Any, Any]


@primitive()
def _fourier(x: Layout, *, dims: Shape, inverse: bool) -> Layout:
    return x.packed()


@_fourier.on_host
def _(x: _Array, *, dims: Shape, inverse: bool) -> _Array:
    return np.fft.ifftn(x, axes=dims, norm="forward") if inverse else np.fft.fftn(x, axes=dims)


_fourier.gradients(x=lambda grad, dims, inverse: call(_fourier, grad, dims=dims, inverse=not inverse))


@primitive()
def _fourier_of_real(x: Layout, *, dim: int) -> Layout:
    return x.packed(with_item(x.shape, dim, x.shape[dim] // 2 + 1), x.dtype.to_complex())


@_fourier_of_real.on_host
def _(x: _Array, *, dim: int) -> _Array:
    return np.fft.rfft(x, axis=dim)


@primitive()
def _fourier_to_real(x: Layout, *, dim: int, size: int) -> Layout:
    return x.packed(with_item(x.shape, dim, size), x.dtype.to_real())


@_fourier_to_real.on_host
def _(x: _Array, *, dim: int, size: int) -> _Array:
    return np.fft.irfft(x, size, axis=dim, norm="forward")


def _multiplicity(half: Tensor, dim: int, size: int) -> Tensor:
    """How many bins of the whole spectrum each bin of its half stands for."""
    bins = arange(half.shape[dim], device=half.device).view(-1, *[1] * (half.ndim - dim - 1))
    return 2 - ((bins == 0) | (2 * bins == size)).to(half.dtype.to_real())


def _gradient_of_real(grad: Tensor, layouts: Sequence[Layout], dim: int) -> Tensor:
    size = layouts[0].shape[dim]
    return call(_fourier_to_real, grad / _multiplicity(grad, dim, size), dim=dim, size=size)


def _gradient_of_half(grad: Tensor, dim: int, size: int) -> Tensor:
    half = call(_fourier_of_real, grad, dim=dim)
    return half * _multiplicity(half, dim, size)


_fourier_of_real.gradients(x=_gradient_of_real)
_fourier_to_real.gradients(x=_gradient_of_half)
for _primitive in (_fourier, _fourier_of_real, _fourier_to_real):
    _primitive.allow_complex(holomorphic=False)


def _fitted(x: Tensor, dim: int, size: int) -> Tensor:
    """Cut, or padded with zeros at the end."""
    if size <= x.shape[dim]:
        return x if size == x.shape[dim] else x.narrow(dim, 0, size)
    return cat([x, x.new_zeros(with_item(x.shape, dim, size - x.shape[dim]))], dim)


def _sizes_and_dimensions(op: str, x: Tensor, sizes: Any, dims: Any, to_real: bool) -> tuple[list[int], Shape]:
    sizes = None if sizes is None else integers(op, "the sizes", sizes)
    if dims is None and sizes is not None and len(sizes) > x.ndim:
        raise RuntimeError(f"{op}: got {len(sizes)} sizes for a tensor of shape {tuple(x.shape)}")
    if dims is None:
        dims = range(0 if sizes is None else x.ndim - len(sizes), x.ndim)
    dims = dimensions(op, dims, x.ndim)
    if dims and not x.ndim:
        raise IndexError(f"{op}: a tensor with no dimensions cannot be transformed along {dims}")
    if sizes is not None and len(sizes) != len(dims):
        raise RuntimeError(f"{op}: the sizes {sizes} and the dimensions {dims} must have the same length")
    natural = [x.shape[dim] for dim in dims]
    if to_real and dims:
        natural[-1] = 2 * (natural[-1] - 1)
    chosen = [usual if size == -1 else size for size, usual in zip(sizes or natural, natural)]
    if min(chosen, default=1) < 1:
        raise RuntimeError(f"{op}: Invalid number of data points ({min(chosen)}) specified")
    return chosen, dims


def transform(op: str, x: Tensor, sizes: Any, dims: Any, norm: str | None, kind: str, inverse: bool) -> Tensor:
    """`kind` is "complex", "of real" (to half a spectrum) or "to real" (from one)."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise RuntimeError(f"{op}: Invalid normalization mode: {norm!r}")
    if dtypes.is_half(x.dtype) or (kind == "of real" and x.is_complex()):
        raise RuntimeError(f"{op}: Unsupported dtype {x.dtype}")
    lengths, dims = _sizes_and_dimensions(op, x, sizes, dims, kind == "to real")
    if not dims and kind != "complex":
        raise RuntimeError(f"{op} must transform at least one axis")
    x = x if x.dtype._inexact else x.to(dtypes.get_default_dtype())
    for dim, length in zip(dims, lengths):
        x = _fitted(x, dim, length // 2 + 1 if kind == "to real" and dim == dims[-1] else length)

    def across(x: Tensor, dims: Shape) -> Tensor:
        x = x.to(x.dtype.to_complex())
        return call(_fourier, x, dims=dims, inverse=inverse) if dims else x

    if kind == "complex":
        result = across(x, dims) if dims else across(x, dims).clone()
    elif kind == "of real":
        half = call(_fourier_of_real, x, dim=dims[-1])
        result = across(half.conj() if inverse else half, dims[:-1])
    else:
        half = across(x, dims[:-1])
        result = call(_fourier_to_real, half if inverse else half.conj(), dim=dims[-1], size=lengths[-1])
    if norm == "ortho":
        return result / math.sqrt(math.prod(lengths))
    return result / math.prod(lengths) if inverse != (norm == "forward") else result
