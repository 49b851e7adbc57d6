"""Dividing a data set among the processes that train together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Sized

from ..._base.sizes import ceil_div, integer
from ..._core.random import Generator
from ..._ops.sampling import randperm
from ..._ranks import groups
from .sampler import Sampler

__all__ = ["DistributedBatchSampler", "DistributedSampler"]


def _place(op: str, num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    if (num_replicas is None or rank is None) and not groups.is_initialized():
        raise ValueError(f"{op}: there is no process group, so num_replicas and rank must be given")
    num_replicas = groups.get_world_size() if num_replicas is None else num_replicas
    rank = groups.get_rank() if rank is None else rank
    if not 0 <= rank < num_replicas:
        raise ValueError(f"{op}: rank must be at least 0 and below {num_replicas}, not {rank}")
    return num_replicas, rank


def _order(size: int, seed: int | None) -> Sequence[int]:
    return range(size) if seed is None else randperm(size, generator=Generator().manual_seed(seed)).tolist()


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
        num_replicas, rank = _place("DistributedSampler", num_replicas, rank)
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = len(dataset) // num_replicas if drop_last else ceil_div(len(dataset), num_replicas)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[int]:
        order = _order(len(self.dataset), self.seed + self.epoch if self.shuffle else None)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class DistributedBatchSampler(Sampler[list[int]]):
    """Process `rank`'s share of each batch, for a loader's `batch_sampler`. `batch_size` counts all ranks' samples.

    Every sample comes exactly once in an epoch, so shares may differ by one: see `distributed.global_mean`. The batches
    are the same on any number of ranks, except that a last one with fewer samples than ranks joins the one before.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        op = "DistributedBatchSampler"
        self.num_replicas, self.rank = _place(op, num_replicas, rank)
        if min(integer(op, "batch_size", batch_size), len(dataset)) < self.num_replicas:
            raise ValueError(
                f"{op}: each of {self.num_replicas} ranks needs a sample, but batch_size is {batch_size} "
                f"and the data set has {len(dataset)}"
            )
        self.dataset, self.batch_size, self.shuffle, self.seed = dataset, batch_size, shuffle, seed
        self.drop_last, self.epoch, self.start = drop_last, 0, 0

    @property
    def batches_per_epoch(self) -> int:
        whole, left = divmod(len(self.dataset), self.batch_size)
        return whole + (left >= self.num_replicas and not self.drop_last)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Take this epoch's order, and leave out its first `start` batches, which a checkpoint has had."""
        if not 0 <= integer("set_epoch", "start", start) <= self.batches_per_epoch:
            raise ValueError(f"set_epoch: start must be from 0 to {self.batches_per_epoch}, not {start}")
        self.epoch, self.start = epoch, start

    def __iter__(self) -> Iterator[list[int]]:
        order = _order(len(self.dataset), self.seed + self.epoch if self.shuffle else None)
        for number in range(self.start, count := self.batches_per_epoch):
            stop = len(order) if number == count - 1 and not self.drop_last else (number + 1) * self.batch_size
            yield list(order[number * self.batch_size + self.rank : stop : self.num_replicas])

    def __len__(self) -> int:
        return self.batches_per_epoch - self.start
