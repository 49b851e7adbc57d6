"""Threads, locks and condition variables for native code: POSIX's, or Windows' if that is the kernel's target.

A lock or a condition is memory that starts as zeros. The largest, macOS's mutex, takes 64 bytes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..._base.dtypes import int32, int64
from ..._base.target import Target
from ..._kernel import language as kl
from ..._kernel.system import ADDRESS, address_of, call, pointer

POSIX_SYMBOLS = (
    *("sched_yield", "pthread_create", "pthread_detach"),
    *("pthread_mutex_init", "pthread_mutex_lock", "pthread_mutex_unlock"),
    *("pthread_cond_init", "pthread_cond_wait", "pthread_cond_broadcast"),
)
_WINDOWS_SYMBOLS = (
    *("SwitchToThread", "CreateThread", "CloseHandle"),
    *("InitializeSRWLock", "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive"),
    *("InitializeConditionVariable", "SleepConditionVariableSRW", "WakeAllConditionVariable"),
)
_FOR_EVER = -1


def _is_windows(target: Target | None = None) -> bool:
    return "windows" in (target or kl.target()).triple


def symbols(target: Target) -> tuple[str, ...]:
    """The functions that these call, apart from `join` and `destroy`."""
    return _WINDOWS_SYMBOLS if _is_windows(target) else POSIX_SYMBOLS


def give_way() -> None:
    call("SwitchToThread" if _is_windows() else "sched_yield", int32)


def start(handle: kl.Pointer, entry: kl.Pointer, argument: kl.Pointer) -> kl.Value:
    """Whether it started."""
    if not _is_windows():
        return call("pthread_create", int32, handle, pointer(0), entry, argument) == 0
    handle[0] = address_of(call("CreateThread", ADDRESS, pointer(0), 0, entry, argument, 0, pointer(0)))
    return handle[0] != 0


def detach(handle: kl.Value) -> None:
    call("CloseHandle" if _is_windows() else "pthread_detach", int32, handle)


def initialise(lock: kl.Pointer, condition: kl.Pointer) -> None:
    if _is_windows():
        call("InitializeSRWLock", int64, lock)
        call("InitializeConditionVariable", int64, condition)
    else:
        call("pthread_mutex_init", int32, lock, pointer(0))
        call("pthread_cond_init", int32, condition, pointer(0))


@contextlib.contextmanager
def holding(lock: kl.Pointer) -> Iterator[None]:
    call("AcquireSRWLockExclusive" if _is_windows() else "pthread_mutex_lock", int32, lock)
    yield
    call("ReleaseSRWLockExclusive" if _is_windows() else "pthread_mutex_unlock", int32, lock)


def wait(condition: kl.Pointer, lock: kl.Pointer) -> None:
    """It may return unwoken."""
    if _is_windows():
        call("SleepConditionVariableSRW", int32, condition, lock, kl.constant(_FOR_EVER, int32), kl.constant(0, int32))
    else:
        call("pthread_cond_wait", int32, condition, lock)


def wake_all(condition: kl.Pointer) -> None:
    call("WakeAllConditionVariable" if _is_windows() else "pthread_cond_broadcast", int32, condition)


# Only an exported library ends its threads, and none is built for Windows.


def join(handle: kl.Value) -> None:
    call("pthread_join", int32, handle, pointer(0))


def destroy(lock: kl.Pointer, condition: kl.Pointer) -> None:
    call("pthread_cond_destroy", int32, condition)
    call("pthread_mutex_destroy", int32, lock)
