"""The soak test, for Linux: `make soak`, or `python tools/soak --minutes 5`.

Two workers and a server share one kernel cache. Each worker trains, compiles new shapes, infers and forks on several
threads at once. Meanwhile they get signals, the cache is emptied or damaged, and its disk fills. It fails on a crash,
a hang, a wrong result, or memory or open files that are still growing in the second half.
"""

from __future__ import annotations

import collections
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from activities import PATIENCE_SECONDS
from serving import Server

_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]  # so that the small disk is seen by no other process
_ALLOWED_GROWTH, _ALLOWED_FILES = 0.05, 16  # from the third quarter of the run to the last
_JUDGED_FROM_MINUTES = 20  # bounded caches are still filling before that


class Worker:
    def __init__(self, seed: int) -> None:
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), str(seed)]
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.counts = json.loads(self.process.stdout.readline())  # it now has its handlers
        self.heard_at = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stdout:
            self.counts, self.heard_at = json.loads(line), time.monotonic()


class Cache:
    """On a disk of its own, which is small enough to fill."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "soak", folder], check=True)
        self.folder, self.filler = folder, folder / "filler"
        os.environ["COLDPRESS_CACHE_DIR"] = str(folder)

    def empty(self) -> None:
        for entry in list(self.folder.glob("code/*")):
            entry.unlink(missing_ok=True)

    def damage(self) -> None:
        for entry in list(self.folder.glob("code/*.bin"))[::5]:
            with contextlib.suppress(FileNotFoundError):
                os.truncate(entry, entry.stat().st_size // 2)

    def fill(self) -> None:
        with contextlib.suppress(OSError), open(self.filler, "ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))

    def free(self) -> None:
        self.filler.unlink(missing_ok=True)


def _usage(pid: int) -> tuple[float, int]:
    """Resident megabytes, and open files."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir(f"/proc/{pid}/fd"))


def _grew(name: str, samples: list[tuple[float, int]]) -> bool:
    memory, files = ([statistics.median(part) for part in np.array_split(column, 4)] for column in zip(*samples))
    print(
        f"{name}, by quarters: {', '.join(f'{x:.0f}' for x in memory)} MB; {', '.join(f'{x:.0f}' for x in files)} files"
    )
    return memory[3] > memory[2] * (1 + _ALLOWED_GROWTH) or files[3] > files[2] + _ALLOWED_FILES


def _pause(process: subprocess.Popen[Any]) -> None:
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    process.send_signal(signal.SIGCONT)


def soak(folder: Path, minutes: float, seed: int, stack: contextlib.ExitStack) -> None:
    cache, stopping, failures = Cache(folder / "cache"), threading.Event(), list[Any]()
    stack.callback(subprocess.run, ["umount", "--lazy", cache.folder])
    stack.callback((server := Server(folder / "models")).process.kill)
    workers = [Worker(2 * seed + number) for number in range(2)]
    processes = {"worker 1": workers[0].process, "worker 2": workers[1].process, "server": server.process}
    for worker in workers:
        stack.callback(worker.process.kill)
    counts, random = collections.Counter[str](), np.random.default_rng(seed)
    usage: dict[str, list[tuple[float, int]]] = {name: [] for name in processes}

    def every(seconds: float, name: str, *actions: Callable[[], object]) -> threading.Thread:
        def repeat() -> None:
            while not stopping.wait(seconds * random.uniform(0.5, 1.5)):
                actions[counts[name] % len(actions)]()
                counts[name] += 1

        (thread := threading.Thread(target=repeat, daemon=True)).start()
        return thread

    threading.excepthook = lambda hook: (failures.append(hook.exc_value), threading.__excepthook__(hook))
    threads = [
        *(every(0.05, "requests", lambda: server.ask(random)) for _ in range(4)),
        every(20, "offers of a version", server.add_version),
        every(12, "troubles with the cache", cache.damage, cache.empty, cache.fill, cache.fill, cache.free),
        every(0.1, "SIGUSR1", *(lambda w=w: w.process.send_signal(signal.SIGUSR1) for w in workers)),
        every(2, "SIGINT", *(lambda w=w: w.process.send_signal(signal.SIGINT) for w in workers)),
        every(10, "SIGSTOP", *(lambda p=p: _pause(p) for p in processes.values())),
    ]
    started = time.monotonic()
    while time.monotonic() - started < 60 * minutes:
        time.sleep(1)
        for name, process in processes.items():
            assert process.poll() is None, f"{name} ended, with {process.returncode}"
            usage[name].append(_usage(process.pid))
        assert not failures and not server.complaints, (failures, server.complaints)
        assert all(time.monotonic() - worker.heard_at < PATIENCE_SECONDS for worker in workers), "a worker hung"
        if len(usage["server"]) % 60 == 0:
            print(*(f"{name}: {samples[-1][0]:.0f} MB" for name, samples in usage.items()), sep=", ", flush=True)
    stopping.set()
    for thread in threads:
        thread.join()
    for worker in workers:
        worker.process.stdin.close()
        counts.update(worker.counts)
    server.process.terminate()
    assert [process.wait(PATIENCE_SECONDS) for process in processes.values()] == [0, 0, 0] and not failures
    print(json.dumps({**counts, "versions served": len(server.versions_seen)}, indent=2))
    grown = [name for name, samples in usage.items() if _grew(name, samples)]
    assert not grown or minutes < _JUDGED_FROM_MINUTES, f"{grown} kept growing"
    print("Passed." if minutes >= _JUDGED_FROM_MINUTES else "Passed, but it was too short to judge memory.")


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(0.1), default=30.0, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--isolated", is_flag=True, hidden=True)
def main(minutes: float, seed: int, isolated: bool) -> None:
    if not isolated:
        os.environ.setdefault("COLDPRESS_NUM_THREADS", "2")
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own threads are not on trial
        os.execvp(_OWN_MOUNTS[0], [*_OWN_MOUNTS, sys.executable, *sys.argv, "--isolated"])
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        soak(Path(folder), minutes, seed, stack)


main()
