"""Mixed precision. Asked for on a device that is not here, it turns itself off, as in PyTorch."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from ._base import trees
from ._base.device import Device
from ._base.dtypes import bfloat16, float16, float32
from ._core.state import no_grad, thread
from ._core.tensor import Tensor
from ._ops.creation import full
from ._runtime.gpu import devices

__all__ = ["GradScaler", "autocast"]


def _is_usable(what: str, device_type: str) -> bool:
    if device_type != "cpu" and not devices.count(device_type):
        warnings.warn(f"{what}: device '{device_type}' is not available. Disabling.", stacklevel=3)
        return False
    return True


class autocast(contextlib.ContextDecorator):
    """Within it, products, convolutions and attention take and give `dtype`, and losses float32.

    Unless given, it is bfloat16 on the CPU and float16 on a GPU. Sums are still kept in float32, and so are the weights
    and their gradients.
    """

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        self._kind = Device(device_type).type
        self._dtype = dtype or (bfloat16 if self._kind == "cpu" else float16)
        self._enabled = enabled and _is_usable("autocast", self._kind)
        if self._enabled and self._dtype not in (bfloat16, float16):
            warnings.warn(f"autocast: it takes bfloat16 or float16, not {dtype}. Disabling.", stacklevel=2)
            self._enabled = False
        self._before: list[Any] = []

    def _recreate_cm(self) -> autocast:
        """A decorated function may be running on several threads."""
        return autocast(self._kind, self._dtype, self._enabled)

    def __enter__(self) -> autocast:
        self._before.append(thread.autocast)
        halves = {kind: dtype for kind, dtype in (thread.autocast or {}).items() if kind != self._kind}
        thread.autocast = (halves | {self._kind: self._dtype} if self._enabled else halves) or None
        return self

    def __exit__(self, *_: object) -> None:
        thread.autocast = self._before.pop()


class GradScaler:
    """Scales the loss, so that small gradients survive in float16, and skips a step whose gradients overflowed.

    The scale shrinks at each overflow, and grows after `growth_interval` steps without one. Deciding needs a value, so
    a compiled step is two plans. bfloat16 needs no scaling.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and _is_usable("GradScaler", Device(device).type)
        if self._enabled and not (growth_factor > 1 and 0 < backoff_factor < 1):
            raise ValueError(
                f"GradScaler: growth_factor must be above 1 and backoff_factor between 0 and 1, "
                f"not {growth_factor} and {backoff_factor}"
            )
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._checks: dict[int, list[Tensor]] = {}  # by optimizer, for each device whether its gradients are finite
        self._stepped: set[int] = set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._state["scale"] if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._state["growth_factor"]

    def get_backoff_factor(self) -> float:
        return self._state["backoff_factor"]

    def get_growth_interval(self) -> int:
        return self._state["growth_interval"]

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        return trees.mapped(lambda x: x * full((), self.get_scale(), dtype=float32, device=x.device), outputs)

    def unscale_(self, optimizer: Any) -> None:
        """Divide its gradients by the scale, as is needed before clipping them. Otherwise `step` does it."""
        if not self._enabled:
            return
        if id(optimizer) in self._checks:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update().")
        grads = [x.grad for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        if any(grad.dtype is float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep the weights in float32, and use autocast.")
        finite: dict[Device, Tensor] = {}
        with no_grad():
            for grad in grads:
                is_finite = grad.mul_(1 / self.get_scale()).isfinite().all()
                finite[grad.device] = finite[grad.device] & is_finite if grad.device in finite else is_finite
        shards = [x._shard for group in optimizer.param_groups for x in group["params"] if x._shard is not None]
        for shard in {shard.group: shard for shard in shards}.values():  # an overflow may lie in one rank's rows alone
            finite = {device: shard.everyones(is_finite).all() for device, is_finite in finite.items()}
        self._checks[id(optimizer)] = list(finite.values())

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._enabled:
            if args or "closure" in kwargs:
                raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
            if id(optimizer) in self._stepped:
                raise RuntimeError("step() has already been called since the last update().")
            if id(optimizer) not in self._checks:
                self.unscale_(optimizer)
            self._stepped.add(id(optimizer))
            if not all(self._checks[id(optimizer)]):
                return None
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        """Call it once in each iteration, after every optimizer's `step`."""
        if not self._enabled:
            return
        state, checks = self._state, [check for each in self._checks.values() for check in each]
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not checks:
            raise RuntimeError("No inf checks were recorded prior to update; call step() first.")
        elif not all(checks):
            state["scale"], state["_growth_tracker"] = state["scale"] * state["backoff_factor"], 0
        elif state["_growth_tracker"] + 1 < state["growth_interval"]:
            state["_growth_tracker"] += 1
        else:
            grown = state["scale"] * state["growth_factor"]
            state["scale"], state["_growth_tracker"] = grown if grown < 2.0**128 else state["scale"], 0
        self._checks, self._stepped = {}, set()

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled and not state_dict:
            raise RuntimeError(
                "The source state dict is empty, possibly because it was saved from a disabled GradScaler."
            )
        if self._enabled:
            self._state = {name: state_dict[name] for name in self._state}
