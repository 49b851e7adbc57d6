"""`train --workers`: rank 0 is the trainer, and for each step tells the others which examples are theirs.

So only rank 0 has a schedule, scores the model or touches the run, and a run can go on with any number of workers.
"""

from __future__ import annotations

import contextlib
import dataclasses
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core.random import manual_seed
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._ranks import groups
from .._ranks.averaging import Averager, copy_from, require_same_model
from .._ranks.norms import global_mean
from .._ranks.objects import from_all, from_root
from ..nn.modules.batchnorm import _BatchNorm
from . import jobs
from .task import Array, Job, Record, Request
from .training import Trainer, Watcher


def _order(item: Any = None) -> Any:
    """Rank 0's `item`."""
    return from_root(groups.own_group("train", None), "an order from the first worker", item)


class _Worker(Trainer):
    def __init__(self, job: Job, seed: int, watcher: Any) -> None:
        super().__init__(job, seed, watcher)
        self.group = groups.own_group("train", None)
        require_same_model(self.group, "train", dict(job.model.named_parameters()))
        for module in job.model.modules():
            if isinstance(module, _BatchNorm):  # so that the recipe suits any number of workers
                module._spans_ranks = True
        self._averager = Averager(self.group, self._parameters)
        self._averager.switch(True)
        self._averager.after = lambda: copy_from(self.group, "the model's buffers", list(job.model.buffers()))
        self._count = 0

    def share_weights(self) -> None:
        copy_from(self.group, "the model's weights", [*self.job.model.parameters(), *self.job.model.buffers()])

    def share_of(self, indices: Array, step: int) -> tuple[Tensor, ...]:
        """Each takes the whole of a last batch that could leave it one example, on which batch norm cannot train."""
        rank, size = self.group.rank(), self.group.size()
        own = indices if len(indices) < min(2 * size, self.job.recipe.batch_size) else indices[rank::size]
        chance, self._count = np.random.default_rng([self.seed, 4, step, rank]), len(own)
        manual_seed(int(chance.integers(1 << 63)))  # a checkpoint holds only rank 0's random position
        return self.job.train.batch(own, chance)

    def _loss(self, *batch: Tensor) -> Tensor:
        return global_mean(super()._loss(*batch), self._count)


class _Leader(_Worker):
    def __init__(self, job: Job, seed: int, watcher: Watcher) -> None:
        if job.recipe.batch_size < (count := groups.get_world_size()):
            raise InputError(f"{count} workers cannot share batches of {job.recipe.batch_size}; raise --batch-size")
        own = jobs.digest_of(job)
        for rank, (digest, problem) in enumerate(from_all(groups.own_group("train", None), "train", (own, None))):
            if digest != own:
                raise InputError(f"worker {rank}: {problem or 'its data is not the same as that of worker 0'}")
        _order(job.recipe)
        super().__init__(job, seed, watcher)
        self._has_shared_state = False

    def _batch(self, indices: Array) -> tuple[Tensor, ...]:
        step, state = self.progress.step, None if self._has_shared_state else self.optimizer.state_dict()
        _order((indices, step, self.progress.schedule.factor(step), state))
        if state is not None:  # not sooner, since a checkpoint is restored after this is made
            self.share_weights()
            self._has_shared_state = True
        return self.share_of(indices, step)


def _unsaid(text: str) -> None:
    """Only rank 0 speaks."""


def _prepared_by_all(request: Request) -> Job:
    _order(dataclasses.replace(request, say=_unsaid, skip=_unsaid))
    return jobs.by_recognising(request)


@contextlib.contextmanager
def _together(count: int) -> Iterator[None]:
    groups.init_process_group(world_size=count)
    try:
        yield
    except BaseException:
        groups.abandon()
        raise


def lead(count: int, folder: Path, given: Mapping[str, Any], watcher: Watcher, **how: Any) -> Record:
    """`jobs.train`, for rank 0."""
    with _together(count):
        metrics = jobs.train(folder, given, watcher, prepare=_prepared_by_all, make_trainer=_Leader, **how)
        if metrics["status"] == "interrupted":  # perhaps in the middle of a step, where the others cannot be told
            groups.abandon()
        else:
            _order(None)
        return metrics


def follow(count: int) -> None:
    """What every other rank does."""
    for number in (signal.SIGINT, signal.SIGTERM):  # rank 0 saves the run, and its exit ends the job
        signal.signal(number, signal.SIG_IGN)
    with _together(count):
        request, digest, problem = _order(), None, None
        manual_seed(request.seed)
        try:
            digest = jobs.digest_of(job := jobs.by_recognising(request))
        except (InputError, OSError, ImportError) as error:  # rank 0 says so, unless it has met the same
            problem = str(error)
        from_all(groups.own_group("train", None), "train", (digest, problem))
        recipe = _order()
        job.model.to(jobs.own_device(request.device))
        worker = _Worker(dataclasses.replace(job, recipe=recipe), request.seed, None)
        job.task.set_training(job.model)
        while (order := _order()) is not None:
            indices, step, factor, state = order
            if state is not None:
                worker.optimizer.load_state_dict(state)
                worker.share_weights()
            worker.set_rates(factor)
            worker._update(*worker.share_of(indices, step))
