"""Distributions of counts of successes, failures and events."""

from __future__ import annotations

import math
from typing import Any

import coldpress
from coldpress import Tensor

from . import constraints
from ._base import Distribution, OfChances, uniform
from ._gamma_family import Gamma
from .utils import softplus, times

_CHANCES = {"probs": constraints.unit_interval, "logits": constraints.real}


class _OfTrials(OfChances):
    def _weighted_logs(self, successes: Tensor, failures: Tensor) -> Tensor:
        """`successes * log(p) + failures * log(1 - p)`."""
        return -times(successes, softplus(-self.logits)) - times(failures, softplus(self.logits))


class Bernoulli(_OfTrials):
    """1 with probability `probs`, and otherwise 0."""

    arg_constraints, support, has_enumerate_support = _CHANCES, constraints.boolean, True

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, **self._either(probs, logits))

    mean = property(lambda self: self.probs)
    mode = property(lambda self: (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def _log_prob(self, x: Tensor) -> Tensor:
        x = x.to(self._param.dtype)
        return self._weighted_logs(x, 1 - x)

    def entropy(self) -> Tensor:
        return -self._weighted_logs(self.probs, 1 - self.probs)

    def _all_values(self) -> Tensor:
        return coldpress.arange(2, dtype=self._param.dtype, device=self._param.device)


class Binomial(_OfTrials):
    """The successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_CHANCES}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._broadcast_and_init(validate_args, **self._either(probs, logits), total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    support = property(lambda self: constraints.integer_interval(0, self.total_count))
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return coldpress.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        x, n = x.to(self._param.dtype), self.total_count
        return (n + 1).lgamma() - (x + 1).lgamma() - (n - x + 1).lgamma() + self._weighted_logs(x, n - x)

    def entropy(self) -> Tensor:
        logs = self._log_prob(self.enumerate_support(False))
        return -times(logs.exp(), logs).sum(0)

    def _all_values(self) -> Tensor:
        if (most := self.total_count.max()) != self.total_count.min():
            raise NotImplementedError("Binomial: the values can be listed only if every total_count is the same")
        return coldpress.arange(int(most) + 1, dtype=self._param.dtype, device=self._param.device)


class Geometric(_OfTrials):
    """The failures before the first success."""

    arg_constraints, support = _CHANCES, constraints.nonnegative_integer

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, **self._either(probs, logits))
        if self._validate_args and probs is not None and not (self.probs > 0).all():
            raise ValueError(f"Expected parameter probs of distribution {self!r} to be positive:\n{self.probs}")

    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: coldpress.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chance = self.probs.detach()
        return (uniform(chance, self._extended_shape(sample_shape)).log() / (-chance).log1p()).floor()

    def _log_prob(self, x: Tensor) -> Tensor:
        return times(x, (-self.probs).log1p()) + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._weighted_logs(self.probs, 1 - self.probs) / self.probs


class NegativeBinomial(_OfTrials):
    """The successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self, total_count: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._broadcast_and_init(validate_args, **self._either(probs, logits), total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return coldpress.poisson(
            Gamma(self.total_count, (-self.logits).exp(), validate_args=False).sample(sample_shape)
        )

    def _log_prob(self, x: Tensor) -> Tensor:
        x, n = x.to(self._param.dtype), self.total_count
        ways = (n + x).lgamma() - (x + 1).lgamma() - n.lgamma()
        return ways.masked_fill(n + x == 0, 0) + self._weighted_logs(x, n)


class Poisson(Distribution):
    """The events in a span of time in which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._broadcast_and_init(validate_args, rate=rate)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return coldpress.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        x = x.to(self.rate.dtype)
        return x.xlogy(self.rate) - self.rate - (x + 1).lgamma()
