"""What distributions share."""

from __future__ import annotations

import functools
import numbers
from typing import Any

import coldpress
from coldpress import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


class lazy_property(functools.cached_property[Any]):
    """Computed at first use, on the tape whatever the grad mode is then, since later uses may need the gradient."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with coldpress.enable_grad():
            return super().__get__(instance, owner)


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the first tensor's dtype and device."""
    if not all(isinstance(value, (Tensor, numbers.Number)) for value in values):
        kinds = ", ".join(type(value).__name__ for value in values)
        raise ValueError(f"a distribution's parameters must be tensors or numbers, not {kinds}")
    first = next((value for value in values if isinstance(value, Tensor)), None)
    like: Any = (
        {"dtype": coldpress.get_default_dtype()} if first is None else {"dtype": first.dtype, "device": first.device}
    )
    return coldpress.broadcast_tensors(*[x if isinstance(x, Tensor) else coldpress.tensor(x, **like) for x in values])


def clamp_probs(probs: Tensor) -> Tensor:
    """Kept just inside (0, 1)."""
    margin = coldpress.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def softplus(x: Tensor) -> Tensor:
    return x.logaddexp(x.new_zeros(()))


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def times(weight: Tensor, logarithm: Tensor) -> Tensor:
    """The product, with zero times infinity taken as zero."""
    return weight * logarithm.where((weight != 0) | logarithm.isfinite(), 0)


def diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)
