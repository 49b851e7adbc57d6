"""What every task shares whose model gives one row of logits for an example."""

from __future__ import annotations

import abc
import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import nn
from .._compiler.compiled import compile
from .._core.tensor import Tensor
from .._formats.cells import label_key
from .._formats.errors import InputError
from .._formats.tables import listed
from .task import MISTAKES_SHOWN, Examples, Mistake, Record, Score, Task

MAX_CLASSES = 100_000


def check_classes(classes: Sequence[str], source: object) -> None:
    if len(classes) < 2:
        only = f"only the class {classes[0]!r}" if classes else "no classes"
        raise InputError(f"{source} has {only}; training needs two classes or more")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}")


def class_numbers(classes: Sequence[str], labels: Iterable[str]) -> list[int]:
    """-1 for a label that is none of the classes, however it is spelled."""
    exact = {name: number for number, name in enumerate(classes)}
    loose = {label_key(name): number for name, number in exact.items()}
    return [exact[name] if name in exact else loose.get(label_key(name), -1) for name in labels]


def tell_of_rare_classes(say: Callable[[str], None], *splits: Iterable[str]) -> None:
    """From the labels for training, validation and test."""
    train, validation, test = map(set, splits)
    if unlearned := sorted((validation | test) - train):
        say(f"No training example has the class {listed(unlearned)}, so it cannot be learned")
    if untested := sorted(train - test):
        say(f"No test example has the class {listed(untested)}, so the result says nothing of it")


class Classification(Task):
    """A batch is the model's inputs, and then the labels."""

    goal = "accuracy"
    smoothing = 0.0  # of the labels, in training
    classes: list[str]

    @abc.abstractmethod
    def inputs(self, raws: Sequence[Any]) -> tuple[Tensor, ...]:
        """A batch without its labels."""

    def network_offers(self) -> dict[str, Any]:
        return {"outputs": len(self.classes)}

    def logits(self, model: nn.Module, *inputs: Tensor) -> Tensor:
        return model(*inputs)

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.logits(model, *batch[:-1]), batch[-1], label_smoothing=self.smoothing)

    @functools.cached_property
    def _log_probabilities(self) -> Callable[..., Tensor]:
        return compile(lambda model, *inputs: self.logits(model, *inputs).log_softmax(1))

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        truths, answers = np.empty((2, len(examples)), np.int64)
        losses, confidences = np.empty((2, len(examples)))
        for indices, (*inputs, labels) in examples.in_order(self.scoring_batch):
            logs, truths[indices] = self._log_probabilities(model, *inputs).numpy(force=True), labels.numpy(force=True)
            answers[indices], confidences[indices] = logs.argmax(1), np.exp(logs.max(1))
            losses[indices] = -logs[np.arange(len(logs)), truths[indices]]
        score = Score({"loss": float(losses.mean()), "accuracy": float((truths == answers).mean())}, self.classes)
        if thorough:
            wrong = np.flatnonzero(truths != answers)
            score.confusion = collections.Counter(zip(truths.tolist(), answers.tolist()))
            score.mistakes = [
                Mistake(examples.show(n), self.classes[truths[n]], f"{self.classes[answers[n]]} ({confidences[n]:.0%})")
                for n in wrong[np.argsort(-losses[wrong], kind="stable")[:MISTAKES_SHOWN]].tolist()
            ]
        return score

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        logs = self._log_probabilities(model, *self.inputs(raws)).numpy(force=True)
        return [{"class": self.classes[row.argmax()], "probability": float(np.exp(row.max()))} for row in logs]
