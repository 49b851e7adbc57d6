"""Distributions of choices among classes, and their differentiable relaxations."""

from __future__ import annotations

import math
from typing import Any

import coldpress
from coldpress import Tensor

from . import constraints
from ._base import OfChances, uniform
from ._counts import Binomial
from .utils import clamp_probs, softplus, times


class _OfClasses(OfChances):
    """The last dimension of `probs` or `logits` runs over the classes. Either is normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _draws_vectors = True

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        ((name, x),) = self._either(probs, logits).items()
        if not x.ndim:
            raise ValueError(f"`{name}` parameter must be at least one-dimensional.")
        vars(self)[name] = x / x.sum(-1, True) if name == "probs" else x.log_softmax(-1)
        super().__init__(x.shape[:-1], x.shape[-1:] if self._draws_vectors else (), validate_args)

    def _choices(self, sample_shape: Any) -> Tensor:
        rows = self.probs.detach().reshape(-1, self.param_shape[-1])
        count = math.prod(sample_shape)
        drawn = rows.multinomial(count, True).t() if count else rows.new_empty(0, dtype=coldpress.int64)
        return drawn.reshape((*sample_shape, *self.batch_shape))

    def _one_hot(self, indices: Tensor) -> Tensor:
        return (indices.unsqueeze(-1) == coldpress.arange(self.param_shape[-1], device=self._param.device)).to(
            self._param.dtype
        )

    def _entropy_of_one_choice(self) -> Tensor:
        return -times(self.probs, self.logits).sum(-1)


class Categorical(_OfClasses):
    """The number of one class."""

    has_enumerate_support, _draws_vectors = True, False
    support = property(lambda self: constraints.integer_interval(0, self.param_shape[-1] - 1))
    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._choices(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        index, logits = coldpress.broadcast_tensors(x.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def _all_values(self) -> Tensor:
        return coldpress.arange(self.param_shape[-1], device=self._param.device)


class OneHotCategorical(_OfClasses):
    """A vector with 1 for one class."""

    support, has_enumerate_support = constraints.one_hot, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self.probs.argmax(-1)))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._one_hot(self._choices(sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.logits.where(x != 0, 0).sum(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def _all_values(self) -> Tensor:
        return coldpress.eye(self.param_shape[-1], dtype=self._param.dtype, device=self._param.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its draws have the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_OfClasses):
    """How often each class comes up in `total_count` choices."""

    def __init__(
        self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one integer")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    support = property(lambda self: constraints.multinomial(self.total_count))
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        choices = self._choices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self._param.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, choices, counts.new_ones(()).expand(choices.shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        x = x.to(self._param.dtype)
        return (x.sum(-1) + 1).lgamma() + (times(x, self.logits) - (x + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._entropy_of_one_choice() - math.lgamma(self.total_count + 1) + repeats


class RelaxedOneHotCategorical(_OfClasses):
    """The Gumbel-softmax: a vector of probabilities, which nears a one-hot draw as `temperature` falls."""

    support, has_rsample = constraints.simplex, True

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = coldpress.as_tensor(temperature, self._param.dtype)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = -(-uniform(self.logits, self._extended_shape(sample_shape)).log()).log()
        return ((self.logits + noise) / self.temperature).softmax(-1)

    def _log_prob(self, x: Tensor) -> Tensor:
        count, scores = self.param_shape[-1], (self.logits - self.temperature * x.log()).log_softmax(-1)
        return (scores - x.log()).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class RelaxedBernoulli(OfChances):
    """A number in (0, 1), which nears a Bernoulli draw as `temperature` falls."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._broadcast_and_init(validate_args, **self._either(probs, logits))
        self.temperature = coldpress.as_tensor(temperature, self._param.dtype)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = uniform(self.logits, self._extended_shape(sample_shape)).logit()
        return clamp_probs(((self.logits + noise) / self.temperature).sigmoid())

    def _log_prob(self, x: Tensor) -> Tensor:
        x = clamp_probs(x)
        gap = self.logits - self.temperature * x.logit()
        return self.temperature.log() + gap - 2 * softplus(gap) - x.log() - (-x).log1p()
