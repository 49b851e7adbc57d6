"""What `compile` costs and saves: `python benchmarks/compiler.py [overhead] [lengths] [memory] [budget]`.

The models are those of `bench/workloads.py`, in the `shared` folder beside the checkout. Start-up times come from
that folder's `compare.py --warm`.
"""

from __future__ import annotations

import json
import os
import random
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = runpy.run_path(str(Path(__file__).resolve().parents[2] / "shared/bench/workloads.py"))


def timed(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command_for(function, *arguments) -> list[str]:
    return [sys.executable, __file__, "--child", function.__name__, json.dumps(arguments)]


def overhead() -> None:
    """Time spent recording, matching and starting the plan, which is all of a flush but its native call."""
    import coldpress as T
    from coldpress._compiler import history, recorder
    from coldpress._runtime import linking

    spent = {"recording": 0.0, "native": 0.0, "ops": 0}

    def watch(owner, name, account):
        real = getattr(owner, name)

        def watched(*args, **kwargs):
            start = time.perf_counter()
            result = real(*args, **kwargs)
            spent[account] += time.perf_counter() - start
            spent["ops"] += name in ("execute", "repeat")
            return result

        setattr(owner, name, watched)

    for name in ("execute", "repeat", "flush"):
        watch(recorder.Record, name, "recording")
    watch(linking.Linked, "run", "native")
    for name, make in WORKLOADS.items():
        if not name.startswith(("train_", "infer_")):
            continue
        model, *rest = make(T)
        if name.startswith("train"):
            step, inputs = T.compile(WORKLOADS["training_step"](T, model, rest[0])), rest[1:]
        else:
            step, inputs = T.no_grad()(T.compile(model.eval())), rest
        inputs = [x.clone() for x in inputs]
        for _ in range(4):
            step(*inputs)
        history.counts.clear()
        samples = []
        while len(samples) < 5 or sum(sample[0] for sample in samples) < 1:
            spent.update(recording=0.0, native=0.0, ops=0)
            total = timed(lambda: step(*inputs))
            samples.append((total, spent["recording"] - spent["native"], total - spent["native"]))
        total, recording, python = map(statistics.median, zip(*samples))
        print(
            f"{name:16} step {total * 1e3:7.2f} ms, {history.counts['flushes'] / len(samples):.0f} flush, "
            f"{spent['ops']:4} ops; recording {recording / total:5.1%} = "
            f"{recording / spent['ops'] * 1e6:4.1f} us an op; all Python {python / total:5.1%}"
        )


def train_on_lengths(compiled: bool, width: int, depth: int) -> None:
    """Takes a step for each length that it reads, and prints its time."""
    import coldpress as T

    T.set_flush_denormal(True)
    model = WORKLOADS["transformer"](T, 256, 256, width, 4, depth, causal=True, outputs=256)
    step = T.compile(
        WORKLOADS["training_step"](T, model, T.optim.AdamW(model.parameters(), 3e-4)), disable=not compiled
    )
    for line in sys.stdin:
        batches = [T.randint(256, (2, 8, int(length))) for length in line.split()]
        print(sum(timed(lambda: step(*batch).item()) for batch in batches), flush=True)


def lengths() -> None:
    for width, depth in ((128, 2), (256, 4)):
        print(f"a transformer {width} wide, of {depth} layers:")
        lengths_for(width, depth)


def lengths_for(width: int, depth: int) -> None:
    """1,000 steps over 200 lengths, from empty caches. The two take turns, so that drift hits both alike."""
    rng = random.Random(0)
    order = [length for _ in range(5) for length in rng.sample(range(16, 216), 200)]
    times: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            subprocess.Popen(
                command_for(train_on_lengths, compiled, width, depth),
                env=os.environ | {"COLDPRESS_CACHE_DIR": f"{folder}/{compiled}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for compiled in (False, True)
        ]
        for start in range(0, len(order), 10):
            for worker, seconds in zip(workers, times):
                print(*order[start : start + 10], file=worker.stdin, flush=True)
                seconds.append(float(worker.stdout.readline()))
        for worker in workers:
            worker.communicate()
    for label, seconds in zip(("eager", "compiled"), times):
        fifths = ", ".join(f"{sum(seconds[start : start + 20]):.1f}" for start in range(0, 100, 20))
        print(f"{label:9} {sum(seconds):6.1f} s in all; by 200 steps: {fifths}")
    print(f"in all {sum(times[0]) / sum(times[1]):.2f}x; the last 200 {sum(times[0][80:]) / sum(times[1][80:]):.2f}x")


def memory_of_steps(framework: str, compiled: bool) -> None:
    T = __import__(framework)
    model, optimizer, _, _ = WORKLOADS["train_resnet18"](T)
    x, y = WORKLOADS["floats"](T, 128, 3, 32, 32), WORKLOADS["labels"](T, 10, 128)
    step = WORKLOADS["training_step"](T, model, optimizer)
    step = T.compile(step) if compiled else step
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    for _ in range(4):
        step(x, y).item()
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6)


def memory() -> None:
    """ResNet-18 at batch 128: the peak resident memory over four steps, less the process before them."""
    runs = {"PyTorch": ("torch", False), "eager": ("coldpress", False), "compiled": ("coldpress", True)}
    with tempfile.TemporaryDirectory() as folder:
        found = {
            label: float(
                subprocess.check_output(
                    command_for(memory_of_steps, *run), env=os.environ | {"COLDPRESS_CACHE_DIR": f"{folder}/{label}"}
                )
            )
            for label, run in runs.items()
        }
    for label, megabytes in found.items():
        print(f"{label:9} {megabytes:5.0f} MB, {megabytes / found['PyTorch']:.0%} of PyTorch's")


def budget() -> None:
    """A residual network of 104 layers, with and without a budget of a quarter of its arena."""
    import coldpress as T

    T.set_flush_denormal(True)
    model = WORKLOADS["resnet"](T, (17, 17, 17), classes=10, small_images=True, width=32)
    step = WORKLOADS["training_step"](T, model, T.optim.SGD(model.parameters(), 1e-4, momentum=0.9))
    x, y = T.randn(32, 3, 32, 32), T.randint(10, (32,))

    def warmed(**options):
        compiled = T.compile(step, **options)
        for _ in range(3):
            compiled(x, y)
        entry, live = compiled._history.planned[-1]
        return compiled, entry.plans[live].schedule.arena_bytes

    free, whole = warmed()
    limited, part = warmed(memory_budget=whole // 4)
    times = [[timed(lambda: compiled(x, y)) for compiled in (free, limited)] for _ in range(7)]
    slowdown = statistics.median(second / first for first, second in times)
    print(f"arena {whole / 1e6:.0f} MB, and {part / 1e6:.0f} MB with the budget; {slowdown - 1:.0%} slower")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        globals()[sys.argv[2]](*json.loads(sys.argv[3]))
    else:
        for name in sys.argv[1:] or ("overhead", "lengths", "memory", "budget"):
            subprocess.run(command_for(globals()[name]), check=True)
