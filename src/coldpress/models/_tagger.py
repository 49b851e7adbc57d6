"""A tagger: a bidirectional LSTM under a conditional random field (Huang, Xu and Yu, 2015)."""

from __future__ import annotations

from .. import nn
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.control import scan
from .._ops.creation import arange, zeros
from ._sequences import BothWays, FeatureEmbedding, present


class CRF(nn.Module):
    """A distribution over sequences of tags (Lafferty, McCallum and Pereira, 2001).

    A sequence's score is the sum of its `emissions` (N, L, num_tags), of `transitions[before, after]` for each pair of
    neighbours, and of `start` and `end` for its outer tags. `mask` (N, L) is true up to each sequence's end.
    """

    def __init__(self, num_tags: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(zeros(num_tags, num_tags))
        self.start, self.end = nn.Parameter(zeros(num_tags)), nn.Parameter(zeros(num_tags))

    def _score(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        tags = tags.masked_fill(~mask, 0)
        last = tags.gather(1, (mask.sum(1, keepdim=True) - 1).clamp(min=0)).squeeze(1)
        emitted = emissions.gather(2, tags.unsqueeze(2)).squeeze(2).masked_fill(~mask, 0.0)
        moved = self.transitions[tags[:, :-1], tags[:, 1:]].masked_fill(~mask[:, 1:], 0.0)
        return self.start[tags[:, 0]] + emitted.sum(1) + moved.sum(1) + self.end[last]

    def _log_partition(self, emissions: Tensor, mask: Tensor) -> Tensor:
        first, *later = emissions.unbind(1)
        total = self.start + first
        for emitted, goes_on in zip(later, mask[:, 1:, None].unbind(1)):
            total = ((total.unsqueeze(2) + self.transitions).logsumexp(1) + emitted).where(goes_on, total)
        return (total + self.end).logsumexp(1)

    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """(N,): the log of each sequence's probability."""
        return (self._score(emissions, tags, mask) - self._log_partition(emissions, mask)).masked_fill(~mask[:, 0], 0.0)

    @no_grad()
    def decode(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """(N, L): the most probable tags, by Viterbi's algorithm, with -1 for padding."""
        stay = arange(len(self.start), device=emissions.device)

        def advance(best: Tensor, word: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            emitted, goes_on = word
            reached, before = (best.unsqueeze(2) + self.transitions).max(1)
            return (reached + emitted).where(goes_on, best), before.where(goes_on, stay)

        follows = mask & (arange(mask.shape[1], device=mask.device) > 0)
        best, trail = scan(advance, self.start + emissions[:, 0], (emissions, follows.unsqueeze(2)), dim=1)
        last = (best + self.end).argmax(1, keepdim=True)
        _, path = scan(lambda tag, before: (before.gather(1, tag), tag), last, trail, reverse=True)
        return path.squeeze(2).T.contiguous().masked_fill(~mask, -1)


class BiLSTMCRF(nn.Module):
    """From (N, L) tokens to each one's (N, L, num_tags) emission scores. Token 0 pads a sentence at its end.

    Tokens may also be (N, L, features), with each word's number and then those of its affixes.
    """

    def __init__(
        self,
        vocab_size: int,
        num_tags: int,
        embedding_dim: int = 64,
        hidden_size: int = 96,
        num_layers: int = 1,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        self.embedding = FeatureEmbedding(vocab_size, embedding_dim, std=0.1)
        self.encoder = BothWays("lstm", embedding_dim, hidden_size, num_layers, dropout)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(2 * hidden_size, num_tags)
        self.crf = CRF(num_tags)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.output(self.dropout(self.encoder(self.embedding(tokens), present(tokens))))

    def log_likelihood(self, tokens: Tensor, tags: Tensor) -> Tensor:
        """(N,): the log of the probability of each sentence's (N, L) tags."""
        return self.crf.log_likelihood(self(tokens), tags, present(tokens))

    @no_grad()
    def decode(self, tokens: Tensor) -> Tensor:
        """(N, L): the most probable tags, with -1 for padding."""
        return self.crf.decode(self(tokens), present(tokens))
