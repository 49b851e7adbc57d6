"""What moves tensors between ranks: the interface, and the engine that does it with MPI's sends and receives.

MPI's own collectives are not used. They cannot say which rank they are waiting for, need not give every rank the
same bits, and have no half precision.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from .._base import dtypes
from .._base.device import CPU, Device
from .._base.layout import packed
from .._core.tensor import Tensor, uninitialised
from .._formats.streams import bytes_of
from .lanes import Lane
from .operations import Steps, Transfer

Array = np.ndarray[Any, Any]
_ROUND_BYTES = 2 << 20  # sent to all peers together between two signs of progress
_SMALLEST_PIECE = 256 << 10
_ONE_ROUND_BYTES = 256 << 10  # up to this much in all, sending everything to everyone beats a second round


class ReduceOp(enum.Enum):
    """How the ranks' values are combined."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


_COMBINE = {
    ReduceOp.SUM: np.add, ReduceOp.AVG: np.add, ReduceOp.PRODUCT: np.multiply, ReduceOp.MIN: np.minimum,
    ReduceOp.MAX: np.maximum, ReduceOp.BAND: np.bitwise_and, ReduceOp.BOR: np.bitwise_or, ReduceOp.BXOR: np.bitwise_xor,
}  # fmt: skip


class Engine(Protocol):
    """Its operations work in place on contiguous tensors that lie on its `device`, once the ranks have greeted."""

    name: str
    device: Device

    def all_reduce(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps: ...

    def reduce_scatter(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps:
        """`data` has an equal part for each rank, and only this rank's comes to hold a result."""

    def all_gather(self, lane: Lane, data: Tensor) -> Steps:
        """`data` has an equal part for each rank, and this rank's is filled already."""

    def broadcast(self, lane: Lane, data: Tensor, root: int) -> Steps: ...

    def exchange(self, lane: Lane, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> Steps:
        """Each mapping is by the other rank's place."""


def _array(tensor: Tensor) -> Array:
    return np.frombuffer(bytes_of(tensor._storage), dtypes.to_numpy(tensor.dtype), tensor.numel(), tensor._offset)


def _parts(array: Array, count: int) -> list[Array]:
    bounds = [len(array) * place // count for place in range(count + 1)]
    return [array[start:stop] for start, stop in itertools.pairwise(bounds)]


def _spare(lane: Lane, like: Array, length: int) -> dict[int, Array]:
    """Room for `length` elements from each of the others."""
    room = _array(uninitialised(packed(dtypes.from_numpy(like.dtype), (len(lane.others) * length,))))
    return {place: room[index * length : (index + 1) * length] for index, place in enumerate(lane.others)}


def _combine(into: Array, values: list[Array], op: ReduceOp) -> None:
    """Half precision is rounded once, at the end, however many ranks there are."""
    is_half = into.dtype.itemsize == 2 and into.dtype.kind not in "iu"
    with np.errstate(all="ignore"):
        total = values[0].astype(np.float32) if is_half else values[0]
        for value in values[1:]:
            _COMBINE[op](total, value.astype(np.float32) if is_half else value, out=total)
        if op is ReduceOp.AVG:
            np.divide(total, len(values), out=total)
        if total is not into:
            into[:] = total


def _begun(lane: Lane, sent: Mapping[int, Array], received: Mapping[int, Array]) -> list[Transfer]:
    receipts = [lane.receive(place, array.view(np.uint8)) for place, array in received.items() if len(array)]
    return receipts + [lane.send(place, array.view(np.uint8)) for place, array in sent.items() if len(array)]


def _piece_bytes(lane: Lane) -> int:
    return max(_ROUND_BYTES // max(lane.size - 1, 1) & -64, _SMALLEST_PIECE)


def _cut(arrays: Mapping[int, Array], start: int, length: int) -> dict[int, Array]:
    return {place: array[start : start + length] for place, array in arrays.items()}


def _exchange(lane: Lane, sent: Mapping[int, Array], received: Mapping[int, Array]) -> Steps:
    sent, received = ({place: x.view(np.uint8) for place, x in each.items()} for each in (sent, received))
    length, earlier = _piece_bytes(lane), list[Transfer]()
    for start in range(0, max(map(len, (*sent.values(), *received.values())), default=0), length):
        later = _begun(lane, _cut(sent, start, length), _cut(received, start, length))
        if earlier:
            yield earlier
        earlier = later
    if earlier:
        yield earlier


def _reduce(lane: Lane, array: Array, op: ReduceOp, shares_result: bool) -> Steps:
    """Each rank combines one part, a piece at a time. The next piece is always on its way, so the link never idles."""
    parts = _parts(array, lane.size)
    own, theirs = parts[lane.place], {place: parts[place] for place in lane.others}
    longest = max(map(len, parts))
    length = max(min(_piece_bytes(lane) // array.itemsize, longest), 1)
    rooms = [_spare(lane, array, length) for _ in range(1 + (longest > length))]

    def fetch(start: int) -> tuple[dict[int, Array], list[Transfer]]:
        arriving = _cut(rooms[start // length % len(rooms)], 0, len(own[start : start + length]))
        return arriving, _begun(lane, _cut(theirs, start, length), arriving)

    following, sharing = fetch(0), list[Transfer]()
    for start in range(0, longest, length):
        (arrived, fetching), following = following, fetch(start + length)
        yield fetching
        _combine(piece := own[start : start + length], [piece, *arrived.values()], op)
        earlier = sharing
        if shares_result:
            sharing = _begun(lane, dict.fromkeys(lane.others, piece), _cut(theirs, start, length))
        if earlier:
            yield earlier
    if sharing:
        yield sharing


class HostEngine:
    """A tensor on another device comes to it as a copy in the host's memory."""

    name, device = "MPI", CPU

    def all_reduce(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps:
        array = _array(data)
        if array.nbytes * len(lane.others) > _ONE_ROUND_BYTES:
            yield from _reduce(lane, array, op, shares_result=True)
        elif lane.others:
            values = _spare(lane, array, len(array))
            yield from _exchange(lane, dict.fromkeys(lane.others, array), values)
            _combine(array, [values.get(place, array) for place in range(lane.size)], op)

    def reduce_scatter(self, lane: Lane, data: Tensor, op: ReduceOp) -> Steps:
        return _reduce(lane, _array(data), op, shares_result=False)

    def all_gather(self, lane: Lane, data: Tensor) -> Steps:
        parts = _parts(_array(data), lane.size)
        return _exchange(lane, dict.fromkeys(lane.others, parts[lane.place]), {at: parts[at] for at in lane.others})

    def broadcast(self, lane: Lane, data: Tensor, root: int) -> Steps:
        """The root sends a large tensor just once, a part to each of the others, and they pass their parts round."""
        array, takers = _array(data), [place for place in range(lane.size) if place != root]
        is_small = array.nbytes * len(takers) <= _ONE_ROUND_BYTES
        parts = dict.fromkeys(takers, array) if is_small else dict(zip(takers, _parts(array, len(takers))))
        if lane.place == root:
            yield from _exchange(lane, parts, {})
            return
        own = parts.pop(lane.place)
        yield from _exchange(lane, {}, {root: own})
        if not is_small:
            yield from _exchange(lane, dict.fromkeys(parts, own), parts)

    def exchange(self, lane: Lane, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> Steps:
        return _exchange(lane, *({place: _array(x) for place, x in each.items()} for each in (sent, received)))
