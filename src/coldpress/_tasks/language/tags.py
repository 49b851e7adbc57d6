"""Tagging each token of a sentence."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ... import models, nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.tables import listed
from .. import sources
from ..classifying import check_classes
from ..task import MISTAKES_SHOWN, Array, Examples, Job, Mistake, Recipe, Record, Request, Score, clipped
from . import pretrained
from .common import held_out
from .entities import entities, entity_metrics, marks_entities
from .labelling import Labelling
from .pretrained import Pieces
from .segmenting import joined, tokens_of
from .sequences import UNSCORED, Sequences, tensor_of
from .vocabularies import Features, with_affixes

_SPAN = 128  # a longer sentence is tagged in parts
_MAX_TAGS = 500  # the work for each token goes with the square
_LOST = 0.15


class _Sentences(Examples):
    """An example is a sentence, or a part of a long one."""

    def __init__(self, task: TagTask, sentences: Sequence[Sequence[str]], tags: Sequence[Sequence[int]]) -> None:
        self.reader, self.sentences = task.reader, sentences
        spans = [span for words in sentences for span in self._spans(words)]
        self.tags = Sequences(Sequences.of(tags).entries, map(len, spans))
        if isinstance(self.reader, Pieces):
            self.sequences, self.firsts = self._first_pieces(self.reader, spans)
        else:
            self.sequences = self.reader.encode(spans)
        self.lengths, self.answers = self.sequences.lengths, len(self.tags.entries)

    def _spans(self, words: Sequence[str]) -> Iterator[Sequence[str]]:
        fits = len(words) <= _SPAN
        if fits and len(words) > 1 and isinstance(self.reader, Pieces):
            fits = len(self.reader.encode(" ".join(words))) + 2 <= self.reader.config.max_length
        if fits:
            yield words
        else:
            yield from self._spans(words[: len(words) // 2])
            yield from self._spans(words[len(words) // 2 :])

    @staticmethod
    def _first_pieces(reader: Pieces, spans: Sequence[Sequence[str]]) -> tuple[Sequences, Sequences]:
        """The pieces, and where among them each word begins."""
        pieces, firsts = [], []
        for words, encoding in zip(spans, reader.encodings(list(map(" ".join, spans)), reader.config.max_length)):
            starts = np.cumsum([0, *(len(word) + 1 for word in words[:-1])])
            ends = np.maximum.accumulate([end for _, end in encoding.offsets])
            firsts.append(np.searchsorted(ends, starts, "right").clip(max=len(ends) - 1))
            pieces.append(encoding.ids)
        return Sequences.of(pieces), Sequences.of(firsts)

    def __len__(self) -> int:
        return len(self.tags)

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        if isinstance(self.reader, Features):
            tokens = self.reader.inputs(self.sequences, indices, chance, _LOST)
            return tokens, tensor_of(self.tags.padded(indices, UNSCORED))
        width = max(self.sequences.width(indices), self.tags.width(indices))
        firsts, tags = self.firsts.padded(indices, 0, width), self.tags.padded(indices, UNSCORED, width)
        return *self.reader.inputs(self.sequences, indices), tensor_of(firsts), tensor_of(tags)

    def digest(self) -> bytes:
        return self.sequences.digest() + self.tags.digest()

    def by_sentence(self, names: Sequence[str], tags: Array) -> list[list[str]]:
        named = iter([names[tag] for tag in tags.tolist()])
        return [list(itertools.islice(named, len(words))) for words in self.sentences]

    def around(self, position: int) -> str:
        """A token in brackets, among its neighbours."""
        ends = np.cumsum([len(words) for words in self.sentences])
        number = int(np.searchsorted(ends, position, "right"))
        words, at = self.sentences[number], position - int(ends[number]) + len(self.sentences[number])
        return " ".join([*words[max(at - 6, 0) : at], f"[{words[at]}]", *words[at + 1 : at + 7]])


@dataclasses.dataclass
class TagTask(Labelling):
    name, goal, head = "tags", "accuracy", "tokens"
    choices = ("lstm",)
    most_features = 80_000
    describe = staticmethod(with_affixes)

    by_character: bool = False

    @staticmethod
    def sizes_for(network: str) -> Record:
        return {"embedding_dim": 64, "hidden_size": 96}

    @classmethod
    def prepare(cls, request: Request, found: sources.TaggedText) -> Job:
        classes = sorted({tag for tags in found.tags for tag in tags})
        check_classes(classes, request.data)
        if len(classes) > _MAX_TAGS and cls.chosen_network(request) in cls.choices:
            raise InputError(f"{request.data} has {len(classes):,} different tags, and the limit is {_MAX_TAGS}")
        parts = held_out(request, found.parts, [tuple(words) for words in found.tokens])
        request.say(f"{len(classes):,} tags: {listed(classes)}")
        learned = [found.tokens[n] for n in parts[0]]
        task, model = cls.begun(request, found.columns, classes, learned)
        task.by_character = np.mean([len(word) == 1 for words in learned[:1000] for word in words]).item() > 0.95
        if long := sum(len(words) > _SPAN for words in found.tokens):
            request.say(f"Sentences of over {_SPAN} tokens are tagged in parts; {long:,} are that long")
        train, validation, test = (task._examples(found, part.tolist()) for part in parts)
        return Job(task, model, train, validation, test, task._recipe(train))

    def _examples(self, found: sources.TaggedText, chosen: Sequence[int]) -> _Sentences:
        numbers = {name: number for number, name in enumerate(self.classes)}
        tags = [[numbers[tag] for tag in found.tags[n]] for n in chosen]
        return _Sentences(self, [found.tokens[n] for n in chosen], tags)

    def _recipe(self, train: _Sentences) -> Recipe:
        tokens = len(train.sequences.entries)
        if isinstance(self.reader, Pieces):
            epochs = clipped(200_000 / tokens, 2 if tokens < 400_000 else 1, 10)
            return Recipe(epochs, 16, pretrained.bert_rate(self.reader.config), clip=1.0)
        return Recipe(clipped(2.4e6 / tokens, 2, 30), 16 if len(train) < 3000 else 32, 0.006, clip=5.0)

    def settings(self) -> Record:
        return super().settings() | {"by_character": self.by_character}

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        return dataclasses.replace(super().restore(config, read), by_character=bool(config["by_character"]))

    def build_model(self) -> nn.Module:
        if isinstance(self.reader, Pieces):
            return models.BertForTokenClassification(self.reader.config)
        return models.BiLSTMCRF(len(self.reader), len(self.classes), **self.sizes)

    def _emissions(self, model: nn.Module, *inputs: Tensor) -> Tensor:
        if isinstance(self.reader, Features):
            return model(*inputs)
        return model(*inputs[:2]).gather(1, inputs[2].unsqueeze(2).expand(-1, -1, len(self.classes)))

    def _total_loss(self, model: nn.Module, emissions: Tensor, tags: Tensor) -> Tensor:
        if isinstance(model, models.BiLSTMCRF):
            return -model.crf.log_likelihood(emissions, tags, tags != UNSCORED).sum()
        return nn.functional.cross_entropy(emissions.flatten(0, 1), tags.flatten(), reduction="sum")

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        return self._total_loss(model, self._emissions(model, *batch[:-1]), batch[-1]) / (batch[-1] != UNSCORED).sum()

    def _tagged(self, model: nn.Module, examples: _Sentences) -> tuple[Array, Array, float]:
        """Each token's tag, how far its emission lies above the true tag's, and the total loss."""
        count, total = len(examples.tags.entries), 0.0
        answers, margins = np.empty(count, np.int64), np.empty(count)
        for indices, (*inputs, tags) in examples.in_order(self.scoring_batch):
            emissions, (real, places) = self._emissions(model, *inputs), examples.tags.places(indices, tags.shape[1])
            has_crf = isinstance(model, models.BiLSTMCRF)
            best = model.crf.decode(emissions, tags != UNSCORED) if has_crf else emissions.argmax(2)
            answers[places], rows = best.numpy(force=True)[real], emissions.numpy(force=True)[real]
            margins[places] = rows.max(1) - rows[np.arange(len(rows)), examples.tags.entries[places]]
            total += self._total_loss(model, emissions, tags).item()
        return answers, margins, total

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        assert isinstance(examples, _Sentences)
        (answers, margins, total), truths = self._tagged(model, examples), examples.tags.entries
        score = Score({"loss": total / len(truths), "accuracy": float((answers == truths).mean())}, self.classes)
        if marks_entities(self.classes):
            score.metrics |= entity_metrics(*(examples.by_sentence(self.classes, tags) for tags in (truths, answers)))
        if thorough:
            wrong = np.flatnonzero(answers != truths)
            score.confusion = collections.Counter(zip(truths.tolist(), answers.tolist()))
            score.mistakes = [
                Mistake(examples.around(n), self.classes[truths[n]], self.classes[answers[n]])
                for n in wrong[np.argsort(-margins[wrong], kind="stable")[:MISTAKES_SHOWN]].tolist()
            ]
        return score

    def labelled(self, request: Request) -> Examples:
        found, known, chosen = sources.read_as(request, self.name, self.columns), set(self.classes), []
        for number, (tags, origin) in enumerate(zip(found.tags, found.origins)):
            if unknown := set(tags) - known:
                request.skip(f"{origin} has the tag {min(unknown)!r}, which the run does not know")
            else:
                chosen.append(number)
        if not chosen:
            raise InputError(
                f"{request.data} has no sentence with only the run's tags, which are {listed(self.classes)}"
            )
        return self._examples(found, chosen)

    def _tokens(self, raw: Any) -> list[str]:
        if isinstance(raw, str):
            known = self.reader.numbers if isinstance(self.reader, Features) else {}
            raw = list("".join(raw.split())) if self.by_character else tokens_of(raw, known)
        if not isinstance(raw, list | tuple) or not all(isinstance(token, str) for token in raw):
            raise InputError(f"this run takes texts or lists of tokens, not a {type(raw).__name__}")
        if not raw:
            raise InputError("a text is empty")
        return list(raw)

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        sentences = list(map(self._tokens, raws))
        examples = _Sentences(self, sentences, [[0] * len(words) for words in sentences])
        tagged = examples.by_sentence(self.classes, self._tagged(model, examples)[0])
        records: list[Record] = [{"tokens": words, "tags": tags} for words, tags in zip(sentences, tagged)]
        if marks_entities(self.classes):
            for record in records:
                record["entities"] = [
                    {"text": joined(record["tokens"][start:stop]), "type": kind}
                    for kind, start, stop in entities(record["tags"])
                ]
        return records

    def shown(self, record: Record) -> Record:
        kept = {name: value for name, value in record.items() if name not in ("text", "tokens", "tags")}
        return kept | {"tagged": list(map("/".join, zip(record["tokens"], record["tags"])))}
