"""The CUDA driver. It shares each device's primary context with other libraries, so tensors can pass between them."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, Self

from cuda.bindings import driver

from ..._kernel.dialects import CUDA
from ..._kernel.emit_c import Source
from ..._kernel.teams import TEAM
from ..memory import OutOfMemoryError
from . import nvrtc
from .commands import Command, Fault, KernelCommand
from .cublas import Cublas
from .cuda_calls import RESULTS, CudaError, Event, call, side_stream
from .cuda_graphs import Replayer
from .cuda_uploads import Uploads
from .cudnn import Cudnn
from .devices import Unavailable
from .driver import Gpu

_LEAST_DRIVER, _LEAST_ARCHITECTURE = 13000, 75  # those of the extra's CUDA 13
_FAULT_BYTES = 24


@functools.cache
def device_names() -> list[str]:
    try:
        call(driver.cuInit, 0)
    except CudaError as error:
        if error.status == RESULTS.CUDA_ERROR_NO_DEVICE:
            raise Unavailable("NVIDIA's driver found no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
        raise Unavailable(f"NVIDIA's driver did not start ({error.status.name})") from None
    except RuntimeError:  # the bindings' way of saying that they found no library
        raise Unavailable("NVIDIA's driver is not installed") from None
    if (version := call(driver.cuDriverGetVersion)) < _LEAST_DRIVER:
        raise Unavailable(
            f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}; update it to release 580 or later"
        )
    found = [call(driver.cuDeviceGet, index) for index in range(call(driver.cuDeviceGetCount))]
    if not found:
        raise Unavailable("NVIDIA's driver found no GPU")
    return [call(driver.cuDeviceGetName, 256, each).partition(b"\0")[0].decode() for each in found]


class CudaGpu(Gpu):
    back_ends = ("cuda", "gpu")

    def __init__(self, index: int) -> None:
        self.hardware = call(driver.cuDeviceGet, index)
        super().__init__("cuda", index, device_names()[index], call(driver.cuDeviceTotalMem, self.hardware))
        self.capability = self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * self.capability[0] + self.capability[1]
        if self.architecture < _LEAST_ARCHITECTURE:
            raise Unavailable(f"{self.name} is older than Turing, the first that CUDA 13 serves; try 'opencl'")
        self.context = call(driver.cuDevicePrimaryCtxRetain, self.hardware)
        self.functions: dict[str, Any] = {}
        self.table: int | None = None  # while a graph is captured, its table's address
        self.realigned = 0  # how many operands a library has had copied
        # A kernel's three parameters, and before them a pointer to each.
        self.arguments = (ctypes.c_int64 * (3 + CUDA.most_argument_bytes // 8))()
        self.arguments[:3] = [ctypes.addressof(self.arguments) + 8 * word for word in (3, 4, 5)]
        with self:
            # This kind of stream keeps in order with the default one, on which other libraries work.
            self.stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_DEFAULT)
            self.main_stream = self.stream  # which `stream` is, except while a graph is captured
            self.capturing_stream, self.uploads = side_stream(), Uploads(self)
            self.fault = self.set_aside(_FAULT_BYTES + 8)  # and a zero, which is the table outside graphs
            self.fault_on_host = self.uploads.pinned_memory(_FAULT_BYTES)
            call(driver.cuMemsetD8Async, self.fault, 0, _FAULT_BYTES + 8, self.stream)

    def attribute(self, name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return call(driver.cuDeviceGetAttribute, which, self.hardware)

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            call(driver.cuCtxPushCurrent, self.context)
        except BaseException:
            super().__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()
        super().__exit__()

    @functools.cached_property
    def cublas(self) -> Cublas:
        with self:
            return Cublas(self)

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        with self:
            return Cudnn(self)

    def set_aside(self, size: int) -> int:
        """Memory for good, outside the cache."""
        return int(call(driver.cuMemAlloc, size))

    def reserve(self, size: int) -> int | None:
        try:
            return self.set_aside(size)
        except OutOfMemoryError:
            return None

    def release(self, address: int) -> None:
        call(driver.cuMemFree, address)

    def free_bytes(self) -> int:
        return call(driver.cuMemGetInfo)[0]

    def pinned_memory(self, size: int) -> tuple[Any, int]:
        with self:
            return self.uploads.pinned_memory(size)

    def upload(self, goal: int, source: int, size: int, pinned: Any = None) -> None:
        self.uploads.send(goal, source, size, pinned)

    def download(self, goal: int, source: int, size: int) -> None:
        call(driver.cuMemcpyDtoHAsync, goal, source, size, self.stream)
        self.synchronize()

    def copy(self, goal: int, source: int, size: int) -> None:
        call(driver.cuMemcpyDtoDAsync, goal, source, size, self.stream)

    def copy_from(self, other: Gpu, goal: int, source: int, size: int) -> bool:
        if not isinstance(other, CudaGpu):
            return False
        with self:
            goal_is_free = self.mark()
        with other:
            goal_is_free.hold_up(other.stream)
            call(driver.cuMemcpyPeerAsync, goal, self.context, source, other.context, size, other.stream)
            arrived = other.mark()
        with self:
            arrived.hold_up(self.stream)
        return True

    def mark(self, timed: bool = False) -> Event:
        """After all that is queued."""
        return Event(timed).record(self.stream)

    def _load(self, sources: Sequence[Source]) -> None:
        new = {source.name: source.text for source in sources if source.name not in self.functions}
        for name, code in zip(new, nvrtc.machine_codes(list(new.values()), self.architecture)):
            self.functions[name] = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, code), name.encode())

    def launch(self, command: KernelCommand, number: int, table: Sequence[int]) -> None:
        places, source, constants, step = command
        if source.name not in self.functions:
            self._load([source])
        if self.table is None:
            values, slots = [table[slot] + offset for slot, offset in places], [0] * len(places)
        else:
            values, slots = [offset for _, offset in places], [slot for slot, _ in places]
        words = (self.fault, self.table or self.fault + _FAULT_BYTES, step.tasks, number, *values, *constants, *slots)
        struct.pack_into(f"{len(words)}q", self.arguments, 24, *words)
        shape, parameters = (command.teams, 1, 1, TEAM, 1, 1), ctypes.addressof(self.arguments)
        call(driver.cuLaunchKernel, self.functions[source.name], *shape, 0, self.stream, parameters, 0)

    def replayer(self, commands: Sequence[Command], checks: bool) -> Any:
        with self:
            self._load([command.source for command in commands if isinstance(command, KernelCommand)])
        return Replayer(self, commands, checks)

    def fetch_fault(self) -> None:
        call(driver.cuMemcpyDtoHAsync, self.fault_on_host[1], self.fault, _FAULT_BYTES, self.stream)

    def fault_after(self, fetched: Event | None) -> Fault | None:
        self.synchronize() if fetched is None else fetched.wait()
        number, culprit, limit = (ctypes.c_int64 * 3).from_address(self.fault_on_host[1])
        if not number:
            return None
        call(driver.cuMemsetD8Async, self.fault, 0, _FAULT_BYTES, self.stream)
        return number, culprit, limit

    def take_fault(self) -> Fault | None:
        self.fetch_fault()
        return self.fault_after(None)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)

    def wait_unlocked(self) -> None:
        """For a finaliser, which can run anywhere and so may take no lock."""
        driver.cuStreamSynchronize(self.main_stream)


open_gpu = CudaGpu
