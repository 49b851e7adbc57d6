"""Making a module whose weights will be loaded."""

from __future__ import annotations

from typing import Any

from ..._core.random import get_rng_state, set_rng_state

__all__ = ["skip_init"]


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """A module whose parameters hold arbitrary values. No random numbers are used up."""
    state = get_rng_state()
    try:
        return module_cls(*args, **kwargs)
    finally:
        set_rng_state(state)
