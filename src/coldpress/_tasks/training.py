"""The training loop. All of its state is in the weights, the optimizer, the random position and `Progress`."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from .. import nn, optim
from .._compiler.compiled import compile
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .schedule import Schedule, batch_count, batches
from .task import Examples, Job, Record, Score
from .weights import load_weights, weights_of

_COMPILING_STEPS = 3  # a process's first steps can take seconds


class Watcher(Protocol):
    """Is told how training goes, and can stop it."""

    stop_requested: bool
    interruptible: bool  # set by training while a KeyboardInterrupt would lose next to nothing

    def stepped(self, epoch: int, epochs: int, done: int, total: int, loss: float) -> None: ...

    def finished_epoch(self, record: Record, epochs: int) -> None: ...

    def say(self, text: str) -> None: ...


@dataclasses.dataclass
class Progress:
    schedule: Schedule
    step: int = 0
    epochs: list[Record] = dataclasses.field(default_factory=list)
    kept_epoch: int = 0  # whose weights the run holds
    gained_epoch: int = 0  # the last that was better than all before it
    loss_sum: float = 0  # this and the rest are of the epoch under way
    seen: int = 0
    seconds: float = 0

    @property
    def is_finished(self) -> bool:
        return len(self.epochs) >= self.schedule.epochs


def _copied(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in weights_of(model).items()}


class Trainer:
    def __init__(self, job: Job, seed: int, watcher: Watcher) -> None:
        self.job, self.seed, self.watcher, recipe = job, seed, watcher, job.recipe
        groups = job.task.parameter_groups(job.model, recipe.lr)
        self.optimizer = optim.AdamW(groups, recipe.lr, weight_decay=recipe.weight_decay)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._parameters = [each for group in self.optimizer.param_groups for each in group["params"]]
        self.device = self._parameters[0].device
        self.progress = Progress(Schedule.over(batch_count(len(job.train), recipe.batch_size), recipe.epochs))
        self.kept: dict[str, Tensor] = {}
        self.is_mid_step = False
        self._steps_here, self._update = 0, compile(self._plain_update)

    def _batch(self, indices: Any) -> tuple[Tensor, ...]:
        return self.job.train.batch(indices, np.random.default_rng([self.seed, 3, self.progress.step]))

    def _loss(self, *batch: Tensor) -> Tensor:
        return self.job.task.loss(self.job.model, *batch)

    def set_rates(self, factor: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates):
            group["lr"] = peak * factor

    def _plain_update(self, *batch: Tensor) -> Tensor:
        loss = self._loss(*(each.to(self.device) for each in batch))
        loss.backward()
        if self.job.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self._parameters, self.job.recipe.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    @contextlib.contextmanager
    def _interruptible(self, allowed: bool = True) -> Iterator[None]:
        if self.watcher.stop_requested:
            raise KeyboardInterrupt
        try:
            self.watcher.interruptible = allowed
            yield
        finally:
            self.watcher.interruptible = False

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise InputError(f"the loss became {loss} at step {self.progress.step:,}; try a smaller --lr")
        return loss

    def _step(self, indices: Any) -> float:
        progress, start = self.progress, time.perf_counter()
        with self._interruptible():
            batch = self._batch(indices)
        self.set_rates(progress.schedule.factor(progress.step))
        with self._interruptible(self._steps_here < _COMPILING_STEPS):
            self.is_mid_step = True
            try:
                loss = self._update(*batch).item()
            except ValueError as error:
                if len(indices) == 1 and str(error).startswith("batch_norm"):
                    raise InputError(
                        "this network's batch norm cannot learn from one example; raise --batch-size"
                    ) from error
                raise
            self._finite(loss)
        progress.step, self._steps_here = progress.step + 1, self._steps_here + 1
        progress.loss_sum, progress.seen = progress.loss_sum + loss * len(indices), progress.seen + len(indices)
        progress.seconds += time.perf_counter() - start
        self.is_mid_step = False
        return loss

    def score(self, examples: Examples, thorough: bool = False) -> Score:
        with self._interruptible(), no_grad(), self.device:  # where the batches are then made
            score = self.job.task.score(self.job.model.eval(), examples, thorough)
        self._finite(score.metrics["loss"])
        return score

    @contextlib.contextmanager
    def holding_kept_weights(self) -> Iterator[None]:
        current = _copied(self.job.model)
        try:
            load_weights(self.job.model, self.kept or current)
            yield
        finally:
            load_weights(self.job.model, current)

    def _judge(self, record: Record) -> None:
        """The latest weights are kept unless they are clearly worse than the best, since the rate falls with time."""
        progress, goal, sign = self.progress, self.job.task.goal, -1 if self.job.task.goal == "loss" else 1
        best = max((sign * each[f"validation_{goal}"] for each in progress.epochs), default=-math.inf)
        least_loss = min((each["validation_loss"] for each in progress.epochs), default=math.inf)
        is_share = goal == "accuracy" and 0 <= best <= 1
        counted = self.job.validation.answers or len(self.job.validation)
        share = (best * counted + 2) / (counted + 4)  # Agresti and Coull's, since a perfect score on few is noisy too
        noise = math.sqrt(share * (1 - share) / counted) if is_share else 0
        if sign * record[f"validation_{goal}"] >= best - noise:
            self.kept, progress.kept_epoch = _copied(self.job.model), record["epoch"]
        if sign * record[f"validation_{goal}"] > best or record["validation_loss"] < least_loss:
            progress.gained_epoch = record["epoch"]

    def epoch(self, between_steps: Callable[[], None]) -> None:
        """What is left of the current one."""
        job, progress, number = self.job, self.progress, len(self.progress.epochs) + 1
        order = batches(job.train, job.recipe.batch_size, np.random.default_rng([self.seed, 2, number]))
        for indices in order[progress.step - (number - 1) * len(order) :]:
            if progress.seen == 0 or not self._steps_here or not job.model.training:
                job.task.set_training(job.model)
            loss, epochs = self._step(indices), progress.schedule.epochs
            done = (number - 1) * len(job.train) + progress.seen
            self.watcher.stepped(number, epochs, done, epochs * len(job.train), loss)
            between_steps()
        record: Record = {"epoch": number, "train_loss": progress.loss_sum / progress.seen}
        for part, examples in {"validation": job.validation, "test": job.test}.items():
            if part == "validation" or job.tests_each_epoch:
                record |= {f"{part}_{name}": value for name, value in self.score(examples).metrics.items()}
        record["samples_per_second"] = progress.seen / progress.seconds
        self._judge(record)
        progress.epochs.append(record)
        progress.loss_sum = progress.seen = progress.seconds = 0
        self.watcher.finished_epoch(record, progress.schedule.epochs)
        if job.recipe.patience and number - progress.gained_epoch == job.recipe.patience:
            before, progress.schedule = progress.schedule, progress.schedule.wound_down(number)
            if progress.schedule is not before:
                self.watcher.say(
                    f"No better since epoch {progress.gained_epoch}, so it will stop after {progress.schedule.epochs}."
                )
