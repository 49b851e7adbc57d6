"""What Coldpress asks of a GPU's driver. Work is queued, and runs in the order in which it was asked for."""

from __future__ import annotations

import abc
import threading
from collections.abc import Sequence
from typing import Any, Self

from ..._base.device import Device
from ..._base.target import Target
from .allocator import Allocator
from .commands import Command, Fault, KernelCommand
from .program import GpuBuilder


class _Guard:
    """One thread at a time, and none in a forked child, where the driver's own threads are gone."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.lock = gpu, threading.RLock()

    def __enter__(self) -> None:
        if self.gpu.is_inherited:
            raise RuntimeError(
                f"{self.gpu.device} cannot be used in a forked process. Keep tensors on the CPU in a DataLoader's "
                "workers, or use the 'spawn' start method"
            )
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


class Gpu(abc.ABC):
    """One device. Call its methods within `with gpu:`. Its addresses are integers that can be added to."""

    back_ends: tuple[str, ...] = ("gpu",)  # whose kernels to try, before the portable ones
    is_inherited = False

    def __init__(self, kind: str, index: int, name: str, total_bytes: int) -> None:
        self.device, self.name, self.total_bytes = Device(kind, index), name, total_bytes
        self.device._gpu = self
        self.target = Target(kind, "gpu", "", "", vector_bytes=4, registers=0, masked_memory=False)
        self.guard, self.allocator = _Guard(self), Allocator(self)

    def builder(self) -> GpuBuilder:
        return GpuBuilder(self)

    def __enter__(self) -> Self:
        self.guard.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.guard.__exit__()

    @abc.abstractmethod
    def reserve(self, size: int) -> int | None:
        """New memory's address; or None if the device is full."""

    @abc.abstractmethod
    def release(self, address: int) -> None: ...

    @abc.abstractmethod
    def upload(self, goal: int, source: int, size: int, pinned: Any = None) -> None:
        """The host's memory is free to change afterwards, unless its `pinned` owner is given."""

    @abc.abstractmethod
    def download(self, goal: int, source: int, size: int) -> None:
        """Returns when the bytes have arrived."""

    @abc.abstractmethod
    def launch(self, command: KernelCommand, number: int, table: Sequence[int]) -> None:
        """`number` is what it leaves in the fault if a check fails. `table` holds the slots."""

    @abc.abstractmethod
    def take_fault(self) -> Fault | None:
        """Wait for the queue's checks. One that failed is returned, and cleared."""

    @abc.abstractmethod
    def synchronize(self) -> None: ...

    def issue(self, command: Command, number: int, table: Sequence[int]) -> None:
        if isinstance(command, KernelCommand):
            self.launch(command, number, table)
        else:
            command.call(*[table[slot] + offset for slot, offset in command.places])

    def run(self, commands: Sequence[Command], table: Sequence[int], checks: bool) -> Fault | None:
        try:
            for number, command in enumerate(commands, 1):
                self.issue(command, number, table)
        finally:  # even after an interrupt, or the fault would stop every later kernel
            fault = self.take_fault() if checks else None
        return fault

    def replayer(self, commands: Sequence[Command], checks: bool) -> Any:
        """A function of the table, which runs these commands. A driver may make many calls of it cheaper."""
        return lambda table: self.run(commands, table, checks)

    def copy_from(self, other: Gpu, goal: int, source: int, size: int) -> bool:
        """Whether it could copy straight from another device. Call it outside `with`."""
        return False
