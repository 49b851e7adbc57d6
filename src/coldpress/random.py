"""The default generator's state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ._core.random import default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Afterwards, the generator is as it was before."""
    position = default_generator._position()
    try:
        yield
    finally:
        if enabled:
            default_generator._move_to(position)
