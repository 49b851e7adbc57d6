"""The loop of steps, tests and snapshots."""

from __future__ import annotations

import collections
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ..._compiler.compiled import compile
from ..._core.random import manual_seed
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.extras import required
from . import snapshots, updates
from .nets import Net, Store
from .settings import Recipe


class Watcher(Protocol):
    """Is told how training goes, and can stop it."""

    stop_requested: bool

    def trained(self, step: int, loss: float, rate: float, tops: dict[str, float]) -> None: ...

    def tested(self, step: int, number: int, tops: dict[str, float]) -> None: ...

    def saved(self, weights: Path) -> None: ...


def _prefix(recipe: Recipe, folder: Path | None) -> Path:
    stated = recipe.settings.snapshot_prefix
    places = recipe.places(stated) if stated else [recipe.path.with_suffix("")]
    prefix = next((place for place in places if place.parent.is_dir()), places[0])
    prefix = prefix / recipe.path.stem if prefix.is_dir() or stated.endswith("/") else prefix
    prefix = prefix if folder is None else folder / prefix.name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(prefix.parent, os.W_OK):
        raise InputError(f"snapshots cannot be written in {prefix.parent}; name another folder with --out")
    return prefix


class Solver:
    """It starts from the layers that `weights` have and the fillers of the rest, or goes on from the state `resume`."""

    def __init__(
        self, path: Path, weights: Sequence[Path] = (), resume: Path | None = None, folder: Path | None = None,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        self.recipe = Recipe(path)
        self.settings = settings = self.recipe.settings
        self.seed = max(settings.random_seed, 0) if seed is None else seed
        state = resume and snapshots.read_state(resume)
        self.step = state.step if state else 0
        stated = (
            self.recipe.find(name.strip()) for each in self.recipe.text.all("weights") for name in str(each).split(",")
        )
        files = {each: snapshots.stored_weights(each) for each in ([state.weights] if state else weights or stated)}
        store = Store(self.seed, {name: blobs for stored in files.values() for name, blobs in stored.items()})
        self.net = Net(self.recipe, self.recipe.train, store, 0, self.step * settings.iter_size)
        self.blobs = list(store.blobs.values())
        learned = {layer.node.name for layer in self.net.layers if layer.weights}
        for file, stored in files.items():
            if learned.isdisjoint(stored):
                raise InputError(f"{file} holds the weights of another network: it has no layer of {self.net.path}")
        self.fresh = [
            layer.node.name for layer in self.net.layers if layer.weights and layer.node.name not in store.stored
        ]
        if not self.net.loss_weights or not any(blob.lr_mult for blob in self.blobs):
            raise InputError(f"{self.net.path} has no loss, or no weights to learn")
        tests = self.recipe.tests if settings.test_interval else []
        self.tests = [Net(self.recipe, network, store, number) for number, network in enumerate(tests, 1)]
        updates.start_history(self.blobs, settings)
        if resume and state:
            snapshots.restore_history(resume, state, self.blobs)
        self.prefix = _prefix(self.recipe, folder)
        if settings.snapshot_format == "HDF5":
            required("h5py")
        self._learn, self._score = compile(self._accumulate), compile(no_grad()(lambda net, batch: net(batch)[1]))

    def _accumulate(self, batch: Sequence[Tensor], rate: float | None) -> list[Tensor]:
        """Add a batch's gradients, and with a rate, update the weights."""
        loss, tops = self.net(batch)
        if loss.requires_grad:
            loss.backward()
        if rate is not None:
            updates.update(self.blobs, self.settings, rate, self.step)
        return [loss.detach(), *tops]

    def _advance(self, rate: float) -> tuple[float, dict[str, float]]:
        manual_seed((self.seed + self.step * 0x9E3779B9) % (1 << 63))
        count, total = self.settings.iter_size, 0.0
        for number in range(1, count + 1):
            loss, *tops = (x.item() for x in self._learn(self.net.batch(), rate if number == count else None))
            total += loss / count
        if not math.isfinite(total):
            raise InputError(f"the loss became {total} at iteration {self.step:,}; try a smaller `base_lr`")
        self.step += 1
        return total, dict(zip(self.net.shown, tops))

    def _test(self, watcher: Watcher) -> None:
        for number, net in enumerate(self.tests):
            totals = np.zeros(len(net.shown))
            for _ in range(net.batches):
                if watcher.stop_requested:
                    return
                totals += [top.item() for top in self._score(net, net.batch())]
            watcher.tested(self.step, number, dict(zip(net.shown, (totals / net.batches).tolist())))

    def _save(self, watcher: Watcher) -> None:
        passed, as_hdf5 = self.recipe.steps_passed(max(self.step - 1, 0)), self.settings.snapshot_format == "HDF5"
        watcher.saved(snapshots.save(self.prefix, self.net, self.blobs, self.step, passed, as_hdf5))

    def solve(self, watcher: Watcher) -> bool:
        """Whether it got to the end. If the watcher stops it, a snapshot is saved first."""
        try:
            return self._loop(watcher)
        except IndexError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"a label or an index in the data is too large for {self.net.path}: {cause}") from None

    def _loop(self, watcher: Watcher) -> bool:
        settings, saved = self.settings, None
        losses: collections.deque[float] = collections.deque(maxlen=min(settings.average_loss, 1 << 30))
        while self.step < settings.max_iter:
            step, rate = self.step, self.recipe.rate(self.step)
            if self.tests and step % settings.test_interval == 0 and (step or settings.test_initialization):
                self._test(watcher)
            if watcher.stop_requested:
                self._save(watcher)
                return False
            loss, tops = self._advance(rate)
            losses.append(loss)
            if settings.display and step % settings.display == 0:
                watcher.trained(step, sum(losses) / len(losses), rate, tops)
            if settings.snapshot and self.step % settings.snapshot == 0:
                self._save(watcher)
                saved = self.step
        if settings.snapshot_after_train and saved != self.step:
            self._save(watcher)
        self._test(watcher)
        return True
