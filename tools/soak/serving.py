"""A soaked `coldpress serve`: clients on several threads check each answer, while new versions replace the old."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from activities import PATIENCE_SECONDS, Random, numbers

import coldpress as torch

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _weight(version: int) -> np.ndarray[Any, Any]:
    return numbers(np.random.default_rng(version), 32, 64) / 8


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder, self.latest, self.versions_seen = folder / "net", 0, set[int]()
        self.folder.mkdir(parents=True)
        self.add_version()
        options = "--http-port", "0", "--grpc-port", "0", "--timeout", str(PATIENCE_SECONDS)
        command = [sys.executable, "-m", "coldpress", "serve", str(folder), *options]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert self.process.stderr is not None
        self.page = next(line["page"] for line in map(json.loads, self.process.stderr) if "page" in line)
        self.complaints: list[str] = []
        threading.Thread(target=self._follow_log, args=(self.process.stderr,), daemon=True).start()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_ready():
            assert time.monotonic() < deadline and self.process.poll() is None, "the server did not get ready"
            time.sleep(0.5)

    def _follow_log(self, log: Any) -> None:
        for line in log:
            if '"level": "info"' not in line:
                self.complaints.append(line)

    def _is_ready(self) -> bool:
        try:
            _direct.open(f"{self.page}v2/health/ready", timeout=PATIENCE_SECONDS).close()
        except urllib.error.HTTPError:
            return False
        return True

    def add_version(self) -> None:
        """Once the last has been seen to answer. Old ones are deleted."""
        if self.latest and self.latest not in self.versions_seen:
            return
        self.latest += 1
        model, staged = (
            torch.nn.Sequential(torch.nn.Linear(64, 32, bias=False), torch.nn.Tanh()),
            self.folder / "next.tmp",
        )
        model.load_state_dict({"0.weight": torch.tensor(_weight(self.latest))})
        staged.mkdir()
        torch.export(model, (torch.zeros(2, 64),), staged / "model.onnx", dynamic_shapes=({0: "batch"},))
        staged.rename(self.folder / str(self.latest))
        if self.latest > 3:  # renamed first, or the server would rightly report an empty version
            shutil.rmtree((self.folder / str(self.latest - 3)).rename(self.folder / "old.tmp"))

    def ask(self, random: Random) -> None:
        x = numbers(random, int(random.integers(1, 9)), 64)
        body = json.dumps({"instances": x.tolist()}).encode()
        with _direct.open(f"{self.page}v1/models/net:predict", body, PATIENCE_SECONDS) as answer:
            version, rows = int(answer.headers["Coldpress-Model-Version"]), json.load(answer)["predictions"]
        np.testing.assert_allclose(rows, np.tanh(x @ _weight(version).T), atol=1e-4)
        self.versions_seen.add(version)
