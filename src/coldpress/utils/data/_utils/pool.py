"""A loader's worker processes, as the loader sees them."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import socket
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, NoReturn

from ...._runtime import host
from .channel import Channel, packed, unpacked
from .worker import GRACE_SECONDS, Job, serve

_POLL_SECONDS = 1.0  # a worker's own children can hide its death from `wait`


class Worker(NamedTuple):
    number: int
    process: Any
    channel: Channel


def _stop(workers: list[Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked child has only a copy of the pool
        return
    for worker in workers:
        worker.channel.close()
    deadline = time.monotonic() + GRACE_SECONDS
    while workers:
        process = workers.pop().process
        if process.pid is not None:
            wait([process.sentinel], max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
            with contextlib.suppress(ValueError):  # the program may have reaped it
                process.close()


class Pool:
    """Each worker answers its tasks in order. The workers end when the pool is closed, dropped or interrupted."""

    def __init__(self, job: Job, context: Any, timeout: float) -> None:
        self.timeout = timeout
        self.workers: list[Worker] = []
        self.awaited: collections.deque[Worker] = collections.deque()  # once for each unanswered task, oldest first
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid())
        pickled = None
        if context.get_start_method() != "fork":
            # Starting a process hangs if it dies before it has read large arguments, so the job is sent afterwards.
            with contextlib.suppress(RuntimeError):  # but locks and queues can only be arguments
                pickled = [bytes(ForkingPickler.dumps(job))]
        with self._closing_on_error():
            for number in range(job.num_workers):
                ours, theirs = socket.socketpair()
                with theirs:
                    arguments = (theirs, number, None if pickled else job)
                    self.workers.append(Worker(number, context.Process(target=serve, args=arguments), Channel(ours)))
                    self.workers[-1].process.daemon = True
                    self.workers[-1].process.start()
            for worker in self.workers if pickled else ():
                # A pickle that passes a descriptor can be read only once.
                self.tell(worker, pickled.pop() if pickled else bytes(ForkingPickler.dumps(job)))

    @contextlib.contextmanager
    def _closing_on_error(self, worker: Worker | None = None) -> Iterator[None]:
        """After an error, Ctrl-C included, a channel may be part-way through a message."""
        try:
            try:
                yield
            except (EOFError, ConnectionError):
                if worker is None:
                    raise
                self._died(worker)
        except BaseException:
            self.close()
            raise

    def _died(self, worker: Worker) -> NoReturn:
        worker.process.join(GRACE_SECONDS)
        code = worker.process.exitcode
        how = f"with exit code {code}" if code is None or code >= 0 else f"by the signal {signal.strsignal(-code)!r}"
        hint = "That often means that memory ran out" if code == host.KILLED else "num_workers=0 may show why"
        raise RuntimeError(
            f"DataLoader worker (pid {worker.process.pid}) exited unexpectedly, {how}. {hint}."
        ) from None

    def tell(self, worker: Worker, message: Any) -> None:
        with self._closing_on_error(worker):
            worker.channel.send(packed(message))

    def ask(self, worker: Worker, task: Any) -> None:
        with self._closing_on_error():
            self.tell(worker, task)
            self.awaited.append(worker)

    def _ready(self, candidates: list[Worker]) -> Worker:
        deadline = time.monotonic() + (self.timeout or float("inf"))
        signs = [*{worker.channel.end for worker in candidates}, *(worker.process.sentinel for worker in self.workers)]
        while (left := deadline - time.monotonic()) > 0:
            ready = wait(signs, min(left, _POLL_SECONDS))
            for worker in candidates:
                if worker.channel.end in ready:
                    return worker
            for worker in self.workers:
                if not worker.process.is_alive():
                    self._died(worker)
        raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")

    def answer(self, in_order: bool) -> tuple[Worker, Any]:
        """The answer to the oldest task; or if not `in_order`, whichever comes first."""
        with self._closing_on_error():
            worker = self._ready([self.awaited[0]] if in_order else list(self.awaited))
            with self._closing_on_error(worker):
                message = worker.channel.receive()
            self.awaited.remove(worker)
            return worker, unpacked(message)
