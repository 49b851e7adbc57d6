"""Messages between a loader and a worker.

A message is a pickle over a socket. Its tensors and arrays go beside it, in a file in memory whose descriptor is
passed. That file has no name, so it cannot be left behind, and the size of /dev/shm does not limit it. The receiver
copies the data out, so a batch owns its memory and holds no descriptor. On Windows it all goes over the socket.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import socket
import struct
import weakref
from collections.abc import Iterator
from typing import Any

from ...._base.dtypes import DType
from ...._base.layout import strided
from ...._core.storage import new_storage
from ...._core.tensor import Tensor, make_tensor
from ...._formats.streams import bytes_of, read_into, storage_of
from ...._runtime import host

_SHARED_FROM = 64 << 10  # bytes; less fits in the socket's buffer
_HEAD = struct.Struct("=QQ")  # the pickle's length, and the number of buffers
_private_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_private_ends() -> None:
    for end in list(_private_ends):
        end.close()


host.at_fork(after_in_child=_close_private_ends)


def _arrived(memory: Any, dtype: DType, shape: Any, strides: Any) -> Tensor:
    return make_tensor(storage_of(memory), strided(dtype, shape, strides))


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not Tensor or obj.requires_grad or vars(obj) or not obj.is_cpu:
            return NotImplemented
        dense = obj if obj._layout.dense else obj.clone()
        memory = bytes_of(dense._storage)[dense._offset :][: dense._layout.span_bytes]
        return _arrived, (pickle.PickleBuffer(memory), dense.dtype, tuple(dense.shape), dense.stride())


Packed = tuple[bytes, list[memoryview]]


def packed(message: Any) -> Packed:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(file, 5, buffer_callback=buffers.append).dump(message)
    return file.getvalue(), [buffer.raw() for buffer in buffers]


@contextlib.contextmanager
def _shared(buffers: list[memoryview]) -> Iterator[list[int]]:
    """The descriptor of a file that holds the buffers; or none, if they are small or there is no room for one."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        if host.CAN_PASS_DESCRIPTORS and sum(map(len, buffers)) >= _SHARED_FROM:
            with contextlib.suppress(OSError):
                file = stack.enter_context(host.anonymous_file())
                for rest in buffers:
                    while rest:
                        rest = rest[file.write(rest) :]
                descriptors.append(file.fileno())
        yield descriptors


class Channel:
    """One end. No process forked later inherits it, so the other end sees it close when this process dies."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self.end, self.close, self.readinto = end, end.close, end.recv_into
        _private_ends.add(end)

    def send(self, message: Packed) -> None:
        pickled, buffers = message
        sizes = struct.pack(f"={len(buffers)}Q", *map(len, buffers))
        with _shared(buffers) as descriptors:
            if descriptors:
                socket.send_fds(self.end, [b"F"], descriptors)
            self.end.sendall(b"".join([b"" if descriptors else b"-", _HEAD.pack(len(pickled), len(buffers)), sizes]))
        for part in (pickled, *(() if descriptors else buffers)):
            if part:
                self.end.sendall(part)

    def _read(self, count: int) -> bytearray:
        read_into(self, memoryview(data := bytearray(count)))
        return data

    def receive(self) -> Packed:
        """Raises EOFError or ConnectionError if the other end has gone."""
        kind, descriptors = socket.recv_fds(self.end, 1, 1)[:2] if host.CAN_PASS_DESCRIPTORS else (self.end.recv(1), [])
        with io.FileIO(descriptors[0]) if descriptors else contextlib.nullcontext(self) as source:
            if kind == b"F" and not descriptors:
                raise RuntimeError("DataLoader: a batch could not be received, since too many files are open")
            length, count = _HEAD.unpack(self._read(_HEAD.size))
            buffers = [bytes_of(new_storage(size)) for size in struct.unpack(f"={count}Q", self._read(8 * count))]
            pickled = self._read(length)
            if descriptors:
                os.lseek(descriptors[0], 0, os.SEEK_SET)
            for buffer in buffers:
                read_into(source, buffer)
        return bytes(pickled), buffers


def unpacked(message: Packed) -> Any:
    return pickle.loads(message[0], buffers=message[1])
