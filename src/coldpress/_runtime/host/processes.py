"""Forks, signals and limits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator

CAN_PASS_DESCRIPTORS = sys.platform != "win32"  # over a socket
KILLED = -9  # a child's exit code after SIGKILL, which has no name on Windows
SECOND_PRESS_SECONDS = 0.5  # of Ctrl-C; a wrapper such as `make` can pass one press on twice
_SET_PARENT_DEATH_SIGNAL = 1
_APPLES_OPEN_MAX = 10_240


class UnsupportedSystem(RuntimeError):
    """This operating system lacks something that a feature is built on."""


def require_posix(feature: str) -> None:
    if sys.platform == "win32":
        raise UnsupportedSystem(f"{feature} needs Linux or macOS, for their signals and processes; on Windows, use WSL")


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`. Windows never forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


@contextlib.contextmanager
def repeating_alarm(handler: Callable[..., object]) -> Iterator[Callable[[float], object]]:
    """Gives a function that has `handler` interrupt the main thread every so many seconds. On Windows it never does."""
    if sys.platform == "win32":
        yield lambda seconds: None
        return
    before = signal.signal(signal.SIGALRM, handler)
    try:
        yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def end_with_parent(number: int) -> None:
    """Have this signal sent when the parent dies. Only Linux can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(number))


def allow_most_open_files() -> None:
    """macOS reports no upper limit, but may refuse to go without one."""
    if sys.platform == "win32":
        return
    import resource

    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (most, max(now, _APPLES_OPEN_MAX)):
        with contextlib.suppress(ValueError, OSError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
