"""A plan as one CUDA graph, which the host launches in one call.

Our kernels find their memory and numbers through a table on the device, which is sent before each launch. The vendor's
libraries take addresses instead, so a graph serves only the addresses that they were given. A loop's soon repeat.
"""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from ..._base.bounded import remember
from .commands import Command, Fault, KernelCommand, LibraryCommand
from .cuda_calls import CudaError, Event, call, destroy_with
from .nvidia import LibraryError

if TYPE_CHECKING:
    from .cuda import CudaGpu

_MOST_GRAPHS, _MOST_SEEN = 8, 64


class _Graph:
    def __init__(self, captured: Any) -> None:
        self.handle = call(driver.cuGraphInstantiate, captured, 0)
        destroy_with(self, driver.cuGraphExecDestroy, self.handle)  # the driver frees it after its last launch


class Replayer:
    def __init__(self, gpu: CudaGpu, commands: Sequence[Command], checks: bool) -> None:
        self.gpu, self.commands, self.checks = gpu, commands, checks
        self.baked = sorted({slot for x in commands if type(x) is LibraryCommand for slot, _ in x.places})
        self.graphs: dict[tuple[int, ...], _Graph] = {}
        self.capturable: dict[tuple[int, ...], bool] = {}  # by the baked slots of each run so far
        self.table: tuple[Any, int] | None = None
        self.checked: Event | None = None

    def __call__(self, table: Sequence[int]) -> Fault | None:
        gpu, key = self.gpu, tuple([table[slot] for slot in self.baked])
        graph = self.graphs.get(key) or (self._captured(key, table) if self.capturable.get(key) else None)
        if graph is None or self.table is None:
            realigned = gpu.realigned
            fault = gpu.run(self.commands, table, self.checks)
            remember(self.capturable, key, self.capturable.get(key, gpu.realigned == realigned), _MOST_SEEN)
            return fault
        words = array.array("q", table)
        gpu.upload(self.table[1], words.buffer_info()[0], 8 * len(words))
        try:
            call(driver.cuGraphLaunch, graph.handle, gpu.stream)
        finally:
            fault = None if self.checked is None else gpu.fault_after(self.checked)
        return fault

    def _captured(self, key: tuple[int, ...], table: Sequence[int]) -> _Graph | None:
        gpu, modes = self.gpu, driver.CUstreamCaptureMode
        self.table = self.table or gpu.allocator.allocate(8 * len(table))
        self.checked = self.checked or (Event() if self.checks else None)
        # Other libraries may use the default stream meanwhile, which would break the capture of one that follows it.
        gpu.stream, gpu.table = gpu.capturing_stream, self.table[1]
        is_whole = False
        try:
            call(driver.cuStreamBeginCapture, gpu.stream, modes.CU_STREAM_CAPTURE_MODE_RELAXED)
            self._issue(table)
            is_whole = True
        except (CudaError, LibraryError):  # an engine that cannot be captured; the plan still runs step by step
            pass
        finally:
            status, captured = driver.cuStreamEndCapture(gpu.stream)
            gpu.stream, gpu.table = gpu.main_stream, None
        self.capturable[key] = is_whole and not status
        try:
            return remember(self.graphs, key, _Graph(captured), _MOST_GRAPHS) if self.capturable[key] else None
        finally:
            if not status:
                driver.cuGraphDestroy(captured)

    def _issue(self, table: Sequence[int]) -> None:
        """The host will wait only for the last check, and record the next step while the rest runs."""
        checking = [n for n, x in enumerate(self.commands, 1) if type(x) is KernelCommand and x.source.checks]
        for number, command in enumerate(self.commands, 1):
            self.gpu.issue(command, number, table)
            if self.checked is not None and number == checking[-1]:
                self.gpu.fetch_fault()
                outside = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
                call(driver.cuEventRecordWithFlags, self.checked.handle, self.gpu.stream, outside)
