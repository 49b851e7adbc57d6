"""Sending a tensor to one rank. The two ends greet each other first, so a send ends only once it is received.

It always goes through the host's memory: NCCL has no tags, and cannot receive from any rank.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._base.device import CPU
from .._base.sizes import integer
from .._core.tensor import Tensor
from .._ops.expose import require_tensor
from .engines import Engine
from .groups import ProcessGroup, member_of, place_of
from .lanes import ACCEPTANCE, LETTER, OFFER, TAG_STEP, Lane, greeting_of, require_agreement
from .operations import Arrival, Greeting, Steps, Transfer
from .work import Work, room, run_now, staged, summary

_lanes: weakref.WeakValueDictionary[Hashable, Lane] = weakref.WeakValueDictionary()  # of those that are under way


def _lane(op: str, group: ProcessGroup, peer: int | None, tag: Any) -> Lane:
    """Letters keep their order only if they have the same ends and tag."""
    largest = (group._courier.largest_tag - LETTER) // TAG_STEP
    if not 0 <= integer(op, "tag", tag) <= largest:
        raise ValueError(f"{op}: tag must be from 0 to {largest}, not {tag}")
    if peer == group.rank():
        raise ValueError(f"{op}: a rank cannot send to itself")
    new = Lane(group._channel, group._ranks, group.rank(), int(tag) * TAG_STEP + LETTER)
    return _lanes.setdefault((op, group, peer, int(tag)), new)


def _agree(lane: Lane, peer: int, own: bytes, theirs: bytearray) -> None:
    require_agreement({lane.ranks[lane.place]: own, lane.ranks[peer]: theirs})


def _greeting(tensor: Tensor) -> bytes:
    return greeting_of(f"send or recv of {tensor.numel():,} {tensor.dtype._name}")


def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Begin sending a copy of `tensor` to rank `dst`."""
    if (group := member_of("send", group)) is None:
        return None
    peer = place_of("send", group, "dst", dst, group_dst)
    lane, own = _lane("send", group, peer, tag), _greeting(require_tensor("send", "tensor", tensor))

    def steps(engine: Engine, data: Tensor) -> Steps:
        theirs, base = bytearray(len(own)), lane.tag - LETTER
        yield Greeting([lane.receive(peer, theirs, base + ACCEPTANCE), lane.send(peer, own, base + OFFER)])
        _agree(lane, peer, own, theirs)
        yield from engine.exchange(lane, {peer: data}, {})

    what = f"send of {summary(tensor)} with tag {tag}"
    return Work(
        group, lane, what, lambda engine, inputs: (steps(engine, staged(engine, inputs[0])), ()), [tensor], device=CPU
    )


def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Begin receiving into `tensor` from rank `src`, or from any rank."""
    if (group := member_of("recv", group)) is None:
        return None
    wanted = None if src is group_src is None else place_of("recv", group, "src", src, group_src)
    lane, own = _lane("recv", group, wanted, tag), _greeting(require_tensor("recv", "tensor", tensor))

    def steps(engine: Engine, data: Tensor) -> Steps:
        theirs, base, peer = bytearray(len(own)), lane.tag - LETTER, wanted
        if peer is None:
            yield Greeting([Transfer(None, offer := Arrival(group._courier.mpi, lane.channel, base + OFFER))])
            theirs, peer = offer.content, lane.ranks.index(offer.sender)
        else:
            yield Greeting([lane.receive(peer, theirs, base + OFFER)])
        yield [lane.send(peer, own, base + ACCEPTANCE)]
        _agree(lane, peer, own, theirs)
        yield from engine.exchange(lane, {}, {peer: data})
        return lane.ranks[peer]

    def begin(engine: Engine, _: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        data = room(engine, tensor.dtype, *tensor.shape)
        return steps(engine, data), [data]

    return Work(group, lane, f"recv of {summary(tensor)} with tag {tag}", begin, targets=[tensor], device=CPU)


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    """Send `tensor` to rank `dst`, and wait until that has received it."""
    if work := isend(tensor, dst, group, tag, group_dst):
        work.wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Fill `tensor` with what rank `src`, or any rank, sends. Returns the sender's rank."""
    if (work := irecv(tensor, src, group, tag, group_src)) is None:
        return -1
    work.wait()
    if src is not None:
        return int(src)
    run_now()
    assert work._operation is not None
    return work._operation.result


@dataclasses.dataclass
class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Work | None]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError("P2POp: op must be isend or irecv")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Begin them all."""
    begun = [each.op(each.tensor, each.peer, each.group, each.tag, each.group_peer) for each in p2p_op_list]
    return [work for work in begun if work is not None]
