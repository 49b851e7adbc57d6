"""Finding out why a rank has not come. One that has waited a while asks the missing ones what they are doing.

Silence means that a rank is dead or cut off. It is counted in rounds and not in seconds, so a job that was suspended
as a whole goes on. A rank that is stuck waiting passes on the waits that it is stuck behind, so in a deadlock each
rank comes to hear of its own.
"""

from __future__ import annotations

import collections
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from .errors import DistError, DistNetworkError
from .operations import Arrival, Operation, Steps, named

ROUND_SECONDS = 0.1
_ROUNDS_PER_QUESTION = 3
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_SHOWN = 3


def _main_threads_place() -> str:
    """The innermost line that is neither ours nor the standard library's."""
    frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
    skipped = (_PACKAGE, os.path.dirname(os.__file__), "<frozen")
    innermost = frame
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(skipped) or ("-packages" in file and not file.startswith(_PACKAGE)):
            break
        frame = frame.f_back
    frame = frame or innermost
    return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}" if frame else "an unknown place"


class Watch:
    def __init__(self, mpi: Any, channel: Any, silence: float) -> None:
        self.mpi, self.channel, self.silence = mpi, channel, silence
        self.rank, self.size = channel.Get_rank(), channel.Get_size()
        self.failure: str | None = None
        self.is_leaving = False
        self._arriving: list[Arrival] = []
        self._sending: list[Any] = []
        self._silent_rounds: collections.Counter[int] = collections.Counter()
        self._answers: dict[int, dict[str, Any]] = {}
        self._stuck_in: Operation | None = None
        self._wait_number = self._rounds = self._farewells = 0

    def _tell(self, peer: int, note: dict[str, Any]) -> None:
        self._sending.append(self.channel.Isend(json.dumps(note).encode(), peer))

    def _heard(self) -> list[tuple[int, dict[str, Any]]]:
        self._sending = [request for request in self._sending if not request.Test()]
        while (arrival := Arrival(self.mpi, self.channel, 0)).has_begun():
            self._arriving.append(arrival)
        arrived = [arrival for arrival in self._arriving if arrival.Test()]
        self._arriving = [arrival for arrival in self._arriving if arrival not in arrived]
        notes = [(arrival.sender, json.loads(arrival.content)) for arrival in arrived]
        self._farewells += sum(not note for _, note in notes)
        return notes

    def _stuck_behind(self) -> dict[str, int]:
        """By rank, the numbers of the waits that must end before this rank's can."""
        peers = self._stuck_in.missing() if self._stuck_in else ()
        answers = [self._answers[peer] for peer in peers if self._answers.get(peer, {}).get("to") == self._wait_number]
        return {rank: number for answer in answers for rank, number in answer["waits"].items()}

    def _account(self, awaited: Operation | None) -> dict[str, Any]:
        if self.failure is not None:
            doing = f"has failed: {self.failure}"
        elif self.is_leaving:
            doing = "has reached the end of its program"
        elif awaited is not None and awaited.missing():
            doing = f"is waiting for {named(awaited.missing())} in {awaited.what}, at {_main_threads_place()}"
        else:
            doing = f"is busy at {_main_threads_place()}"
        waits = self._stuck_behind() | {str(self.rank): self._wait_number} if self._stuck_in else {}
        return {"doing": doing[:600], "waits": waits, "failed": self.failure is not None}

    def _explained(self, operation: Operation, problem: str, peers: Sequence[int]) -> str:
        accounts = [f"Rank {peer} {self._answers[peer]['doing']}." for peer in peers if peer in self._answers]
        who = named(peers) if peers else "another rank"
        return " ".join([f"rank {self.rank} waited for {who} in {operation.what}, {problem}.", *accounts[:_MOST_SHOWN]])

    def _fault_of(self, operation: Operation) -> DistError | None:
        missing = operation.missing()
        if silent := [peer for peer in missing if self._silent_rounds[peer] * ROUND_SECONDS > self.silence]:
            self._answers.clear()
            problem = f"and heard nothing for {self.silence:g} s: it has died or been stopped, or the network is cut"
            return DistNetworkError(self._explained(operation, problem, silent))
        if failed := [peer for peer in missing if self._answers.get(peer, {}).get("failed")]:
            return DistError(self._explained(operation, "in vain", failed[:1]))
        is_stuck = operation is self._stuck_in and not self.is_leaving
        if is_stuck and self._stuck_behind().get(str(self.rank)) == self._wait_number:
            hint = "Every rank must make the same collective calls in the same order, and so take as many steps."
            return DistError(f"{self._explained(operation, 'which can never end', missing)} {hint}")
        if time.monotonic() - operation.moved_at > operation.timeout:
            return DistError(self._explained(operation, f"and timed out after {operation.timeout:g} s", missing))
        return None

    def round(self, running: Sequence[Operation], awaited: Operation | None) -> DistError | None:
        """Judge, answer and ask. `awaited` is the running operation that holds up the main thread, if one does."""
        stuck_in = awaited if all(operation.is_greeting for operation in running) else None
        if stuck_in is not self._stuck_in:
            self._stuck_in, self._wait_number = stuck_in, self._wait_number + 1
        fault = next(filter(None, map(self._fault_of, running)), None)
        notes, late = self._heard(), time.monotonic() - ROUND_SECONDS
        # An answer is used only from the next round on, by when what its sender sent before it has been seen.
        for peer, note in notes:
            if "asks" in note:
                self._tell(peer, self._account(awaited) | {"to": note["asks"]})
        self._answers |= {peer: note for peer, note in notes if "doing" in note}
        missing = {peer for operation in running if operation.moved_at < late for peer in operation.missing()}
        speaking = {peer for peer, _ in notes}
        self._silent_rounds = collections.Counter({peer: self._silent_rounds[peer] + 1 for peer in missing - speaking})
        self._rounds += 1
        for peer in missing if self._rounds % _ROUNDS_PER_QUESTION == 0 else ():
            self._tell(peer, {"asks": self._wait_number})
        return fault

    def closing(self) -> Steps:
        """Leave no note on its way, which MPI would complain of. No round may follow."""
        for peer in range(self.size):
            self._tell(peer, {})
        while self._farewells < self.size or self._sending or self._arriving:
            self._heard()
            yield []
