"""Distributions that are a fixed shape, moved and stretched."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from coldpress import Tensor

from . import constraints
from ._base import Distribution, normal, uniform

EULER = 0.5772156649015329
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _LocationScale(Distribution):
    """A subclass describes its standard form: `_density` (a logarithm), `_below`, `_quantile` and `_moments`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    _density: Any
    _below: Any
    _quantile: Any
    _moments: ClassVar[tuple[float, float, float]]  # the mean, the variance and the entropy

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._moments[0] if self._moments[0] else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._moments[1] * self.scale**2

    @property
    def stddev(self) -> Tensor:
        return math.sqrt(self._moments[1]) * self.scale

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(uniform(self.scale, self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._density((x - self.loc) / self.scale) - self.scale.log()

    def _cdf(self, x: Tensor) -> Tensor:
        return self._below((x - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self._moments[2] + self.scale.log()


class Normal(_LocationScale):
    """With mean `loc` and standard deviation `scale`."""

    _moments = 0, 1, 0.5 + LOG_ROOT_TWO_PI
    _density = staticmethod(lambda z: -0.5 * z * z - LOG_ROOT_TWO_PI)
    _below = staticmethod(lambda z: 0.5 * (-z / math.sqrt(2)).erfc())
    _quantile = staticmethod(lambda p: math.sqrt(2) * (2 * p - 1).erfinv())

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.loc + self.scale * normal(self.scale, self._extended_shape(sample_shape))


class Laplace(_LocationScale):
    """The density is proportional to `exp(-|x - loc| / scale)`."""

    _moments = 0, 2, 1 + math.log(2)
    _density = staticmethod(lambda z: -z.abs() - math.log(2))
    _below = staticmethod(lambda z: 0.5 - 0.5 * z.sign() * (-z.abs()).expm1())
    _quantile = staticmethod(lambda p: (0.5 - p).sign() * (2 * p.minimum(1 - p)).log())


class Cauchy(_LocationScale):
    """The density is proportional to `1 / (1 + ((x - loc) / scale) ** 2)`."""

    _moments = math.nan, math.inf, math.log(4 * math.pi)
    _density = staticmethod(lambda z: -(z * z).log1p() - math.log(math.pi))
    _below = staticmethod(lambda z: z.atan() / math.pi + 0.5)
    _quantile = staticmethod(lambda p: (math.pi * (p - 0.5)).tan())


class Gumbel(_LocationScale):
    """The limit of the largest of many draws."""

    _moments = EULER, math.pi**2 / 6, 1 + EULER
    _density = staticmethod(lambda z: -z - (-z).exp())
    _below = staticmethod(lambda z: (-(-z).exp()).exp())
    _quantile = staticmethod(lambda p: -(-p.log()).log())


class _Folded(Distribution):
    """The size of a draw from the distribution `_whole`, centred on zero."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor
    _whole: ClassVar[type[_LocationScale]]
    _moments: ClassVar[tuple[float, float]]

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self.base_dist = self._whole(0, scale, validate_args=False)
        self._broadcast_and_init(validate_args, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._moments[0]

    @property
    def mode(self) -> Tensor:
        return self.scale.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * self._moments[1]

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.base_dist.log_prob(x) + math.log(2)).where(x >= 0, -math.inf)

    def _cdf(self, x: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(x) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """`abs(Normal(0, scale))`."""

    _whole, _moments = Normal, (math.sqrt(2 / math.pi), 1 - 2 / math.pi)


class HalfCauchy(_Folded):
    """`abs(Cauchy(0, scale))`."""

    _whole, _moments = Cauchy, (math.inf, math.inf)


class Uniform(Distribution):
    """On [low, high)."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(uniform(self.low, self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return ((self.low <= x) & (x < self.high)).to(self.low.dtype).log() - self.entropy()

    def _cdf(self, x: Tensor) -> Tensor:
        return ((x - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
