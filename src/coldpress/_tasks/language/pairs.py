"""Writing one text from another."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ... import models, nn
from ..._compiler.compiled import compile
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._ops.creation import zeros
from ..._ops.joining import cat
from .. import networks, sources
from ..task import (
    MISTAKES_SHOWN,
    Array,
    Examples,
    Job,
    Mistake,
    Recipe,
    Record,
    Request,
    Score,
    clipped,
    stored_count,
    stored_strings,
)
from . import vocabularies
from .common import LanguageTask, as_text, held_out, tell_of_cuts
from .sequences import FREE_AXES, PADDING, UNKNOWN, Sequences, rounded, tensor_of
from .vocabularies import END, START, Alphabet

BEAM_SIZE = 4
_MAX_LENGTH = 256
_MOST_CHARACTERS, _MOST_WORDS = 6000, 6000
_LONGEST_SPELLED = 32  # where texts have more characters than this on average, a common word is one token


def _sizes(tokens: int) -> Record:
    return {"embedding_dim": 64, "hidden_size": 128} if tokens < 2e6 else {"embedding_dim": 128, "hidden_size": 256}


class _Pairs(Examples):
    def __init__(self, task: PairTask, texts: list[str], targets: list[str]) -> None:
        self.texts, self.sources = texts, task.encode(texts)
        self.target_texts = list(map(vocabularies.composed, targets))
        self.targets = Sequences.of([[*task.alphabet.encode(text), END][:_MAX_LENGTH] for text in targets])
        self.lengths = np.array(list(map(rounded, self.sources.lengths.tolist()))) * _MAX_LENGTH + self.targets.lengths

    def __len__(self) -> int:
        return len(self.texts)

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        targets = self.targets.padded(indices)
        so_far = np.insert(targets[:, :-1], 0, START, axis=1)
        return tensor_of(self.sources.padded(indices)), tensor_of(so_far), tensor_of(targets)

    def show(self, index: int) -> str:
        return self.texts[index]

    def digest(self) -> bytes:
        return self.sources.digest() + self.targets.digest()


def _judged(model: nn.Module, source: Tensor, so_far: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair's total loss, and whether the most probable token is the right one at every step."""
    logits = model(source, so_far)
    losses = nn.functional.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=PADDING, reduction="none"
    )
    is_right = ((logits.argmax(2) == targets) & (targets != UNKNOWN)) | (targets == PADDING)
    return losses.view(targets.shape).sum(1), is_right.all(1)


def _greedy(model: nn.Module, source: Tensor, max_length: int) -> tuple[Tensor, Tensor]:
    """As `beam_search` with a beam of one, for a network that has only `forward`."""
    written = source.new_full((len(source), 1), START)
    scores, ended = zeros(written.shape), written < 0
    for step in range(max_length):
        logits = model(source, nn.functional.pad(written, (0, rounded(step + 1) - step - 1)))[:, step]
        logs, tokens = logits.log_softmax(1).max(1, keepdim=True)
        written, scores = cat([written, tokens.masked_fill(ended, PADDING)], 1), scores + logs.masked_fill(ended, 0.0)
        if (ended := ended | (tokens == END)).all():
            break
    return written[:, None, 1:], scores


