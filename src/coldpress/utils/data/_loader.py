"""`DataLoader`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from ..._core.interop import copy_of_array
from ..._core.random import Generator
from ._collate import default_collate
from ._datasets import IterableDataset, Subset, TensorDataset
from ._samplers import BatchSampler, RandomSampler, SequentialSampler

T_co = TypeVar("T_co", covariant=True)


def _as_it_comes(sample: Any) -> Any:
    return copy_of_array(sample) if isinstance(sample, np.ndarray) else sample


class DataLoader(Generic[T_co]):
    """Batches of a data set, drawn in this process. With a `batch_size` of None, single samples."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Generator | None = None,
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset)
        if num_workers < 0:
            raise ValueError(f"DataLoader: num_workers must not be negative, but is {num_workers}")
        if num_workers:
            warnings.warn(
                "DataLoader: worker processes are not supported yet, so this process loads the data", stacklevel=2
            )
        orders = [bool(shuffle), sampler is not None, batch_sampler is not None, self._streams]
        if sum(orders) > 1:
            raise ValueError(
                "DataLoader: only one of shuffle, sampler, batch_sampler and an iterable data set can set the order"
            )
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: batch_sampler cannot be combined with batch_size or drop_last")
        if sampler is None:
            sampler = (
                dataset
                if self._streams
                else RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last, self.num_workers = dataset, batch_size, drop_last, num_workers
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn: Callable[[Any], Any] = collate_fn or (
            _as_it_comes if batch_sampler is None else default_collate
        )

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if self._streams:
            return map(self.collate_fn, self.sampler if self.batch_sampler is None else self.batch_sampler)
        if self.batch_sampler is None:
            return (self.collate_fn(self.dataset[index]) for index in self.sampler)
        return map(self._batch, self.batch_sampler)

    def _batch(self, indices: Iterable[Any]) -> Any:
        dataset: Any = self.dataset
        indices = list(indices)
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if (
            type(dataset) is TensorDataset
            and self.collate_fn is default_collate
            and all(type(i) is int for i in indices)
        ):
            return list(dataset[copy_of_array(np.array(indices, np.int64))])  # one gather for each tensor
        return self.collate_fn([dataset[index] for index in indices])
