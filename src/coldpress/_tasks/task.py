"""What a kind of task provides, so that training, reports and the commands serve every kind alike.

A kind is a `Task` subclass, listed in `kinds.py`. A task holds only what a run stores: sizes, classes, vocabulary,
scaling. The data stays in `Examples`.
"""

from __future__ import annotations

import abc
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from PIL import Image

from .. import nn
from .._core.interop import peek
from .._core.tensor import Tensor
from .._formats.errors import InputError

Array = np.ndarray[Any, Any]
Record = dict[str, Any]  # one answer, of what JSON can hold


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for. The same request and data must always give the same job, for `--resume`."""

    data: Path
    model: str | None = None
    pretrained: str | None = None
    target: str | None = None
    task: str | None = None
    seed: int = 0
    device: str = "cpu"  # where it trains, which a run does not store
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # a kind's own; stored as JSON
    say: Callable[[str], None] = print  # tells what was chosen
    skip: Callable[[str], None] = print  # names one picture or row that is left out, and why; the caller counts


class Examples(abc.ABC):
    """One split of the data."""

    lengths: Array | None = None  # if given, examples of like length are batched together
    answers: int | None = None  # how many an accuracy is the share of, if there are several to an example

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        """Inputs, then targets. `chance` is given only in training, and is the only source of augmentation.

        It may be called on another thread, ahead of time. Few distinct shapes mean few plans, so round lengths up.
        """

    def show(self, index: int) -> str | Image.Image:
        """An example, as the report shows it."""
        return f"example {index + 1}"

    def digest(self) -> bytes:
        """Tells `--resume` whether the data has changed."""
        digest = hashlib.sha256()
        for _, batch in self.in_order(256):
            for tensor in batch:
                digest.update(peek(tensor).tobytes())
        return digest.digest()

    def in_order(self, batch_size: int) -> Iterator[tuple[Array, tuple[Tensor, ...]]]:
        """Each batch, with its indices."""
        order = np.arange(len(self)) if self.lengths is None else np.argsort(self.lengths, kind="stable")
        for start in range(0, len(order), batch_size):
            yield order[start : start + batch_size], self.batch(order[start : start + batch_size], None)


class Mistake(NamedTuple):
    example: str | Image.Image
    truth: str
    answer: str


@dataclasses.dataclass
class Score:
    """How a model did on some examples. A run stores the metrics with `validation_` or `test_` before their names."""

    metrics: dict[str, float]  # always `loss`; `accuracy` is a fraction
    classes: Sequence[str] = ()
    confusion: Mapping[tuple[int, int], int] = dataclasses.field(default_factory=dict)  # by truth and answer
    points: Array | None = None  # rows of a true number and the answer
    mistakes: Sequence[Mistake] = ()  # the worst first, up to `MISTAKES_SHOWN`
    samples: Sequence[str | Image.Image] = ()  # of what the model writes or draws


MISTAKES_SHOWN = 24


@dataclasses.dataclass(frozen=True)
class Recipe:
    """AdamW, at a rate that rises and then falls to zero. The user's options replace these defaults."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float = 0.01
    clip: float | None = None  # of the gradients' norm
    patience: int = 5  # epochs with no better validation result, after which training winds down; 0 for never


def clipped(count: float, least: int, most: int) -> int:
    """For the sizes of a recipe."""
    return min(max(round(count), least), most)


@dataclasses.dataclass
class Job:
    task: Task
    model: nn.Module  # with its first weights, pretrained or not
    train: Examples
    validation: Examples
    test: Examples
    recipe: Recipe
    tests_each_epoch: bool = False  # only to report; the test split never decides anything


class Item(NamedTuple):
    """One input to `predict`."""

    origin: Record  # what names it in the output, such as {"file": ...} or {"row": 3}
    raw: Any  # what `Task.answer` takes: a Pillow picture, a string, a row as a dict


class Task(abc.ABC):
    name: ClassVar[str]  # as in `--task` and in config.json
    options: ClassVar[tuple[str, ...]] = ()  # those of `train` that are this kind's own
    goal: str = "loss"  # the validation metric that picks the weights; lower is better only for `loss`
    scoring_batch: int = 128
    network: str  # the model's name, or `networks.OWN`

    @classmethod
    @abc.abstractmethod
    def prepare(cls, request: Request, found: Any) -> Job:
        """Split the data, fit the preprocessing to the training part alone, and choose a model and a recipe.

        `found` is whatever was read in telling the kind of the data. Coldpress's random seed has been set.
        """

    def __getstate__(self) -> dict[str, Any]:
        """Without compiled functions, which are made again on first use."""
        return {name: value for name, value in vars(self).items() if not hasattr(value, "_history")}

    @abc.abstractmethod
    def settings(self) -> Record:
        """What config.json holds beside its header, `task`, `model` and `training`."""

    def files(self) -> dict[str, bytes]:
        """Further files for the run, such as a tokenizer's."""
        return {}

    @classmethod
    @abc.abstractmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        """From config.json and `files`. A KeyError, TypeError or ValueError is reported as damage to the run."""

    @abc.abstractmethod
    def build_model(self) -> nn.Module:
        """With any weights, and from the settings alone: it downloads nothing. Not called for the user's own."""

    @abc.abstractmethod
    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        """Arguments that the model's `forward` takes, in a batch of 2; and by each one's name, its free axes' names."""

    def network_offers(self) -> dict[str, Any]:
        """What the user's own network may be told, such as `in_features`. `outputs` is also checked."""
        return {}

    def parameter_groups(self, model: nn.Module, lr: float) -> list[dict[str, Any]]:
        return [{"params": [each for each in model.parameters() if each.requires_grad], "lr": lr}]

    def set_training(self, model: nn.Module) -> None:
        model.train()

    @abc.abstractmethod
    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        """The mean loss of a training batch. It runs under `compile`, so it should not bring values to Python."""

    @abc.abstractmethod
    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        """The model is in evaluation mode and gradients are off. Unless `thorough`, only the metrics are used."""

    @abc.abstractmethod
    def labelled(self, request: Request) -> Examples:
        """For `evaluate`: the data at `request.data`, or its test part if it names one, preprocessed as in training."""

    def several(self, given: Any) -> Iterable[Any]:
        """The inputs in what a program gave to `Run.predict`, which may be just one."""
        is_one = isinstance(given, (str, bytes, os.PathLike, Mapping)) or not isinstance(given, Iterable)
        return [given] if is_one else given

    def is_location(self, value: Any) -> bool:
        """Whether what a program gave to `Run.predict` is for `items` to read, and not itself a raw input."""
        return isinstance(value, (str, os.PathLike))

    @abc.abstractmethod
    def items(self, argument: str) -> Iterator[Item | InputError]:
        """For `predict`: the inputs in one argument, which is a file, a folder or, where that fits, a text."""

    @abc.abstractmethod
    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        """A record for each raw input. The model is in evaluation mode and gradients are off."""

    def shown(self, record: Record) -> Record:
        """An answer as a table shows it to a person."""
        return record


def stored_strings(config: Record, name: str) -> list[str]:
    if not isinstance(config[name], list) or not all(isinstance(each, str) for each in config[name]):
        raise ValueError(f"its {name} are not a list of strings")
    return config[name]


def stored_count(config: Record, name: str) -> int:
    if type(config[name]) is not int or not 0 < config[name] <= 1 << 20:
        raise ValueError(f"its {name} is {config[name]!r}")
    return config[name]
