"""Writing a run while it trains."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from .._formats.errors import InputError, MissingExtra
from .._formats.safetensors import safetensors_bytes
from . import networks, runs
from .board import Board
from .checkpoints import checkpoint_bytes
from .report import report_page
from .run_folders import LOGS, commit
from .task import Record, Score
from .training import Trainer
from .weights import weights_of

_MID_EPOCH_SECONDS = 60
_WORK_PER_SAVE = 20  # so that saving takes a twentieth of the time at most, however short an epoch is


class Saver:
    def __init__(self, folder: Path, trainer: Trainer, config: Record, told: Sequence[str], skipped: Sequence[str]):
        self.folder, self.trainer, self.config, self.told, self.skipped = folder, trainer, config, told, skipped
        self.board = Board(folder / LOGS)
        self.has_checkpoint = trainer.progress.step > 0
        self._weights_of: int | None = trainer.progress.kept_epoch or None  # the epoch whose weights are on disk
        self._is_first, self._stores_network = True, trainer.job.task.network == networks.OWN
        self._saved_at, self._cost = time.monotonic(), 0.0

    def between_steps(self) -> None:
        if time.monotonic() - self._saved_at > max(_MID_EPOCH_SECONDS, _WORK_PER_SAVE * self._cost):
            self.save("training")

    def after_epoch(self) -> None:
        if time.monotonic() - self._saved_at > _WORK_PER_SAVE * self._cost:
            self.save("training")

    def _metrics(self, status: str, test: Score | None) -> Record:
        job, progress = self.trainer.job, self.trainer.progress
        kept = progress.epochs[progress.kept_epoch - 1] if progress.kept_epoch else {}
        return {
            "status": status,
            "test_accuracy": None,
            "test_loss": None,
            **{f"test_{name}": value for name, value in (test.metrics if test else {}).items()},
            **{name: value for name, value in kept.items() if name.startswith("validation_")},
            "best_epoch": progress.kept_epoch or None,
            "steps": progress.step,
            "examples": {"train": len(job.train), "validation": len(job.validation), "test": len(job.test)},
            "skipped": len(self.skipped),
            "epochs": progress.epochs,
        }

    def _weights(self) -> dict[str, bytes]:
        job = self.trainer.job
        files = {runs.WEIGHTS: safetensors_bytes(self.trainer.kept or weights_of(job.model))}
        if self._stores_network:
            try:
                with self.trainer.holding_kept_weights():
                    files[runs.NETWORK] = networks.as_onnx(job.model.eval(), job.task)
            except (InputError, MissingExtra) as error:
                self._stores_network = False
                self.trainer.watcher.say(f"The network cannot be stored in the run, so give --model to use it: {error}")
        return files

    def save(self, status: str, test: Score | None = None) -> Record:
        start, trainer = time.monotonic(), self.trainer
        metrics = self._metrics(status, test)
        files = {runs.METRICS: runs.as_json(metrics)}
        files[runs.REPORT] = report_page(
            self.folder.resolve().name, self.config, metrics, test, self.told, self.skipped
        )
        if not trainer.is_mid_step:
            files[runs.CHECKPOINT] = checkpoint_bytes(trainer)
        if self._weights_of != trainer.progress.kept_epoch or not trainer.kept:
            files |= self._weights()
        stale = []
        if self._is_first:
            files |= {runs.CONFIG: runs.as_json(self.config)} | trainer.job.task.files()
            if self.skipped:
                files[runs.SKIPPED] = "".join(f"{line}\n" for line in self.skipped).encode("utf-8", "backslashreplace")
            if not self.has_checkpoint:  # what a run that is being replaced may have left
                stale = [name for name in (runs.NETWORK, runs.SKIPPED, runs.CHECKPOINT) if name not in files]
        commit(self.folder, files, stale)
        self.board.write(trainer.progress, metrics)
        self.has_checkpoint |= runs.CHECKPOINT in files
        self._is_first, self._weights_of = False, trainer.progress.kept_epoch
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start
        return metrics
