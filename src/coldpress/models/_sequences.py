"""What the recurrent text models share. Token 0 is padding, and comes after a text's own tokens."""

from __future__ import annotations

from .. import nn
from .._core.tensor import Tensor
from .._ops.creation import arange
from .._ops.joining import cat

PADDING = 0
_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}


def recurrent(cell: str, inputs: int, hidden_size: int, num_layers: int = 1, dropout: float = 0.0) -> nn.RNNBase:
    if cell not in _CELLS:
        raise ValueError(f"the cell must be 'lstm' or 'gru', not {cell!r}")
    return _CELLS[cell](inputs, hidden_size, num_layers, batch_first=True, dropout=dropout if num_layers > 1 else 0.0)


def with_features(tokens: Tensor) -> Tensor:
    """(N, L, features), from that or from (N, L)."""
    if tokens.ndim not in (2, 3):
        raise ValueError(f"tokens must be (batch, length) or (batch, length, features), not {tuple(tokens.shape)}")
    return tokens if tokens.ndim == 3 else tokens.unsqueeze(2)


def present(tokens: Tensor) -> Tensor:
    """(N, L): where there is no padding."""
    return with_features(tokens)[:, :, 0] != PADDING


class FeatureEmbedding(nn.Embedding):
    """The sum of a position's vectors, one for each of its features. Feature 0 adds nothing."""

    def __init__(self, vocab_size: int, size: int, std: float) -> None:
        super().__init__(vocab_size, size)
        nn.init.normal_(self.weight, std=std)

    def forward(self, input: Tensor) -> Tensor:
        features = with_features(input)
        return (super().forward(features) * (features != PADDING).unsqueeze(3)).sum(2)


class BothWays(nn.Module):
    """Bidirectional recurrent layers, whose backward pass starts at each text's own end and not in its padding."""

    def __init__(self, cell: str, inputs: int, hidden_size: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, not {num_layers}")
        widths = [inputs] + [2 * hidden_size] * (num_layers - 1)
        self.forwards = nn.ModuleList(recurrent(cell, width, hidden_size) for width in widths)
        self.backwards = nn.ModuleList(recurrent(cell, width, hidden_size) for width in widths)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        places = arange(mask.shape[1], device=x.device)
        mirrored = mask.sum(1, keepdim=True) - 1 - places
        mirrored = mirrored.where(mirrored >= 0, places).unsqueeze(2)

        def turned(values: Tensor) -> Tensor:
            return values.gather(1, mirrored.expand_as(values))

        for onward, back in zip(self.forwards, self.backwards):
            x = self.dropout(x)
            x = cat([onward(x)[0], turned(back(turned(x))[0])], 2)
        return x
