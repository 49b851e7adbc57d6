"""Stages that call the user's functions, and those that use threads."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import CodeType
from typing import Any

import numpy as np

from .._core import eager
from .._core.random import Generator, default_generator
from .._core.state import thread
from ._stage import Cursor, Failure, Flow, Item, Run, Stage, State, Ticket, mixed

_TASK_SECONDS = 0.005  # handing over a task costs some tens of microseconds, so quick items go several at a time
_MOST_IN_TASK = 32


class _OwnChance:
    """A mode that runs ops as usual, but draws from a stream of its own in place of the default generator's."""

    runs_kernels = True
    execute = staticmethod(eager.execute)

    def __init__(self, key: int, ticket: Ticket) -> None:
        self.key, self.ticket = key, ticket
        self.drawn: int | None = None

    def adopt(self, storage: Any) -> None:
        """Storages that are made without an op need nothing."""

    def reserve_random(self, generator: Generator, count: int) -> int:
        if generator is not default_generator:
            thread.mode = None
            try:
                return generator._reserve(count)
            finally:
                thread.mode = self
        start = mixed(self.key, self.ticket) >> 2 if self.drawn is None else self.drawn
        self.drawn = start + count
        return start


def _fingerprint(function: Any) -> str:
    """Of its own code and the plain values that it was made with, though not of what it calls."""
    if isinstance(function, functools.partial):
        return _fingerprint(function.func) + _plain([*function.args, *function.keywords.items()])
    if (code := getattr(function, "__code__", None)) is None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        return name + _plain(getattr(function, "__dict__", {}).items())
    codes = _with_inner_codes(code)
    values = [value for each in codes for value in (*each.co_consts, *each.co_names)]
    values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items(), *_enclosed(function, codes)]
    content = b"".join(each.co_code for each in codes) + _plain(values).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def _with_inner_codes(code: CodeType) -> list[CodeType]:
    """A comprehension or a lambda within a function is code of its own."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [code, *itertools.chain.from_iterable(map(_with_inner_codes, inner))]


def _enclosed(function: Any, codes: Sequence[CodeType]) -> list[Any]:
    """The values in its closure. One that it assigns to, such as a count of its calls, is no setting."""
    assigned = {each.argval for code in codes for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    values = []
    for name, cell in zip(codes[0].co_freevars, function.__closure__ or ()):
        if name not in assigned:
            with contextlib.suppress(ValueError):  # it has no value yet
                values.append(cell.cell_contents)
    return values


def _plain(values: Any) -> str:
    """Those whose `repr` is the same in every process."""

    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, (int, float, str, bytes))

    def ordered(value: Any) -> Any:
        return tuple(sorted(value, key=repr)) if isinstance(value, frozenset) else value

    return repr(list(filter(is_plain, map(ordered, values))))


@dataclasses.dataclass
class _Calling(Stage):
    upstream: Stage
    function: Callable[..., Any]
    random: bool = False

    def identity(self) -> str:
        return f"{self.describe()} {_fingerprint(self.function)}"

    def _key(self, run: Run) -> int:
        return run.key(-3, sum(isinstance(stage, _Calling) for stage in self.chain()))

    def _result(self, key: int, ticket: Ticket, value: Any) -> Any:
        if type(value) is Failure:
            return value
        outer, thread.mode = thread.mode, _OwnChance(key, ticket)
        try:
            if self.random:
                return self.function(value, np.random.default_rng(mixed(key, ticket)))
            return self.function(value)
        except Exception as error:
            error.add_note(f"The pipeline's {self.describe()} was working on item {ticket!s:.60}.")
            return Failure(error)
        finally:
            thread.mode = outer


@dataclasses.dataclass
class Filter(_Calling):
    def describe(self) -> str:
        return "filter"

    def length(self) -> None:
        return None

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        def checked(ticket: Ticket, value: Any) -> Any:
            verdict = self._result(self._key(run), ticket, value)
            return verdict if type(verdict) is Failure else value

        return map(checked, tickets, self.upstream.fetch(tickets, run))

    def flow(self, cursor: Cursor) -> Flow:
        held, key = cursor.restore(), self._key(cursor.run)
        while held or cursor.pull():
            verdict = self._result(key, *held[0])
            ticket, value = held.popleft()
            if verdict:
                yield ticket, verdict if type(verdict) is Failure else value


@dataclasses.dataclass
class Map(_Calling):
    workers: int = 1

    def describe(self) -> str:
        return "map"

    def reordered(self, order: Callable[[Stage], Stage | None]) -> Stage | None:
        upstream = self.upstream.reordered(order) or order(self.upstream)
        return upstream and dataclasses.replace(self, upstream=upstream)

    def fetch(self, tickets: Sequence[Ticket], run: Run) -> Iterator[Any]:
        return map(functools.partial(self._result, self._key(run)), tickets, self.upstream.fetch(tickets, run))

    def flow(self, cursor: Cursor) -> Flow:
        held, key = cursor.restore(), self._key(cursor.run)
        if self.workers > 1:
            yield from self._in_parallel(cursor, key)
        while held or cursor.pull():
            value = self._result(key, *held[0])
            yield held.popleft()[0], value

    def _in_parallel(self, cursor: Cursor, key: int) -> Flow:
        def work(items: list[Item]) -> tuple[list[Any], float]:
            start = time.perf_counter()
            return [self._result(key, *item) for item in items], (time.perf_counter() - start) / len(items)

        held, handed_over, size = cursor.held, 0, 1
        tasks: collections.deque[Future[tuple[list[Any], float]]] = collections.deque()
        pool = ThreadPoolExecutor(self.workers, "coldpress-map")
        try:
            while True:
                while len(tasks) < 3 * self.workers:
                    while len(held) < handed_over + size and cursor.pull():
                        pass
                    if not (items := list(itertools.islice(held, handed_over, handed_over + size))):
                        break
                    tasks.append(pool.submit(work, items))
                    handed_over += len(items)
                if not tasks:
                    return
                values, seconds = tasks.popleft().result()
                size = max(min(int(_TASK_SECONDS / max(seconds, 1e-9)), 2 * size, _MOST_IN_TASK), 1)
                for value in values:
                    handed_over -= 1
                    yield held.popleft()[0], value
        finally:
            # The collector may be closing an abandoned pipeline from one of these very threads.
            pool.shutdown(wait=not threading.current_thread().name.startswith("coldpress-map"), cancel_futures=True)


class _Ahead(Cursor):
    """A thread fills `held`. It has the `turn` while it moves upstream, so that a saved position is a whole one."""

    def __init__(self, *arguments: Any) -> None:
        self.turn = threading.Lock()
        super().__init__(*arguments)

    def state(self) -> State:
        with self.turn:
            return super().state()


@dataclasses.dataclass
class Prefetch(Stage):
    upstream: Stage
    count: int

    def describe(self) -> str:
        return "prefetch"

    def start(self, run: Run, state: State | None) -> Cursor:
        return _Ahead(self, run, state, self.upstream.start(run, state and state["upstream"]))

    def flow(self, cursor: Any) -> Flow:
        held, changed = cursor.restore(), threading.Condition()
        ending: list[BaseException | None] = []

        def fill() -> None:
            try:
                while True:
                    with changed:
                        changed.notify()
                        changed.wait_for(lambda: ending or len(held) < self.count)
                    with cursor.turn:
                        if ending or not cursor.pull():
                            break
                ending.append(None)
            except BaseException as error:
                ending.append(error)
            with changed:
                changed.notify()

        filler = threading.Thread(target=fill, name="coldpress-prefetch", daemon=True)
        filler.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: held or ending)
                    if not held:
                        break
                    item = held.popleft()
                    changed.notify()
                yield item
            if ending[0] is not None:
                raise ending[0]
        finally:
            with changed:
                ending.append(None)
                changed.notify()
            if filler is not threading.current_thread() and not sys.is_finalizing():
                filler.join()
