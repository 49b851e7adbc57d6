"""Calls of CUDA's driver that raise when they fail, and events."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from ..memory import OutOfMemoryError

RESULTS = driver.CUresult


class CudaError(RuntimeError):
    def __init__(self, message: str, status: Any = None) -> None:
        super().__init__(message)
        self.status = status


def call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == RESULTS.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError(f"CUDA out of memory, in {function.__name__}")
    if status:
        raise CudaError(f"CUDA error: {function.__name__} failed with {status.name}", status)
    return results[0] if len(results) == 1 else results


def destroy_with(owner: object, destroy: Callable[[Any], object], handle: Any) -> None:
    """But not in a forked child, where the handle is dead, nor at exit, when the driver may be."""
    process = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == process and destroy(handle)).atexit = False


class Event:
    """A point in a stream. Make it with its device's context current."""

    def __init__(self, timed: bool = False) -> None:
        flags = driver.CUevent_flags
        self.handle = call(driver.cuEventCreate, flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING)
        destroy_with(self, driver.cuEventDestroy, self.handle)

    def record(self, stream: Any) -> Event:
        call(driver.cuEventRecord, self.handle, stream)
        return self

    def hold_up(self, stream: Any) -> None:
        call(driver.cuStreamWaitEvent, stream, self.handle, 0)

    def wait(self) -> None:
        call(driver.cuEventSynchronize, self.handle)

    def has_passed(self) -> bool:
        return driver.cuEventQuery(self.handle)[0] != RESULTS.CUDA_ERROR_NOT_READY

    def milliseconds_until(self, later: Event) -> float:
        return call(driver.cuEventElapsedTime, self.handle, later.handle)


def side_stream() -> Any:
    """One that waits for nothing but the events that hold it up."""
    return call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
