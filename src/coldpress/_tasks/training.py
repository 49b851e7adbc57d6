"""Training a picture classifier into a run."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .. import nn, optim
from .._compiler.compiled import compile
from .._core.random import manual_seed
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._ops.creation import tensor
from ..utils.data import DataLoader, TensorDataset
from .labelled_images import LabelledImages, Split
from .pictures import border_brightness
from .runs import Config, Preprocessing, save_run

SAMPLE_DATA = Path(__file__).with_name("fashion_sample")
_WARM_UP = 0.1  # the share of the steps over which the learning rate rises
_EVALUATION_BATCH = 250


@dataclasses.dataclass(frozen=True)
class Settings:
    model: str
    epochs: int
    batch_size: int
    lr: float
    seed: int


class Watcher(Protocol):
    """Is told how training goes, and can stop it."""

    stop_requested: bool
    interruptible: bool  # set by training while a KeyboardInterrupt would lose nothing

    def stepped(self, epoch: int, samples: int, loss: float) -> None: ...

    def finished_epoch(self, record: dict[str, Any]) -> None: ...


def _preprocessing(images: np.ndarray[Any, Any]) -> Preprocessing:
    sample = images[:: max(1, images.size >> 23)]  # a few million pixels, from all over the data
    return Preprocessing(images.shape[1:], float(sample.mean()), float(sample.std()) or 1.0, border_brightness(sample))


def _batches(split: Split, batch_size: int, shuffle: bool = False) -> DataLoader[Any]:
    return DataLoader(TensorDataset(tensor(split.images), tensor(split.labels)), batch_size, shuffle)


def _rate_factor(step: int, total: int) -> float:
    """A straight rise, then a straight fall to zero."""
    peak = _WARM_UP * total
    return min(1.0, (step + 1) / peak, max(total - step, 0) / (total - peak))


class _Trainer:
    def __init__(self, data: LabelledImages, settings: Settings, watcher: Watcher) -> None:
        manual_seed(settings.seed)
        self.watcher = watcher
        self.config = Config(
            settings.model, data.classes, _preprocessing(data.train.images), dataclasses.asdict(settings)
        )
        self.model = self.config.build_model()
        self.train_batches = _batches(data.train, settings.batch_size, shuffle=True)
        self.test_batches = _batches(data.test, _EVALUATION_BATCH)
        self.optimizer = optim.AdamW(self.model.parameters(), settings.lr)
        total = settings.epochs * len(self.train_batches)
        self.schedule = optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: _rate_factor(step, total))
        self.step, self.score = compile(self._step), compile(self._score)

    def _step(self, pixels: Tensor, labels: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(self.config.preprocessing(pixels)), labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @no_grad()
    def _score(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(self.config.preprocessing(pixels))
        return nn.functional.cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()

    def _until_stopped(self, batches: DataLoader[Any]) -> Iterator[Any]:
        for batch in batches:
            if self.watcher.stop_requested:
                raise KeyboardInterrupt
            yield batch

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise InputError(f"the loss became {loss} at step {self.schedule.last_epoch}; try a smaller --lr")
        return loss

    def epoch(self, number: int) -> dict[str, Any]:
        start, total, seen = time.perf_counter(), 0.0, 0
        self.model.train()
        for pixels, labels in self._until_stopped(self.train_batches):
            loss = self.step(pixels, labels).item()
            self.schedule.step()
            total, seen = total + self._finite(loss) * len(labels), seen + len(labels)
            self.watcher.stepped(number, len(labels), loss)
        seconds = time.perf_counter() - start
        self.model.eval()
        scores = [[score.item() for score in self.score(*batch)] for batch in self._until_stopped(self.test_batches)]
        test_loss, accuracy = (sum(column) / len(self.test_batches.dataset) for column in zip(*scores))
        measured = {"train_loss": total / seen, "test_loss": self._finite(test_loss), "test_accuracy": accuracy}
        return {"epoch": number, **measured, "samples_per_second": seen / seconds}


def train(data: LabelledImages, folder: Path, settings: Settings, watcher: Watcher) -> dict[str, Any]:
    """The run is saved after each epoch, and when the watcher stops it. Returns the metrics as last saved."""
    trainer = _Trainer(data, settings, watcher)
    history: list[dict[str, Any]] = []

    def save(status: str) -> dict[str, Any]:
        # Weights from the middle of an epoch have not been tested.
        latest = {} if status == "interrupted" else history[-1]
        tested = {name: latest.get(name) for name in ("test_accuracy", "test_loss")}
        metrics = {"status": status, **tested, "steps": trainer.schedule.last_epoch, "epochs": history}
        save_run(folder, trainer.config, trainer.model, metrics)
        return metrics

    for number in range(1, settings.epochs + 1):
        try:
            try:
                watcher.interruptible = True
                history.append(trainer.epoch(number))
            finally:
                watcher.interruptible = False
        except KeyboardInterrupt:
            return save("interrupted")
        metrics = save("finished" if number == settings.epochs else "training")
        watcher.finished_epoch(history[-1])
    return metrics
