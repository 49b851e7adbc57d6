"""Classifying text."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ... import models, nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.tables import listed
from ..._ops.joining import cat
from .. import sources
from ..classifying import Classification, check_classes, class_numbers, tell_of_rare_classes
from ..task import Array, Examples, Job, Recipe, Record, Request, clipped, stored_count
from . import pretrained
from .common import as_text, held_out, tell_of_cuts
from .labelling import Labelling
from .pretrained import Pieces
from .sequences import Sequences, digest_of, tensor_of
from .vocabularies import with_ngrams, words_of

_NETWORKS = {"lstm": models.LSTMClassifier, "gru": models.GRUClassifier, "cnn": models.CNNClassifier}
_MAX_WORDS, _MAX_PIECES = 512, 256
_LOST = 0.3


class _Texts(Examples):
    def __init__(self, task: TextTask, texts: list[str], labels: Sequence[int]) -> None:
        self.task, self.texts, self.labels = task, texts, np.array(labels, np.int64)
        self.sequences = task.encode(texts)
        self.lengths = self.sequences.lengths

    def __len__(self) -> int:
        return len(self.texts)

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        return *self.task.padded(self.sequences, indices, chance), tensor_of(self.labels[indices])

    def show(self, index: int) -> str:
        return self.texts[index]

    def digest(self) -> bytes:
        return self.sequences.digest() + digest_of(self.labels)


@dataclasses.dataclass
class TextTask(Labelling, Classification):
    name, head = "text", "sequence"
    choices = tuple(_NETWORKS)
    most_features, smoothing = 60_000, 0.1
    describe = staticmethod(with_ngrams)

    max_length: int = _MAX_WORDS

    @staticmethod
    def sizes_for(network: str) -> Record:
        return {"embedding_dim": 64, "channels" if network == "cnn" else "hidden_size": 64}

    @classmethod
    def prepare(cls, request: Request, found: sources.LabelledText) -> Job:
        classes = sorted(set(found.labels))
        check_classes(classes, request.data)
        keys = [" ".join(words_of(text, _MAX_WORDS)) for text in found.texts]
        parts = held_out(request, found.parts, keys, found.labels)
        learned = {found.labels[n] for n in parts[0]}
        check_classes(sorted(learned), f"the training part of {request.data}")
        request.say(f"{len(classes):,} classes: {listed(classes)}")
        tell_of_rare_classes(request.say, *((found.labels[n] for n in part) for part in parts))
        task, model = cls.begun(request, found.columns, classes, (keys[n].split() for n in parts[0]))
        if isinstance(task.reader, Pieces):
            task.max_length = min(_MAX_PIECES, task.reader.config.max_length)
        numbers = {name: number for number, name in enumerate(classes)}
        train, validation, test = (
            _Texts(task, [found.texts[n] for n in part], [numbers[found.labels[n]] for n in part]) for part in parts
        )
        tell_of_cuts(request.say, task.max_length, *(each.sequences.lengths for each in (train, validation, test)))
        return Job(task, model, train, validation, test, task._recipe(len(train), len(train.sequences.entries)))

    def _recipe(self, examples: int, tokens: int) -> Recipe:
        if isinstance(self.reader, Pieces):
            epochs = clipped(2000 / examples, 3, 10) if tokens < 100_000 else 2 if tokens < 500_000 else 1
            return Recipe(epochs, 16 if examples < 5000 else 32, pretrained.bert_rate(self.reader.config), clip=1.0)
        epochs = clipped(3e6 / tokens, 3, clipped(10_000 / examples, 8, 40))
        return Recipe(epochs, 16 if examples < 1000 else 32 if examples < 8000 else 64, 0.003, clip=5.0)

    def encode(self, texts: Sequence[str]) -> Sequences:
        if isinstance(self.reader, Pieces):
            return Sequences.of([each.ids for each in self.reader.encodings(texts, self.max_length)])
        return self.reader.encode(words_of(text, self.max_length) for text in texts)

    def padded(self, sequences: Sequences, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        if isinstance(self.reader, Pieces):
            return self.reader.inputs(sequences, indices)
        return (self.reader.inputs(sequences, indices, chance, _LOST),)

    def inputs(self, raws: Sequence[Any]) -> tuple[Tensor, ...]:
        if not all(as_text(raw).strip() for raw in raws):
            raise InputError("a text is empty")
        sequences = self.encode(raws)
        tell_of_cuts(warnings.warn, self.max_length, sequences.lengths)
        return self.padded(sequences, np.arange(len(raws)), None)

    def settings(self) -> Record:
        return super().settings() | {"max_length": self.max_length}

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        return dataclasses.replace(super().restore(config, read), max_length=stored_count(config, "max_length"))

    def build_model(self) -> nn.Module:
        if isinstance(self.reader, Pieces):
            return models.BertForSequenceClassification(self.reader.config)
        return _NETWORKS[self.network](len(self.reader), len(self.classes), **self.sizes)

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        if not isinstance(model, models.TextClassifier):
            return super().loss(model, *batch)
        both = cat(model.opinions(batch[0]))
        return nn.functional.cross_entropy(both, batch[1].repeat(2), label_smoothing=self.smoothing)

    def labelled(self, request: Request) -> Examples:
        found = sources.read_as(request, self.name, self.columns)
        texts, labels, numbers = [], [], class_numbers(self.classes, found.labels)
        for text, label, number, origin in zip(found.texts, found.labels, numbers, found.origins):
            if number < 0:
                request.skip(f"{origin} has the class {label!r}, which the run does not know")
            else:
                texts.append(text)
                labels.append(number)
        if not texts:
            raise InputError(f"{request.data} has none of the run's classes, which are {listed(self.classes)}")
        examples = _Texts(self, texts, labels)
        tell_of_cuts(request.say, self.max_length, examples.sequences.lengths)
        return examples
