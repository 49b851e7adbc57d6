"""The base of all schedules, those that decay or warm up, and those that combine others.

Attributes have PyTorch's names, private ones included, since they are the state dict.
"""

from __future__ import annotations

import bisect
import collections
import math
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.tensor import Tensor
from .optimizer import Optimizer


def require_optimizer(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


def per_group(name: str, optimizer: Optimizer, value: Any) -> list[Any]:
    count = len(require_optimizer(optimizer).param_groups)
    if isinstance(value, (list, tuple)) and len(value) != count:
        raise ValueError(f"{name} must have one value for each of the {count} parameter groups, not {len(value)}")
    return list(value) if isinstance(value, (list, tuple)) else [value] * count


def rates(optimizer: Optimizer, name: str = "lr") -> list[Any]:
    return [group[name].clone() if isinstance(group[name], Tensor) else group[name] for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, values: Iterable[Any]) -> list[Any]:
    """A rate that is a tensor is overwritten. Returns the rates."""
    for group, lr in zip(optimizer.param_groups, values):
        group["lr"] = group["lr"].fill_(float(lr)) if isinstance(group["lr"], Tensor) else lr
    return rates(optimizer)


def cosine_height(fraction: float) -> float:
    """Falls from 1 to 0."""
    return (1 + math.cos(math.pi * fraction)) / 2


def callable_state(function: Any) -> dict[str, Any] | None:
    """The attributes of a callable object are saved. A function has none to save."""
    return None if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__") else {**vars(function)}


class LRScheduler:
    """A subclass defines `get_lr`, which gives each group's rate for `last_epoch`."""

    _get_lr_called_within_step = _is_initial = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for group, lr in zip(require_optimizer(optimizer).param_groups, rates(optimizer)):
            if last_epoch == -1:
                group.setdefault("initial_lr", lr)
            elif "initial_lr" not in group:
                raise KeyError("resuming a schedule needs 'initial_lr' in each of the optimizer's groups")
        self.optimizer, self.last_epoch, self.base_lrs = optimizer, last_epoch, rates(optimizer, "initial_lr")
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            warnings.warn("giving an epoch to a scheduler's step() is deprecated", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        """Go to the next epoch from the present rates; or to `epoch` from the first ones, if there is a formula."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        formula = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            self._last_lr = set_rates(self.optimizer, formula())
        finally:
            self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class _Scaling(LRScheduler):
    """Scales the present rates, not the first ones, so that schedules can be chained."""

    def _level(self, epoch: int) -> float:
        """The product of all the factors up to `epoch`."""
        raise NotImplementedError

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        factor = self._factor(self.last_epoch)
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._level(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = collections.Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones.elements())

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return self.gamma**epoch

    def _factor(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_Scaling):
    """The rate times `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        return self.factor if not epoch else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Scaling):
    """The rate times a factor that goes evenly from `start_factor` to `end_factor`, over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"LinearLR: the factors must be in (0, 1] and [0, 1], not {start_factor} and {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(epoch / self.total_iters, 1)

    def _factor(self, epoch: int) -> float:
        if not epoch:
            return self.start_factor
        return 1 if self._is_initial or epoch > self.total_iters else self._level(epoch) / self._level(epoch - 1)


class PolynomialLR(_Scaling):
    """The rate times `(1 - epoch / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _level(self, epoch: int) -> float:
        return (1 - min(epoch / self.total_iters, 1)) ** self.power

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return 1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine from the first rate down to `eta_min`, over `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        present = rates(self.optimizer)
        if self._is_initial:
            return present
        now, before = (cosine_height(epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1))
        if not before:
            return [lr + (base - self.eta_min) * now for lr, base in zip(present, self.base_lrs)]
        return [self.eta_min + (lr - self.eta_min) * now / before for lr in present]

    def _get_closed_form_lr(self) -> list[float]:
        height = cosine_height(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class _WithFunctions(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Any], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lr_lambdas": list(map(callable_state, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ())):
            if state:
                vars(function).update(state)


class LambdaLR(_WithFunctions):
    """The first rate times `lr_lambda(epoch)`. There may be one function for each group."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_WithFunctions):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch. There may be one function for each group."""

    def get_lr(self) -> list[float]:
        present = rates(self.optimizer)
        return present if self._is_initial else [lr * f(self.last_epoch) for lr, f in zip(present, self.lr_lambdas)]


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[Any], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name}: expected at least one scheduler")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        for scheduler in schedulers:
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{name}: a {type(scheduler).__name__} is not a scheduler")
            if hasattr(scheduler, "num_bad_epochs"):
                raise ValueError(f"{name} cannot hold a ReduceLROnPlateau, whose step needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{name}: all the schedulers must belong to the same optimizer")
        self._last_lr = rates(self.optimizer)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` each time, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = rates(self.optimizer)


def _rewind(scheduler: Any) -> None:
    """Take back the step that making the scheduler took."""
    if isinstance(scheduler, _Combined):
        for part in scheduler._schedulers:
            _rewind(part)
    else:
        scheduler.last_epoch -= 1


class SequentialLR(_Combined):
    """Follows each of `schedulers` in turn. The next starts, from the first rates, at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"SequentialLR: {len(schedulers)} schedulers cannot have {len(milestones)} milestones")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        set_rates(optimizer, rates(optimizer, "initial_lr"))
        _rewind(self)
        schedulers[0]._initial_step()
        self._last_lr = schedulers[0].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()
