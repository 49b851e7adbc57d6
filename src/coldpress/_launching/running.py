"""Running a job to its end: showing its output, stopping it when a rank fails, and starting it again."""

from __future__ import annotations

import contextlib
import math
import os
import re
import selectors
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._ranks.operations import named
from .._runtime import host
from . import keeper
from .output import Merged
from .starting import Job, mpiexec

_STOPPING_SECONDS = 3  # that the others have when one rank has failed
_SAVING_SECONDS = 60  # that they all have when the user stops the job
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30  # seconds before a restart. It doubles while attempts fail at once.
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(Error|Exception|Interrupt)\b")


class Failure(NamedTuple):
    status: int
    message: str
    rank: int | None = None


def _cause(rank: int, host: str, status: int, errors: bytes) -> Failure:
    who, lines = f"rank {rank} on {host}", errors.decode(errors="replace").strip().splitlines()
    if status < 0:
        name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
        hint = ", which may mean that it ran out of memory" if -status == signal.SIGKILL else ""
        return Failure(128 - status, f"{who} was killed by {name}{hint}", rank)
    last = next((line for line in reversed(lines[-8:]) if _EXCEPTION.match(line)), lines[-1] if lines else "")
    return Failure(status, f"{who} exited with status {status}{': ' * bool(last)}{last[:2000]}", rank)


class _Attempt:
    def __init__(self, job: Job, variables: dict[str, str], labels: dict[int, bytes]) -> None:
        self.job, self.token = job, f"coldpress-{os.urandom(8).hex()}"
        self.streams = {
            keeper.OUTPUT: Merged(sys.stdout.buffer, labels),
            keeper.ERRORS: Merged(sys.stderr.buffer, labels),
        }
        self.hosts: dict[int, str] = {}
        self.finished: set[int] = set()
        self.last_errors: dict[int, bytes] = {}
        self.failure: Failure | None = None
        self.remarks: list[str] = []  # mpiexec's own
        self.started_at, self.stop_at, self.kill_at = time.monotonic(), math.inf, math.inf
        ours = [sys.executable, "-P", "-m", keeper.__name__, self.token, keeper.packed(job.command)]
        # In a session of its own, so that Ctrl-C reaches the ranks once, through us.
        self.process = subprocess.Popen(
            [*mpiexec(job, list(variables)), *ours],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: host.end_with_parent(signal.SIGTERM),
        )

    def _fail(self, failure: Failure) -> None:
        if self.failure is None:
            self.failure, self.stop_at = failure, time.monotonic() + 1
            self.kill_at = min(self.kill_at, self.stop_at + _STOPPING_SECONDS)

    def _hear(self, line: bytes) -> None:
        if (report := keeper.parse(self.token, line)) is None:
            if self.failure is None and (remark := line.decode(errors="replace").strip("=- \r\t")):
                self.remarks = [*self.remarks[-19:], remark]
            return
        rank, kind, content = report
        if kind in self.streams:
            self.streams[kind].add(rank, content)
        if kind == keeper.ERRORS:
            self.last_errors[rank] = (self.last_errors.get(rank, b"") + content)[-8192:]
        elif kind == keeper.STARTED:
            self.hosts[rank] = content.decode(errors="replace")
        elif kind == keeper.ENDED and int(content):
            self._fail(_cause(rank, self.hosts.get(rank, "its host"), int(content), self.last_errors.get(rank, b"")))
        elif kind == keeper.ENDED:
            self.finished.add(rank)

    def _lines(self) -> Iterator[bytes | None]:
        """With None now and then, until `mpiexec` has ended and said all."""
        with selectors.DefaultSelector() as selector:
            for pipe in (self.process.stdout, self.process.stderr):
                selector.register(pipe, selectors.EVENT_READ, bytearray())  # type: ignore[arg-type]
            while True:
                has_ended = self.process.poll() is not None
                ready = selector.select(0 if has_ended else 0.05)
                for key, _ in ready:
                    if not (content := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fileobj)
                    *lines, key.data[:] = (bytes(key.data) + (content or b"\n")).split(b"\n")
                    yield from lines
                if has_ended and not ready:
                    return
                yield None

    def _look(self) -> None:
        now, absent = time.monotonic(), [rank for rank in range(self.job.ranks) if rank not in self.hosts]
        for stream in self.streams.values():
            stream.release()
        if absent and now - self.started_at > self.job.start_timeout:
            self._fail(
                Failure(1, self._with_remarks(f"{named(absent)} had not started after {self.job.start_timeout:g} s"))
            )
        if len(self.finished) == self.job.ranks:
            self.kill_at = min(self.kill_at, now + _STOPPING_SECONDS)
        if now > self.kill_at:
            self.kill()
        elif now > self.stop_at:
            self.stop_at = math.inf
            self.process.send_signal(signal.SIGTERM)

    def _with_remarks(self, problem: str) -> str:
        return "\n  ".join([f"{problem}. mpiexec said:", *self.remarks]) if self.remarks else problem

    def kill(self) -> None:
        """Each keeper ends its rank on seeing that it has been orphaned."""
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def outcome(self) -> Failure | None:
        with self.process:
            try:
                for line in self._lines():
                    if line is None:
                        self._look()
                    else:
                        self._hear(line)
            finally:
                self.kill()
        for stream in self.streams.values():
            stream.release(everything=True)
        if self.failure is None and (lost := [rank for rank in range(self.job.ranks) if rank not in self.finished]):
            absent = [rank for rank in lost if rank not in self.hosts]
            problem = f"{named(absent)} did not start" if absent else f"mpiexec lost {named(lost)}, or a host of theirs"
            return Failure(1, self._with_remarks(problem))
        return self.failure


