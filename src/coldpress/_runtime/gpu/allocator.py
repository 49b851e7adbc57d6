"""A GPU's cache of memory. Asking its driver waits for the device, and takes longer than most kernels.

All work on a device runs in one order, so a block can be given out again while its last reader is still queued.
"""

from __future__ import annotations

import collections
import heapq
from typing import TYPE_CHECKING

from ..memory import OutOfMemoryError

if TYPE_CHECKING:
    from .driver import Gpu

_LEAST_BYTES = 512
_SPARE_BYTES = 256 << 20


class Block:
    """Owns memory, and gives it back when dropped. A finaliser can run anywhere, so it only joins a queue."""

    __slots__ = ("address", "returned", "size")

    def __init__(self, size: int, address: int, returned: collections.deque[tuple[int, int]]) -> None:
        self.size, self.address, self.returned = size, address, returned

    def __del__(self) -> None:
        self.returned.append((self.size, self.address))


class Allocator:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.limit = gpu, gpu.total_bytes
        self.returned: collections.deque[tuple[int, int]] = collections.deque()
        # By size, a heap of addresses. Taking the lowest makes a loop's addresses repeat, so its graph can be replayed.
        self.free: dict[int, list[int]] = {}
        self.in_use = self.reserved = self.most_in_use = self.most_reserved = self._most_ever = 0

    def allocate(self, size: int) -> tuple[Block, int]:
        """An owner that keeps the memory alive, and its address. The contents are arbitrary."""
        step = max(1 << max(size.bit_length() - 4, 0), _LEAST_BYTES)  # eight classes for each doubling
        size = max((size + step - 1) & -step, _LEAST_BYTES)
        with self.gpu.guard:
            self.collect()
            address = heapq.heappop(found) if (found := self.free.get(size)) else self._fresh(size)
            self.in_use += size
            if self.in_use > self.most_in_use:
                self.most_in_use, self._most_ever = self.in_use, max(self._most_ever, self.in_use)
            return Block(size, address, self.returned), address

    def collect(self) -> None:
        while self.returned:
            size, address = self.returned.popleft()
            heapq.heappush(self.free.setdefault(size, []), address)
            self.in_use -= size

    def trim(self) -> None:
        """Give the cache back to the driver."""
        with self.gpu:
            self.collect()
            if any(self.free.values()):
                self.gpu.synchronize()
            for size, addresses in self.free.items():
                while addresses:
                    self.gpu.release(addresses.pop())
                    self.reserved -= size

    def _fresh(self, size: int) -> int:
        if self.reserved > 2 * self._most_ever + _SPARE_BYTES:  # changing shapes leave blocks in every class
            self.trim()
        with self.gpu:
            for _ in range(2):
                if self.reserved + size <= self.limit and (address := self.gpu.reserve(size)) is not None:
                    self.reserved += size
                    self.most_reserved = max(self.most_reserved, self.reserved)
                    return address
                self.trim()
        raise self._shortage(size)

    def require_possible(self, size: int) -> None:
        if size > self.gpu.total_bytes:
            raise self._shortage(size)

    def _shortage(self, size: int) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.gpu.device.type.upper()} out of memory: {size / 2**30:,.2f} GiB was asked of {self.gpu.device}, "
            f"which may use {self.limit / 2**30:,.2f} GiB and has {self.in_use / 2**30:,.2f} GiB in tensors. "
            "Try a smaller batch, autocast, or compile's memory_budget"
        )
