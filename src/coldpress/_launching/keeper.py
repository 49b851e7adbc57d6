"""What `mpiexec` starts for each rank: `python -m coldpress._launching.keeper TOKEN COMMAND`.

It runs the command with PyTorch's rank variables and a share of the cores, and tells the launcher what the command
prints and how it ends. `mpiexec` cannot be asked which rank ended or why, but it does pass on their output.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from .._base import settings
from .._ranks import environment
from .._runtime import host

STARTED, OUTPUT, ERRORS, ENDED = "started", "output", "errors", "ended"
_MOST_BYTES = 2048  # so that a report is one write that a pipe never splits
_LINGER_SECONDS = 0.5  # `mpiexec` kills every rank when one fails, and the others may have a last word


def parse(token: str, line: bytes) -> tuple[int, str, bytes] | None:
    """The rank, kind and content of a keeper's report; or None if the line is something else."""
    words = line.partition(token.encode())[2].split(b" ")
    try:
        return int(words[1]), words[2].decode(), base64.b64decode(words[3])
    except (IndexError, ValueError):
        return None


def packed(arguments: Sequence[str]) -> str:
    """Python's arguments as one word, since `mpiexec` gives some, such as a colon, a meaning of its own."""
    return base64.b64encode(json.dumps(list(arguments)).encode()).decode()


def share_of_cores(place: int, count: int) -> set[int] | None:
    """The processors for one of `count` ranks on this host, in whole cores; or None if there are too few."""
    cores = host.cores()
    each = len(cores) // count
    return set().union(*cores[place * each : (place + 1) * each]) if each else None


def _prepare() -> int:
    """Returns the rank."""
    numbers = {
        name: environment.from_starter(name) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    }
    if numbers["RANK"] is None:
        sys.exit("this mpiexec does not tell a process its rank; MPICH's and Open MPI's do")
    os.environ.update({name: str(number) for name, number in numbers.items() if number is not None})
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    place, count = numbers["LOCAL_RANK"] or 0, numbers["LOCAL_WORLD_SIZE"] or 1
    if settings.thread_count() is None:
        os.environ["OMP_NUM_THREADS"] = str(max(1, host.usable_processors() // count))
    share = share_of_cores(place, count)
    if share is not None and len(share) >= (settings.thread_count() or 1):
        host.keep_to(share)
    return numbers["RANK"]


def keep(token: str, command: list[str]) -> int:
    rank, parent = _prepare(), os.getppid()

    def report(kind: str, content: bytes) -> None:
        os.write(1, f"{token} {rank} {kind} ".encode() + base64.b64encode(content) + b"\n")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)  # they are sent to the process group, so the command has them too
    report(STARTED, socket.gethostname().encode())
    child = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        close_fds=False,  # one is the rank's line to `mpiexec`
        preexec_fn=lambda: host.end_with_parent(signal.SIGKILL),
    )
    assert child.stdout is not None and child.stderr is not None
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        stack.callback(child.kill)
        selector.register(child.stdout, selectors.EVENT_READ, OUTPUT)
        selector.register(child.stderr, selectors.EVENT_READ, ERRORS)
        ended_at = None
        while selector.get_map() and os.getppid() == parent:  # the command's own children may hold the pipes open
            ended_at = ended_at or (None if child.poll() is None else time.monotonic())
            ready = selector.select(0 if ended_at else 0.2)
            for key, _ in ready:
                if content := os.read(key.fd, _MOST_BYTES):
                    report(key.data, content)
                else:
                    selector.unregister(key.fileobj)
            if ended_at and (not ready or time.monotonic() - ended_at > 5):
                break
        if os.getppid() != parent:
            return 1
        status = child.wait()
    report(ENDED, str(status).encode())
    if status:
        time.sleep(_LINGER_SECONDS)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1], [sys.executable, *json.loads(base64.b64decode(sys.argv[2]))]))
