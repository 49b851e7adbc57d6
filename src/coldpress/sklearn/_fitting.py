"""Adam over shuffled batches, and running a module over many rows."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import nn, optim
from .._core.random import Generator, default_generator
from .._core.state import enable_grad, no_grad
from .._core.tensor import Tensor
from .._ops.creation import arange, ones, tensor, zeros
from ..optim._fused import Group, Rule
from ._repeating import Plans, Repeated, is_plain

Array = np.ndarray[Any, Any]
Loss = Callable[[Tensor, Tensor], Tensor]
_BLOCK = 16  # rows. Fewer would take other kernels, and a row's answer would then depend on its company.
_CHUNK = 1 << 19  # numbers of input that are run at once
_lock = threading.RLock()
_plans = Plans()  # shared, so that a search over settings plans each shape once


@contextlib.contextmanager
def drawing_from(generator: Generator) -> Iterator[None]:
    """Layers draw from the default generator, so it stands in for `generator` meanwhile, and one thread at a time."""
    with _lock:
        outer = default_generator._position()
        default_generator._move_to(generator._position())
        try:
            yield
        finally:
            generator._move_to(default_generator._position())
            default_generator._move_to(outer)


class Optimizer(optim.Adam):
    """Adam that counts its steps in a tensor, so that every step is the same plan on the same numbers."""

    def __init__(self, module: nn.Module, lr: float, decay: float) -> None:
        trained = [each for each in module.parameters() if each.requires_grad]
        if not trained:
            raise ValueError("the module has no parameters to train")
        weights, others = ([each for each in trained if (each.ndim > 1) == wanted] for wanted in (True, False))
        groups: Any = [{"params": weights, "weight_decay": decay}, {"params": others}]
        super().__init__([group for group in groups if group["params"]], lr)
        self.defaults["corrections"] = zeros(2)  # one minus each beta's power
        self.defaults["rates"] = tensor([1 - beta for beta in self.defaults["betas"]])

    def advance(self) -> None:
        corrections = self.defaults["corrections"]
        corrections.lerp_(ones(()), self.defaults["rates"])
        self._sizes = self.defaults["lr"] / corrections[0], corrections[1].rsqrt()
        self.step()
        self.zero_grad()
        del self._sizes

    def _rule(self, group: Group) -> Rule:
        rule = super()._rule(group)
        *shared, _, _, eps = rule.settings(1, {})
        return rule._replace(settings=lambda *_: (*shared, *self._sizes, eps))


def dense(rows: Any) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


class Epochs:
    """Dense data is copied once, and each step gathers its own batch. Sparse data is spread out a batch at a time.

    With no `targets`, they are the inputs.
    """

    def __init__(
        self, module: nn.Module, optimizer: Optimizer, loss: Loss, inputs: Any, targets: Array | None, batch_size: int
    ) -> None:
        self.module, self.optimizer, self.loss, self.size = module, optimizer, loss, batch_size
        self.count, self.sparse = inputs.shape[0], None if isinstance(inputs, np.ndarray) else inputs
        self.inputs = tensor(inputs) if self.sparse is None else tensor(dense(inputs[:batch_size]))
        self.targets = None if targets is None else tensor(targets)
        self.order, self.places, self.total = arange(self.count), arange(batch_size), zeros(())
        rest = self.count % batch_size
        # Batch norm cannot learn from one row, which then sits this epoch out.
        self.rest = 0 if rest == 1 and any("BatchNorm" in type(each).__name__ for each in module.modules()) else rest
        self.whole_step = Repeated(self._whole_step, _plans, is_plain(module))
        self.last_step = Repeated(lambda: self._step(self.order[-self.rest :]), _plans, is_plain(module))

    def _whole_step(self) -> None:
        self._step(self.order.index_select(0, self.places))
        self.places.add_(self.size)

    def _step(self, rows: Tensor) -> None:
        inputs = self.inputs.index_select(0, rows) if self.sparse is None else self.inputs[: len(rows)]
        loss = self.loss(self.module(inputs), inputs if self.targets is None else self.targets.index_select(0, rows))
        loss.backward()
        self.optimizer.advance()
        self.total.add_(loss.detach(), alpha=len(rows))

    @enable_grad()
    def run(self, order: Array) -> float:
        """One epoch. Returns its mean loss."""
        self.order.copy_(tensor(order))
        self.places.copy_(arange(self.size))
        self.total.zero_()
        steps = [self.whole_step] * (self.count // self.size) + [self.last_step] * (self.rest > 0)
        for n, step in enumerate(steps):
            if self.sparse is not None:
                batch = dense(self.sparse[order[n * self.size : (n + 1) * self.size]])
                self.inputs[: len(batch)].copy_(tensor(batch))
            step()
        return self.total.item() / (self.count // self.size * self.size + self.rest)


@no_grad()
def outputs_of(function: Callable[[Tensor], Tensor], inputs: Any, prepare: Callable[[Array], Array]) -> Array:
    size = min(max(_CHUNK // max(int(np.prod(inputs.shape[1:])), 1) // _BLOCK, 1) * _BLOCK, 1024)
    found = []
    for start in range(0, inputs.shape[0], size):
        rows = prepare(dense(inputs[start : start + size]))
        padded = rows[np.minimum(np.arange(len(rows) + -len(rows) % _BLOCK), len(rows) - 1)]
        found.append(function(tensor(padded))[: len(rows)].float().numpy())
    return np.concatenate(found)
