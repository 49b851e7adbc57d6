"""From tensors to operations, and back.

A collective is two effects, so that in a compiled function it is two steps of the plan. The first copies its inputs
into memory of its own and hands the operation to the courier. The second waits, and copies the results out.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base.device import CPU, Device
from .._base.dtypes import DType, uint8
from .._base.layout import Layout, packed, strided
from .._base.sizes import round_up
from .._core import eager
from .._core.tensor import Tensor, make_tensor, uninitialised
from .._ops.conversion import convert
from .._ops.effects import effect, effect_into
from . import nccl_engine
from .engines import Engine, HostEngine, ReduceOp
from .groups import ProcessGroup, seconds_of
from .lanes import Lane
from .operations import Operation, Steps

# From an engine and the inputs: the operation, and the tensors that it will have filled when it ends.
Begin = Callable[[Engine, Sequence[Tensor]], tuple[Steps, Sequence[Tensor]]]


def room(engine: Engine, dtype: DType, *shape: int) -> Tensor:
    return uninitialised(packed(dtype, shape, device=engine.device))


def carved(flat: Tensor, layouts: Iterable[Layout], start: int = 0) -> list[Tensor]:
    """Tensors with these dense layouts, end to end in `flat`'s memory from byte `start`."""
    found, offset = [], flat._offset + start
    for layout in layouts:
        offset = round_up(offset, layout.dtype.itemsize)
        here = strided(layout.dtype, layout.shape, layout.strides, flat.device)
        found.append(make_tensor(flat._storage, here, offset))
        offset += layout.span_bytes
    return found


def bytes_for(layouts: Iterable[Layout]) -> int:
    """How much room `carved` needs."""
    size = 0
    for layout in layouts:
        size = round_up(size, layout.dtype.itemsize) + layout.span_bytes
    return size


def copy(source: Tensor | float, target: Tensor) -> Tensor:
    """`copy_`, for an effect, which runs while its record is being flushed."""
    if target.numel():
        eager.execute(convert, (source,), (("like", target._layout.packed()),), (target,))
    return target


def staged(engine: Engine, tensor: Tensor) -> Tensor:
    return copy(tensor, room(engine, tensor.dtype, *tensor.shape))


def summary(tensor: Tensor) -> str:
    return repr(tensor._layout.packed())


def run_now() -> None:
    """Run what a compiled function has put off, since Python is about to count on it."""
    effect(lambda inputs, outputs: None)[0]._storage.settle()


def engine_for(group: ProcessGroup, lane: Lane, device: Device, reduction: tuple[DType, ReduceOp] | None) -> Engine:
    """NCCL's, if the group asked for that and it can do the work."""
    if device.type != "cuda" or "nccl" not in group._backend or (reduction and not nccl_engine.can_reduce(*reduction)):
        return HostEngine()
    if lane.engine is None:
        run_now()  # the others may be waiting in a collective that this rank has put off
        lane.engine = nccl_engine.NcclEngine(group._courier, lane, device, group._timeout)
    if lane.engine.device != device:
        raise RuntimeError(
            f"with NCCL, a rank keeps to one GPU; this one has used {lane.engine.device}, and now {device}"
        )
    return lane.engine


def _through(engine: Engine, lane: Lane, steps: Steps) -> Steps:
    lane.suffix = "" if engine.device is CPU else f" through {engine.name}"
    try:
        return (yield from steps)
    finally:
        lane.suffix = ""


class Future:
    """A result that is to come. Its callbacks run when it is waited for."""

    __module__ = "coldpress.distributed"

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute: Any = compute

    def wait(self) -> Any:
        if self._compute is not None:
            self._value, self._compute = self._compute(), None
        return self._value

    value = wait

    def then(self, callback: Callable[[Future], Any]) -> Future:
        return Future(lambda: (self.wait(), callback(self))[1])


class Work:
    """A collective that is under way. Its results are in their tensors once `wait` has returned."""

    __module__ = "coldpress.distributed"

    def __init__(
        self,
        group: ProcessGroup,
        lane: Lane,
        what: str,
        begin: Begin,
        inputs: Sequence[Tensor] = (),
        targets: Sequence[Tensor] = (),
        *,
        early: bool = False,
        timeout: float | None = None,
        reduction: tuple[DType, ReduceOp] | None = None,
        device: Device | None = None,
    ) -> None:
        self._courier, self._lane, self._targets = group._courier, lane, list(targets)
        self._operation: Operation | None = None
        self._results: Sequence[Tensor] = ()
        self._is_delivered = False
        engine = engine_for(group, lane, device or next((x.device for x in (*inputs, *targets)), CPU), reduction)
        self._on_device = engine.device is not CPU

        def start(inputs: Sequence[Tensor], _: Sequence[Tensor]) -> None:
            steps, self._results = begin(engine, inputs)
            self._operation = self._courier.submit(lane, what, _through(engine, lane, steps), timeout or group._timeout)

        effect(start, inputs, early=early, on_device=self._on_device)
        if targets or lane.undelivered:
            lane.undelivered.append(self)

    def _finish(self, outputs: Sequence[Tensor]) -> None:
        if self._operation is None:
            raise RuntimeError("this collective never began, because the compiled function that called it failed")
        self._courier.wait(self._operation)
        results, self._results = self._results, ()
        for result, output in zip(results, outputs):
            if (result._storage.address, result._offset) != (output._storage.address, output._offset):
                copy(result, output)

    def _deliver(self) -> None:
        if self._is_delivered:
            return
        self._is_delivered = True
        if self._targets:  # as in PyTorch, autograd does not count these writes
            targets = [target.data for target in self._targets]
            effect_into(lambda _, outputs: self._finish(outputs), targets, on_device=self._on_device)
        else:
            effect(lambda *_: self._finish(()))

    def _as_new(self, like: Sequence[Layout], unpack: Callable[[Sequence[Tensor]], None] | None = None) -> list[Tensor]:
        """Wait, for work that has no targets, and have the results in new tensors. `unpack` may fill them instead."""

        def finish(_: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
            self._finish(outputs)
            if unpack is not None:
                unpack(outputs)

        self._is_delivered = True
        return effect(finish, like=like, on_device=self._on_device)

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Sleep until it has ended, and with it all that was begun before it on its group."""
        if timeout and not self._is_delivered:
            seconds = seconds_of("wait", timeout)
            run_now()
            assert self._operation is not None
            self._courier.wait(self._operation, seconds)
        while self in self._lane.undelivered:
            self._lane.undelivered.popleft()._deliver()
        self._deliver()
        return True

    def is_completed(self) -> bool:
        run_now()
        return self._operation is not None and self._operation.ended.is_set() and self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._targets

    def get_future(self) -> Future:
        return Future(self.result)


def greeted(lane: Lane, what: str, steps: Steps | None = None) -> Steps:
    yield from lane.greet(what)
    yield from steps or ()


def raw(engine: Engine, layouts: Sequence[Layout]) -> tuple[Tensor, list[Tensor]]:
    """Bytes with room for tensors of these layouts, and those tensors."""
    flat = room(engine, uint8, bytes_for(layouts))
    return flat, carved(flat, layouts)
