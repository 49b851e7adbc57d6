"""The script of the process that opens one version. Its argument is a socket to the server.

On Linux each thread has its own priority, which can be lowered but not raised again. So all that comes before serving,
imports included, is done on other threads than the one that serves.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def _main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a group's signal is for the server, which still has to drain
        signal.signal(number, signal.SIG_IGN)
    server = Connection(int(sys.argv[1]))
    sys.path[:], niceness = server.recv()
    order = server.recv_bytes()

    def politely(work: Callable[[], Any]) -> Any:
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run() -> None:
            try:
                if sys.platform == "linux":
                    os.nice(niceness)
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not concurrent.futures.wait([outcome], 1).done:
            if server.poll():  # it says nothing now, so it has gone
                os._exit(0)
        return outcome.result()

    politely(lambda: importlib.import_module("coldpress._serving.worker")).work(server, order, politely)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _main()
    os._exit(0)
