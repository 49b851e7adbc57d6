"""What language models share, which is drawing text from them; and a recurrent one (Mikolov and others, 2010)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from .. import nn
from .._core.random import Generator
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.joining import cat
from ._sequences import recurrent

State = tuple[Tensor, ...]


def draw(logits: Tensor, temperature: float, top_k: int | None, top_p: float, generator: Generator | None) -> Tensor:
    """(N, 1) tokens from (N, vocabulary) logits."""
    if temperature == 0:
        return logits.argmax(1, keepdim=True)
    logits = (logits - logits.amax(1, keepdim=True)).double() / temperature
    if top_k is None and top_p == 1:
        return logits.softmax(1).multinomial(1, generator=generator)
    logits, tokens = logits.topk(min(top_k or logits.shape[1], logits.shape[1]), 1)
    chances = logits.softmax(1)
    chances = chances.masked_fill(chances.cumsum(1) - chances >= top_p, 0.0)
    return tokens.gather(1, chances.multinomial(1, generator=generator))


class LanguageModel(nn.Module):
    """From (N, L) tokens to (N, L, vocabulary) logits for the token after each. A subclass gives `step`."""

    context: int | None = None  # the most tokens that it can read

    def step(self, tokens: Tensor, state: State = ()) -> tuple[Tensor, State]:
        """Read (N, L) further tokens. Returns (N, vocabulary) logits for the next, and the state to go on from."""
        raise NotImplementedError

    def stream(
        self,
        tokens: Tensor,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        banned: Sequence[int] = (),
        generator: Generator | None = None,
    ) -> Iterator[Tensor]:
        """Continue (N, L) prompts without end, giving (N, 1) tokens at a time.

        A `temperature` of 0 takes the most probable token. Otherwise one is drawn from the `top_k` most probable, and
        among those from the fewest whose probabilities reach `top_p`. When the context is full, its older half goes.
        """
        if tokens.ndim != 2 or not tokens.shape[1]:
            raise ValueError(f"the prompts must be (batch, length) with a token or more, not {tuple(tokens.shape)}")
        if not (0 <= temperature < math.inf and 0 < top_p <= 1 and (top_k is None or top_k > 0)):
            raise ValueError(
                f"expected temperature >= 0, top_k > 0 and 0 < top_p <= 1, not {temperature, top_k, top_p}"
            )

        def drawn() -> Iterator[Tensor]:
            state: State = ()
            unread = window = tokens if self.context is None else tokens[:, -self.context :]
            while True:
                with no_grad():
                    logits, state = self.step(unread, state)
                    if banned:
                        logits = logits.index_fill(1, tokens.new_tensor(list(banned)), -math.inf)
                    unread = draw(logits, temperature, top_k, top_p, generator)
                yield unread
                if self.context is not None:
                    window = cat([window, unread], 1)
                    if window.shape[1] > self.context:
                        unread = window = window[:, -max(self.context // 2, 1) :]
                        state = ()

        return drawn()

    def generate(
        self,
        tokens: Tensor,
        max_new_tokens: int = 20,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        eos_token_id: int | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """The prompts with what `stream` adds. A row that reaches `eos_token_id` repeats it until all have."""
        more = self.stream(tokens, temperature=temperature, top_k=top_k, top_p=top_p, generator=generator)
        parts, ended = [tokens], tokens[:, :1] < 0
        for token in itertools.islice(more, max_new_tokens):
            if eos_token_id is not None:
                ended = ended | (token == eos_token_id)
                token = token.masked_fill(ended, eos_token_id)
            parts.append(token)
            if ended.all():
                break
        return cat(parts, 1)


class RecurrentLanguageModel(LanguageModel):
    """A `LanguageModel` of "lstm" or "gru" layers."""

    def __init__(
        self,
        vocab_size: int,
        embedding_dim: int = 64,
        hidden_size: int = 256,
        num_layers: int = 1,
        dropout: float = 0.1,
        cell: str = "lstm",
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.layers = recurrent(cell, embedding_dim, hidden_size, num_layers, dropout)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.output(self.dropout(self.layers(self.embedding(tokens))[0]))

    def step(self, tokens: Tensor, state: State = ()) -> tuple[Tensor, State]:
        hidden, after = self.layers(self.embedding(tokens), state[0] if len(state) == 1 else state or None)
        return self.output(self.dropout(hidden[:, -1])), after if isinstance(after, tuple) else (after,)
