"""The OpenCL driver, for AMD's and Intel's GPUs.

OpenCL's buffers have no addresses, so here an address is a buffer's number in its high bits, and an offset.
Building a program costs much more than adding a kernel to it. So from the first kernel that is not yet built, work
waits in a backlog until a result is needed, and all its kernels are built together.
"""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ..._base.bounded import remember
from ..._kernel.dialects import OPENCL
from ..._kernel.emit_c import Source
from ..._kernel.teams import TEAM
from ..memory import OutOfMemoryError
from .commands import Command, Fault, KernelCommand
from .devices import Unavailable
from .driver import Gpu

_OFFSET_BITS = 40
_OFFSET = (1 << _OFFSET_BITS) - 1
_NEEDED = ("cl_khr_fp64", "cl_khr_int64_base_atomics")
_MAX_KERNELS = 8192
_MOST_WAITING, _MOST_WAITING_BYTES = 2048, 16 << 20
_MOST_QUEUED = 4096  # commands that the host may run ahead of the device


@functools.cache
def _devices() -> list[Any]:
    """GPUs come first. A processor is there only for testing, since Coldpress's own kernels are far quicker on it."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        raise Unavailable("no OpenCL driver is installed; install the one from your GPU's maker")
    found = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:  # a driver whose hardware is absent
            continue
    if not found:
        raise Unavailable(f"the OpenCL drivers ({', '.join(x.name for x in platforms)}) found no device")
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def device_names() -> list[str]:
    return [device.name.strip() for device in _devices()]


def has_real_gpu() -> bool:
    return bool(_devices()[0].type & cl.device_type.GPU)


def _host_bytes(address: int, size: int) -> Any:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


class OpenClGpu(Gpu):
    def __init__(self, index: int) -> None:
        hardware = _devices()[index]
        super().__init__("opencl", index, hardware.name.strip(), hardware.global_mem_size)
        if lacking := [name for name in _NEEDED if name not in hardware.extensions.split()]:
            raise Unavailable(f"{self.name} lacks {' and '.join(lacking)}; sums and Python's numbers take 64 bits")
        if hardware.max_work_group_size < TEAM:
            raise Unavailable(f"{self.name} runs work-groups of {hardware.max_work_group_size}, and we need {TEAM}")
        self.largest_buffer = min(hardware.max_mem_alloc_size, _OFFSET)
        exact = hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        self.context = cl.Context([hardware])
        self.queue = cl.CommandQueue(self.context)
        self.fault = self._holding(bytes(24))
        self.buffers, self.numbers = {0: self.fault}, itertools.count(1)  # address 0 is passed, but never read
        self.kernels: dict[str, Any] = {}
        self.unbuilt: dict[str, Source] = {}
        self.backlog: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self.waiting_bytes = self.queued = 0
        self.sending: list[Any] = []  # uploads under way; pyopencl waits for one when its event is dropped

    def _holding(self, contents: Any) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    def reserve(self, size: int) -> int | None:
        if self.largest_buffer < size <= self.total_bytes:
            raise OutOfMemoryError(
                f"OPENCL out of memory: {size / 2**30:,.2f} GiB was asked of {self.device}, "
                f"whose driver allows {self.largest_buffer / 2**30:,.2f} GiB in one piece"
            )
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
            cl.enqueue_fill_buffer(
                self.queue, buffer, np.zeros(1, np.uint8), 0, 1
            )  # most drivers allocate only at first use
        except cl.Error as error:
            if _is_shortage(error):
                return None
            raise
        self.buffers[number := next(self.numbers)] = buffer
        return number << _OFFSET_BITS

    def release(self, address: int) -> None:
        self.buffers.pop(address >> _OFFSET_BITS).release()

    def upload(self, goal: int, source: int, size: int, pinned: Any = None) -> None:
        buffer, contents = self.buffers[goal >> _OFFSET_BITS], _host_bytes(source, size)
        self.waiting_bytes += size
        if self.waiting_bytes <= _MOST_WAITING_BYTES:
            self._in_turn(self._send, buffer, contents.copy(), goal & _OFFSET)
        else:
            self._in_turn(self._send, buffer, contents, goal & _OFFSET)
            self.synchronize()

    def _send(self, buffer: Any, contents: Any, offset: int) -> None:
        self.sending.append(cl.enqueue_copy(self.queue, buffer, contents, dst_offset=offset, is_blocking=False))

    def download(self, goal: int, source: int, size: int) -> None:
        self._catch_up()
        buffer = self.buffers[source >> _OFFSET_BITS]
        cl.enqueue_copy(self.queue, _host_bytes(goal, size), buffer, src_offset=source & _OFFSET)
        self._drained()

    def launch(self, command: KernelCommand, number: int, table: Sequence[int]) -> None:
        source = command.source
        values, count = [table[slot] + offset for slot, offset in command.places], len(source.pointers)
        buffers = [self.buffers[address >> _OFFSET_BITS] for address in values[:count]]
        values[:count] = [address & _OFFSET for address in values[:count]]
        words = array.array("q", (command.step.tasks, number, *values, *command.constants))
        if source.name not in self.kernels:
            self.unbuilt[source.name] = source
        arguments = (self.fault, *buffers, self._holding(words) if source.spills else words)
        self._in_turn(self._start, source.name, arguments, command.teams)

    def _start(self, name: str, arguments: Sequence[Any], teams: int) -> None:
        kernel = self.kernels[name]
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        cl.enqueue_nd_range_kernel(self.queue, kernel, (teams * TEAM,), (TEAM,))

    def _in_turn(self, action: Callable[..., object], *arguments: Any) -> None:
        self.backlog.append((action, arguments))
        self.queued += 1
        if self.queued > _MOST_QUEUED:
            self.synchronize()
        elif not self.unbuilt or len(self.backlog) > _MOST_WAITING:
            self._catch_up()

    def _catch_up(self) -> None:
        if self.unbuilt:
            text = "\n".join([OPENCL.prelude, *(source.text for source in self.unbuilt.values())])
            program = cl.Program(self.context, text).build(self.options)
            self.kernels |= {name: cl.Kernel(program, name) for name in self.unbuilt}
            self.unbuilt = {}
        self.backlog.reverse()
        try:
            while self.backlog:
                action, arguments = self.backlog.pop()
                action(*arguments)
        except cl.Error as error:  # it is tried again, or what it should have written would be read as a result
            self.backlog.append((action, arguments))
            if _is_shortage(error):
                raise OutOfMemoryError(f"OPENCL out of memory on {self.device}: {error}") from None
            raise
        finally:  # what an interrupt leaves is still to be done
            self.backlog.reverse()
        if len(self.kernels) >= _MAX_KERNELS:
            remember(self.kernels, *self.kernels.popitem(), _MAX_KERNELS // 2)

    def replayer(self, commands: Sequence[Command], checks: bool) -> Any:
        def replay(table: Sequence[int]) -> Fault | None:
            fault = self.run(commands, table, checks)
            self._catch_up()
            self.queue.flush()  # a driver need not start until then
            return fault

        return replay

    def _drained(self) -> None:
        self.sending.clear()
        self.waiting_bytes = self.queued = 0

    def take_fault(self) -> Fault | None:
        found = (ctypes.c_int64 * 3)()
        self.download(ctypes.addressof(found), 0, 24)
        if not found[0]:
            return None
        cl.enqueue_copy(self.queue, self.fault, bytes(24))
        return found[0], found[1], found[2]

    def synchronize(self) -> None:
        self._catch_up()
        self.queue.finish()
        self._drained()


def _is_shortage(error: Any) -> bool:
    codes = cl.status_code
    return error.code in (
        *(codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_RESOURCES, codes.OUT_OF_HOST_MEMORY),
        codes.INVALID_BUFFER_SIZE,
    )


open_gpu = OpenClGpu
