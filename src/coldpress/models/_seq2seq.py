"""Sequence to sequence (Sutskever, Vinyals and Le, 2014), with the attention of Luong, Pham and Manning (2015)."""

from __future__ import annotations

import math

from .. import nn
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.creation import arange
from .._ops.joining import cat, stack
from ._sequences import PADDING, BothWays, FeatureEmbedding, present


class _Reading(nn.Module):
    """A decoder layer: an LSTM, which then looks at the source."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, size, batch_first=True)
        self.query, self.mix = nn.Linear(size, size), nn.Linear(2 * size, size)

    def forward(self, x: Tensor, state: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        hidden, after = self.lstm(x, (state[:1], state[1:]))
        seen = nn.functional.scaled_dot_product_attention(self.query(hidden), memory, memory, mask.unsqueeze(1))
        return self.mix(cat([hidden, seen], 2)).tanh(), cat(after)


class Seq2Seq(nn.Module):
    """From a (N, S) source and the (N, T) target so far to (N, T, target_vocab_size) logits for each next token.

    Token 0 pads either at its end. Each decoder layer attends, so a later one knows what has been looked at.
    """

    def __init__(
        self,
        source_vocab_size: int,
        target_vocab_size: int,
        embedding_dim: int = 64,
        hidden_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if hidden_size % 2 or num_layers < 1:
            raise ValueError(f"hidden_size ({hidden_size}) must be even, and num_layers ({num_layers}) positive")
        self.source_embedding = FeatureEmbedding(source_vocab_size, embedding_dim, std=1.0)
        self.target_embedding = nn.Embedding(target_vocab_size, embedding_dim)
        self.encoder = BothWays("lstm", embedding_dim, hidden_size // 2, num_layers, dropout)
        self.norm, self.bridge = nn.LayerNorm(hidden_size), nn.Linear(hidden_size, 2 * num_layers * hidden_size)
        widths = [embedding_dim] + [hidden_size] * (num_layers - 1)
        self.decoder = nn.ModuleList(_Reading(width, hidden_size) for width in widths)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(hidden_size, target_vocab_size)

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `step` takes: the decoder's first state (N, layers, 2, size), the memory (N, S, size), and its mask."""
        mask = present(source)
        memory = self.norm(self.encoder(self.source_embedding(source), mask)) * mask.unsqueeze(2)
        summary = memory.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.bridge(summary).tanh().unflatten(1, (len(self.decoder), 2, -1)), memory, mask

    def step(self, target: Tensor, state: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Read (N, T) further target tokens. Returns the logits after each, and the state after all."""
        x, states = self.target_embedding(target), []
        for layer, before in zip(self.decoder, state.movedim(0, 2).unbind()):
            x, after = layer(self.dropout(x), before, memory, mask)
            states.append(after)
        return self.output(self.dropout(x)), stack(states).movedim(2, 0)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.step(target, *self.encode(source))[0]

    @no_grad()
    def beam_search(
        self, source: Tensor, start: int, end: int, max_length: int, beam_size: int = 4, length_penalty: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The best targets found, (N, beam_size, T), and their scores, (N, beam_size), the best first.

        A target leaves out `start`, and has `end` and then padding unless it reached `max_length`. Its score is the
        log of its probability, divided by its length to the power of `length_penalty`.
        """
        if min(max_length, beam_size) < 1 or PADDING in (start, end):
            raise ValueError("beam_search: max_length and beam_size must be positive, and start and end not 0")
        count, device = len(source), source.device
        state, memory, mask = (x.repeat_interleave(beam_size, 0) for x in self.encode(source))
        first_rows = arange(count, device=device).unsqueeze(1) * beam_size
        scores = memory.new_zeros(count, beam_size).masked_fill(arange(beam_size, device=device) > 0, -math.inf)
        written = source.new_full((count * beam_size, 1), start)
        ended = written < 0
        choices = arange(self.output.out_features, device=device)
        never = (choices == PADDING) | ((choices == start) & (start != end))
        after_end = memory.new_zeros(len(choices)).masked_fill(choices != PADDING, -math.inf)
        for _ in range(max_length):
            logits, state = self.step(written[:, -1:], state, memory, mask)
            logs = after_end.where(ended, logits[:, 0].log_softmax(1).masked_fill(never, -math.inf))
            scores, picks = (scores.reshape(-1, 1) + logs).view(count, -1).topk(beam_size, 1)
            rows, tokens = (first_rows + picks // len(choices)).view(-1), (picks % len(choices)).view(-1, 1)
            state, written = state[rows], cat([written[rows], tokens], 1)
            ended = ended[rows] | (tokens == end) | scores.view(-1, 1).isinf()
            if ended.all():
                break
        targets = written[:, 1:].reshape(count, beam_size, -1)
        lengths = (targets != PADDING).sum(2).clamp(min=1).to(scores.dtype)
        scores, order = (scores / lengths**length_penalty).sort(dim=1, descending=True, stable=True)
        return targets.gather(1, order.unsqueeze(2).expand_as(targets)), scores
