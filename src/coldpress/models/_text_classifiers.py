"""Text classifiers: recurrent ones, and the convolutional one of Kim (2014)."""

from __future__ import annotations

from collections.abc import Sequence

from .. import nn
from .._core.tensor import Tensor
from .._ops.joining import cat
from ._sequences import BothWays, FeatureEmbedding, present


class TextClassifier(nn.Module):
    """From (N, L) tokens to (N, num_classes) logits. Token 0 pads a text at its end.

    Tokens may also be (N, L, features), with each word's number and then those of its n-grams or affixes. The logits
    are the mean of two opinions: the network's, and that of a linear model of which features occur (Joulin and
    others, 2016), which is the stronger where examples are few.
    """

    def __init__(self, vocab_size: int, num_classes: int, embedding_dim: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = FeatureEmbedding(vocab_size, embedding_dim, std=0.02)
        self.dropout = nn.Dropout(dropout)
        self.output, self.bag_output = nn.Linear(width, num_classes), nn.Linear(embedding_dim, num_classes)

    def _encode(self, x: Tensor, mask: Tensor) -> Tensor:
        """(N, L, width), of which no value is below -1."""
        raise NotImplementedError

    def opinions(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The network's logits and the linear model's. Each learns best from a loss of its own."""
        x, mask = self.embedding(tokens), present(tokens)
        strongest = self._encode(x, mask).masked_fill(~mask.unsqueeze(2), -1.0).amax(1)
        bag = x.sum(1) * mask.sum(1, keepdim=True).clamp(min=1).to(x.dtype).rsqrt()
        return self.output(self.dropout(strongest)), self.bag_output(self.dropout(bag))

    def forward(self, tokens: Tensor) -> Tensor:
        network, bag = self.opinions(tokens)
        return (network + bag) / 2


class _RecurrentClassifier(TextClassifier):
    _cell: str

    def __init__(
        self,
        vocab_size: int,
        num_classes: int,
        embedding_dim: int = 64,
        hidden_size: int = 64,
        num_layers: int = 1,
        dropout: float = 0.5,
    ) -> None:
        super().__init__(vocab_size, num_classes, embedding_dim, 2 * hidden_size, dropout)
        self.encoder = BothWays(self._cell, embedding_dim, hidden_size, num_layers, dropout)

    def _encode(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(x, mask)


class LSTMClassifier(_RecurrentClassifier):
    """A `TextClassifier` that takes the maxima over time of a bidirectional LSTM."""

    _cell = "lstm"


class GRUClassifier(_RecurrentClassifier):
    """A `TextClassifier` that takes the maxima over time of a bidirectional GRU."""

    _cell = "gru"


class CNNClassifier(TextClassifier):
    """A `TextClassifier` that takes the maxima over time of convolutions of several widths."""

    def __init__(
        self,
        vocab_size: int,
        num_classes: int,
        embedding_dim: int = 64,
        channels: int = 64,
        kernel_sizes: Sequence[int] = (2, 3, 4),
        dropout: float = 0.5,
    ) -> None:
        super().__init__(vocab_size, num_classes, embedding_dim, channels * len(kernel_sizes), dropout)
        self.convs = nn.ModuleList(nn.Conv1d(embedding_dim, channels, size) for size in kernel_sizes)

    def _encode(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.dropout(x).transpose(1, 2)
        windows = [conv(nn.functional.pad(x, (conv.kernel_size[0] - 1, 0))) for conv in self.convs]
        return cat(windows, 1).relu().transpose(1, 2)
