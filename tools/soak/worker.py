"""One soaked process. It prints its counts and memory as a JSON line each second, until its input is closed."""

from __future__ import annotations

import collections
import faulthandler
import gc
import json
import os
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable

import activities
import numpy as np

from coldpress._compiler import history, trie
from coldpress._core import dispatch, eager, lowering
from coldpress._runtime import loader

# Each thread's work, and its rest between rounds in seconds.
THREADS = (
    (activities.train_pictures, 0.2),
    (activities.train_by_hand, 0.1),
    (activities.new_shapes, 0.0),
    (activities.infer, 0.05),
    (activities.infer, 0.05),
    (activities.fork, 2.0),
)
counts: collections.Counter[str] = collections.Counter()
last_round: dict[str, float] = {}
stopping = threading.Event()
interruptible = False


def fail() -> None:
    traceback.print_exc()
    faulthandler.dump_traceback()
    os._exit(1)


def one_round(activity: Callable[[activities.Random], None], random: activities.Random) -> None:
    activity(random)
    counts[activity.__name__] += 1
    last_round[threading.current_thread().name] = time.monotonic()


def repeat(activity: Callable[[activities.Random], None], rest: float, random: activities.Random) -> None:
    while not stopping.wait(rest):
        one_round(activity, random)


def report() -> None:
    while not select.select([0], [], [], 1)[0]:
        late = [
            name for name, at in dict(last_round).items() if time.monotonic() - at > activities.PATIENCE_SECONDS * 1.1
        ]
        assert not late, f"{late} hung"
        os.write(1, json.dumps(dict(counts)).encode() + b"\n")
    stopping.set()


def interrupt(*_: object) -> None:
    """Ctrl-C, as a notebook's user presses it: anywhere in the work, and then the process is used again."""
    global interruptible
    if interruptible:
        interruptible = False
        raise KeyboardInterrupt


def shrink_caches() -> None:
    """At their usual sizes they could fill for hours, which would hide a leak and never try eviction."""
    trie._MAX_CALLS = dispatch._MAX_VIEWS = eager._MAX_PROGRAMS = lowering._MAX_PROGRAMS = loader._MAX_LOADED = 256
    history._MAX_RECORDS, history._MAX_PLANS = 64, 32


def main(seed: int) -> None:
    global interruptible
    faulthandler.enable()
    shrink_caches()
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
    threading.excepthook = lambda _: fail()
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGUSR1, lambda *_: counts.update(["signals"]))
    own, *randoms = np.random.default_rng(seed).spawn(len(THREADS) + 1)
    threads = [threading.Thread(target=repeat, args=(*work, random)) for work, random in zip(THREADS, randoms)]
    for thread in (*threads, threading.Thread(target=report, daemon=True)):
        thread.start()
    last_round.update(dict.fromkeys(["MainThread", *(thread.name for thread in threads)], time.monotonic()))
    while not stopping.is_set():
        try:
            interruptible = True
            one_round(activities.new_shapes, own)
            one_round(activities.train_pictures, own)
            interruptible = False
        except KeyboardInterrupt:
            counts["interrupts"] += 1
        except BaseException:
            fail()
    for thread in threads:
        thread.join()
    assert gc.isenabled(), "the garbage collector was left off"


if __name__ == "__main__":
    main(int(sys.argv[1]))
