"""Waiting and timing. A device runs all its kernels in one order, so every `Stream` is a name for that one."""

from __future__ import annotations

import contextlib
from typing import Any

from .._core.storage import finish_all_records
from .._ops.conversion import cuda_device


def synchronize(device: Any = None) -> None:
    """Wait until the GPU has done all that was asked of it."""
    gpu = cuda_device(device)._gpu
    finish_all_records()
    with gpu:
        gpu.synchronize()


class Event:
    """A point in a GPU's work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self.enable_timing = enable_timing
        self._mark: Any = None

    def record(self, stream: Stream | None = None) -> None:
        self.device = (stream or current_stream()).device
        finish_all_records()
        with self.device._gpu as gpu:
            self._mark = gpu.mark(self.enable_timing)

    def wait(self, stream: Stream | None = None) -> None:
        if self._mark is not None:
            with (stream or current_stream()).device._gpu as gpu:
                self._mark.hold_up(gpu.stream)

    def query(self) -> bool:
        if self._mark is None:
            return True
        with self.device._gpu:
            return self._mark.has_passed()

    def synchronize(self) -> None:
        if self._mark is not None:
            with self.device._gpu:
                self._mark.wait()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if not all(event.enable_timing and event._mark is not None for event in (self, end_event)):
            raise RuntimeError("elapsed_time: both events must be made with enable_timing=True, and recorded")
        end_event.synchronize()
        with self.device._gpu:
            return self._mark.milliseconds_until(end_event._mark)


class Stream:
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = cuda_device(device)
        self.cuda_stream = int(self.device._gpu.stream)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.device is self.device

    def __hash__(self) -> int:
        return hash(self.device)

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        if stream != self:
            self.wait_event(stream.record_event())

    def query(self) -> bool:
        return self.record_event().query()

    def synchronize(self) -> None:
        synchronize(self.device)


def current_stream(device: Any = None) -> Stream:
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()
