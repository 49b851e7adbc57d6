"""Classifying text."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ... import models, nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.tables import listed
from ..._ops.joining import cat
from .. import networks, sources
from ..classifying import Classification, check_classes, stored_classes
from ..task import Array, Examples, Job, Recipe, Record, Request
from . import pretrained, vocabularies
from .common import LanguageTask, as_text, epochs_within, held_out, stored_count, stored_strings
from .pretrained import Pieces
from .sequences import Sequences, digest_of, tensor_of
from .vocabularies import Features, words_of

_NETWORKS = {"lstm": models.LSTMClassifier, "gru": models.GRUClassifier, "cnn": models.CNNClassifier}
_MAX_WORDS, _MAX_PIECES = 512, 256
_MOST_FEATURES = 60_000
_LOST = 0.3


def _sizes(network: str) -> Record:
    return {"embedding_dim": 64, "channels" if network == "cnn" else "hidden_size": 64}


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
class TextTask(LanguageTask, Classification):
    name = "text"
    choices = tuple(_NETWORKS)
    pretrained_network = "bert"
    scoring_batch, smoothing = 64, 0.1

    network: str
    sizes: Record
    columns: list[str]
    classes: list[str]
    reader: Features | Pieces
    max_length: int

    @classmethod
    def prepare(cls, request: Request, found: sources.LabelledText) -> Job:
        network, classes = cls.chosen_network(request), sorted(set(found.labels))
        check_classes(classes, request.data)
        keys = [" ".join(words_of(text, _MAX_WORDS)) for text in found.texts]
        parts = held_out(request, found.parts, keys, found.labels)
        learned = {found.labels[n] for n in parts[0]}
        check_classes(sorted(learned), f"the training part of {request.data}")
        if unlearned := [name for name in classes if name not in learned]:
            request.say(f"No training example has the class {listed(unlearned)}, so it cannot be learned")
        if request.pretrained is not None:
            model, pieces = pretrained.bert(request.pretrained, "sequence", classes)
            task = cls(
                network, pieces.sizes(), found.columns, classes, pieces, min(_MAX_PIECES, pieces.config.max_length)
            )
            request.say(f"Model: {request.pretrained}, fine-tuned")
        else:
            is_own = network == networks.OWN
            sentences, describe = (keys[n].split() for n in parts[0]), cls._describer(network)
            features = Features.fitted(sentences, describe, _MOST_FEATURES)
            task = cls(network, {} if is_own else _sizes(network), found.columns, classes, features, _MAX_WORDS)
            model = networks.own_network(str(request.model), task) if is_own else task.build_model()
            units = "words or Chinese characters" + ("" if is_own else " and their n-grams")
            request.say(f"Model: {request.model or network}, on {len(features.entries):,} {units}")
        request.say(f"{len(classes):,} classes: {listed(classes)}")
        numbers = {name: number for number, name in enumerate(classes)}
        splits = [
            _Texts(task, [found.texts[n] for n in part], [numbers[found.labels[n]] for n in part]) for part in parts
        ]
        if cut := sum(int((each.sequences.lengths == task.max_length).sum()) for each in splits):
            request.say(f"Texts are cut after {task.max_length} tokens; {cut:,} are that long")
        return Job(task, model, splits[0], splits[1], splits[2], task._recipe(splits[0]))

    @staticmethod
    def _describer(network: str) -> vocabularies.Describe:
        return vocabularies.alone if network == networks.OWN else vocabularies.with_ngrams

    def _recipe(self, train: _Texts) -> Recipe:
        tokens = int(train.sequences.lengths.sum())
        if isinstance(self.reader, Pieces):
            epochs = epochs_within(
                120_000, tokens, 2 if len(train) < 20_000 else 1, max(3, min(2000 // len(train), 10))
            )
            return Recipe(epochs, 16 if len(train) < 5000 else 32, pretrained.bert_rate(self.reader.config), clip=1.0)
        batch_size = 16 if len(train) < 1000 else 32 if len(train) < 8000 else 64
        return Recipe(
            epochs_within(3e6, tokens, 3, max(10, min(10_000 // len(train), 40))), batch_size, 0.003, clip=5.0
        )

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
        return self.padded(self.encode(raws), np.arange(len(raws)), None)

    def settings(self) -> Record:
        stored = {"classes": self.classes, "columns": self.columns, "max_length": self.max_length, "sizes": self.sizes}
        return stored | ({"features": self.reader.width} if isinstance(self.reader, Features) else {})

    def files(self) -> dict[str, bytes]:
        return self.reader.files()

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        network, sizes = config["model"], dict(config["sizes"])
        reader: Features | Pieces
        if network == cls.pretrained_network:
            reader = Pieces.restore(read(pretrained.FILE), models.BertConfig(**sizes))
        else:
            reader = Features(vocabularies.stored(read), cls._describer(network), config["features"])
        columns, longest = stored_strings(config, "columns"), stored_count(config, "max_length")
        return cls(network, sizes, columns, stored_classes(config), reader, longest)

    def build_model(self) -> nn.Module:
        if isinstance(self.reader, Pieces):
            return models.BertForSequenceClassification(self.reader.config)
        return _NETWORKS[self.network](len(self.reader), len(self.classes), **self.sizes)

    def network_offers(self) -> dict[str, Any]:
        return {"vocab_size": len(self.reader), "outputs": len(self.classes)}

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        return self.reader.example_inputs()

    def parameter_groups(self, model: nn.Module, lr: float) -> list[dict[str, Any]]:
        return (pretrained.bert_groups if isinstance(self.reader, Pieces) else super().parameter_groups)(model, lr)

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        if not isinstance(model, models.TextClassifier):
            return super().loss(model, *batch)
        both = cat(model.opinions(batch[0]))
        return nn.functional.cross_entropy(both, batch[1].repeat(2), label_smoothing=self.smoothing)

    def labelled(self, request: Request) -> Examples:
        found = sources.read_as(request, self.name, self.columns)
        numbers = {spelling: n for n, name in enumerate(self.classes) for spelling in [name.casefold()]}
        numbers |= {name: n for n, name in enumerate(self.classes)}
        texts, labels = [], []
        for text, label, origin in zip(found.texts, found.labels, found.origins):
            if (number := numbers.get(label, numbers.get(label.casefold()))) is None:
                request.skip(f"{origin} has the class {label!r}, which the run does not know")
            else:
                texts.append(text)
                labels.append(number)
        if not texts:
            raise InputError(f"{request.data} has none of the run's classes, which are {listed(self.classes)}")
        return _Texts(self, texts, labels)
