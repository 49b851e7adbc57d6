"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ._schedules import LRScheduler, callable_state, cosine_height, per_group, set_rates
from .optimizer import Optimizer


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` over `T_0` epochs, again and again, each time `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(count, int) and count >= 1 for count in (T_0, T_mult)):
            raise ValueError(f"T_0 and T_mult must be positive integers, not {T_0!r} and {T_mult!r}")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * cosine_height(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        """`epoch` may have a fraction, to step after each batch."""
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, 0 if self.last_epoch < 0 else self.T_cur + 1
        elif epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: the epoch must not be negative, but is {epoch}")
        else:
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, against the rate."""

    def _take_momentum(self, optimizer: Optimizer, base: Any, peak: Any, last_epoch: int) -> tuple[Any, Any]:
        if not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(
                f"cycle_momentum needs an optimizer with momentum or betas, not {type(optimizer).__name__}"
            )
        self.use_beta1 = "betas" in optimizer.defaults
        bases, peaks = per_group("base_momentum", optimizer, base), per_group("max_momentum", optimizer, peak)
        for group, low, high in zip(optimizer.param_groups, bases, peaks) if last_epoch == -1 else ():
            group.update(max_momentum=high, base_momentum=low)
        return bases, peaks

    def _set_momentum(self, group: dict[str, Any], value: float) -> None:
        group.update({"betas": (value, *group["betas"][1:])} if self.use_beta1 else {"momentum": value})


class CyclicLR(_WithMomentum):
    """Goes evenly from `base_lr` up to `max_lr` and back, again and again (Smith, 2017). Step it after each batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.8,
        max_momentum: Any = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            if mode not in ("triangular", "triangular2", "exp_range"):
                raise ValueError(f"CyclicLR: mode must be 'triangular', 'triangular2' or 'exp_range', not {mode!r}")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        bases, self.max_lrs = per_group("base_lr", optimizer, base_lr), per_group("max_lr", optimizer, max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self._scale_fn_custom, self.scale_mode, self.cycle_momentum = scale_fn, scale_mode, cycle_momentum
        if cycle_momentum:
            momentums = self._take_momentum(optimizer, base_momentum, max_momentum, last_epoch)
            self.base_momentums, self.max_momentums = momentums
        if last_epoch == -1:
            set_rates(optimizer, bases)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        done, place = divmod(self.last_epoch / self.total_size, 1)
        height = place / self.step_ratio if place <= self.step_ratio else (1 - place) / (1 - self.step_ratio)
        height *= self.scale_fn(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": callable_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        if state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state_dict["_scale_fn_custom"])


_MOMENTUM_AT = {"initial_lr": "max_momentum", "max_lr": "base_momentum", "min_lr": "max_momentum"}


def _phase(end_step: float, start: str, end: str) -> dict[str, Any]:
    """Its ends are the names of settings in each group."""
    momentums = {"start_momentum": _MOMENTUM_AT[start], "end_momentum": _MOMENTUM_AT[end]}
    return {"end_step": end_step, "start_lr": start, "end_lr": end, **momentums}


class OneCycleLR(_WithMomentum):
    """Rises to `max_lr`, and then falls far below where it began (Smith and Topin, 2018). Step it after each batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Any,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: Any = (epochs, steps_per_epoch) if total_steps is None else (total_steps,)
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(f"OneCycleLR: total_steps, or epochs and steps_per_epoch, must be positive, not {counts}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        self.total_steps, self._anneal_func_type, self.cycle_momentum = (
            math.prod(counts),
            anneal_strategy,
            cycle_momentum,
        )
        rise, last = pct_start * self.total_steps - 1, self.total_steps - 1
        falls = [(2 * rise, "max_lr", "initial_lr"), (last, "initial_lr", "min_lr")]
        phases = [(rise, "initial_lr", "max_lr"), *(falls if three_phase else [(last, "max_lr", "min_lr")])]
        self._schedule_phases = [_phase(*phase) for phase in phases]
        for peak, group in zip(per_group("max_lr", optimizer, max_lr), optimizer.param_groups):
            if last_epoch == -1:
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        if cycle_momentum:
            self._take_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, start = self.last_epoch, 0.0
        if step > self.total_steps:
            raise ValueError(f"Tried to step {step} times, but OneCycleLR was given {self.total_steps} steps")
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        fraction = (step - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1.0
        height = cosine_height(fraction) if self._anneal_func_type == "cos" else 1 - fraction

        def value(group: dict[str, Any], setting: str) -> float:
            first, last = group[phase[f"start_{setting}"]], group[phase[f"end_{setting}"]]
            return last + (first - last) * height

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, value(group, "momentum"))
        return [value(group, "lr") for group in self.optimizer.param_groups]
