"""The gamma distribution, its special cases, and those that are made from its draws."""

from __future__ import annotations

import math
from typing import Any

import coldpress
from coldpress import Tensor

from .._ops.variates import _standard_gamma
from . import constraints
from ._base import Distribution, normal, uniform
from ._location_scale import EULER
from .utils import broadcast_all, log_beta

_POSITIVE = constraints.positive


def _gammas(concentration: Tensor, shape: Any) -> Tensor:
    return _standard_gamma(concentration.expand(shape))


def _kept_within(draw: Tensor, high: float | None = None) -> Tensor:
    """Rounding must not take a draw out of the support. The gradient is left as it is."""
    return draw + (draw.detach().clamp(coldpress.finfo(draw.dtype).tiny, high) - draw.detach())


class Exponential(Distribution):
    """The wait for an event that comes at `rate`."""

    arg_constraints = {"rate": _POSITIVE}
    support, has_rsample = constraints.nonnegative, True
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, rate=rate)

    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: coldpress.zeros_like(self.rate))
    variance = property(lambda self: self.rate**-2)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(uniform(self.rate, self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.rate.log() - self.rate * x

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-self.rate * x).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Weibull(Distribution):
    """`scale * Exponential(1) ** (1 / concentration)`."""

    arg_constraints = {"scale": _POSITIVE, "concentration": _POSITIVE}
    support, has_rsample = _POSITIVE, True
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, scale=scale, concentration=concentration)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    mean = property(lambda self: self._moment(1))
    mode = property(lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration))
    variance = property(lambda self: self._moment(2) - self._moment(1) ** 2)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return _kept_within(self.icdf(uniform(self.scale, self._extended_shape(sample_shape))))

    def _log_prob(self, x: Tensor) -> Tensor:
        k, z = self.concentration, x / self.scale
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-((x / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Pareto(Distribution):
    """`scale * exp(Exponential(alpha))`."""

    arg_constraints = {"alpha": _POSITIVE, "scale": _POSITIVE}
    has_rsample = True
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, scale=scale, alpha=alpha)

    support = property(lambda self: constraints.greater_than_eq(self.scale))
    mean = property(lambda self: self.alpha * self.scale / (self.alpha - 1).clamp(min=0))
    mode = property(lambda self: self.scale)
    variance = property(lambda self: self.mean**2 / (self.alpha * (self.alpha - 2).clamp(min=0)))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(uniform(self.scale, self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.alpha / x).log() + self.alpha * (self.scale / x).log()

    def _cdf(self, x: Tensor) -> Tensor:
        return 1 - (self.scale / x) ** self.alpha

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Gamma(Distribution):
    """The density is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": _POSITIVE, "rate": _POSITIVE}
    support, has_rsample = constraints.nonnegative, True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, concentration=concentration, rate=rate)

    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = property(lambda self: self.concentration / self.rate**2)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return _kept_within(_gammas(self.concentration, self._extended_shape(sample_shape)) / self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        a = self.concentration
        return a.xlogy(self.rate) + (a - 1).xlogy(x) - self.rate * x - a.lgamma()

    def _cdf(self, x: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * x)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of `df` squared standard normal draws."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    df = property(lambda self: 2 * self.concentration)


class InverseGamma(Distribution):
    """`1 / Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support, has_rsample = _POSITIVE, True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.base_dist = Gamma(concentration, rate, validate_args=False)
        self._broadcast_and_init(validate_args, concentration=concentration, rate=rate)

    mean = property(lambda self: self.rate / (self.concentration - 1).clamp(min=0))
    mode = property(lambda self: self.rate / (self.concentration + 1))
    variance = property(lambda self: self.mean**2 / (self.concentration - 2).clamp(min=0))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return 1 / self.base_dist.rsample(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.base_dist.log_prob(1 / x) - 2 * x.log()

    def _cdf(self, x: Tensor) -> Tensor:
        return self.concentration.igammac(self.rate / x)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + 2 * (self.rate.log() - self.concentration.digamma())


class Dirichlet(Distribution):
    """Over vectors of probabilities, with a density proportional to `prod(x ** (concentration - 1))`."""

    arg_constraints = {"concentration": constraints.independent(_POSITIVE, 1)}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("`concentration` parameter must be at least one-dimensional.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    mean = property(lambda self: self.concentration / self.concentration.sum(-1, True))
    variance = property(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1))

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = coldpress.zeros_like(excess).scatter_(-1, self.concentration.argmax(-1, True), 1)
        return corner.where((self.concentration < 1).all(-1, True), excess / excess.sum(-1, True))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """In logarithms, and from Gamma(a + 1) * U ** (1 / a), since draws for a small concentration underflow."""
        a, shape = self.concentration, self._extended_shape(sample_shape)
        draw = (_gammas(a + 1, shape).log() + uniform(a, shape).log() / a).softmax(-1)
        return _kept_within(draw, 1 - coldpress.finfo(a.dtype).eps / 2)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_of_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(x).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_of_log()).sum(-1)


class Beta(Distribution):
    """The density is proportional to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": _POSITIVE, "concentration0": _POSITIVE}
    support, has_rsample = constraints.unit_interval, True

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        pairs = coldpress.stack(broadcast_all(concentration1, concentration0), -1)
        self._dirichlet = Dirichlet(pairs, validate_args=False)
        self._broadcast_and_init(validate_args, concentration1=concentration1, concentration0=concentration0)

    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._dirichlet.log_prob(coldpress.stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """`loc + scale * Normal(0, 1) / sqrt(Chi2(df) / df)`."""

    arg_constraints = {"df": _POSITIVE, "loc": constraints.real, "scale": _POSITIVE}
    support, has_rsample = constraints.real, True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, df=df, loc=loc, scale=scale)

    mean = property(lambda self: self.loc.where(self.df > 1, math.nan))
    mode = property(lambda self: self.loc)
    variance = property(
        lambda self: (self.scale**2 * self.df / (self.df - 2).clamp(min=0)).where(self.df > 1, math.nan)
    )

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        return self.loc + self.scale * normal(self.df, shape) * (half / _kept_within(_gammas(half, shape))).sqrt()

    def _log_normalizer(self) -> Tensor:
        return self.scale.log() + 0.5 * self.df.log() + log_beta(self.df / 2, self.df.new_full((), 0.5))

    def _log_prob(self, x: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * (((x - self.loc) / self.scale) ** 2 / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_normalizer() + power * (power.digamma() - (self.df / 2).digamma())
