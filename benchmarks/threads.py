"""What a second thread gains, against a loop of FMA instructions; and what two processes lose by sharing the cores.

    python benchmarks/threads.py [WORKLOAD ...]

Rounds are interleaved, and a figure is the median over rounds. Sharing is measured against one process that has all
the cores, and against a process for each core.
"""

from __future__ import annotations

import multiprocessing
import statistics
import sys
import time
from typing import Any

import coldpress
from coldpress._bench.contenders import framework_step
from coldpress._tools.peak import fma_run

LARGE = ("train_resnet18", "train_gpt", "train_lstm", "infer_vgg16", "infer_resnet50", "infer_bert")
ROUNDS, SECONDS = 7, 0.6


def serve(workload: str | None, threads: int, pipe: Any) -> None:
    coldpress.set_num_threads(threads)
    step = fma_run(1 << 32) if workload is None else framework_step(workload, "coldpress-compile")
    for _ in range(4):
        step()
    pipe.send(None)
    while pipe.recv():
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS:
            step()
            steps += 1
        pipe.send(steps / (time.perf_counter() - start))


def started(workload: str | None, threads: int) -> Any:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(workload, threads, theirs), daemon=True).start()
    ours.recv()
    return ours


def rate(*pipes: Any) -> float:
    """Steps a second, of all together."""
    time.sleep(0.02)
    for pipe in pipes:
        pipe.send(True)
    return sum(pipe.recv() for pipe in pipes)


def main() -> None:
    loops = [started(None, threads) for threads in (1, 2)]
    for workload in sys.argv[1:] or LARGE:
        pipes = single, other_single, double, other_double = [started(workload, threads) for threads in (1, 1, 2, 2)]
        rounds = []
        for _ in range(ROUNDS):
            ideal, one, two = rate(loops[1]) / rate(loops[0]), rate(single), rate(double)
            shared, apart = rate(double, other_double), rate(single, other_single)
            rounds.append((two / one, ideal, two / one / ideal, shared / two, shared / apart))
        gain, ideal, share, of_one, of_two = map(statistics.median, zip(*rounds))
        print(
            f"{workload:15} a second thread: {gain:.2f}x, {share:.0%} of the FMA loop's {ideal:.2f}x. Two processes "
            f"of two threads: {of_one:.0%} of one such, {of_two:.0%} of two with one thread",
            flush=True,
        )
        for pipe in pipes:
            pipe.send(False)


if __name__ == "__main__":
    main()
