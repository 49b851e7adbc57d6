"""The script of the process that opens one version. Its arguments are a socket to the server, and a priority.

On Linux each thread has its own priority, which can be lowered but not raised again. So all that comes before serving,
imports included, is done on other threads than the one that serves.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import signal
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _lower_priority(priority: str) -> None:
    """Of this thread, and of what it starts."""
    if sys.platform == "linux" and priority != "normal":
        os.nice(10)  # which leaves it a tenth of a busy core
        if priority == "idle":
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _politely(work: Callable[[], Any]) -> Any:
    results: list[Any] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            _lower_priority(sys.argv[2])
            results.append(work())
        except BaseException as error:
            errors.append(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    (hangups := select.poll()).register(int(sys.argv[1]), select.POLLHUP)
    while thread.is_alive():
        if hangups.poll(0):  # the server has gone
            os._exit(0)
        thread.join(1)
    if errors:
        raise errors[0]
    return results[0]


def _connected() -> tuple[Any, Any, Any]:
    server = importlib.import_module("multiprocessing.connection").Connection(int(sys.argv[1]))
    sys.path[:] = server.recv()
    return importlib.import_module("coldpress._serving.worker"), server, server.recv()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # a group's signal is for the server, which still has to drain
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        worker, server, order = _politely(_connected)
        worker.work(server, order, _politely)
    os._exit(0)
