"""What scripts ask to learn whether they are one of many processes. This version of Coldpress runs in one.

Scripts import the collectives whether or not they will use them, so those are here to be refused when called.
"""

from __future__ import annotations

from typing import Any, NoReturn

__all__ = [
    "all_gather", "all_reduce", "barrier", "broadcast", "destroy_process_group", "get_rank", "get_world_size",
    "init_process_group", "is_available", "is_initialized",
]  # fmt: skip


def is_available() -> bool:
    return False


is_initialized = is_available


def init_process_group(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("init_process_group is not supported: Coldpress trains in one process")


def _needs_a_group(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError("distributed: there is no process group, since init_process_group is not supported")


all_gather = all_reduce = barrier = broadcast = destroy_process_group = get_rank = get_world_size = _needs_a_group
