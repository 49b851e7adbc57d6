"""Averaging a model's gradients over ranks, in buckets that travel while the backward pass goes on.

Eagerly, a bucket leaves when autograd reports its last gradient. In a compiled function all are recorded at the end of
the pass, and the plan moves each up to where its gradients are ready. Either way they leave in one fixed order.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .._base.dtypes import DType
from .._base.layout import Layout
from .._core import engine as autograd
from .._core.state import no_grad
from .._core.storage import Storage
from .._core.tensor import Tensor, make_tensor, uninitialised
from .._ops.joining import cat
from .collectives import broadcast_many
from .engines import Engine, ReduceOp
from .errors import DistError
from .groups import ProcessGroup
from .lanes import Lane
from .objects import from_all
from .operations import Steps
from .work import Work, carved, copy, engine_for, greeted, room

BUCKET_BYTES = 25 << 20
_SMALLEST_BUCKET = 1 << 20


def require_same_model(group: ProcessGroup, op: str, tensors: Mapping[str, Tensor]) -> None:
    """Every rank raises if any has other names, shapes or dtypes, or trains other tensors."""
    lines = [f"{name}: {_dense(x)}{'' if x.requires_grad else ', not trained'}" for name, x in tensors.items()]
    if len(set(from_all(group, op, hashlib.sha256(ascii(lines).encode()).digest()))) == 1:
        return
    first, *others = from_all(group, op, lines)
    place, other = next((place, other) for place, other in enumerate(others, 1) if other != first)
    ours, theirs = next(pair for pair in zip([*first, "nothing more"], [*other, "nothing more"]) if pair[0] != pair[1])
    raise DistError(
        f"{op}: the ranks' models differ. Where rank {group._ranks[0]} has {ours}, "
        f"rank {group._ranks[place]} has {theirs}"
    )


def copy_from(group: ProcessGroup, what: str, tensors: Sequence[Tensor], root: int = 0) -> None:
    """Give every rank the tensors of the one at `root`, a bucket at a time, so that little memory is needed."""
    for bucket in _bucketed(tensors, BUCKET_BYTES, BUCKET_BYTES, lambda tensor: tensor.device):
        broadcast_many(group, what, bucket, root)


def _dense(tensor: Tensor, dtype: DType | None = None) -> Layout:
    return tensor._layout.packed(dtype=dtype, order=tensor._layout.order)


def _bucketed(tensors: Sequence[Tensor], least: int, most: int, kind: Callable[[Tensor], Any]) -> list[list[Tensor]]:
    """Buckets of one kind each, which double in size from `least` bytes to `most`."""
    buckets: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        bucket, size = filling.get(kind(tensor), ([], 0))
        buckets += [] if bucket else [bucket]
        bucket.append(tensor)
        is_full = size + tensor.nbytes >= min(least << min(len(buckets) - 1, 32), most)
        filling[kind(tensor)] = ([], 0) if is_full else (bucket, size + tensor.nbytes)
    return buckets


class GradBucket:
    """What a communication hook is given: some parameters' gradients, end to end in `buffer()`."""

    __module__ = "coldpress.distributed"

    def __init__(self, index: int, is_last: bool, parameters: list[Tensor], buffer: Tensor) -> None:
        self._index, self._is_last, self._parameters, self._buffer = index, is_last, parameters, buffer

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def parameters(self) -> list[Tensor]:
        return self._parameters

    def buffer(self) -> Tensor:
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        parts = self._buffer.split([parameter.numel() for parameter in self._parameters])
        return [part.view(parameter.shape) for part, parameter in zip(parts, self._parameters)]


class _Flight:
    """One bucket on its way. After the gradients comes a number for each, which is zero if no rank had one."""

    def __init__(self, averager: Averager, number: int, grads: list[Tensor | None]) -> None:
        self.parameters, self.has = averager.buckets[number], [grad is not None for grad in grads]
        first, lane = self.parameters[0], averager.lane
        sent = averager.sent_as if averager.sent_as and first.is_floating_point() else first.dtype
        count = sum(parameter.numel() + 1 for parameter in self.parameters)
        what = f"the averaging of gradients (bucket {number}, {count - len(grads):,} {sent._name})"
        self.flat = uninitialised(first._layout.packed((count,)))
        memory, layouts = self.flat._storage, [_dense(parameter, sent) for parameter in self.parameters]
        marks = first._layout.packed((len(grads),), sent)
        assert lane is not None

        def begin(engine: Engine, inputs: Sequence[Tensor], has: list[bool] = self.has) -> tuple[Steps, list[Tensor]]:
            if (engine.device, sent) == (first.device, first.dtype):  # straight in the memory that `.grad` will view
                data = make_tensor(Storage(memory.size, memory.owner, memory.address), first._layout.packed((count,)))
            else:
                data = room(engine, sent, count)
            *parts, flags = carved(data, [*layouts, marks])
            given = iter(inputs)
            copy(1.0, flags)
            for place, part in enumerate(parts):
                copy(next(given) if has[place] else 0.0, part)
                if not has[place]:
                    copy(0.0, flags[place])
            return greeted(lane, what, engine.all_reduce(lane, data, ReduceOp.AVG)), [data]

        present = [grad for grad in grads if grad is not None]
        self.work = Work(
            averager.group, lane, what, begin, present, [self.flat], early=True, reduction=(sent, ReduceOp.AVG)
        )

    def land(self) -> None:
        self.work.wait()
        # Only a rank that lacks a gradient needs to know, and reading the numbers splits a compiled plan.
        used = self.has if all(self.has) else self.flat[-len(self.has) :].tolist()
        for parameter, grad, is_used in zip(self.parameters, carved(self.flat, map(_dense, self.parameters)), used):
            parameter._grad = grad if is_used else None


