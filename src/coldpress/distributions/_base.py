"""`Distribution`, and the base of those whose parameters are given as probabilities or as logits."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import coldpress
from coldpress import Size, Tensor

from .._base.sizes import broadcast
from .._core.state import thread
from . import constraints
from .utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits


def _holds(constraint: constraints.Constraint, value: Tensor) -> bool:
    """Under `vmap` no value can be read, so nothing is checked."""
    return getattr(thread.mode, "is_batching", False) or bool(constraint.check(value.detach()).all())


class Distribution:
    """A batch of distributions. A draw has shape `sample_shape + batch_shape + event_shape`.

    Parameters and values are checked unless `validate_args` is false. That reads them, which splits a compiled plan.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    def __init__(self, batch_shape: Any = (), event_shape: Any = (), validate_args: bool | None = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value in self._parameters().items() if self._validate_args else ():
            constraint = self.arg_constraints[name]
            if not constraints.is_dependent(constraint) and not _holds(constraint, coldpress.as_tensor(value)):
                raise ValueError(
                    f"Expected parameter {name} of distribution {self!r} to satisfy the constraint {constraint!r}, "
                    f"but found invalid values:\n{value}"
                )

    def _broadcast_and_init(self, validate_args: bool | None, **parameters: Any) -> None:
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    def _parameters(self) -> dict[str, Any]:
        """Those that were given or have been computed."""
        lazy = {name for name in self.arg_constraints if isinstance(getattr(type(self), name, None), lazy_property)}
        return {name: getattr(self, name) for name in self.arg_constraints if name in vars(self) or name not in lazy}

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        """The same distributions as a larger batch, without copying the parameters."""
        result = copy.copy(self) if _instance is None else _instance
        vars(result).update(vars(self), _batch_shape=Size(batch_shape))
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                vars(result)[name] = value.expand((*batch_shape, *value.batch_shape[len(self.batch_shape) :]))
            elif name in self.arg_constraints:
                event_shape = value.shape[value.ndim - self.arg_constraints[name].event_dim :]
                vars(result)[name] = value.expand((*batch_shape, *event_shape))
        return result

    def _lacks(self, what: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no {what}")

    @property
    def mean(self) -> Tensor:
        return self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        return self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        return self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """A draw, off the tape."""
        with coldpress.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """A draw that is a differentiable function of the parameters."""
        return self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability."""
        return self._log_prob(self._checked(value))

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf(self._checked(value))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._lacks("log_prob")

    def _cdf(self, x: Tensor) -> Tensor:
        return self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        return self._lacks("icdf")

    def entropy(self) -> Tensor:
        return self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        values = self._all_values()
        values = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(-1, *self.batch_shape, *self.event_shape) if expand else values

    def _all_values(self) -> Tensor:
        return self._lacks("enumerate_support")

    def _extended_shape(self, sample_shape: Any = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _checked(self, value: Any) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value if isinstance(value, Tensor) else coldpress.tensor(value)

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"The value argument to log_prob must be a Tensor, not {type(value).__name__}")
        try:
            broadcast("log_prob", [value.shape, self._extended_shape()])
            fits = value.shape[max(0, value.ndim - len(self.event_shape)) :] == self.event_shape
        except RuntimeError:
            fits = False
        if not fits:
            raise ValueError(
                f"a value of shape {tuple(value.shape)} does not fit batch_shape {tuple(self.batch_shape)} "
                f"and event_shape {tuple(self.event_shape)}"
            )
        if self.support is not None and not _holds(self.support, value):
            raise ValueError(
                f"Expected value argument to be within the support ({self.support!r}) of the distribution {self!r}, "
                f"but found invalid values:\n{value}"
            )

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [
            f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in given.items() if isinstance(x, Tensor)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class OfChances(Distribution):
    """It is given `probs` or `logits`, and works out the other when asked."""

    _is_binary: ClassVar[bool] = True

    def _either(self, probs: Any, logits: Any) -> dict[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        self._given = "logits" if probs is None else "probs"
        return {self._given: logits if probs is None else probs}

    @property
    def _param(self) -> Tensor:
        return vars(self)[self._given]

    @property
    def param_shape(self) -> Size:
        return self._param.shape

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)


def uniform(like: Tensor, shape: Any) -> Tensor:
    """Strictly between 0 and 1."""
    return coldpress.rand(shape, dtype=like.dtype, device=like.device).clamp(min=coldpress.finfo(like.dtype).eps / 4)


def normal(like: Tensor, shape: Any) -> Tensor:
    return coldpress.randn(shape, dtype=like.dtype, device=like.device)


class ExponentialFamily(Distribution):
    """A base for densities `exp(<t(x), θ> - F(θ) + k(x))`, whose entropy follows from the gradient of F.

    A subclass gives θ as `_natural_params`, F as `_log_normalizer` and the mean of k as `_mean_carrier_measure`.
    """

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def entropy(self) -> Tensor:
        natural = tuple(self._natural_params)
        normalizer, pull_back = coldpress.func.vjp(self._log_normalizer, *natural)
        statistics = pull_back(coldpress.ones_like(normalizer))
        products = [(p * mean).reshape(*self.batch_shape, -1).sum(-1) for p, mean in zip(natural, statistics)]
        return normalizer - sum(products) - self._mean_carrier_measure
