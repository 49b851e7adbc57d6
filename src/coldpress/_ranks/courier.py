"""The one thread that calls MPI. It runs operations while the program computes, and the program sleeps to wait.

MPI moves data only while it is being called, and its own waits spin. So this thread only ever tests, and between
tests it sleeps for a share of the time since anything last happened.
"""

from __future__ import annotations

import atexit
import collections
import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from .._formats.errors import MissingExtra
from .._formats.extras import required
from . import environment
from .errors import DistBackendError, DistError
from .operations import Greeting, Operation, Steps, Transfer
from .watch import ROUND_SECONDS, Watch

_SLEEP_SHARE = 0.1
_SHORTEST_SLEEP, _LONGEST_SLEEP = 10e-6, 5e-3
_BUSY_FACTOR = 4  # a test that takes this many times as long as the quickest has moved data, so the next may move more
_BUSY_SECONDS = 200e-6  # of such tests in a row show a fast link. A slow one's data can wait in the system's buffers.
# Where a host's ranks may not read each other's memory, a test moves one cell of a ring, too quickly to be noticed.
_CELLS = 64


def _started_mpi() -> Any:
    mpi4py = required("mpi4py", "distributed")
    mpi4py.rc.initialize = mpi4py.rc.finalize = False  # finalizing would make a rank that has failed wait for the rest
    try:
        return required("mpi4py.MPI", "distributed")
    except RuntimeError as error:
        raise MissingExtra(f"this needs an MPI library: pip install 'coldpress[distributed]' ({error})") from None


def _initialize(mpi: Any) -> None:
    """It waits for every rank. mpi4py's own call keeps the GIL meanwhile, so that nothing could time it out."""
    function = getattr(ctypes.CDLL(mpi.__file__), "MPI_Init_thread", None)
    if function is None:
        mpi.Init_thread(mpi.THREAD_MULTIPLE)
    elif status := function(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int())):
        raise DistBackendError(f"init_process_group: MPI could not start; its error code is {status}")


def _is_done(transfer: Transfer) -> bool:
    try:
        return transfer.request.Test()
    except RuntimeError as error:
        peer = "" if transfer.peer is None else f" with rank {transfer.peer}, which may have died"
        raise DistBackendError(f"a transfer failed{peer}: {str(error).strip().splitlines()[-1]}") from None


