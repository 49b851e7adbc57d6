"""`DataLoader`."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from ..._base import trees
from ..._core.random import Generator, scramble
from ..._ops.sampling import _reserve
from ..._runtime.gpu import devices
from ._utils.collate import default_collate, default_convert
from ._utils.fetch import Exhausted, Fetcher
from ._utils.pool import Pool, Worker
from ._utils.worker import Failure, Job, NewPass, get_worker_info
from .dataset import Dataset, IterableDataset
from .sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler

__all__ = ["DataLoader", "Dataset", "Sampler", "default_collate", "default_convert", "get_worker_info"]  # fmt: skip
T_co = TypeVar("T_co", covariant=True)
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


class DataLoader(Generic[T_co]):
    """Batches of a data set. With a `batch_size` of None, single samples.

    With `num_workers`, that many processes each keep `prefetch_factor` batches ready. Each seeds our generator,
    `random` and NumPy's global generator differently, and anew for each epoch.
    With CUDA, `pin_memory` puts batches where `to("cuda", non_blocking=True)` sends them from.
    """

    __initialized = False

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
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streams = isinstance(dataset, IterableDataset)
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"DataLoader: num_workers ({num_workers}) and timeout ({timeout}) must not be negative")
        if not num_workers and (prefetch_factor is not None or persistent_workers or multiprocessing_context):
            raise ValueError(
                "DataLoader: prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0"
            )
        if prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"DataLoader: prefetch_factor must be positive, not {prefetch_factor}")
        if sum([bool(shuffle), sampler is not None, batch_sampler is not None, streams]) > 1:
            raise ValueError(
                "DataLoader: only one of shuffle, sampler, batch_sampler and an iterable data set can set the order"
            )
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: batch_sampler cannot be combined with batch_size or drop_last")
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last needs a batch_size")
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        elif not (multiprocessing_context is None or hasattr(multiprocessing_context, "Process")):
            raise TypeError(f"DataLoader: {multiprocessing_context!r} is not a multiprocessing context or its name")
        if streams:
            sampler = itertools.repeat(None)
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, bool(drop_last))
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn: Callable[[Any], Any] = default_convert if batch_sampler is None else default_collate
        self.collate_fn = self.collate_fn if collate_fn is None else collate_fn
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.generator = multiprocessing_context, generator
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self._iterator: _WorkerBatches | None = None
        self.__initialized = True  # subclasses, such as timm's, clear it by this name to swap the sampler

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and self.__initialized:
            raise ValueError(f"DataLoader: {name} cannot be changed after the loader is made")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None}

    @property
    def _tasks(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return len(BatchSampler(self.dataset, self.batch_size or 1, bool(self.drop_last)))
        return len(self._tasks)

    def __iter__(self) -> _Batches:
        batches = self._start()
        return _PinnedBatches(batches) if self.pin_memory and devices.count("cuda") else batches

    def _start(self) -> _Batches:
        # Drawn even when it is not needed, so that the order of samples does not depend on `num_workers`.
        seed = scramble(_reserve("DataLoader", self.generator, 1)) >> 2
        fetcher = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None, self.drop_last)
        if not self.num_workers:
            return _LocalBatches(self._tasks, fetcher)
        batches = self._iterator
        if batches is None or not batches.pool.close.alive:
            batches = _WorkerBatches(self, Job(fetcher, self.worker_init_fn, self.num_workers, seed))
            self._iterator = batches if self.persistent_workers else None
        batches.start_pass()
        return batches


class _Batches(Iterator[Any]):
    """One pass. It can go on after a sample has raised."""

    tasks: Any

    def __len__(self) -> int:
        return len(self.tasks)


class _PinnedBatches(_Batches):
    def __init__(self, batches: _Batches) -> None:
        self.tasks, self.batches = batches.tasks, batches

    def __next__(self) -> Any:
        return trees.mapped(lambda x: x.pin_memory() if hasattr(x, "pin_memory") else x, next(self.batches))


class _LocalBatches(_Batches):
    def __init__(self, tasks: Any, fetcher: Fetcher) -> None:
        self.tasks, self.remaining, self.fetcher = tasks, iter(tasks), fetcher
        fetcher.start_pass()

    def __next__(self) -> Any:
        try:
            return self.fetcher(next(self.remaining))
        except Exhausted:
            raise StopIteration from None


class _WorkerBatches(_Batches):
    """A worker gets a new task for each that it answers, so in order they take turns."""

    def __init__(self, loader: DataLoader[Any], job: Job) -> None:
        self.tasks, self.in_order, self.persistent = loader._tasks, loader.in_order, loader.persistent_workers
        self.prefetch, self.finished = loader.prefetch_factor or 2, False
        self.pool = Pool(job, loader.multiprocessing_context or multiprocessing.get_context(), loader.timeout)

    def start_pass(self) -> None:
        while self.pool.awaited:  # the last pass was abandoned
            self.pool.answer(in_order=False)
        self.remaining, self.finished = iter(self.tasks), False
        for worker in self.pool.workers:
            self.pool.tell(worker, NewPass)
        for worker in self.pool.workers * self.prefetch:
            self._give_task(worker)

    def _give_task(self, worker: Worker) -> None:
        for task in itertools.islice(self.remaining, 1):
            self.pool.ask(worker, task)

    def __next__(self) -> Any:
        if not (self.pool.close.alive or self.finished):
            raise RuntimeError("DataLoader: the workers were stopped by an earlier error; iterate over the loader anew")
        while self.pool.awaited:
            worker, answer = self.pool.answer(self.in_order)
            if answer is Exhausted:
                continue
            self._give_task(worker)
            if isinstance(answer, Failure):
                raise answer.exception()
            return answer
        self.finished = True
        if not self.persistent:
            self.pool.close()
        raise StopIteration
