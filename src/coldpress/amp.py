"""Mixed precision. Asked for on a device that is not here, it turns itself off, as in PyTorch."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from ._base.device import Device
from ._base.dtypes import bfloat16, float16
from ._core.state import thread

__all__ = ["GradScaler", "autocast"]


def _is_on_cpu(what: str, device_type: str, enabled: bool) -> bool:
    if enabled and Device(device_type).type != "cpu":
        warnings.warn(f"{what}: device '{device_type}' is not available. Disabling.", stacklevel=3)
    return Device(device_type).type == "cpu" if enabled else device_type == "cpu"


class autocast(contextlib.ContextDecorator):
    """Within it, products, convolutions and attention take and give `dtype`, and losses float32.

    It is bfloat16 unless given. Sums are still kept in float32, and so are the weights and their gradients.
    """

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        self._applies, self._dtype = (
            _is_on_cpu("autocast", device_type, enabled),
            (dtype or bfloat16) if enabled else None,
        )
        if self._applies and self._dtype not in (None, bfloat16, float16):
            warnings.warn(f"autocast: the CPU takes bfloat16 or float16, not {dtype}. Disabling.", stacklevel=2)
            self._dtype = None
        self._before: list[Any] = []

    def _recreate_cm(self) -> autocast:
        """A decorated function may be running on several threads."""
        return autocast("cpu" if self._applies else "cuda", self._dtype, self._applies and self._dtype is not None)

    def __enter__(self) -> autocast:
        self._before.append(thread.autocast)
        thread.autocast = self._dtype if self._applies else thread.autocast
        return self

    def __exit__(self, *_: object) -> None:
        thread.autocast = self._before.pop()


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
        if _is_on_cpu("GradScaler", device, enabled) and enabled:
            raise NotImplementedError(
                "GradScaler is not supported on the CPU; pass enabled=False, as bfloat16 needs none"
            )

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