class Averager:
    """While it `is_on`, each `backward()` that reaches one of `parameters` ends with their gradients averaged.

    The first parameters' gradients come last, with no more work to hide them behind, so their buckets are small.
    """

    def __init__(self, group: ProcessGroup, parameters: Sequence[Tensor], bucket_bytes: int = BUCKET_BYTES) -> None:
        self.group, self.is_on = group, False
        self.buckets = _bucketed(parameters, _SMALLEST_BUCKET, bucket_bytes, lambda x: (x.dtype, x.device))[::-1]
        self.sent_as: DType | None = None
        self.hook: Callable[[GradBucket], Any] | None = None
        self.after: Callable[[], None] | None = None
        self.lane: Lane | None = None
        self._bucket_of = {id(x): number for number, bucket in enumerate(self.buckets) for x in bucket}
        self._depth = 0
        self._forget()
        autograd.followers[self] = None

    def switch(self, is_on: bool) -> None:
        """A lane is taken only now, since a copy of a model that one rank makes for itself must not take one."""
        self.is_on = is_on
        if is_on and self.lane is None:
            self.lane = self.group._new_lane()
            for bucket in self.buckets:  # now, when the ranks are sure to be at the same point
                engine_for(self.group, self.lane, bucket[0].device, None)

    def _forget(self) -> None:
        self._ready: dict[int, Tensor] = {}
        self._counts = [0] * len(self.buckets)
        self._flights: list[_Flight] = []
        self._reached_within: set[int] = set()  # the buckets that passes inside this one have added to

    def before_backward(self) -> None:
        self._depth += 1

    def gradient_ready(self, leaf: Tensor, grad: Tensor) -> None:
        number = self._bucket_of.get(id(leaf))
        if number is None or not self.is_on or self._depth > 1 or self.hook or not leaf._requires_grad:
            return
        self._ready[id(leaf)] = grad
        self._counts[number] += 1
        while (due := len(self._flights)) < len(self.buckets) and self._counts[due] == len(self.buckets[due]):
            pairs = [(x._grad, self._ready.pop(id(x))) for x in self.buckets[due]]
            with no_grad():
                self._send([new if old is None else old + new for old, new in pairs])

    def _send(self, grads: list[Tensor | None]) -> None:
        self._flights.append(_Flight(self, len(self._flights), grads))

    def after_backward(self, leaf_ids: Collection[int] | None) -> None:
        self._depth = max(self._depth - 1, 0)
        reached = {self._bucket_of[key] for key in leaf_ids or () if key in self._bucket_of}
        if self._depth:
            self._reached_within |= reached
            return
        try:
            if self.is_on and leaf_ids is not None and (reached or self._reached_within):
                self.average()
        finally:
            self._forget()
            if self.lane is not None:
                self.lane.undelivered.clear()

    @no_grad()
    def average(self) -> None:
        """Average whatever is in the parameters' `.grad`, apart from buckets that have left already."""
        if self.hook is not None:
            self._through_hook(self.hook)
        else:
            if any(number < len(self._flights) for number in self._reached_within):  # they may have left too soon
                self._flights.clear()
            for bucket in self.buckets[len(self._flights) :]:
                self._send([parameter._grad for parameter in bucket])
            flights, self._flights = self._flights, []
            for flight in flights:
                flight.land()
        if self.after is not None:
            self.after()

    def _through_hook(self, hook: Callable[[GradBucket], Any]) -> None:
        buckets = []
        for number, parameters in enumerate(self.buckets):
            flat = cat([x.new_zeros(x.numel()) if x._grad is None else x._grad.reshape(-1) for x in parameters])
            buckets.append(GradBucket(number, number == len(self.buckets) - 1, parameters, flat))
        for bucket, flat, future in [(bucket, bucket.buffer(), hook(bucket)) for bucket in buckets]:
            result = future.wait()
            bucket.set_buffer((result[0] if isinstance(result, list) else result).to(flat.dtype).reshape(flat.shape))
            for parameter, grad in zip(bucket.parameters(), bucket.gradients()):
                parameter._grad = grad
