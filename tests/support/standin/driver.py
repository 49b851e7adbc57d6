"""The driver's functions, for two devices whose memory is the host's.

Work is put off until something has to wait for it, so a missing wait, or memory reused too soon, gives a wrong result.
"""

import collections
import ctypes
import itertools
import threading
import time
import traceback

import numpy as np

from . import kernels

TOTAL_BYTES, ATTRIBUTES = 1 << 30, {75: 9, 76: 0, 16: 132}  # the capability's two parts, and the multiprocessors
OUT_OF_MEMORY, INVALID_CONTEXT, NOT_READY, DURING_CAPTURE, UNKNOWN = 2, 201, 600, 900, 999
C_TYPES = {"p": ctypes.c_uint64, "i": ctypes.c_int, "u": ctypes.c_uint, "s": ctypes.c_char_p}
calls, functions, objects, memory = collections.Counter(), {}, {}, {}
settings = {"version": 13000, "devices": 2}
_numbers, _thread = itertools.count(16, 16), threading.local()


def contexts():
    return vars(_thread).setdefault("contexts", [])


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def give(address, item):
    objects[number := next(_numbers)] = item
    put(address, number)


def function(parameters, needs_context=True):
    def register(body):
        def called(*arguments):
            calls[body.__name__] += 1
            try:
                return INVALID_CONTEXT if needs_context and not contexts() else body(*arguments) or 0
            except BaseException:
                traceback.print_exc()
                return UNKNOWN

        functions[body.__name__] = ctypes.CFUNCTYPE(ctypes.c_int, *[C_TYPES[each] for each in parameters])(called)

    return register


class Stream:
    def __init__(self):
        self.device, self.queue, self.done, self.captured = contexts()[-1], collections.deque(), 0, None

    def add(self, work):
        assert self.device == contexts()[-1], "the stream belongs to another context"
        (self.queue if self.captured is None else self.captured).append(work)

    def finish(self, count=None):
        while self.queue and (count is None or self.done < count):
            self.done += 1
            self.queue.popleft()()


class Event:
    place, time = None, None

    def record(self, stream):
        stream.add(lambda: setattr(self, "time", time.perf_counter()))
        self.place = stream, stream.done + len(stream.queue)


def finish_everything():
    for stream in [item for item in objects.values() if isinstance(item, Stream)]:
        stream.finish()


@function("u", needs_context=False)
def cuInit(flags):
    return 0 if settings["devices"] else 100


@function("p", needs_context=False)
def cuDriverGetVersion(out):
    put(out, settings["version"], ctypes.c_int)


@function("p", needs_context=False)
def cuDeviceGetCount(out):
    put(out, settings["devices"], ctypes.c_int)


@function("pi", needs_context=False)
def cuDeviceGet(out, index):
    put(out, index, ctypes.c_int)


@function("pii", needs_context=False)
def cuDeviceGetName(out, size, device):
    ctypes.memmove(out, b"Stand-in\0", 9)


@function("pi", needs_context=False)
def cuDeviceTotalMem(out, device):
    put(out, TOTAL_BYTES)


@function("pii", needs_context=False)
def cuDeviceGetAttribute(out, which, device):
    put(out, ATTRIBUTES[which], ctypes.c_int)


@function("pi", needs_context=False)
def cuDevicePrimaryCtxRetain(out, device):
    put(out, device + 1)


@function("p", needs_context=False)
def cuCtxPushCurrent(context):
    contexts().append(context)


@function("p")
def cuCtxPopCurrent(out):
    put(out, contexts().pop())


def used():
    return sum(len(array) for array, owner in memory.values() if owner == contexts()[-1])


def allocate(out, size, owner):
    array = np.full(size + 256, 0xFF, np.uint8)
    put(out, address := (array.ctypes.data + 255) & -256)
    memory[address] = array, owner


@function("pp")
def cuMemAlloc(out, size):
    return (
        OUT_OF_MEMORY if used() + size > TOTAL_BYTES // 2 else allocate(out, size, contexts()[-1])
    )  # others have half


@function("ppu")
def cuMemHostAlloc(out, size, flags):
    allocate(out, size, None)


