"""Timing contenders side by side. Each has its own process and empty caches, and rounds are interleaved."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import large, others, standard

STANDARD, OTHERS, LARGE = (
    {name: build for name, build in vars(module).items() if name.startswith(("train_", "infer_"))}
    for module in (standard, others, large)
)
WORKLOADS = STANDARD | OTHERS | LARGE
OURS = ("coldpress", "coldpress-compile")
# Each peer, and the packages that it needs.
PEERS = {
    "torch": ("torch",),
    "torch-compile": ("torch",),
    "jax": ("jax", "optax"),
    "onnxruntime": ("onnxruntime", "onnx", "torch"),
    "openvino": ("openvino", "onnx", "torch"),
}
FIRST_CALLS = 5
_PAUSE_SECONDS = 0.25  # lets the last contender's threads stop spinning
Result = dict[str, Any]


def missing_packages(peer: str) -> list[str]:
    return [name for name in PEERS[peer] if importlib.util.find_spec(name) is None]


class Setting(NamedTuple):
    device: str = "cpu"
    batches: int | None = None  # how many of the workload's batches make one

    def batches_of(self, workload: str) -> int:
        return self.batches or (1 if self.device == "cpu" else 8 if workload.startswith("train") else 32)


ON_CPU = Setting()


def can_run(peer: str, workload: str, setting: Setting = ON_CPU) -> bool:
    if setting.device != "cpu" or setting.batches_of(workload) > 1:
        return peer.startswith("torch") and not setting.device.startswith("opencl")
    if peer == "jax":
        return workload.startswith("train") and workload in STANDARD
    return peer.startswith("torch") or workload.startswith("infer")


class _Contender:
    def __init__(self, workload: str, name: str, setting: Setting, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.log, self.steps = folder / f"{name}.log", list[float]()
        settings = {
            "COLDPRESS_CACHE_DIR": str(folder / name),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / name),
            "TORCHINDUCTOR_FREEZING": str(int(workload.startswith("infer"))),
            "PYTHONWARNINGS": "ignore",
        }
        command = [sys.executable, "-P", "-m", f"{__package__}.contenders", workload, name, str(folder)]
        command += [setting.device, str(setting.batches_of(workload))]
        with self.log.open("w") as log:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process: Any = subprocess.Popen(command, env=os.environ | settings, text=True, **pipes)
        cleanup.callback(self.process.communicate)
        cleanup.callback(self.process.kill)
        self.first = self._reply()

    def _reply(self) -> Any:
        """None if the process has ended."""
        return json.loads(self.process.stdout.readline() or "null")

    def time_a_round(self) -> None:
        time.sleep(_PAUSE_SECONDS)
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        self.steps.append(self._reply())

    def result(self, reference: Any, tolerance: float) -> Result:
        if self.first is None or None in self.steps:
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
            return {"error": last_words or f"it ended with status {self.process.wait()}"}
        if (answers := self.first["answers"]) is not None and not (
            len(answers) == len(reference)
            and np.abs(np.subtract(answers, reference)).max() <= tolerance * np.abs(reference).max()
        ):
            return {"error": "its answers differ from the first contender's"}
        step = statistics.median(self.steps)
        return {"step": step, "startup": max(0, self.first["seconds"] - FIRST_CALLS * step)}


def measure(workload: str, peers: Sequence[str], rounds: int, setting: Setting = ON_CPU) -> dict[str, Result]:
    """By contender: the seconds of a `step`, and what its first calls took beyond that (`startup`); or an `error`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        names = [*(peer for peer in peers if can_run(peer, workload, setting)), *OURS]
        contenders = {name: _Contender(workload, name, setting, Path(folder), cleanup) for name in names}
        started = [each for each in contenders.values() if each.first is not None]
        for contender in started * rounds:
            contender.time_a_round()
        reference = next((each.first["answers"] for each in started if each.first["answers"] is not None), None)
        tolerance = 1e-2 if workload.startswith("train") else 1e-3  # five updates magnify rounding
        tolerance = 5e-2 if setting.device.startswith("cuda") else tolerance  # and so do TF32 and bfloat16
        return {name: each.result(reference, tolerance) for name, each in contenders.items()}


def ratios(results: dict[str, Result]) -> dict[str, float]:
    """How many times as fast Coldpress is: `compiled` as the fastest peer, and `eager` as eager PyTorch."""
    steps = {name: result["step"] for name, result in results.items() if "step" in result}
    pairs = {"compiled": (PEERS, "coldpress-compile"), "eager": (["torch"], "coldpress")}
    return {
        label: min(steps[peer] for peer in peers if peer in steps) / steps[ours]
        for label, (peers, ours) in pairs.items()
        if ours in steps and not steps.keys().isdisjoint(peers)
    }
