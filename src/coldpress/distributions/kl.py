"""Kullback-Leibler divergences that have a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from coldpress import Tensor, linalg

from ._base import Distribution
from ._choices import Categorical, OneHotCategorical
from ._composed import Independent, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, Poisson
from ._gamma_family import Beta, Dirichlet, Exponential, Gamma
from ._location_scale import EULER, Cauchy, Gumbel, HalfNormal, Laplace, Normal, Uniform
from ._multivariate import Gaussian
from .utils import _sum_rightmost, times

__all__ = ["kl_divergence", "register_kl"]
_Formula = Callable[[Any, Any], Tensor]
_FORMULAS: dict[tuple[type, type], _Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Formula], _Formula]:
    """Decorates the function that gives KL(p || q) for these classes and their subclasses."""

    def register(formula: _Formula) -> _Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `log p - log q`, for each distribution of the batch."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _FORMULAS:
                return _FORMULAS[first, second](p, q)
    raise _unknown(p, q)


def _unknown(p: Any, q: Any) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence has no formula for {p!r} and {q!r}; add one with register_kl")


def _of_outcomes(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    return times(p, log_ratio.where(p != 0, 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _classes(p: Any, q: Any) -> Tensor:
    return _of_outcomes(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Any, q: Any) -> Tensor:
    one, zero = p.probs.new_ones(()), p.probs.new_zeros(())
    successes = _of_outcomes(p.probs, q.probs, p._weighted_logs(one, zero) - q._weighted_logs(one, zero))
    return successes + _of_outcomes(1 - p.probs, 1 - q.probs, p._weighted_logs(zero, one) - q._weighted_logs(zero, one))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q)
    return (p.total_count * _trials(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


register_kl(Geometric, Geometric)(lambda p, q: _trials(p, q) / p.probs)
register_kl(Poisson, Poisson)(lambda p, q: p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate)
register_kl(Exponential, Exponential)(lambda p, q: q.rate / p.rate - (q.rate / p.rate).log() - 1)
register_kl(Beta, Beta)(lambda p, q: kl_divergence(p._dirichlet, q._dirichlet))
register_kl(HalfNormal, HalfNormal)(lambda p, q: kl_divergence(p.base_dist, q.base_dist))


def _against_normal(p: Distribution, q: Normal) -> Tensor:
    """The mean of a normal log-density needs only two moments."""
    return p.variance / (2 * q.variance) - q._log_prob(p.mean) - p.entropy()


for _kind in (Beta, Exponential, Gamma, Gumbel, Laplace, Uniform):
    register_kl(_kind, Normal)(_against_normal)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale) ** 2
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log())


@register_kl(Normal, Laplace)
def _normal_and_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    distance = p.scale * (math.sqrt(2 / math.pi) * (-z * z / 2).exp() + z * (z / math.sqrt(2)).erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale + (q.scale / p.scale).log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return gap + EULER * (ratio - 1) - ratio.log() + ((ratio + 1).lgamma() - gap).exp() - 1


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() + b * (p.rate / q.rate).log() + a * (q.rate / p.rate - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_normalizer() - p._log_normalizer() + ((p.concentration - q.concentration) * p._mean_of_log()).sum(-1)


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")
    trace = (linalg.solve_triangular(q._factor, p._factor, upper=False) ** 2).sum((-2, -1))
    spread = trace + q._squared_distance(p.loc - q.loc) - p.event_shape[0]
    return 0.5 * spread + q._half_log_determinant() - p._half_log_determinant()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
