"""Invertible maps, with the log-determinants that change a density."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import coldpress
from coldpress import Tensor

from . import constraints
from .utils import _sum_rightmost, broadcast_all, diagonals, softplus

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PowerTransform", "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


class Transform:
    """Subclasses give `_call`, `_inverse` and `log_abs_det_jacobian`. With `cache_size=1`, the last pair is kept."""

    bijective: Any = False
    domain: Any = constraints.real
    codomain: Any = constraints.real

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("the event dimensions differ; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def sign(self) -> Any:
        """1 if it rises and -1 if it falls, for a function of one number."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    @property
    def inv(self) -> Transform:
        return _Inverse(self)

    def with_cache(self, cache_size: int = 1) -> Transform:
        result = copy.copy(self)
        Transform.__init__(result, cache_size)
        return result

    def __call__(self, x: Tensor) -> Tensor:
        y = self._last[1] if x is self._last[0] else self._call(x)
        self._last = (x, y) if self._cache_size else self._last
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x = self._last[0] if y is self._last[1] else self._inverse(y)
        self._last = (x, y) if self._cache_size else self._last
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    inv = property(lambda self: self._original)
    sign = property(lambda self: self._original.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self._original.forward_shape(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Inverse) and self._original == other._original

    def __hash__(self) -> int:
        return hash(self._original)


def widened(constraint: Any, event_dim: int) -> Any:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(Transform):
    """`parts`, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() for part in parts] if cache_size else list(parts)
        self.bijective = all(part.bijective for part in parts)
        needed = growth = 0  # the event dimensions that the input must have, and how many have been added since
        for part in parts:
            needed = max(needed, part.domain.event_dim - growth)
            growth += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain, self.codomain = widened(parts[0].domain, needed), widened(parts[-1].codomain, needed + growth)

    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part.inv(value), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = x.new_zeros(x.shape[: x.ndim - self.domain.event_dim]), self.domain.event_dim
        for place, part in enumerate(self.parts, 1):
            after = y if place == len(self.parts) else part(x)
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), event_dim - part.domain.event_dim)
            x, event_dim = after, event_dim + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Any) -> Any:
        return functools.reduce(lambda value, part: part.forward_shape(value), self.parts, shape)

    def inverse_shape(self, shape: Any) -> Any:
        return functools.reduce(lambda value, part: part.inverse_shape(value), reversed(self.parts), shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ComposeTransform):
            return False
        return self.parts == other.parts and self.domain.event_dim == other.domain.event_dim

    def __hash__(self) -> int:
        return hash(tuple(self.parts))


class IndependentTransform(ComposeTransform):
    """`base_transform`, with that many more dimensions in an event."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)


identity_transform = ComposeTransform([])


class _WithoutParameters(Transform):
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


class _Rising(_WithoutParameters):
    """An increasing function of each element, given by `_forms`: itself, its inverse and the log of its slope."""

    bijective = True
    sign = property(lambda self: 1)
    _forms: tuple[Callable[[Tensor], Tensor], ...]

    def _call(self, x: Tensor) -> Tensor:
        return self._forms[0](x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forms[1](y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._forms[2](x)


def _inside_unit_interval(y: Tensor) -> Tensor:
    limits = coldpress.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class ExpTransform(_Rising):
    codomain = constraints.positive
    _forms = Tensor.exp, Tensor.log, lambda x: x


class SigmoidTransform(_Rising):
    codomain = constraints.unit_interval
    _forms = (
        lambda x: _inside_unit_interval(x.sigmoid()),
        lambda y: _inside_unit_interval(y).logit(),
        lambda x: -softplus(x) - softplus(-x),
    )


class SoftplusTransform(_Rising):
    codomain = constraints.positive
    _forms = softplus, lambda y: y + (-(-y).expm1()).log(), lambda x: -softplus(-x)


class TanhTransform(_Rising):
    """Its inverse overflows where it saturates, which `cache_size=1` avoids for a distribution's own draws."""

    codomain = constraints.interval(-1.0, 1.0)
    _forms = Tensor.tanh, Tensor.atanh, lambda x: 2 * (math.log(2) - x - softplus(-2 * x))


class _WithParameters(Transform):
    bijective = True
    _parameter_names: tuple[str, ...]

    def forward_shape(self, shape: Any) -> Any:
        return coldpress.broadcast_shapes(
            shape, *[getattr(getattr(self, name), "shape", ()) for name in self._parameter_names]
        )

    inverse_shape = forward_shape

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, name), getattr(other, name)) for name in self._parameter_names)
        return type(other) is type(self) and all(coldpress.as_tensor(a == b).all() for a, b in pairs)

    __hash__ = object.__hash__


class AffineTransform(_WithParameters):
    """`loc + scale * x`."""

    _parameter_names = "loc", "scale"

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(constraints.real, event_dim)

    sign = property(lambda self: coldpress.as_tensor(self.scale).sign())

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class PowerTransform(_WithParameters):
    """`x ** exponent`."""

    domain = codomain = constraints.positive
    _parameter_names = ("exponent",)

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    sign = property(lambda self: self.exponent.sign())

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AbsTransform(_WithoutParameters):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_WithoutParameters):
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(_WithoutParameters):
    """From a vector to probabilities, one more in number: each takes a share of what those before it left."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        """They make zeros give equal probabilities."""
        return coldpress.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares, one = _inside_unit_interval((x - self._offsets(x)).sigmoid()), x.new_ones(*x.shape[:-1], 1)
        return coldpress.cat([shares, one], -1) * coldpress.cat([one, (1 - shares).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        left = (1 - taken.cumsum(-1)).clamp(min=coldpress.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - softplus(x - self._offsets(x))).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Any) -> Any:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(_WithoutParameters):
    """From any matrix to a lower triangle with a positive diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + diagonals(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + diagonals(y).log().diag_embed()
