"""Dividing a data set among the processes that train together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from ..._base.sizes import ceil_div
from ..._core.random import Generator
from ..._ops.sampling import randperm
from .sampler import Sampler

__all__ = ["DistributedSampler"]  # fmt: skip


class DistributedSampler(Sampler[int]):
    """Process `rank`'s share of one order that all agree on. Call `set_epoch` to change that order.

    Shares are made equal by repeating the first samples or, with `drop_last`, by leaving out the last.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            raise ValueError("DistributedSampler: there is no process group, so num_replicas and rank must be given")
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: rank must be at least 0 and below {num_replicas}, not {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = len(dataset) // num_replicas if drop_last else ceil_div(len(dataset), num_replicas)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(size, generator=generator).tolist() if self.shuffle else range(size)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