@dataclasses.dataclass
class PairTask(LanguageTask):
    name = "pairs"
    choices = ("lstm",)
    scoring_batch = 64

    network: str
    sizes: Record
    columns: list[str]
    alphabet: Alphabet
    max_length: int  # of what it writes

    @classmethod
    def prepare(cls, request: Request, found: sources.Pairs) -> Job:
        network, parts = cls.chosen_network(request), held_out(request, found.parts, found.sources)
        sides = [[side[n] for n in parts[0]] for side in (found.sources, found.targets)]
        has_words = max(sum(map(len, side)) for side in sides) > _LONGEST_SPELLED * len(parts[0])
        alphabet = Alphabet.fitted(sides[0] + sides[1], _MOST_CHARACTERS, _MOST_WORDS * has_words)
        task = cls(network, {}, found.columns, alphabet, _MAX_LENGTH)
        splits = [_Pairs(task, [found.sources[n] for n in part], [found.targets[n] for n in part]) for part in parts]
        train, tokens = splits[0], len(splits[0].sources.entries) + len(splits[0].targets.entries)
        task.max_length = min(2 * int(train.targets.lengths.max()) + 8, _MAX_LENGTH)
        if network == networks.OWN:
            model = networks.own_network(str(request.model), task)
        else:
            task.sizes = _sizes(tokens)
            model = task.build_model()
        units = f"{len(alphabet.entries):,} characters{' and common words' if has_words else ''}"
        request.say(f"Model: {request.model if network == networks.OWN else 'LSTMs with attention'}, on {units}")
        tell_of_cuts(request.say, _MAX_LENGTH, *(side.lengths for x in splits for side in (x.sources, x.targets)))
        batch_size = 16 if len(train) < 1000 else 32 if len(train) < 20_000 else 64
        epochs = clipped(4e6 / tokens, 3, clipped(32_000 / len(train), 8, 60))
        return Job(task, model, train, splits[1], splits[2], Recipe(epochs, batch_size, 0.004, clip=1.0))

    def encode(self, texts: Sequence[str]) -> Sequences:
        return Sequences.of([self.alphabet.encode(text.strip()[: 100 * _MAX_LENGTH])[:_MAX_LENGTH] for text in texts])

    def settings(self) -> Record:
        return {"columns": self.columns, "max_length": self.max_length, "sizes": self.sizes}

    def files(self) -> dict[str, bytes]:
        return self.alphabet.files()

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        columns, alphabet = stored_strings(config, "columns"), Alphabet(vocabularies.stored(read))
        return cls(config["model"], dict(config["sizes"]), columns, alphabet, stored_count(config, "max_length"))

    def build_model(self) -> nn.Module:
        return models.Seq2Seq(len(self.alphabet), len(self.alphabet), **self.sizes)

    def network_offers(self) -> dict[str, Any]:
        return dict.fromkeys(("vocab_size", "outputs"), len(self.alphabet))

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        inputs = tensor_of(np.full((2, 8), UNKNOWN)), tensor_of(np.full((2, 5), START))
        return inputs, {"source": FREE_AXES, "target": FREE_AXES | {1: "target_length"}}

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(*batch[:2]).flatten(0, 1), batch[2].flatten(), ignore_index=PADDING)

    def search(
        self, model: nn.Module, texts: Sequence[str], beam_size: int = BEAM_SIZE, max_length: int | None = None
    ) -> list[list[Record]]:
        """For each text, the targets that were found, the most probable first."""
        if not all(as_text(text).strip() for text in texts):
            raise InputError("a text is empty")
        source, most = tensor_of(self.encode(texts).padded(np.arange(len(texts)))), max_length or self.max_length
        if isinstance(model, models.Seq2Seq):
            written, scores = model.beam_search(source, START, END, most, beam_size)
        else:
            written, scores = _greedy(model, source, most)
        return [
            [
                {"target": self.alphabet.decode(tokens), "probability": math.exp(score)}
                for tokens, score in zip(*beam)
                if score != -math.inf
            ]
            for beam in zip(written.tolist(), scores.tolist())
        ]

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        found = self.search(model, raws)
        self.warn_of_cuts(raws)
        return [beam[0] for beam in found]

    def warn_of_cuts(self, texts: Sequence[str]) -> None:
        tell_of_cuts(warnings.warn, _MAX_LENGTH, self.encode(texts).lengths)

    @functools.cached_property
    def _judge(self) -> Callable[..., tuple[Tensor, Tensor]]:
        return compile(_judged)

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        """A quick score is that of greedy search, which can be had without searching."""
        assert isinstance(examples, _Pairs)
        losses, is_right = np.empty(len(examples)), np.empty(len(examples), bool)
        written: dict[int, str] = {}
        for indices, batch in examples.in_order(self.scoring_batch):
            losses[indices], is_right[indices] = (each.numpy(force=True) for each in self._judge(model, *batch))
            if thorough:
                beams = self.search(model, [examples.texts[n] for n in indices])
                written |= {n: beam[0]["target"] for n, beam in zip(indices.tolist(), beams)}
                is_right[indices] = [written[n] == examples.target_texts[n] for n in indices.tolist()]
        score = Score({"loss": float(losses.sum()) / len(examples.targets.entries), "accuracy": float(is_right.mean())})
        if thorough:
            worst = [n for n in np.argsort(-losses, kind="stable").tolist() if not is_right[n]][:MISTAKES_SHOWN]
            score.mistakes = [Mistake(examples.texts[n], examples.target_texts[n], written[n]) for n in worst]
            score.samples = [f"{examples.texts[n]} \u2192 {written[n]}" for n in range(min(len(examples), 8))]
        return score

    def labelled(self, request: Request) -> Examples:
        found = sources.read_as(request, self.name, self.columns)
        pairs = _Pairs(self, found.sources, found.targets)
        tell_of_cuts(request.say, _MAX_LENGTH, pairs.sources.lengths, pairs.targets.lengths)
        return pairs
