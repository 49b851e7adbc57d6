"""An operation is a generator. It yields the transfers that it has begun, and goes on when they have all ended."""

from __future__ import annotations

import threading
from collections.abc import Generator, Hashable, Iterable
from typing import Any, NamedTuple


class Transfer(NamedTuple):
    peer: int | None  # its rank in the whole job; None for any, or for no one in particular
    request: Any  # has MPI's `Test`


class Arrival:
    """A request for a message of any length from any rank.

    It probes, since MPICH can lose a receive from any rank when messages come from this host and another at once.
    """

    def __init__(self, mpi: Any, channel: Any, tag: int) -> None:
        self.mpi, self.channel, self.tag = mpi, channel, tag
        self.request: Any = None

    def has_begun(self) -> bool:
        status = self.mpi.Status()
        # The first probe may only fetch the message, for the second to find.
        if self.request is None and any(self.channel.Iprobe(tag=self.tag, status=status) for _ in range(2)):
            self.sender, self.content = status.Get_source(), bytearray(status.Get_count())
            self.request = self.channel.Irecv(self.content, self.sender, self.tag)
        return self.request is not None

    def Test(self) -> bool:
        return self.has_begun() and self.request.Test()


class Greeting(list[Transfer]):
    """Transfers that wait for other ranks to arrive, as opposed to those that move data."""


Steps = Generator[list[Transfer], None, Any]


class Operation:
    """Those in one `lane` run in order. `timeout` is how many seconds it may go without getting any further."""

    def __init__(self, lane: Hashable, what: str, steps: Steps, timeout: float) -> None:
        self.lane, self.what, self.steps, self.timeout = lane, what, steps, timeout
        self.waiting: list[Transfer] = []
        self.is_greeting = False
        self.moved_at = 0.0
        self.ended = threading.Event()
        self.result: Any = None
        self.error: BaseException | None = None

    def missing(self) -> list[int]:
        return sorted({peer for peer, _ in self.waiting if peer is not None})


def named(ranks: Iterable[int]) -> str:
    *others, last = ranks
    if len(others) > 7:
        return f"ranks {', '.join(map(str, others[:6]))} and {len(others) - 5} more"
    return f"ranks {', '.join(map(str, others))} and {last}" if others else f"rank {last}"
