"""Learning to continue plain text."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ... import models, nn
from ..._compiler.compiled import compile
from ..._core.random import Generator
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from .. import networks, sources
from ..run_folders import TOKENIZER
from ..task import Array, Examples, Job, Recipe, Record, Request, Score, clipped, stored_count
from . import pretrained, vocabularies
from .common import LanguageTask, as_text
from .pretrained import Pieces
from .sequences import FREE_AXES, UNKNOWN, UNSCORED, digest_of, rounded, tensor_of
from .vocabularies import Alphabet
from .writing import Sampling, Writer

_LEAST_CHARACTERS = 200
_MOST_CHARACTERS = 6000  # different ones
_HELD_OUT = 0.05  # of the text, for each of validation and test
# By whether the model is pretrained, which makes a token cost hundreds of times as much.
_MOST_HELD_OUT = {False: 200_000, True: 12_000}  # characters
_LONGEST_EPOCH = {False: 2_000_000, True: 16_384}  # tokens
_CONTEXT = {False: 64, True: 128}


def _sizes(network: str, characters: int, vocab_size: int) -> Record:
    width = 128 if characters < 100_000 else 256 if characters < 2e6 else 384 if characters < 2e7 else 512
    if network != "gpt":
        return {"embedding_dim": 64, "hidden_size": width, "dropout": 0.3 if characters < 500_000 else 0.1}
    rate, width = 0.1 * (characters < 500_000), 64 if width == 128 else 128 if width < 512 else 192
    shape = {"vocab_size": vocab_size, "n_positions": _CONTEXT[False], "n_embd": width, "n_layer": 3, "n_head": 4}
    rest = {"resid_pdrop": rate, "embd_pdrop": rate, "attn_pdrop": 0.0, "bos_token_id": None, "eos_token_id": None}
    return shape | rest | {"initializer_range": 0.05}


def _held_out(found: sources.PlainText, most: int, source: object) -> list[str]:
    """For training, validation and test. Those that the data does not bring along are taken from its end."""
    parts = [None] * len(found.parts) if set(found.parts) <= {"validation", "test"} else found.parts
    rest, *given = (
        "\n".join(text for text, part in zip(found.texts, parts) if part in names)
        for names in ((None, "train"), ("validation",), ("test",))
    )
    if len(rest) < _LEAST_CHARACTERS:
        raise InputError(f"{source} has only {len(rest)} characters to learn from; give {_LEAST_CHARACTERS} or more")
    size = min(round(_HELD_OUT * len(rest)), most)
    for number in (1, 0):
        if not given[number]:
            rest, given[number] = rest[:-size], rest[-size:]
    return [rest, *given]


class _Stretches(Examples):
    """For training: an example begins at a random place in its share of the text."""

    def __init__(self, tokens: Array, context: int, longest_epoch: int) -> None:
        self.tokens, self.context = tokens, min(context, len(tokens) - 1)
        self.count = -(-min(len(tokens), longest_epoch) // self.context)

    def __len__(self) -> int:
        return self.count

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        shifts = 0 if chance is None else chance.random(len(indices))
        starts = ((indices + shifts) / self.count * (len(self.tokens) - self.context - 1)).astype(np.int64)
        windows = self.tokens[starts[:, None] + np.arange(self.context + 1)]
        return tensor_of(windows[:, :-1]), tensor_of(windows[:, 1:])

    def digest(self) -> bytes:
        return digest_of(self.tokens)


class _Passage(Examples):
    """For scoring: windows that overlap, so that each token is predicted once, and from a fair way back."""

    def __init__(self, coder: Alphabet | Pieces, text: str, span: int) -> None:
        self.text, self.tokens = text, np.insert(coder.encode(text), 0, coder.start)
        self.span = min(span, rounded(len(self.tokens) - 1))
        self.overlap = self.span // 4

    def __len__(self) -> int:
        return max(1, -(-(len(self.tokens) - 1 - self.overlap) // (self.span - self.overlap)))

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        places = indices[:, None] * (self.span - self.overlap) + np.arange(self.span)
        is_new = (indices[:, None] == 0) | (np.arange(self.span) >= self.overlap)
        targets = np.where(
            is_new & (places + 1 < len(self.tokens)), self.tokens.take(places + 1, mode="clip"), UNSCORED
        )
        return tensor_of(self.tokens.take(places, mode="clip")), tensor_of(targets)

    def digest(self) -> bytes:
        return digest_of(self.tokens)


def _total_loss(model: nn.Module, tokens: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten(), reduction="sum")


@dataclasses.dataclass
class PlainTask(LanguageTask):
    name = "plain"
    choices = ("lstm", "gru", "gpt")
    pretrained_network = "gpt2"
    scoring_batch = 1

    network: str
    sizes: Record
    coder: Alphabet | Pieces
    context: int  # the tokens in a training example
    columns: list[str] = dataclasses.field(default_factory=list)
    tokens_per_character: float = 1.0  # in the training text

    @classmethod
    def prepare(cls, request: Request, found: sources.PlainText) -> Job:
        network, is_pretrained = cls.chosen_network(request), request.pretrained is not None
        text, *held = _held_out(found, _MOST_HELD_OUT[is_pretrained], request.data)
        model: nn.Module
        if request.pretrained is not None:
            model, pieces = pretrained.gpt2(request.pretrained)
            model.transformer.wte.requires_grad_(False)  # half of the weights, and each is seldom used
            task = cls(network, pieces.sizes(), pieces, min(_CONTEXT[True], pieces.config.n_positions))
            request.say(f"Model: {request.pretrained}, fine-tuned")
        else:
            alphabet, is_own = Alphabet.fitted(["\n", text], _MOST_CHARACTERS), network == networks.OWN
            task = cls(network, {} if is_own else _sizes(network, len(text), len(alphabet)), alphabet, _CONTEXT[False])
            model = networks.own_network(str(request.model), task) if is_own else task.build_model()
            request.say(f"Model: {request.model or network}, on {len(alphabet.entries):,} different characters")
        train = _Stretches(task.coder.encode(text), task.context, _LONGEST_EPOCH[is_pretrained])
        task.tokens_per_character = len(train.tokens) / len(text)
        request.say(
            f"{len(text):,} characters to train on, {len(held[0]):,} to validate and {len(held[1]):,} to test, "
            f"in stretches of {train.context} tokens. The loss is in nats a character"
        )
        if len(train.tokens) > (drawn := len(train) * train.context):
            request.say(f"An epoch draws {drawn:,} of the {len(train.tokens):,} tokens; more --epochs would learn more")
        validation, test = (task._passage(each) for each in held)
        return Job(task, model, train, validation, test, task._recipe(model, drawn))

    def _recipe(self, model: nn.Module, tokens: int) -> Recipe:
        if isinstance(self.coder, Pieces):
            return Recipe(2, 4, 1e-4, clip=1.0)
        weights = sum(parameter.numel() for parameter in model.parameters())
        epochs, batch_size = clipped(1.8e12 / (weights * tokens), 3, 30), 8 if tokens < 100_000 else 32
        return Recipe(epochs, batch_size, 0.004 if self.network in ("gpt", "gru") else 0.006, 0.05, clip=1.0)

    def _passage(self, text: str) -> _Passage:
        if isinstance(self.coder, Pieces):
            return _Passage(self.coder, text, min(4 * self.context, self.coder.config.n_positions))
        return _Passage(self.coder, text, self.context * (4 if self.network in ("lstm", "gru") else 1))

    def settings(self) -> Record:
        return {"context": self.context, "sizes": self.sizes}

    def files(self) -> dict[str, bytes]:
        return self.coder.files()

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        network, sizes, context = config["model"], dict(config["sizes"]), stored_count(config, "context")
        if network == cls.pretrained_network:
            return cls(network, sizes, Pieces.restore(read(TOKENIZER), models.GPT2Config(**sizes)), context)
        return cls(network, sizes, Alphabet(vocabularies.stored(read)), context)

    def build_model(self) -> nn.Module:
        if self.network in ("gpt", "gpt2"):
            return models.GPT2LMHeadModel(
                dataclasses.replace(models.GPT2Config(**self.sizes), vocab_size=len(self.coder))
            )
        return models.RecurrentLanguageModel(len(self.coder), cell=self.network, **self.sizes)

    def network_offers(self) -> dict[str, Any]:
        return dict.fromkeys(("vocab_size", "outputs"), len(self.coder))

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        name = "input_ids" if self.network in ("gpt", "gpt2") else "tokens"
        return (tensor_of(np.full((2, 8), UNKNOWN)),), {name: FREE_AXES}

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        return _total_loss(model, *batch) * (self.tokens_per_character / batch[1].numel())

    @functools.cached_property
    def _scored(self) -> Callable[..., Tensor]:
        return compile(_total_loss)

    def _nats(self, model: nn.Module, passage: _Passage) -> float:
        at_once = max(min(8192, (1 << 25) // len(self.coder)) // passage.span, 1)  # bounds the logits' memory
        return sum(self._scored(model, *batch).item() for _, batch in passage.in_order(at_once)) / len(passage.text)

    def writer(self, model: nn.Module) -> Writer:
        return Writer(model, self.coder, self.context)

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        assert isinstance(examples, _Passage)
        score, writer = Score({"loss": self._nats(model, examples)}), self.writer(model)
        if thorough and np.isfinite(score.metrics["loss"]):
            prompt = examples.text[:40].rsplit(" ", 1)[0]
            more = writer.continuation(prompt, writer.usual_length, Sampling(), Generator().manual_seed(0))
            score.samples = [prompt + "".join(more)]
        return score

    def labelled(self, request: Request) -> Examples:
        return self._passage("\n".join(sources.read_as(request, self.name).texts))

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        """How surprising each text is, and the most probable rest of its line."""
        writer, records = self.writer(model), []
        for text in map(as_text, raws):
            if not text:
                raise InputError("a text is empty")
            line = ""
            for more in writer.continuation(text, writer.usual_length // 5, Sampling(0), Generator()):
                if "\n" in (line := line + more).lstrip("\n"):
                    break
            line = line[: len(line) - len(line.lstrip("\n"))] + line.lstrip("\n").partition("\n")[0]
            records.append({"continuation": line, "loss": self._nats(model, self._passage(text))})
        return records
