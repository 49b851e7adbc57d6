"""A softmax over very many classes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._core.tensor import Tensor
from ..._ops.checks import ensure
from ..._ops.joining import cat
from .. import functional as F
from .container import ModuleList, Sequential
from .linear import Linear
from .module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]  # fmt: skip


class _Output(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the common classes directly, and rarer ones in clusters of lower rank (Grave and others, 2017).

    Classes are numbered from the commonest, and each of `cutoffs` starts a cluster.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        bounds = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high or high != int(high) for low, high in itertools.pairwise([0, *bounds])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs {cutoffs} must rise from 1 to at most {n_classes - 1}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, bounds
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters, self.head_size = bounds[0], len(cutoffs), bounds[0] + len(cutoffs)
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(bounds), 1):
            sizes = itertools.pairwise((in_features, int(in_features // div_value**depth), high - low))
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in sizes)))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _Output:
        """Each target's log-probability, and minus their mean."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"{type(self).__name__}: input {tuple(input_.shape)} does not go with target {tuple(target_.shape)}"
            )
        x, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        entries, within = target, x.new_zeros(len(x))
        ensure(target < self.n_classes, f"{type(self).__name__}: a target is not below {self.n_classes}")
        for number, (cluster, (low, high)) in enumerate(zip(self.tail, itertools.pairwise(self.cutoffs))):
            members = (target >= low) & (target < high)
            entries, rows = entries.masked_fill(members, self.shortlist_size + number), members.nonzero().flatten()
            if len(rows):
                within = within.index_add(
                    0, rows, F.cross_entropy(cluster(x[rows]), target[rows] - low, reduction="none")
                )
        losses = within - self.head(x).log_softmax(1).gather(1, entries.unsqueeze(1)).squeeze(1)
        return _Output(-losses.view(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Every class's log-probability."""
        common, *clusters = self.head(input).log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        return cat([common, *(tail(input).log_softmax(1) + share for tail, share in zip(self.tail, clusters))], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return self.log_prob(input).argmax(1)
