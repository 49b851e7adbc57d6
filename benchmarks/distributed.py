"""What two ranks gain on `train_resnet18`, with one core each.

    python benchmarks/distributed.py            # on this machine, against PyTorch's DDP on Gloo
    python benchmarks/distributed.py 1000 500   # as root: on links of so many megabits, against the manual's formula

All contenders run in the same two processes, in turns. A figure is the median over rounds of a step's time.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coldpress
import coldpress.distributed as dist
from coldpress._bench.contenders import build
from coldpress._bench.standard import training_step

ROUNDS, STEPS = int(os.environ.get("ROUNDS", 7)), 2
LAUNCH = [sys.executable, "-m", "coldpress", "launch"]


def step_of(T: Any, wrap: Callable[[Any], Any], compiled: bool = False, channels_last: bool = False) -> Any:
    T.set_num_threads(1)
    T.set_flush_denormal(True)
    model, optimizer, arrays, targets = build(T, "train_resnet18")
    x = T.tensor(arrays[dist.get_rank() % 2])
    if channels_last:
        model, x = model.to(memory_format=T.channels_last), x.contiguous(memory_format=T.channels_last)
    optimizer.param_groups[0]["fused"] = True
    step = training_step(T, wrap(model), optimizer)
    step = T.compile(step) if compiled else step
    return lambda: step(x, targets).item()


def timed(steps: dict[str, Callable[[], Any]], rounds: int) -> dict[str, list[float]]:
    """Seconds for a step in each round, on the slowest rank. Only rank 0 runs those whose names end in "alone"."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for name in [*steps] * (rounds + 1):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(0 if dist.get_rank() and name.endswith("alone") else STEPS if times[name] else 3):
            steps[name]()
        dist.all_reduce(seconds := coldpress.tensor((time.perf_counter() - start) / STEPS), dist.ReduceOp.MAX)
        times[name].append(seconds.item())
    return {name: found[1:] for name, found in times.items()}


def in_bfloat16(model: Any) -> Any:
    model = coldpress.nn.parallel.DistributedDataParallel(model)
    model.register_comm_hook(None, dist.algorithms.ddp_comm_hooks.default_hooks.bf16_compress_hook)
    return model


def against_pytorch(folder: str) -> list[str]:
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=dist.get_rank(), world_size=2)
    layouts = timed({str(last): step_of(torch, lambda model: model, channels_last=last) for last in (False, True)}, 1)
    contenders = {
        "Coldpress, compiled": (coldpress, {"compiled": True}),
        "Coldpress, eager": (coldpress, {}),
        "PyTorch on Gloo": (torch, {"channels_last": layouts["True"] < layouts["False"]}),
    }
    steps = {}
    for name, (T, options) in contenders.items():
        steps[f"{name} alone"] = steps[f"{name} apart"] = step_of(T, lambda model: model, **options)
        steps[name] = step_of(
            T, lambda x: T.nn.parallel.DistributedDataParallel(x, gradient_as_bucket_view=True), **options
        )
    times = timed(steps, ROUNDS)
    torch.distributed.destroy_process_group()
    lines = ["| | One rank, pictures/s | Two ranks | Of twice one | Two that share nothing |", "| --- " * 5 + "|"]
    for name in contenders:
        alone, together, apart = (times[name + suffix] for suffix in (" alone", "", " apart"))
        shares = [statistics.median(a / b for a, b in zip(alone, each)) for each in (together, apart)]
        speeds = f"{32 / statistics.median(alone):.0f} | {64 / statistics.median(together):.0f}"
        lines.append(f"| {name} | {speeds} | {shares[0]:.0%} | {shares[1]:.0%} |")
    return lines


def against_the_formula(megabits: str) -> list[str]:
    wraps = {"apart": lambda x: x, "float32": coldpress.nn.parallel.DistributedDataParallel, "bfloat16": in_bfloat16}
    times = timed({name: step_of(coldpress, wrap, compiled=True) for name, wrap in wraps.items()}, min(ROUNDS, 3))
    count = sum(parameter.numel() for parameter in build(coldpress, "train_resnet18")[0].parameters())
    compute, ranks, lines = statistics.median(times["apart"]), dist.get_world_size(), []
    for name, itemsize in (("float32", 4), ("bfloat16", 2)):
        sending = 2 * (ranks - 1) / ranks * count * itemsize / (float(megabits) * 1e6 / 8)
        figures = (compute, sending, max(compute, compute / 3 + sending), statistics.median(times[name]))
        lines.append(f"| {megabits} Mbit/s, {name} | " + " | ".join(f"{seconds:.2f}" for seconds in figures) + " |")
    return lines


def main(rates: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not rates:
            subprocess.run([*LAUNCH, "-n", "2", __file__, "against_pytorch", folder], check=True)
            return
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from support import hosts

        if reason := hosts.why_not():
            sys.exit(reason)
        print("| Link | T | S | Formula | Measured |\n" + "| --- " * 5 + "|", flush=True)
        with hosts.Hosts(2, folder) as two:
            for megabits in rates:
                two.throttle(int(megabits))
                subprocess.run([*two.command(LAUNCH), __file__, "against_the_formula", megabits], check=True)


if __name__ == "__main__":
    if dist.is_torchelastic_launched():
        dist.init_process_group()
        if len(cores := sorted(os.sched_getaffinity(0))) > 1:
            os.sched_setaffinity(0, {cores[dist.get_rank() % len(cores)]})
        table = globals()[sys.argv[1]](sys.argv[2])
        if dist.get_rank() == 0:
            print("\n".join(table))
    else:
        main(sys.argv[1:])
