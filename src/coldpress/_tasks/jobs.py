"""From what the user asked for to a finished run."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._base.device import Device, available
from .._core.random import manual_seed
from .._formats.errors import InputError
from .._ranks.environment import from_starter
from .._runtime.gpu import devices
from . import checkpoints, networks, runs
from .kinds import recognise
from .run_folders import claimed, located
from .saving import Saver
from .schedule import Schedule
from .task import Job, Record, Request
from .training import Trainer, Watcher

SAMPLE_DATA = Path(__file__).with_name("fashion_sample")
_SKIPS_SHOWN = 10
_OF_THE_REQUEST = ("model", "pretrained", "target", "task", "seed")
_OF_THE_RECIPE = ("epochs", "batch_size", "lr", "patience")
Prepare = Callable[[Request], Job]


def by_recognising(request: Request) -> Job:
    kind, found = recognise(request)
    if stray := request.options.keys() - set(kind.options):
        raise InputError(f"--{min(stray).replace('_', '-')} does not apply to the task {kind.name!r}")
    return kind.prepare(request, found)


class Skips(list[str]):
    """What was left out of some data. The first few are said at once."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def add(self, reason: str) -> None:
        self.append(reason)
        if len(self) <= _SKIPS_SHOWN:
            self._say(f"Skipped: {reason}")

    def sum_up(self, where: str = "") -> None:
        if self:
            self._say(f"Skipped {len(self):,} in all{where if len(self) > _SKIPS_SHOWN else ''}.")


def own_device(name: str) -> Device:
    """Workers on one machine take its GPUs in turn, unless one is named."""
    wanted, rank = Device(name), from_starter("LOCAL_RANK")
    if rank is None or wanted.type == "cpu" or wanted.index is not None:
        return available(wanted)
    return available(Device(wanted.type, rank % max(devices.count(wanted.type), 1)))


def digest_of(job: Job) -> str:
    """Of the data as the model sees it, so that moving the files or adding a note beside them changes nothing."""
    digest = hashlib.sha256(runs.as_json(job.task.settings()))
    for examples in (job.train, job.validation, job.test):
        digest.update(examples.digest())
    return digest.hexdigest()


def _is_sound(name: str, value: Any) -> bool:
    """Whether a stored option is of the kind that the command gives."""
    if value is None:
        return name not in ("data", "seed", *_OF_THE_RECIPE)
    if name in ("data", "model", "pretrained", "target", "task", "photos"):
        return isinstance(value, str)
    if name in ("seed", "patience", "epochs", "batch_size", "size", "style_size"):
        return type(value) is int and value >= (0 if name in ("seed", "patience") else 1)
    if name in ("lr", "strength"):
        return type(value) in (int, float) and 0 < value < math.inf
    return name not in ("augment", "bgr") or isinstance(value, bool)


def _resumed(folder: Path, given: Mapping[str, Any]) -> tuple[Record, Record]:
    """The settings to go on with, and those that the run holds."""
    stored = runs.read_config(folder).get("training")
    if not isinstance(stored, dict) or "data_digest" not in stored:
        raise InputError(f"{folder} was made by an earlier Coldpress, which kept no checkpoint; pass --overwrite")
    for name in ("data", "seed", *_OF_THE_RECIPE, *stored):
        if not _is_sound(name, stored.get(name)):
            raise InputError(
                f"{folder / runs.CONFIG} is damaged: the {name} of its training is {stored.get(name)!r:.60}"
            )
    if networks.is_code(stored.get("model")) and "model" not in given:
        raise InputError(f"a run never starts code by itself, so give --model {stored['model']} again")
    for name, value in given.items():
        may_move = name == "data" or (name == "model" and networks.is_own(value) and networks.is_own(stored.get(name)))
        if not may_move and name != "epochs" and value != stored.get(name):
            option = f"--{name.replace('_', '-')}"
            was = f"{option} {stored[name]}" if stored.get(name) is not None else f"no {option}"
            raise InputError(f"{folder} was started with {was}, so it cannot go on with {option} {value}")
    return {name: value for name, value in stored.items() if value is not None} | dict(given), stored


