"""Python's `multiprocessing`, and `spawn`. A tensor is sent as a copy, unless `share_memory_` has been called on it."""

from __future__ import annotations

import multiprocessing as _standard
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait
from typing import Any

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "get_all_sharing_strategies",
    "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip
__all__ += _standard.__all__
_GRACE_SECONDS = 5.0
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """This has no effect. Programs call it to save descriptors, and a loader's batches hold none."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"set_sharing_strategy: {new_strategy!r} is not in {sorted(get_all_sharing_strategies())}")
    _strategy = new_strategy


class _ProcessFailure(Exception):
    def __init__(self, msg: str, error_index: int = 0, pid: int = 0, exit_code: int | None = None) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.pid, self.exit_code = msg, error_index, pid, exit_code


class ProcessRaisedException(_ProcessFailure):
    """A spawned process raised. The message has its traceback."""


class ProcessExitedException(_ProcessFailure):
    """A spawned process ended by a signal, or with an exit code other than zero."""


def _end_with(parent: Any) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _run(fn: Callable[..., Any], index: int, args: tuple[Any, ...], errors: Any) -> None:
    threading.Thread(target=_end_with, args=(_standard.parent_process(),), daemon=True).start()
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        pass
    except Exception:
        errors.send(traceback.format_exc()[-4000:])  # no more than the pipe holds, since it is read after the exit
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one to end, and say whether all have. If one failed, end the others and raise."""
        running = {process.sentinel: process for process in self.processes if process.is_alive()}
        if running and not any(process.exitcode for process in self.processes):
            for sentinel in wait(list(running), timeout):
                running[sentinel].join()
        for index, process in enumerate(self.processes):
            if process.exitcode:
                self._stop(grace_period)
                raise self._failure(index, process)
        return all(process.exitcode == 0 for process in self.processes)

    def _stop(self, grace_period: float | None) -> None:
        for process in self.processes:
            process.join(grace_period or 0)
            process.terminate()
        for process in self.processes:
            process.join(_GRACE_SECONDS)
            process.kill()
            process.join()

    def _failure(self, index: int, process: Any) -> Exception:
        code = process.exitcode
        try:
            if self._errors[index].poll():
                message = f"\n\n-- Process {index} terminated with this error:\n{self._errors[index].recv()}"
                return ProcessRaisedException(message, index, process.pid, code)
        except EOFError:
            pass
        how = f"exit code {code}" if code > 0 else f"the signal {signal.strsignal(-code)!r}"
        return ProcessExitedException(f"process {index} terminated with {how}", index, process.pid, code)


def start_processes(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` processes. Without `join`, return at once, with their context."""
    context: Any = _standard.get_context(start_method)
    started = ProcessContext([], [])
    try:
        for index in range(nprocs):
            reading, writing = context.Pipe(duplex=False)
            with writing:
                process = context.Process(target=_run, args=(fn, index, args, writing), daemon=daemon)
                process.start()
            started.processes.append(process)
            started._errors.append(reading)
        while join and not started.join():
            pass
    except BaseException:
        started._stop(None)
        raise
    return None if join else started


spawn = start_processes
