"""Collectives that go from GPU to GPU through NCCL. The ranks still greet through MPI."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from .._base.device import Device
from .._base.dtypes import DType
from .._core.tensor import Tensor
from .courier import Courier
from .engines import ReduceOp
from .errors import DistBackendError
from .lanes import Lane
from .operations import Steps, Transfer

_HOW = {ReduceOp.SUM: "sum", ReduceOp.AVG: "avg", ReduceOp.PRODUCT: "prod", ReduceOp.MIN: "min", ReduceOp.MAX: "max"}


def _binding() -> Any:
    """Not imported sooner, since it needs the `cuda` extra."""
    return importlib.import_module("coldpress._runtime.gpu.nccl")


def is_nccl_available() -> bool:
    """Whether the `cuda` extra has installed it. There need be no GPU."""
    try:
        _binding().library()
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def can_reduce(dtype: DType, op: ReduceOp) -> bool:
    return op in _HOW and f"nccl{dtype._name.capitalize()}" in _binding().CONSTANTS


def _address(tensor: Tensor) -> int:
    return tensor._storage.address + tensor._offset


class _Round:
    """A request that ends when the GPU has finished."""

    def __init__(self, communicator: Any, done: Any) -> None:
        self.communicator, self.done = communicator, done

    def Test(self) -> bool:
        with self.communicator.gpu:
            if self.communicator.has_failed():
                raise DistBackendError("NCCL has lost its connection; NCCL_DEBUG=WARN shows why")
            return self.done.has_passed()


class NcclEngine:
    """One serves one lane, since NCCL needs every rank to make a communicator's calls in the same order."""

    name = "NCCL"

    def __init__(self, courier: Courier, lane: Lane, device: Device, timeout: float) -> None:
        """All of the lane's ranks make theirs together."""
        identity = bytearray(_binding().unique_id() if lane.place == 0 else 128)

        def steps() -> Steps:
            yield from lane.greet("a first collective through NCCL")
            yield [lane.receive(0, identity)] if lane.place else [lane.send(place, identity) for place in lane.others]

        courier.wait(courier.submit(lane, "the start of NCCL", steps(), timeout))
        self.device, self._communicator = device, _binding().Communicator(device._gpu, identity, lane.place, lane.size)
        courier.on_leaving.append(self._communicator.close)

    def _round(self, lane: Lane, queue: Callable[[Any], object]) -> Steps:
        """It follows only the kernels that are queued now, though it begins later. `queue` keeps the tensors alive."""
        communicator = self._communicator
        with communicator.gpu as gpu:
            filled = gpu.mark()

        def steps() -> Steps:
            with communicator.round(after=filled) as done:
                queue(communicator)
            yield [Transfer(lane.ranks[place], _Round(communicator, done)) for place in lane.others[-1:] or [0]]

        return steps()

    def all_reduce(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps:
        at = _address(data)
        return self._round(lane, lambda nccl: nccl.all_reduce(at, at, data.numel(), data.dtype, _HOW[op]))

    def reduce_scatter(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps:
        count = data.numel() // lane.size
        own = _address(data) + lane.place * count * data.itemsize
        return self._round(lane, lambda nccl: nccl.reduce_scatter(_address(data), own, count, data.dtype, _HOW[op]))

    def all_gather(self, lane: Lane, data: Tensor) -> Steps:
        size = data.nbytes // lane.size
        return self._round(lane, lambda nccl: nccl.all_gather(_address(data) + lane.place * size, _address(data), size))

    def broadcast(self, lane: Lane, data: Tensor, root: int) -> Steps:
        return self._round(lane, lambda nccl: nccl.broadcast(_address(data), data.nbytes, root))

    def exchange(self, lane: Lane, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> Steps:
        def queue(nccl: Any) -> None:
            for call, tensors in ((nccl.send, sent), (nccl.receive, received)):
                for place, tensor in tensors.items():
                    if tensor.numel():
                        call(_address(tensor), tensor.nbytes, place)

        return self._round(lane, queue)