@function("p")
def cuMemFree(address):
    finish_everything()
    del memory[address]


functions["cuMemFreeHost"] = functions["cuMemFree"]


@function("pp")
def cuMemGetInfo(free, total):
    put(free, TOTAL_BYTES // 2 - used())
    put(total, TOTAL_BYTES)


@function("pppp")
def cuMemcpyHtoDAsync(goal, source, size, stream):
    objects[stream].add(lambda: ctypes.memmove(goal, source, size))


functions["cuMemcpyDtoHAsync"] = functions["cuMemcpyDtoDAsync"] = functions["cuMemcpyHtoDAsync"]


@function("pppppp")
def cuMemcpyPeerAsync(goal, taker, source, giver, size, stream):
    objects[stream].add(lambda: ctypes.memmove(goal, source, size))


@function("pupp")
def cuMemsetD8Async(goal, byte, size, stream):
    objects[stream].add(lambda: ctypes.memset(goal, byte & 255, size))


@function("pu")
def cuStreamCreate(out, flags):
    give(out, Stream())


@function("p", needs_context=False)
def cuStreamSynchronize(stream):
    return DURING_CAPTURE if objects[stream].captured is not None else objects[stream].finish()


@function("ppu")
def cuStreamWaitEvent(stream, event, flags):
    other, count = objects[event].place
    objects[stream].add(lambda: other.finish(count))


@function("pu")
def cuEventCreate(out, flags):
    give(out, Event())


@function("pp")
def cuEventRecord(event, stream):
    objects[event].record(objects[stream])


@function("ppu")
def cuEventRecordWithFlags(event, stream, flags):
    assert flags == 1 and objects[stream].captured is not None, "an external record is valid only in a capture"
    objects[stream].add(objects[event])


@function("p")
def cuEventSynchronize(event):
    stream, count = objects[event].place
    stream.finish(count)


@function("p")
def cuEventQuery(event):
    stream, count = objects[event].place
    return 0 if stream.done >= count else NOT_READY


@function("ppp")
def cuEventElapsedTime(out, start, end):
    put(out, 1000 * (objects[end].time - objects[start].time), ctypes.c_float)


@function("p", needs_context=False)
def cuEventDestroy(handle):
    del objects[handle]


functions["cuGraphDestroy"] = functions["cuGraphExecDestroy"] = functions["cuEventDestroy"]


@function("pp")
def cuModuleLoadData(out, image):
    assert ctypes.string_at(image, 4) == b"\x7fELF"
    give(out, contexts()[-1])


@function("pps")
def cuModuleGetFunction(out, module, name):
    give(out, (objects[module], name.decode()))


@function("puuuuuuuppp")
def cuLaunchKernel(kernel, blocks, *rest):
    (*shape, stream, parameters, extra), (context, name) = rest, objects[kernel]
    assert blocks and shape == [1, 1, 256, 1, 1, 0] and not extra and context == contexts()[-1]
    addresses = (ctypes.c_uint64 * 3).from_address(parameters)
    arguments = list(map(ctypes.string_at, addresses, (8, 8, kernels.argument_bytes(name))))
    objects[stream].add(lambda: kernels.run(name, blocks, arguments))


@function("pi")
def cuStreamBeginCapture(stream, mode):
    objects[stream].captured = []


@function("pp")
def cuStreamEndCapture(stream, out):
    give(out, objects[stream].captured)
    objects[stream].captured = None


@function("ppp")
def cuGraphInstantiateWithFlags(out, graph, flags):
    give(out, objects[graph])


@function("pp")
def cuGraphLaunch(graph, stream):
    for node in objects[graph]:
        node.record(objects[stream]) if isinstance(node, Event) else objects[stream].add(node)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def find(name):
    return ctypes.cast(functions.get(name.decode()), ctypes.c_void_p).value


def install():
    library = kernels.built(["gcc", "-x", "c"], (kernels.HERE / "library.c").read_text(), "-Wl,-soname,libcuda.so.1")
    library.use(find)
    from coldpress._runtime.gpu import nvrtc

    compile_really = nvrtc.machine_code
    nvrtc.machine_code = lambda text, architecture: kernels.remember(text) or compile_really(text, architecture)