class _Launcher:
    def __init__(self) -> None:
        self.attempt: _Attempt | None = None
        self.signal: int | None = None
        self.signalled_at = math.inf

    def pass_on(self, number: int, _: object) -> None:
        self.signalled_at = min(self.signalled_at, now := time.monotonic())
        if self.attempt is not None and self.signal is None:
            self.attempt.process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)
            self.attempt.kill_at = now + _SAVING_SECONDS
        elif (
            self.attempt is not None and number == signal.SIGINT and now - self.signalled_at > host.SECOND_PRESS_SECONDS
        ):
            self.attempt.kill()
        self.signal = self.signal or number

    def run(self, job: Job, labels: dict[int, bytes], warn: Callable[[str], None]) -> Failure | None:
        variables = job.variables() | {"TORCHELASTIC_RUN_ID": os.urandom(8).hex()}
        variables["TORCHELASTIC_MAX_RESTARTS"], pause = str(job.max_restarts), _FIRST_PAUSE
        for restarts in range(job.max_restarts + 1):
            self.attempt = _Attempt(job, variables | {"TORCHELASTIC_RESTART_COUNT": str(restarts)}, labels)
            failure = self.attempt.outcome()
            if failure is None or self.signal is not None or restarts == job.max_restarts:
                break
            if time.monotonic() - self.attempt.started_at > 2 * _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            warn(failure.message)
            warn(f"restart {restarts + 1} of {job.max_restarts} in {pause} s")
            until, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE)
            while self.signal is None and time.monotonic() < until:
                time.sleep(0.05)
            if self.signal is not None:
                break
        if failure is not None and self.signal is not None:
            return Failure(128 + self.signal, f"stopped by {signal.Signals(self.signal).name}", 0)
        return failure


def run(job: Job, only_first: bool = False, warn: Callable[[str], None] = warnings.warn) -> Failure | None:
    """Why it failed, if it did. With `only_first`, rank 0's output is shown as it is, and no other's.

    `warn` is told of each restart, and of its cause.
    """
    width, launcher = len(str(job.ranks - 1)), _Launcher()
    labels = {0: b""} if only_first else {rank: f"[{rank:{width}}] ".encode() for rank in range(job.ranks)}
    heeded = [x for x in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(x) != signal.SIG_IGN]
    before = {number: signal.signal(number, launcher.pass_on) for number in heeded}
    try:
        return launcher.run(job, labels, warn)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