class Courier:
    """There is one for the life of the process, since MPI can be started only once."""

    def __init__(self, timeout: float) -> None:
        self.mpi, self.pid = _started_mpi(), os.getpid()
        self.failure: BaseException | None = None  # once set, all operations fail with it
        # Not a `SimpleQueue`, whose `get` can sleep for ever when its timeout is very short.
        self._inbox, self._bell = collections.deque[Operation](), threading.Event()
        self._lanes: dict[Hashable, collections.deque[Operation]] = {}
        self._abandoned: list[Operation] = []  # MPI may still write to their buffers
        self.neighbours: set[int] = set()  # the ranks on this host
        self._awaited: Operation | None = None
        self._quickest: dict[type, float] = {}  # seconds to test each kind of request
        self._watch: Watch | None = None
        self.on_leaving: list[Callable[[bool], None]] = []  # each is told whether the job has failed
        self._is_abandoned = False
        self._owns_mpi, self._is_running = not self.mpi.Is_initialized(), True
        threading.Thread(target=self._serve, name="coldpress-courier", daemon=True).start()
        starting = self.submit("start", "the start", self._starting(environment.seconds(environment.SILENCE)), timeout)
        if not starting.ended.wait(min(timeout, threading.TIMEOUT_MAX)):
            raise DistError(f"init_process_group: not all of the ranks had called it after {timeout:g} s")
        self.wait(starting)

    def _starting(self, silence: float) -> Steps:
        if self._owns_mpi:
            _initialize(self.mpi)
        if self.mpi.Query_thread() < self.mpi.THREAD_SERIALIZED:
            raise DistError("init_process_group: this MPI does not let a second thread call it")
        world = self.mpi.COMM_WORLD
        self.rank, self.size, self.largest_tag = world.Get_rank(), world.Get_size(), world.Get_attr(self.mpi.TAG_UB)
        self.channel = yield from self.copying(world)
        self._watch = Watch(self.mpi, (yield from self.copying(world)), silence)

    def copying(self, channel: Any) -> Steps:
        """A communicator of the same ranks, whose messages cannot be mistaken for any other's."""
        copy, request = channel.Idup()
        yield [Transfer(None, request)]
        copy.Set_errhandler(self.mpi.ERRORS_RETURN)
        return copy

    def submit(self, lane: Hashable, what: str, steps: Steps, timeout: float) -> Operation:
        if os.getpid() != self.pid or not self._is_running:
            raise DistError(f"{what}: only a rank can take part, and not a process that it has forked, or its exit")
        self._inbox.append(operation := Operation(lane, what, steps, timeout))
        self._bell.set()
        return operation

    def wait(self, operation: Operation, timeout: float | None = None) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        try:
            self._awaited = operation if is_main and timeout is None else self._awaited
            if not operation.ended.wait(timeout):
                raise DistError(f"{operation.what} had not ended after {timeout:g} s")
        finally:
            self._awaited = None if is_main else self._awaited
        if operation.error is not None:
            raise type(operation.error)(*operation.error.args)
        return operation.result

    def _serve(self) -> None:
        active_at = next_round = time.monotonic()
        while self._is_running:
            try:
                if any([self._advance(lane) for lane in list(self._lanes.values())]):  # noqa: C419
                    active_at = time.monotonic()
                if (now := time.monotonic()) >= next_round:
                    next_round = now + ROUND_SECONDS
                    self._check()
            except Exception as error:
                self._fail(error if isinstance(error, DistError) else DistBackendError(f"MPI failed: {error}"))
            pause = min(max((time.monotonic() - active_at) * _SLEEP_SHARE, _SHORTEST_SLEEP), _LONGEST_SLEEP)
            if self._bell.wait(pause if self._lanes else ROUND_SECONDS):
                self._bell.clear()
            while self._inbox:
                self._accept(self._inbox.popleft())

    def _accept(self, operation: Operation) -> None:
        self._lanes.setdefault(operation.lane, collections.deque()).append(operation)
        if self.failure is not None:
            self._fail(self.failure)

    def _advance(self, lane: collections.deque[Operation]) -> bool:
        """Take the lane as far as it goes without waiting. Returns whether anything happened."""
        active, first, blind_tests = False, time.perf_counter(), 0
        while lane:
            operation, count = lane[0], len(lane[0].waiting)
            is_busy = self._test(operation)
            if len(operation.waiting) < count or not count:
                operation.moved_at, active = time.monotonic(), True
            if not operation.waiting:
                if not self._resume(operation):
                    lane.popleft()
                    if not lane:
                        del self._lanes[operation.lane]
                    operation.ended.set()
                elif not operation.waiting:
                    break
            elif operation.is_greeting:
                break
            elif any(peer in self.neighbours for peer, _ in operation.waiting):
                if (blind_tests := blind_tests + 1) >= _CELLS:
                    break
            elif not is_busy or time.perf_counter() - first > _LONGEST_SLEEP:
                return active or time.perf_counter() - first > _BUSY_SECONDS * count
        return active

    def _test(self, operation: Operation) -> bool:
        """Drop the transfers that have ended. Returns whether data seems to be moving."""
        if not (before := operation.waiting):
            return False
        start, kind = time.perf_counter(), type(before[0].request)
        operation.waiting = [transfer for transfer in before if not _is_done(transfer)]
        seconds = (time.perf_counter() - start) / len(before)
        self._quickest[kind] = min(seconds, self._quickest.get(kind, math.inf))
        return seconds > _BUSY_FACTOR * max(self._quickest[kind], 1e-6)

    def _resume(self, operation: Operation) -> bool:
        """Returns whether it has more to do."""
        try:
            operation.waiting = next(operation.steps)
            operation.is_greeting = type(operation.waiting) is Greeting
            return True
        except StopIteration as stop:
            operation.result = stop.value
        except DistError as error:  # a disagreement, which every rank sees, so that they can all go on
            if type(error) is not DistError:
                raise
            operation.error = error
        return False

    def _check(self) -> None:
        if self._watch is not None:
            awaited = self._awaited
            lane = awaited and not awaited.ended.is_set() and self._lanes.get(awaited.lane)
            if fault := self._watch.round([each[0] for each in self._lanes.values()], lane[0] if lane else None):
                raise fault

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        if self._watch is not None:
            self._watch.failure = str(self.failure)
        for operation in (operation for lane in self._lanes.values() for operation in lane):
            self._abandoned += [operation] if operation.waiting else []
            operation.error = self.failure
            operation.ended.set()
        self._lanes.clear()

    def leave_at_exit(self, meeting: Callable[[], Steps]) -> None:
        """A rank whose program ends stays until all have, so it can tell those that still expect it."""
        self._meeting = meeting
        atexit.register(self._leave)

    def abandon(self) -> None:
        """Have this process exit without the others, which ends the job."""
        self._is_abandoned = True

    def _leave(self) -> None:
        has_raised = hasattr(sys, "last_value") and not hasattr(sys, "ps1") and self.size > 1
        if os.getpid() != self.pid or self._watch is None:
            return
        has_failed = has_raised or self._is_abandoned or self.failure is not None
        try:
            if not has_failed:
                self._watch.is_leaving = True
                self.wait(self.submit("exit", "the end of the program", self._leaving(self._watch), math.inf))
            for close in self.on_leaving:
                close(has_failed)
        except DistError as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
            sys.stdout.flush()
            os._exit(1)

    def _leaving(self, watch: Watch) -> Steps:
        yield from self._meeting()
        while any(not lane[0].is_greeting for key, lane in self._lanes.items() if key != "exit"):
            yield []
        self._watch = None
        yield from watch.closing()
        self._is_running = False
        self._lanes = {"exit": self._lanes["exit"]}
        if self._owns_mpi:
            self.mpi.Finalize()
