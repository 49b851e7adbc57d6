"""The default network for tables."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ... import nn
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._ops.creation import empty, tensor, zeros
from ..._ops.joining import cat
from ..task import Array


def steps_for(features: Array, places: Sequence[int], count: int) -> list[tuple[int, float, float]]:
    """Up to `count` ranges for each of those features, each holding an equal share of its values."""
    steps = []
    for place in places if count else ():
        edges = np.unique(np.quantile(features[:, place], np.linspace(0, 1, count + 1), method="nearest")).tolist()
        if len(edges) > 2:
            steps += [(place, low, high) for low, high in itertools.pairwise(edges) if high - low > 1e-6]
    return steps


class _Stacked(nn.Module):
    """A linear layer for each member."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain * inputs**-0.5
        self.weight = nn.Parameter(empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class TableNetwork(nn.Module):
    """Several small networks that learn apart and answer together, each beside a linear path.

    Numbers also come as steps, each a ramp from 0 to 1 over one range of the values (Gorishniy and others, 2022).
    That gives a network the sharp thresholds that trees find so easily.
    """

    step_features: Tensor
    step_starts: Tensor
    step_slopes: Tensor

    def __init__(self, inputs: int, outputs: int, steps: int, members: int, width: int, dropout: float) -> None:
        super().__init__()
        self.count, self.steps = members, steps
        if steps:
            self.register_buffer("step_features", tensor([0] * steps))
            self.register_buffer("step_starts", zeros(steps))
            self.register_buffer("step_slopes", zeros(steps))
        self.first = nn.Linear(inputs + steps, members * width)
        self.second = _Stacked(members, width, width)
        self.last = _Stacked(members, width, outputs, 0.1)
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.dropout = nn.Dropout(dropout)
        nn.init.zeros_(self.linear.weight)

    @no_grad()
    def set_steps(self, steps: Sequence[tuple[int, float, float]]) -> None:
        if steps:
            self.step_features.copy_(tensor([place for place, _, _ in steps]))
            self.step_starts.copy_(tensor([low for _, low, _ in steps]))
            self.step_slopes.copy_(tensor([1 / (high - low) for _, low, high in steps]))

    def members(self, features: Tensor) -> Tensor:
        """Each one's answers, as (members, batch, outputs)."""
        x = features
        if self.steps:
            ramps = (features.index_select(1, self.step_features) - self.step_starts) * self.step_slopes
            x = cat([features, ramps.clamp(0, 1) - 0.5], 1)
        x = self.dropout(self.first(x).relu()).unflatten(1, (self.count, -1)).transpose(0, 1)
        return self.last(self.dropout(self.second(x).relu())) + self.linear(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.members(features).mean(0)
