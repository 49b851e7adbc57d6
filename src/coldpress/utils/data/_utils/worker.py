"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import pickle
import queue
import random
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...._core.random import manual_seed
from ...._core.state import thread
from ...._runtime.native import set_num_threads
from .channel import Channel, Packed, packed, unpacked
from .fetch import Exhausted, Fetcher

GRACE_SECONDS = 0.5  # for a worker that is no longer wanted to finish its batch


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker: its `id`, `num_workers`, its `seed` and its copy of the `dataset`. Elsewhere, None."""
    return _info


class Job(NamedTuple):
    fetcher: Fetcher
    init: Callable[[int], None] | None
    num_workers: int
    base_seed: int


class NewPass:
    """The message that starts an epoch. It is the only one that gets no reply."""


class _Verbatim(str):
    """`KeyError` shows its argument's repr, which would put a traceback on one line."""

    __repr__ = str.__str__


def _descendants(cls: type[Exception]) -> Iterator[type[Exception]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _descendants(subclass)


class Failure:
    """An exception, in a form that always pickles."""

    def __init__(self, error: Exception, number: int) -> None:
        self.kinds = [(kind.__module__, kind.__qualname__, id(kind)) for kind in type(error).__mro__]
        trace = "".join(traceback.format_exception(error))
        self.message = f"Caught {type(error).__name__} in DataLoader worker process {number}.\nOriginal {trace}"
        self.errno, self.attributes = error.errno if isinstance(error, OSError) else None, b""
        with contextlib.suppress(Exception):
            self.attributes = pickle.dumps(vars(error))

    def _kind(self) -> Any:
        """Its class, or the nearest base that this process has. After a fork, even a local class has the same id."""
        known = list(_descendants(Exception))
        for module, name, identity in self.kinds:
            if matches := [kind for kind in known if (kind.__module__, kind.__qualname__) == (module, name)]:
                return max(matches, key=lambda kind: id(kind) == identity)

    def exception(self) -> Exception:
        try:
            error = self._kind().__new__(self._kind())  # its constructor may want anything
            error.args = (_Verbatim(self.message),)
        except Exception:
            return RuntimeError(self.message)
        if self.errno is not None:
            error.errno = self.errno
        with contextlib.suppress(Exception):
            vars(error).update(pickle.loads(self.attributes))
        with contextlib.suppress(Exception):
            if self.message in str(error):
                return error
        error.add_note(self.message)
        return error


def _listen(channel: Channel, inbox: queue.SimpleQueue[Packed | None]) -> None:
    """Takes tasks at once, so that the loader never waits to send one; and ends the process when the loader goes."""
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                inbox.put(channel.receive())
    finally:
        inbox.put(None)
        time.sleep(GRACE_SECONDS)
        os._exit(0)


def _prepare(job: Job, number: int) -> None:
    global _info
    _info = WorkerInfo(number, job.num_workers, job.base_seed + number, job.fetcher.dataset)
    gc.freeze()  # a collection would touch, and so copy, every object that the fork shares
    thread.mode = None
    set_num_threads(1)
    manual_seed(_info.seed)
    random.seed(_info.seed)
    np.random.seed(np.random.SeedSequence([job.base_seed, number]).generate_state(4))
    if job.init is not None:
        job.init(number)


def serve(end: socket.socket, number: int, job: Job | None) -> None:
    """Answer each task with a batch, `Exhausted` or a `Failure`. Without `job`, the first message holds it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the program's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channel, failure = Channel(end), None
    inbox: queue.SimpleQueue[Packed | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, inbox), daemon=True).start()
    messages = iter(inbox.get, None)
    try:
        job = job or pickle.loads(unpacked(next(messages)))
        _prepare(job, number)
    except Exception as error:
        failure = Failure(error, number)
    for message in messages:
        task = None
        try:
            task = unpacked(message)
            if task is NewPass:
                if job is not None and failure is None:
                    job.fetcher.start_pass()
                continue
            reply = packed(failure if failure or job is None else job.fetcher(task))
        except Exhausted:
            reply = packed(Exhausted)
        except Exception as error:
            if task is NewPass:
                failure = Failure(error, number)
                continue
            reply = packed(Failure(error, number))
        try:
            channel.send(reply)
        except ConnectionError:
            return
        del reply
