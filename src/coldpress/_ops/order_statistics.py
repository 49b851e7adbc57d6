"""Medians, modes and quantiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base import dtypes
from .._base.dtypes import float32, float64
from .._base.sizes import dimension
from .._core.tensor import Tensor
from .checks import ensure
from .comparison import where
from .expose import method, named
from .scans import positions_along, running_max
from .sorting import argsort, length_along, picked, sort

__all__ = ["median", "mode", "nanmedian", "nanquantile", "quantile"]


def _reducible(op: str, input: Tensor, dim: int) -> int:
    dim = dimension(op, dim, input.ndim)
    if not length_along(input, dim):
        raise IndexError(f"{op}: there is nothing to reduce along dimension {dim} of shape {tuple(input.shape)}")
    return dim


def _median(name: str, skips_nan: bool, doc: str) -> Callable[..., Any]:
    def along(input: Tensor, dim: int, keepdim: bool) -> Any:
        length, numbers = length_along(input, dim), (~input.isnan()).sum(dim, True)
        if skips_nan:
            rank = (where(numbers == 0, length, numbers) - 1) >> 1
        else:
            rank = where(numbers < length, numbers, (length - 1) // 2)  # the first NaN, if there is one
        return picked(name, input, dim, argsort(input, dim).gather(dim, rank), keepdim)

    def function(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return along(input, _reducible(name, input, dim), keepdim)
        lowest = dtypes.value_range(input.dtype)[0]
        if not input.numel():
            return input.sum(dtype=input.dtype) + (math.nan if input.is_floating_point() else lowest)
        middle = along(input.detach().reshape(-1), 0, False).values
        if not input.requires_grad:
            return middle
        return where((input == middle) | (input.isnan() & middle.isnan()), input, lowest).amax()  # ties share it

    return method(named(function, name, doc))


median = _median("median", False, "The lower of the middle values; with `dim`, the (values, indices) along it.")
nanmedian = _median("nanmedian", True, "`median`, ignoring NaN.")


@method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The (values, indices) of the commonest value along `dim`: the smallest such, at its last place."""
    dim = _reducible("mode", input, dim)
    values, places = sort(input.detach(), dim)
    if input.ndim:
        ranks = positions_along(values, dim)
        run_starts = running_max(where(values != values.roll(1, dim), ranks, 0), dim)
        places = places.gather(dim, (ranks - run_starts).argmax(dim, True))
    return picked("mode", input, dim, places, keepdim)


_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round"}


def _quantile(name: str, skips_nan: bool, doc: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> Tensor:
        levels = q if isinstance(q, Tensor) else input.new_full((), q)
        if (
            input.dtype not in (float32, float64)
            or levels.dtype is not input.dtype
            or levels.ndim > 1
            or not input.numel()
        ):
            raise RuntimeError(
                f"{name}: expected a float32 or float64 tensor with elements, and a number or vector q of that dtype, "
                f"not {input._layout} and {levels._layout}"
            )
        if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
            raise RuntimeError(
                f"{name}: interpolation must be linear, lower, higher, midpoint or nearest, not {interpolation!r}"
            )
        ensure((q >= 0) & (q <= 1), f"{name}: q values must be in the range [0, 1]")
        dims = range(input.ndim) if dim is None else (dimension(name, dim, input.ndim),)
        shape = [1 if d in dims else size for d, size in enumerate(input.shape) if keepdim or d not in dims]
        lines = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
        ordered, last = sort(lines).values, lines.shape[-1] - 1
        missing = ordered.isnan().sum(-1, True)
        levels_row = levels.reshape(-1).to(input.dtype if last < 1 << 24 else float64)
        ranks = levels_row * (last - missing).clamp(min=0) if skips_nan else where(missing > 0, last, levels_row * last)
        if interpolation in _ROUNDINGS:
            result = ordered.gather(-1, getattr(ranks, _ROUNDINGS[interpolation])().long())
        else:
            below, above = ranks.long(), ranks.ceil().long()
            weight = (ranks - below).to(input.dtype) if interpolation == "linear" else 0.5
            result = ordered.gather(-1, below).lerp(ordered.gather(-1, above), weight)
        return result.movedim(-1, 0).contiguous().view((*levels.shape, *shape))

    return method(named(function, name, doc))


quantile = _quantile("quantile", False, "The `q`th quantiles over `dim`. A vector `q` gives a new first dimension.")
nanquantile = _quantile("nanquantile", True, "`quantile`, ignoring NaN.")
