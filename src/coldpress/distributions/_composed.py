"""Distributions that are made from others."""

from __future__ import annotations

from typing import Any

import coldpress
from coldpress import Tensor

from . import constraints
from ._base import Distribution
from ._choices import Categorical
from ._location_scale import Normal
from .transforms import ComposeTransform, ExpTransform, Transform, widened
from .utils import _sum_rightmost


class Independent(Distribution):
    """`base_distribution`, with its last batch dimensions counted as part of one event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        kept = len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if kept < 0:
            raise ValueError(
                f"Independent: {reinterpreted_batch_ndims} dimensions cannot be taken "
                f"from a batch of shape {tuple(base_distribution.batch_shape)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample, shape = base_distribution.has_rsample, base_distribution._extended_shape()
        super().__init__(shape[:kept], shape[kept:], validate_args)

    support = property(lambda self: widened(self.base_dist.support, len(self.event_shape)))
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """Draws from `base_distribution`, passed through `transforms`."""

    def __init__(self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms!r}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        if len(base._extended_shape()) < whole.domain.event_dim:
            raise ValueError(f"the transforms need {whole.domain.event_dim} dimensions, not {base._extended_shape()}")
        shape = whole.forward_shape(base._extended_shape())
        if (needed := tuple(whole.inverse_shape(shape))) != base._extended_shape():
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        if (extra := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, extra)
        self.base_dist: Any = base
        self.has_rsample = base.has_rsample
        super().__init__(shape[: len(base.batch_shape)], shape[len(base.batch_shape) :], validate_args)

    @property
    def support(self) -> Any:
        return (
            widened(self.transforms[-1].codomain, len(self.event_shape)) if self.transforms else self.base_dist.support
        )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with coldpress.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        change: Any = 0
        event_dim = len(self.event_shape)
        for part in reversed(self.transforms):
            x, after = part.inv(x), x
            event_dim += part.domain.event_dim - part.codomain.event_dim
            change = change + _sum_rightmost(part.log_abs_det_jacobian(x, after), event_dim - part.domain.event_dim)
        return self.base_dist.log_prob(x) - change

    def _oriented(self, share: Tensor) -> Tensor:
        """A decreasing transform turns the share below a value into the share above it."""
        return 0.5 + ComposeTransform(self.transforms).sign * (share - 0.5)

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))


class LogNormal(TransformedDistribution):
    """`exp(Normal(loc, scale))`."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    loc = property(lambda self: self.base_dist.loc)
    scale = property(lambda self: self.base_dist.scale)
    mean = property(lambda self: (self.loc + self.scale**2 / 2).exp())
    mode = property(lambda self: (self.loc - self.scale**2).exp())
    variance = property(lambda self: (self.scale**2).expm1() * self.mean**2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class MixtureSameFamily(Distribution):
    """A draw from the component that `mixture_distribution` picks along the last batch dimension."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(components, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical, and then a Distribution")
        if components.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: {weights.param_shape[-1]} weights do not go with "
                f"components of batch shape {tuple(components.batch_shape)}"
            )
        try:
            batch = coldpress.broadcast_shapes(weights.batch_shape, components.batch_shape[:-1])
        except RuntimeError as error:
            raise ValueError(f"MixtureSameFamily: the two batches do not fit: {error}") from None
        self.mixture_distribution = weights.expand(batch)
        self.component_distribution = components.expand((*batch, components.batch_shape[-1]))
        self._dim = -1 - len(components.event_shape)  # of the components
        super().__init__(batch, components.event_shape, validate_args)

    @property
    def support(self) -> Any:
        support = self.component_distribution.support
        return (
            constraints.dependent
            if isinstance(getattr(type(self.component_distribution), "support", None), property)
            else support
        )

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self.event_shape)) * values).sum(self._dim)

    mean = property(lambda self: self._averaged(self.component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._averaged(components.variance + (components.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws, picks = self.component_distribution.sample(sample_shape), self.mixture_distribution.sample(sample_shape)
        index = picks.reshape(*picks.shape, *[1] * -self._dim).expand(*picks.shape, 1, *self.event_shape)
        return draws.gather(self._dim, index).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._dim)))
