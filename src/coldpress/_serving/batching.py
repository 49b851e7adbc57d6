"""A loaded version, and its queue.

Nothing waits for a batch to fill. A batch is whatever arrived while the last one ran, so it is a single request when
the server is idle, and grows with the load.
"""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import logs
from .engines import Engine
from .faults import Fault, Refusal
from .metrics import Metrics
from .settings import Settings
from .signatures import Array, Signature

Outcome = list[Array] | Refusal


class _Job:
    __slots__ = ("answer", "arrays", "bytes", "group", "rows", "signature", "timer")

    def __init__(self, signature: Signature, arrays: list[Array], answer: asyncio.Future[list[Array]]) -> None:
        self.signature, self.arrays, self.answer = signature, arrays, answer
        self.timer: asyncio.TimerHandle | None = None
        self.bytes = sum([sum(map(len, each.flat)) if each.dtype.hasobject else each.nbytes for each in arrays])
        self.rows = 1 if signature.unbatched else len(arrays[0])
        self.group = None if signature.unbatched else (signature.name, [each.shape[1:] for each in arrays])


def _outcomes(engine: Engine, jobs: Sequence[_Job]) -> list[Outcome]:
    """If a batch fails, its halves are run apart, so that only a request at fault fails."""
    signature = jobs[0].signature
    try:
        if len(jobs) == 1:
            return [engine.run(signature, jobs[0].arrays)]
        results = engine.run(signature, [np.concatenate(parts) for parts in zip(*[job.arrays for job in jobs])])
    except Refusal as refusal:
        if len(jobs) == 1 or not engine.is_alive:
            return [Refusal(refusal.message, refusal.fault) for _ in jobs]
    except Exception as error:
        logs.report("a batch failed", error)
        return [Refusal(f"the model failed: {type(error).__name__}", Fault.BROKEN) for _ in jobs]
    else:
        outcomes: list[Outcome] = []
        start = 0
        for job in jobs:
            outcomes.append([result[start : start + job.rows] for result in results])
            start += job.rows
        if all(len(result) == start for result in results):
            return outcomes
    return _outcomes(engine, jobs[: len(jobs) // 2]) + _outcomes(engine, jobs[len(jobs) // 2 :])


class Version:
    """Its methods are for the event loop."""

    def __init__(
        self, model: str, number: int, engine: Engine, max_batch: int, settings: Settings, metrics: Metrics
    ) -> None:
        self.model, self.number, self.name, self.engine, self.max_batch = model, number, str(number), engine, max_batch
        self.signatures, self.settings = engine.signatures, settings
        self.answered = 0
        self._loop, self._thread = asyncio.get_running_loop(), concurrent.futures.ThreadPoolExecutor(1)
        self._queue: collections.deque[_Job] = collections.deque()
        self._rows = self._bytes = 0  # in the queue
        self._is_busy = self._is_on_thread = False
        self._row_seconds = 0.0  # in recent batches
        self.request_seconds = metrics.request_seconds.labels(model, self.name)
        self._batch_seconds = metrics.batch_seconds.labels(model, self.name)
        self._batch_rows = metrics.batch_rows.labels(model, self.name)
        metrics.queued.labels(model, self.name).set_function(self._queue.__len__)

    @property
    def queued(self) -> int:
        return len(self._queue)

    def check_room(self, seconds: float) -> None:
        """Refuse a request that could not be queued, or not be reached in the `seconds` that it has."""
        if self.engine.is_brief and not self._is_on_thread and self._bytes < self.settings.max_held:
            return  # the next turn of the loop empties the queue
        if len(self._queue) >= self.settings.max_queue or self._bytes >= self.settings.max_held:
            raise Refusal(f"the queue of {self.model!r} is full; try again later", Fault.BUSY)
        if self._queue and (wait := self._rows * self._row_seconds) > seconds:
            raise Refusal(f"the wait for {self.model!r}, {wait:.2g} s, is past the request's deadline", Fault.BUSY)

    def submit(self, signature: Signature, given: Mapping[str, Array], deadline: float) -> asyncio.Future[list[Array]]:
        """`deadline` is by `time.monotonic`."""
        job = _Job(signature, signature.in_order(given), self._loop.create_future())
        if (seconds := deadline - time.monotonic()) <= 0:
            raise Refusal("the request's deadline passed before it could be queued", Fault.LATE)
        self.check_room(seconds)
        if not self.engine.is_brief or job.rows > self.max_batch or self._is_on_thread:  # it may have to wait
            job.timer = self._loop.call_later(seconds, self._expire, job)
            job.answer.add_done_callback(lambda _: self._withdraw(job))
        self._queue.append(job)
        self._rows += job.rows
        self._bytes += job.bytes
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._advance)  # after the other requests that this turn of the loop has read
        return job.answer

    def _expire(self, job: _Job) -> None:
        if not job.answer.done():
            job.answer.set_exception(Refusal("the request's deadline passed before it was answered", Fault.LATE))

    def _withdraw(self, job: _Job) -> None:
        """Its place is freed as soon as it is late, or its client has gone."""
        if job.timer is not None:
            job.timer.cancel()
            job.timer = None
        if (job.answer.cancelled() or job.answer.exception()) and job in self._queue:
            self._queue.remove(job)
            self._rows -= job.rows
            self._bytes -= job.bytes

    def _next_batch(self) -> list[_Job]:
        """The oldest job, with those after it that fit. A batch is no larger than one request may be."""
        batch: list[_Job] = []
        queue, passed, rows, room = self._queue, [], 0, self.settings.max_body
        while queue and rows < self.max_batch:
            job = queue.popleft()
            if batch and (job.group != batch[0].group or rows + job.rows > self.max_batch or job.bytes > room):
                passed.append(job)
                continue
            self._rows -= job.rows
            self._bytes -= job.bytes
            if not job.answer.done():
                batch.append(job)
                rows, room = rows + job.rows, room - job.bytes
                if job.group is None:
                    break
        queue.extendleft(reversed(passed))
        return batch

    def _advance(self) -> None:
        while batch := self._next_batch():
            start = time.perf_counter()
            if not self.engine.is_brief or batch[0].rows > self.max_batch:
                self._is_on_thread = True
                running = self._loop.run_in_executor(self._thread, _outcomes, self.engine, batch)
                running.add_done_callback(lambda done: self._resume(batch, done, start))
                return
            self._finish(batch, _outcomes(self.engine, batch), start)
        self._is_busy = False

    def _resume(self, batch: list[_Job], done: Any, start: float) -> None:
        self._is_on_thread = False
        self._finish(batch, done.result(), start)
        self._advance()

    def _finish(self, batch: list[_Job], outcomes: list[Outcome], start: float) -> None:
        seconds, rows = time.perf_counter() - start, sum([job.rows for job in batch])
        self._batch_seconds.observe(seconds)
        self._batch_rows.observe(rows)
        # It follows a fall at once and a rise slowly, so that one slow batch has nothing refused.
        self._row_seconds = min(seconds / rows, 0.8 * self._row_seconds + 0.2 * seconds / rows)
        for job, outcome in zip(batch, outcomes):
            if job.answer.done():
                continue
            if isinstance(outcome, Refusal):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)

    async def close(self) -> None:
        """Once all that is queued has been answered."""
        while self._is_busy:
            await asyncio.sleep(0.01)
        await self._loop.run_in_executor(self._thread, self.engine.close)
        self._thread.shutdown(wait=False)
