"""Mixed precision, as scripts use it when they find no GPU: turned off. Turning it on for the CPU is refused."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from ._base.device import Device

__all__ = ["GradScaler", "autocast"]


def _require_off(what: str, device_type: str, enabled: bool) -> None:
    if enabled and Device(device_type).type == "cpu":
        raise NotImplementedError(
            f"{what} is not supported on the CPU; pass enabled=False, or convert the model with .to()"
        )
    if enabled:
        warnings.warn(f"{what}: device '{device_type}' is not available. Disabling.", stacklevel=3)


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        _require_off("autocast", device_type, enabled)
        super().__init__()


class GradScaler:
    """Being off, it leaves the loss as it is and steps the optimizer every time."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _require_off("GradScaler", device, enabled)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def unscale_(self, optimizer: Any) -> None: ...

    def update(self, new_scale: Any = None) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
