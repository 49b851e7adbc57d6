"""Averaging a model's weights over the steps of training (Izmailov and others, 2018)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from .. import nn
from .._base.device import available
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.creation import tensor
from ..nn.modules.batchnorm import _BatchNorm
from ._schedules import LRScheduler, cosine_height, per_group
from .optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip
_Average = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """`function(average, current, count)` is the mean, with one more in it."""
    return lambda average, current, count: average + (current - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """`function(average, current, count)` is the exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"Invalid decay value: {decay}; it must be between 0 and 1")
    return lambda average, current, count: decay * average + (1 - decay) * current


def _in_place(function: _Average) -> _MultiAverage:
    @no_grad()
    def update_all(averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
        for average, current in zip(averages, currents):
            average.copy_(function(average, current, count))

    return update_all


def get_swa_multi_avg_fn() -> _MultiAverage:
    """Like `get_swa_avg_fn`, for lists of tensors, in place."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """Like `get_ema_avg_fn`, for lists of tensors, in place."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(nn.Module):
    """A copy of `model`, in `module`, whose weights are the average of those given to `update_parameters`.

    Buffers are averaged too if `use_buffers`. Otherwise they are the latest, and `update_bn` can recompute them.
    """

    def __init__(
        self,
        model: nn.Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give only one of avg_fn and multi_avg_fn")
        self.module, self.avg_fn, self.multi_avg_fn = copy.deepcopy(model), avg_fn, multi_avg_fn
        self.use_buffers = use_buffers
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", tensor(0, device=available(device)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        theirs = [current.to(average.device) for average, current in zip(ours, theirs, strict=True)]
        count = len(ours if self.use_buffers else list(self.module.parameters())) if self.n_averaged.item() else 0
        if count:
            update_all = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            update_all(ours[:count], theirs[:count], self.n_averaged.to(ours[0].device))
        for average, current in zip(ours[count:], theirs[count:]):
            average.copy_(current)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: Any = None) -> None:
    """Recompute the running statistics of batch norms, as plain means over one pass of `loader`."""
    place = None if device is None else available(device)
    norms: dict[Any, Any] = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    was_training = model.training
    try:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader if norms else ():
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if place is None else input.to(place))
    finally:
        model.train(was_training)
        for norm, momentum in norms.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` over `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be an integer that is not negative, not {anneal_epochs!r}")
        for goal, group in zip(per_group("swa_lr", optimizer, swa_lr), optimizer.param_groups):
            group["swa_lr"] = goal
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """How much of the distance to `swa_lr` remains."""
        fraction = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return cosine_height(fraction) if self._anneal_strategy == "cos" else 1 - fraction

    def get_lr(self) -> list[float]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        groups = self.optimizer.param_groups
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * (now and now / before) for group in groups]
