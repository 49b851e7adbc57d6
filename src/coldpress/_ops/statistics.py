"""Summaries composed from the reductions."""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._core.tensor import Tensor
from .checks import ensure
from .comparison import where
from .expose import method, on_tensor, require_float, require_tensor
from .reductions import std, var
from .results import named_result

__all__ = ["aminmax", "corrcoef", "cov", "nanmean", "nansum", "std_mean", "var_mean"]


@method
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The (min, max) over `dim`, or over everything."""
    return named_result("aminmax", input.amin(dim, keepdim), input.amax(dim, keepdim))


@method
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum, with NaN counted as zero."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@method
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    require_float("nanmean", input.dtype.to_real())
    goal = input.dtype if dtype is None else dtypes.canonical(dtype)
    total = nansum(input, dim, keepdim, dtype=dtypes.arithmetic_type(goal))
    return (total / (~input.isnan()).sum(dim, keepdim)).to(goal)


@on_tensor
def var_mean(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


@on_tensor
def std_mean(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


def _weights(name: str, given: Tensor | None, count: int, category: int) -> Any:
    if given is None:
        return 1
    if (
        require_tensor("cov", name, given).ndim > 1
        or given.numel() != count
        or dtypes.category(given.dtype) != category
    ):
        kind = "integers" if category == 1 else "floats"
        raise RuntimeError(f"cov: {name} must be a vector of {count} {kind}, not {given._layout}")
    ensure(~(given < 0), f"cov: {name} cannot be negative")
    return given


@method
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of the rows. Each column is an observation, with a frequency and an importance."""
    if input.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(f"cov: expected numbers in at most two dimensions, not {input._layout}")
    x = (input if input.ndim == 2 else input.reshape(1, -1)) * 1.0
    frequencies, importances = (
        _weights("fweights", fweights, x.shape[1], 1),
        _weights("aweights", aweights, x.shape[1], 2),
    )
    weights = x.new_ones(x.shape[1], dtype=x.dtype.to_real()) * frequencies * importances
    total = weights.sum()
    ensure(not x.shape[1] or total != 0, "cov: the weights sum to zero, so they cannot be normalised")
    centred = x - (x * weights).sum(1, True) / total
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    return (centred @ (centred * weights).mH / where(freedom <= 0, 0, freedom)).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    correlations = covariance / deviations.unsqueeze(1) / deviations
    return correlations if input.dtype.is_complex else correlations.clamp(-1, 1)
