"""Matrix products against the processor's FMA peak, and the fixed costs of an op and of the import against PyTorch's.

    python benchmarks/kernels.py [MxKxN ...]

Rounds are interleaved so that drift hits both sides alike, and a figure is the median over rounds. Products also give
the best round of each side, which shows what they do when nothing else shares the cores.
"""

from __future__ import annotations

import importlib
import importlib.util
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable

import coldpress
from coldpress._tools.peak import fma_run

ROUNDS = 75


def timings(*runs: Callable[[], object], calls: int) -> list[tuple[float, ...]]:
    """For each run, the seconds of a call in each round."""
    for run in runs:
        run()
    return list(zip(*([timeit.timeit(run, number=calls) / calls for run in runs] for _ in range(ROUNDS))))


def compare_matmul(rows: int, depth: int, columns: int) -> None:
    x, y, flops = coldpress.randn(rows, depth), coldpress.randn(depth, columns), 2 * rows * depth * columns
    peak_flops = max(flops, 1 << 30)
    peak_times, our_times = timings(fma_run(peak_flops), lambda: x @ y, calls=1)
    for label, pick in (("median", statistics.median), ("best", min)):
        peak, ours = peak_flops / pick(peak_times) / 1e9, flops / pick(our_times) / 1e9
        print(
            f"matmul {rows}x{depth}x{columns}, {coldpress.get_num_threads()} thread(s), {label}: {ours:.1f} GFLOP/s, "
            f"{ours / peak:.1%} of the FMA peak of {peak:.1f}"
        )


def tiny_add(framework: str) -> Callable[[], object]:
    module = importlib.import_module(framework)
    x, y = module.ones(4), module.ones(4)
    return lambda: x + y


def import_time(framework: str) -> float:
    code = f"import time; start = time.perf_counter(); import {framework}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    shapes = [tuple(map(int, text.split("x"))) for text in sys.argv[1:]] or [(1024, 1024, 1024)]
    for threads in sorted({1, coldpress.get_num_threads()}):
        coldpress.set_num_threads(threads)
        for shape in shapes:
            compare_matmul(*shape)
    if sys.argv[1:] or not importlib.util.find_spec("torch"):
        return
    time.sleep(0.1)  # lets the workers stop spinning
    ours, theirs = map(statistics.median, timings(tiny_add("coldpress"), tiny_add("torch"), calls=3000))
    print(f"tiny add: {ours * 1e6:.2f} µs, {ours / theirs:.2f} times PyTorch's {theirs * 1e6:.2f}")
    ours, theirs = map(statistics.median, zip(*[(import_time("coldpress"), import_time("torch")) for _ in range(7)]))
    print(f"import: {ours:.3f} s, {ours / theirs:.2f} times PyTorch's {theirs:.3f}")


if __name__ == "__main__":
    main()
