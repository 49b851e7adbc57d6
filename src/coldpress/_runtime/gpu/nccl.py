"""NCCL's collectives between CUDA devices, on a stream of their own so that they overlap the kernels after them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._base.dtypes import DType
from .cuda_calls import Event, side_stream
from .nvidia import Library

if TYPE_CHECKING:
    from .cuda import CudaGpu


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


PROTOTYPES: dict[str, Any] = {
    "ncclGetUniqueId": "p",
    "ncclCommInitRank": ("p", "i", UniqueId, "i"),
    "ncclCommDestroy": "p",
    "ncclCommAbort": "p",
    "ncclCommGetAsyncError": "pp",
    "ncclAllReduce": "ppziipp",
    "ncclReduce": "ppziiipp",
    "ncclReduceScatter": "ppziipp",
    "ncclAllGather": "ppzipp",
    "ncclBroadcast": "ppziipp",
    "ncclSend": "pziipp",
    "ncclRecv": "pziipp",
    "ncclGroupStart": "",
    "ncclGroupEnd": "",
}
CONSTANTS = {
    "ncclInt8": 0, "ncclUint8": 1, "ncclInt32": 2, "ncclUint32": 3, "ncclInt64": 4, "ncclUint64": 5, "ncclFloat16": 6,
    "ncclFloat32": 7, "ncclFloat64": 8, "ncclBfloat16": 9,
    "ncclSum": 0, "ncclProd": 1, "ncclMax": 2, "ncclMin": 3, "ncclAvg": 4,
}  # fmt: skip
_BYTES = CONSTANTS["ncclUint8"]


@functools.cache
def library() -> Library:
    return Library("nccl", PROTOTYPES, "ncclGetErrorString")


def unique_id() -> bytes:
    """One rank makes it, and gives it to the others."""
    library().ncclGetUniqueId(ctypes.byref(found := UniqueId()))
    return bytes(found)


def _reduction(dtype: DType, how: str) -> tuple[int, int]:
    """`how` is sum, prod, max, min or avg."""
    kind, op = (CONSTANTS.get(f"nccl{name.capitalize()}") for name in (dtype._name, how))
    if kind is None or op is None:
        raise NotImplementedError(f"NCCL cannot reduce {dtype} by {how}")
    return kind, op


class Communicator:
    """Ask for collectives within `with communicator.round() as done:`. Their memory is in use until `join(done)`."""

    def __init__(self, gpu: CudaGpu, identity: bytes, rank: int, size: int) -> None:
        self.gpu, self.handle = gpu, ctypes.c_void_p()
        with gpu:
            self.stream = side_stream()
            library().ncclCommInitRank(ctypes.byref(self.handle), size, UniqueId.from_buffer_copy(identity), rank)

    @contextlib.contextmanager
    def round(self, after: Event | None = None) -> Iterator[Event]:
        """They start `after` an event, or else what is queued now; and together, so that sends can meet receives."""
        with self.gpu:
            (after or self.gpu.mark()).hold_up(self.stream)
            library().ncclGroupStart()
            try:
                yield (done := Event())
            finally:
                library().ncclGroupEnd()
            done.record(self.stream)

    def join(self, done: Event) -> None:
        """Later kernels wait for it. The host does not."""
        with self.gpu:
            done.hold_up(self.gpu.stream)

    def _queue(self, name: str, *arguments: int) -> None:
        getattr(library(), name)(*arguments, self.handle, int(self.stream))

    def all_reduce(self, source: int, goal: int, count: int, dtype: DType, how: str) -> None:
        self._queue("ncclAllReduce", source, goal, count, *_reduction(dtype, how))

    def reduce(self, source: int, goal: int, count: int, dtype: DType, how: str, root: int) -> None:
        self._queue("ncclReduce", source, goal, count, *_reduction(dtype, how), root)

    def reduce_scatter(self, source: int, goal: int, count_each: int, dtype: DType, how: str) -> None:
        self._queue("ncclReduceScatter", source, goal, count_each, *_reduction(dtype, how))

    def all_gather(self, source: int, goal: int, bytes_each: int) -> None:
        self._queue("ncclAllGather", source, goal, bytes_each, _BYTES)

    def broadcast(self, address: int, size: int, root: int) -> None:
        self._queue("ncclBroadcast", address, address, size, _BYTES, root)

    def send(self, source: int, size: int, peer: int) -> None:
        self._queue("ncclSend", source, size, _BYTES, peer)

    def receive(self, goal: int, size: int, peer: int) -> None:
        self._queue("ncclRecv", goal, size, _BYTES, peer)

    def has_failed(self) -> bool:
        library().ncclCommGetAsyncError(self.handle, ctypes.byref(status := ctypes.c_int()))
        return status.value != 0

    def close(self, abort: bool = False) -> None:
        """With `abort`, it does not wait for what is under way."""
        with self.gpu:
            (library().ncclCommAbort if abort else library().ncclCommDestroy)(self.handle)
