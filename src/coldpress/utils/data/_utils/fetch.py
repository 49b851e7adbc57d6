"""Making one batch, in the program's process or in a worker's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...._core.interop import copy_of_array
from ..dataset import IterableDataset, Subset, TensorDataset, samples_at
from .collate import default_collate


class Exhausted(Exception):
    """An iterable data set has no more to give."""


class Fetcher:
    """`fetcher(task)` is a batch. A task is an index or a list of them; for a stream, only its length counts."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool, drop_last: bool) -> None:
        self.dataset, self.collate_fn, self.batched, self.drop_last = dataset, collate_fn, batched, drop_last
        self.stream: Iterator[Any] | None = None

    def start_pass(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(self.dataset)

    def __call__(self, task: Any) -> Any:
        try:
            if self.stream is not None:
                return self._from_stream(self.stream, len(task) if self.batched else 1)
            return self._batch(task) if self.batched else self.collate_fn(self.dataset[task])
        except StopIteration as error:  # it would end the epoch early, without a word
            raise RuntimeError("DataLoader: the data set or collate_fn raised StopIteration") from error

    def _from_stream(self, stream: Iterator[Any], count: int) -> Any:
        samples = list(itertools.islice(stream, count))
        if len(samples) < count:
            self.stream = iter(())
            if not samples or self.drop_last:
                raise Exhausted
        return self.collate_fn(samples if self.batched else samples[0])

    def _batch(self, indices: Any) -> Any:
        dataset, indices = self.dataset, indices if hasattr(indices, "__len__") else list(indices)
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        gathers = type(dataset) is TensorDataset and self.collate_fn is default_collate
        if gathers and all(type(index) in (int, np.int64) for index in indices):
            return list(dataset[copy_of_array(np.array(indices, np.int64))])  # one gather for each tensor
        return self.collate_fn(samples_at(dataset, indices))
