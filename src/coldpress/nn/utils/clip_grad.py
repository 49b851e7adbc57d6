"""Limiting gradients. `foreach` picks among PyTorch's implementations, and has no effect here."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.creation import zeros
from ..._ops.joining import stack

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]
_Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: _Tensors) -> list[Tensor]:
    return [parameter.grad.detach() for parameter in _listed(parameters) if parameter.grad is not None]


def get_total_norm(
    tensors: _Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the tensors' elements together. If some are sharded, every rank must call it."""
    norms: dict[Any, list[Tensor]] = {None: []}
    shards = {}
    for tensor in _listed(tensors):
        if tensor._shard is not None or tensor.numel():
            shards[group := tensor._shard and tensor._shard.group] = tensor._shard
            own = tensor.detach() if tensor.numel() else tensor.new_full((1,), math.inf if float(norm_type) < 0 else 0)
            norms.setdefault(group, []).append(own.norm(float(norm_type)))
    parts = norms.pop(None)
    parts += [shards[group].everyones(stack(own)).norm(float(norm_type)) for group, own in norms.items()]
    total = stack(parts).norm(float(norm_type)) if parts else zeros(())
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"the total norm of order {norm_type} is non-finite ({total.item()}), so it cannot be clipped"
        )
    return total


def clip_grads_with_norm_(
    parameters: _Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients, whose norm is `total_norm`, down to a norm of at most `max_norm`."""
    factor = (float(max_norm) / (total_norm.detach() + 1e-6)).clamp(max=1.0)
    for gradient in _gradients(parameters):
        gradient.mul_(factor)


def clip_grad_norm_(
    parameters: _Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a total norm of at most `max_norm`. Returns the norm that they had."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: _Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Bring every element of the gradients within `clip_value` of zero."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-float(clip_value), float(clip_value))
