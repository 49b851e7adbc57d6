"""Continuing a text with a language model."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ... import models, nn
from ..._core.random import Generator
from ..._core.tensor import Tensor
from ..._ops.joining import cat
from .pretrained import Pieces
from .sequences import rounded, tensor_of
from .vocabularies import Alphabet


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 1.0


class _Rereading(models.LanguageModel):
    """For a network that has only `forward`: its state is the tokens so far."""

    def __init__(self, network: nn.Module, context: int) -> None:
        super().__init__()
        self.network, self.context = network, context

    def step(self, tokens: Tensor, state: tuple[Tensor, ...] = ()) -> tuple[Tensor, tuple[Tensor, ...]]:
        read = cat([*state, tokens], 1)
        padded = nn.functional.pad(read, (0, rounded(read.shape[1]) - read.shape[1]))
        return self.network(padded)[:, read.shape[1] - 1], (read,)


class Writer:
    def __init__(self, model: nn.Module, coder: Alphabet | Pieces, context: int = 1) -> None:
        self.model = model if isinstance(model, models.LanguageModel) else _Rereading(model, context)
        self.coder, self.usual_length = coder, 100 if isinstance(coder, Pieces) else 500

    def continuation(self, prompt: str, length: int, sampling: Sampling, generator: Generator) -> Iterator[str]:
        """The text of up to `length` tokens, as it comes."""
        tokens = self.coder.encode(prompt)
        if not len(tokens) or isinstance(self.coder, Alphabet):
            tokens = np.insert(tokens, 0, self.coder.start)
        options = dataclasses.asdict(sampling)
        stream = self.model.stream(tensor_of(tokens[None]), banned=self.coder.banned, generator=generator, **options)
        pending: list[int] = []
        for token in itertools.islice(map(int, stream), length):
            if token == self.coder.end:
                break
            pending.append(token)
            if not (text := self.coder.decode(pending)).endswith("\ufffd"):  # a character's bytes can span tokens
                yield text
                pending = []
        yield self.coder.decode(pending).removesuffix("\ufffd")
