"""A lane: an ordered series of operations among a group's ranks, with an MPI tag of its own.

Each operation opens with a greeting, in which every rank tells every other what it is about to do. So ranks that
disagree all raise before any data moves, and a rank that is missing is known by its number.
"""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import DistError
from .operations import Greeting, Steps, Transfer, named

_GREETING_BYTES = 256
# A lane's tag is a multiple of four. The user's tags take the numbers between.
TAG_STEP, OFFER, ACCEPTANCE, LETTER = 4, 1, 2, 3


def greeting_of(what: str) -> bytes:
    text = what.encode(errors="backslashreplace")
    if len(text) > _GREETING_BYTES:
        text = text[: _GREETING_BYTES - 24] + b"... #" + hashlib.sha256(text).hexdigest()[:16].encode()
    return text.ljust(_GREETING_BYTES)


def require_agreement(greetings: Mapping[int, bytes | bytearray]) -> None:
    ranks_by_text = collections.defaultdict(list)
    for rank, greeting in sorted(greetings.items()):
        ranks_by_text[greeting.decode(errors="replace").rstrip()].append(rank)
    if len(ranks_by_text) > 1:
        calls = "; ".join(f"{named(ranks)} called {text}" for text, ranks in ranks_by_text.items())
        raise DistError(f"the ranks do not agree: {calls}")


class Lane:
    """`ranks` are numbers in the whole job. A place is an index among them, and `place` is this process's."""

    def __init__(self, channel: Any, ranks: Sequence[int], place: int, tag: int) -> None:
        self.channel, self.ranks, self.place, self.tag, self.size = channel, ranks, place, tag, len(ranks)
        # Each starts with its neighbour, so that they do not all send to the same rank first.
        self.others = [(place + step) % self.size for step in range(1, self.size)]
        self.engine: Any = None  # its own, for tensors on a GPU
        self.suffix = ""  # to the greetings of the operation that is running
        self.undelivered: collections.deque[Any] = collections.deque()  # work whose results are still to be handed over

    def send(self, place: int, data: Any, tag: int | None = None) -> Transfer:
        rank = self.ranks[place]
        return Transfer(rank, self.channel.Isend(data, rank, self.tag if tag is None else tag))

    def receive(self, place: int, data: Any, tag: int | None = None) -> Transfer:
        rank = self.ranks[place]
        return Transfer(rank, self.channel.Irecv(data, rank, self.tag if tag is None else tag))

    def greet(self, what: str, notes: Mapping[int, int] | None = None) -> Steps:
        """Returns what the others have noted for this rank. A note is a number that need not be agreed on."""
        own, heard = greeting_of(what + self.suffix), {place: bytearray(_GREETING_BYTES + 8) for place in self.others}
        receipts = [self.receive(place, greeting) for place, greeting in heard.items()]
        words = {place: own + (notes[place] if notes else 0).to_bytes(8, "little") for place in self.others}
        yield Greeting(receipts + [self.send(place, word) for place, word in words.items()])
        require_agreement({self.ranks[self.place]: own} | {self.ranks[place]: heard[place][:-8] for place in heard})
        return {place: int.from_bytes(greeting[-8:], "little") for place, greeting in heard.items()}
