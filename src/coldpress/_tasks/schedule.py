"""How the learning rate goes, and in which order examples come."""

from __future__ import annotations

import dataclasses

import numpy as np

from .task import Array, Examples

_WARM_UP = 0.1  # the share of the steps over which the rate rises
_WIND_DOWN = 0.15  # the share of the epochs so far over which it falls, when training stops early
_BUCKET = 50  # batches whose examples are sorted by length together


@dataclasses.dataclass
class Schedule:
    """A straight rise from step `start` to `height` at `peak`, then a straight fall to zero at the end of `epochs`."""

    steps_per_epoch: int
    epochs: int
    start: int = 0
    peak: float = 0
    height: float = 1

    @classmethod
    def over(cls, steps_per_epoch: int, epochs: int, start: int = 0) -> Schedule:
        return cls(steps_per_epoch, epochs, start, start + _WARM_UP * (epochs * steps_per_epoch - start))

    def factor(self, step: int) -> float:
        end = self.epochs * self.steps_per_epoch
        rise = (step + 1 - self.start) / (self.peak - self.start) if self.peak > self.start else 1
        return self.height * min(1.0, rise, max(end - step, 0) / (end - self.peak))

    def wound_down(self, epoch: int) -> Schedule:
        """Stopping at a high rate would leave the weights noisy, so the rate first falls quickly."""
        step, epochs = epoch * self.steps_per_epoch, epoch + max(1, round(_WIND_DOWN * epoch))
        return self if epochs >= self.epochs else Schedule(self.steps_per_epoch, epochs, step, step, self.factor(step))


def batch_count(examples: int, batch_size: int) -> int:
    """A last batch of one joins the one before it, since batch norm cannot train on it."""
    return max(1, -(-examples // batch_size) - (examples % batch_size == 1 and batch_size > 1))


def batches(examples: Examples, batch_size: int, chance: np.random.Generator) -> list[Array]:
    order, window = chance.permutation(len(examples)), _BUCKET * batch_size
    if (lengths := examples.lengths) is not None:
        windows = np.split(order, range(window, len(order), window))
        order = np.concatenate([each[np.argsort(lengths[each], kind="stable")] for each in windows])
    cut = np.split(order, np.arange(1, batch_count(len(order), batch_size)) * batch_size)
    return cut if lengths is None else [cut[number] for number in chance.permutation(len(cut))]
