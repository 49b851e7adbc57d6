"""Copies to a CUDA device that wait for neither the host nor the kernels before them.

They start from pinned memory. A large one crosses on a stream of its own while earlier kernels still run, so the next
batch arrives during this step. It lands in a staging buffer, since those kernels may still use its goal's memory.
"""

from __future__ import annotations

import collections
import ctypes
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from .allocator import Block
from .cuda_calls import Event, call, side_stream

if TYPE_CHECKING:
    from .cuda import CudaGpu

_LARGE_BYTES, _MOST_BYTES = 1 << 20, 256 << 20  # the second bounds what is staged, under way, and cached


class Uploads:
    def __init__(self, gpu: CudaGpu) -> None:
        self.gpu, self.stream = gpu, side_stream()
        self.returned: collections.deque[tuple[int, int]] = collections.deque()
        self.free: dict[int, list[int]] = {}
        self.cached_bytes = self.bytes_under_way = 0
        self.under_way: collections.deque[tuple[Event, Any, int]] = collections.deque()
        # Used in turn: the owner, address and size, and when it was last emptied.
        self.stages: collections.deque[tuple[Any, int, int, Event]] = collections.deque(maxlen=2)

    def pinned_memory(self, size: int) -> tuple[Block, int]:
        size = 1 << max(size - 1, 4095).bit_length()
        while self.returned:
            spare, address = self.returned.popleft()
            if self.cached_bytes + spare > 4 * _MOST_BYTES:
                call(driver.cuMemFreeHost, address)
            else:
                self.free.setdefault(spare, []).append(address)
                self.cached_bytes += spare
        if self.free.get(size):
            address, self.cached_bytes = self.free[size].pop(), self.cached_bytes - size
        else:
            address = int(call(driver.cuMemHostAlloc, size, driver.CU_MEMHOSTALLOC_PORTABLE))
        return Block(size, address, self.returned), address

    def send(self, goal: int, source: int, size: int, pinned: Any) -> None:
        main = self.gpu.stream
        if size > _MOST_BYTES:
            call(driver.cuMemcpyHtoDAsync, goal, source, size, main)
            return self.gpu.synchronize()
        while self.under_way and (self.bytes_under_way > _MOST_BYTES or self.under_way[0][0].has_passed()):
            self.under_way[0][0].wait()
            self.bytes_under_way -= self.under_way.popleft()[2]
        if pinned is None:
            pinned, copy = self.pinned_memory(size)
            source = ctypes.memmove(copy, source, size)
        if size < _LARGE_BYTES:
            call(driver.cuMemcpyHtoDAsync, goal, source, size, main)
            arrived = Event().record(main)
        else:
            *stage, emptied = self._stage(size)
            emptied.hold_up(self.stream)
            call(driver.cuMemcpyHtoDAsync, stage[1], source, size, self.stream)
            (arrived := Event().record(self.stream)).hold_up(main)
            call(driver.cuMemcpyDtoDAsync, goal, stage[1], size, main)
            self.stages.append((stage[0], stage[1], stage[2], emptied.record(main)))
        self.under_way.append((arrived, pinned, size))
        self.bytes_under_way += size

    def _stage(self, size: int) -> tuple[Any, int, int, Event]:
        if len(self.stages) == 2 and self.stages[0][2] >= size:
            return self.stages[0]
        return *self.gpu.allocator.allocate(size), size, Event().record(self.gpu.stream)
