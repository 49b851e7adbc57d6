"""What classifying and tagging share: both read words with their features, or a pretrained BERT's pieces."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from ... import models, nn
from ..._core.tensor import Tensor
from .. import networks
from ..run_folders import TOKENIZER
from ..task import Record, Request, stored_strings
from . import pretrained, vocabularies
from .common import LanguageTask
from .pretrained import Pieces
from .vocabularies import Features


@dataclasses.dataclass
class Labelling(LanguageTask):
    pretrained_network = "bert"
    scoring_batch = 64
    head: ClassVar[str]  # as `from_pretrained` names it
    most_features: ClassVar[int]

    network: str
    sizes: Record
    columns: list[str]
    classes: list[str]
    reader: Features | Pieces

    @staticmethod
    @abc.abstractmethod
    def describe(words: Sequence[str]) -> Iterable[Sequence[str]]:
        """Each word's features, for a built-in network."""

    @staticmethod
    @abc.abstractmethod
    def sizes_for(network: str) -> Record: ...

    @classmethod
    def _describer(cls, network: str) -> vocabularies.Describe:
        return vocabularies.alone if network == networks.OWN else cls.describe

    @classmethod
    def begun(
        cls, request: Request, columns: list[str], classes: list[str], sentences: Iterable[Sequence[str]]
    ) -> tuple[Self, nn.Module]:
        """The task and its model, from the words of the training part."""
        network = cls.chosen_network(request)
        if request.pretrained is not None:
            model, pieces = pretrained.bert(request.pretrained, cls.head, classes)
            request.say(f"Model: {request.pretrained}, fine-tuned")
            return cls(network, pieces.sizes(), columns, classes, pieces), model
        features = Features.fitted(sentences, cls._describer(network), cls.most_features)
        if network == networks.OWN:
            task = cls(network, {}, columns, classes, features)
            request.say(f"Model: {request.model}, on {len(features.entries):,} different words")
            return task, networks.own_network(str(request.model), task)
        task = cls(network, cls.sizes_for(network), columns, classes, features)
        model = task.build_model()
        request.say(
            f"Model: {type(model).__name__}, on {len(features.entries):,} different words and features of words"
        )
        return task, model

    def settings(self) -> Record:
        stored = {"classes": self.classes, "columns": self.columns, "sizes": self.sizes}
        return stored | ({"features": self.reader.width} if isinstance(self.reader, Features) else {})

    def files(self) -> dict[str, bytes]:
        return self.reader.files()

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        network, sizes = config["model"], dict(config["sizes"])
        reader: Features | Pieces
        if network == cls.pretrained_network:
            reader = Pieces.restore(read(TOKENIZER), models.BertConfig(**sizes))
        else:
            reader = Features(vocabularies.stored(read), cls._describer(network), config["features"])
        return cls(network, sizes, stored_strings(config, "columns"), stored_strings(config, "classes"), reader)

    def network_offers(self) -> dict[str, Any]:
        return {"vocab_size": len(self.reader), "outputs": len(self.classes)}

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        return self.reader.example_inputs()

    def parameter_groups(self, model: nn.Module, lr: float) -> list[dict[str, Any]]:
        return (pretrained.bert_groups if isinstance(self.reader, Pieces) else super().parameter_groups)(model, lr)