def _go_on(trainer: Trainer, folder: Path, stored: Record, digest: str) -> None:
    if stored["data_digest"] != digest:
        raise InputError(f"the data is not what {folder} was trained on, so it cannot go on; start another run")
    if located(folder, runs.CHECKPOINT).is_file():
        checkpoints.restore(trainer, located(folder, runs.CHECKPOINT), located(folder, runs.WEIGHTS))
    elif runs.read_json(folder, runs.METRICS).get("epochs"):
        raise InputError(f"{folder} has no {runs.CHECKPOINT} to go on from")
    progress, epochs = trainer.progress, trainer.job.recipe.epochs
    if epochs != stored["epochs"]:
        if epochs <= len(progress.epochs):
            raise InputError(f"{folder} has had {len(progress.epochs)} epochs already; give a larger --epochs")
        progress.schedule = Schedule.over(progress.schedule.steps_per_epoch, epochs, progress.step)
        progress.gained_epoch = len(progress.epochs)
    done = "It has had all its epochs; a larger --epochs adds more."
    trainer.watcher.say(done if progress.is_finished else f"Going on from step {progress.step:,}.")


def _run(trainer: Trainer, saver: Saver) -> Record:
    try:
        while not trainer.progress.is_finished:
            trainer.epoch(saver.between_steps)
            if not trainer.progress.is_finished:
                saver.after_epoch()
        with trainer.holding_kept_weights():
            test = trainer.score(trainer.job.test, thorough=True)
    except KeyboardInterrupt:
        if trainer.is_mid_step and saver.has_checkpoint:  # half a step is worth less than the last whole one
            return runs.read_json(saver.folder, runs.METRICS) | {"status": "interrupted"}
        return saver.save("interrupted")
    return saver.save("finished", test)


def train(
    folder: Path,
    given: Mapping[str, Any],
    watcher: Watcher,
    *,
    overwrite: bool = False,
    resume: bool = False,
    device: str = "cpu",
    prepare: Prepare = by_recognising,
    make_trainer: Callable[[Job, int, Watcher], Trainer] = Trainer,
) -> Record:
    """Train into `folder`, and return the metrics as last saved.

    `given` has the options that the user gave, of what JSON can hold: `data`, those of the request and the recipe, and
    any of the task's own.
    """
    with claimed(folder):
        settings, stored = _resumed(folder, given) if resume and runs.holds_run(folder) else (dict(given), {})
        if runs.holds_run(folder) and not (stored or overwrite):
            raise InputError(
                f"{folder} already holds a run; choose another --out, or pass --resume to go on with it "
                "or --overwrite to replace it"
            )
        if "data" not in settings:
            raise InputError(f"{folder} holds no run to go on with; give --data to start one")
        told, skips = [], Skips(watcher.say)

        def say(text: str) -> None:
            told.append(text)
            watcher.say(text)

        general = {name: settings[name] for name in _OF_THE_REQUEST if name in settings}
        own = {name: settings[name] for name in settings.keys() - {"data", "data_digest", *general, *_OF_THE_RECIPE}}
        request = Request(Path(settings["data"]), **general, device=device, options=own, say=say, skip=skips.add)
        manual_seed(request.seed)
        watcher.interruptible = True
        job = prepare(request)
        job.recipe = dataclasses.replace(
            job.recipe, **{key: settings[key] for key in _OF_THE_RECIPE if key in settings}
        )
        digest = digest_of(job)
        watcher.interruptible = False
        skips.sum_up(f"; {folder / runs.SKIPPED} will list them")
        weights = sum(parameter.numel() for parameter in job.model.parameters())
        say(
            f"{len(job.train):,} to train on, {len(job.validation):,} to validate, {len(job.test):,} to test. "
            f"{weights:,} weights; up to {job.recipe.epochs} epoch{'s' * (job.recipe.epochs > 1)}, "
            f"in batches of {job.recipe.batch_size}, at rate {job.recipe.lr:g}."
        )
        manual_seed(request.seed ^ 1)  # however many draws the preparing took
        job.model.to(own_device(device))
        trainer = make_trainer(job, request.seed, watcher)
        if stored:
            _go_on(trainer, folder, stored, digest)
        training = {name: getattr(request, name) for name in _OF_THE_REQUEST} | dict(sorted(own.items()))
        training |= {name: getattr(job.recipe, name) for name in _OF_THE_RECIPE}
        training |= {"data": str(request.data.absolute()), "data_digest": digest}
        return _run(trainer, Saver(folder, trainer, runs.config_of(job.task, training), told, skips))
