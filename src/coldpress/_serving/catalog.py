"""Keeps what is loaded in step with what is on disk, and routes requests to versions.

A route moves only to a version that is loaded and warm. A version is closed only when no route leads to it and its
queue is empty. A request finds its version and joins the queue in one turn of the loop, so none falls between them.
"""

from __future__ import annotations

import asyncio
import math
import time
from typing import Any, NamedTuple

from .._formats.errors import InputError
from .._runtime.host import return_memory
from . import logs
from .batching import Version
from .engines import Loader, LoadError
from .faults import Fault, Refusal, quoted
from .metrics import Metrics
from .policy import Policy
from .repository import Files, Found, Repository, files_of
from .settings import Recipe, Settings
from .signatures import DEFAULT

_RETRY_SECONDS = 30  # after a failure that was not the files' fault
READY, LOADING, FAILED, IDLE = "ready", "loading", "failed", "idle"


class _Source(NamedTuple):
    files: Files
    recipe: Recipe


class _Failure(NamedTuple):
    source: _Source
    message: str
    until: float


class Status(NamedTuple):
    number: int
    state: str
    reason: str = ""


class Model:
    def __init__(self, name: str) -> None:
        self.name = name
        self.policy: Policy | None = None
        self.trouble: str | None = None
        self.on_disk: dict[int, Files] = {}
        self.changed: dict[int, float] = {}  # when each one's files last did
        self.settled: set[int] = set()  # those whose files have stopped changing
        self.loaded: dict[int, Version] = {}
        self.sources: dict[int, _Source] = {}  # of those
        self.failures: dict[int, _Failure] = {}
        self.default: int | None = None
        self.labels: dict[str, int] = {}
        self.is_missed = False  # whether the last scan found no versions

    def source(self, number: int) -> _Source:
        assert self.policy is not None
        return _Source(self.on_disk[number], self.policy.recipe)

    def failure(self, number: int) -> str | None:
        if number not in self.on_disk or self.policy is None:
            return None
        failure = self.failures.get(number)
        if failure and failure.source == self.source(number) and time.monotonic() < failure.until:
            return failure.message
        return self.on_disk[number].unfinished if number in self.settled else None

    def is_ready(self, number: int | None) -> bool:
        return number in self.loaded and self.loaded[number].engine.is_alive

    def can_load(self, number: int) -> bool:
        return number in self.settled and self.failure(number) is None

    def wanted(self) -> list[int]:
        """The first is the one for requests that name no version."""
        if (policy := self.policy) is None:
            return []
        usable = (n for n in sorted(self.on_disk, reverse=True) if self.is_ready(n) or self.can_load(n))
        pinned = [] if policy.pin is None else [policy.pin]
        return [*dict.fromkeys([*pinned, *list(usable)[: policy.keep], *policy.labels.values()])]

    def needs_loading(self, number: int) -> bool:
        if not self.can_load(number):
            return False
        return self.sources.get(number) != self.source(number) or not self.is_ready(number)

    def statuses(self) -> list[Status]:
        wanted, found = self.wanted(), []
        for number in sorted({*self.on_disk, *self.loaded, *wanted}, reverse=True):
            reason = self.failure(number)
            if self.is_ready(number):
                found.append(Status(number, READY, reason or ""))
            elif reason or number not in self.on_disk:
                found.append(Status(number, FAILED, reason or "it is pinned or labelled, but it has no folder"))
            else:
                found.append(Status(number, LOADING if number in wanted or number not in self.settled else IDLE))
        return found


class Catalog:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._repository, self._loader = Repository(settings), Loader(settings)
        self.models: dict[str, Model] = {}
        self.has_started = False  # whether all that was there at first has been tried
        self._loading: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._woken, self._has_looked = asyncio.Event(), False
        self._answered = self._answered_when_tidied = 0
        self._told: set[tuple[str | None, int | None, str]] = set()

    @property
    def is_serving(self) -> bool:
        return self.has_started and any(model.is_ready(model.default) for model in self.models.values())

    def model(self, name: object) -> Model:
        if not isinstance(name, str) or (model := self.models.get(name)) is None:
            raise Refusal(f"there is no model {quoted(name)}", Fault.UNKNOWN)
        return model

    def number(self, model: Model, version: str | int | None, label: str | None = None) -> int | None:
        """Of the version that is named, or else of the default."""
        if label:
            if label not in model.labels:
                raise Refusal(f"the model {model.name!r} has no version labelled {quoted(label)}", Fault.UNKNOWN)
            return model.labels[label]
        if version is None or version == "":
            return model.default
        if isinstance(version, int):
            return version
        if not (isinstance(version, str) and version.isascii() and version.isdecimal() and len(version) < 20):
            raise Refusal(f"a version is a whole number, not {quoted(version)}")
        return int(version)

    def find(self, name: object, version: str | int | None = None, label: str | None = None) -> Version:
        model = self.model(name)
        number = self.number(model, version, label)
        if number is None:
            raise Refusal(f"the model {model.name!r} has no version that is ready", Fault.UNAVAILABLE)
        if (found := model.loaded.get(number)) is None:
            if Status(number, LOADING) in model.statuses():
                raise Refusal(f"version {number} of the model {model.name!r} is still loading", Fault.UNAVAILABLE)
            raise Refusal(f"version {number} of the model {model.name!r} is not being served", Fault.UNKNOWN)
        return found

    async def follow(self) -> None:
        """Until it is cancelled. It raises InputError if the one model that was asked for cannot be served."""
        while True:
            try:
                self._note(await asyncio.to_thread(self._repository.scan))
                troubles = self._troubles()
            except OSError as error:  # a share that has dropped out takes nothing down
                troubles = {(None, None, f"the repository cannot be read: {error}")}
            for name, number, message in troubles - self._told:
                logs.report("cannot serve", model=name, version=number, reason=message)
            self._told = troubles
            for model in list(self.models.values()):
                self._route(model)
            self._load_next()
            await self._tidy()
            try:
                async with asyncio.timeout(self._settings.poll):
                    await self._woken.wait()
            except TimeoutError:
                pass
            self._woken.clear()

    async def _tidy(self) -> None:
        """Memory that a burst of requests took is returned at the first lull."""
        answered = sum(version.answered for model in self.models.values() for version in model.loaded.values())
        if answered == self._answered != self._answered_when_tidied:
            self._answered_when_tidied = answered
            await asyncio.to_thread(return_memory)
        self._answered = answered

    def _note(self, found: dict[str, Found | None]) -> None:
        now = time.monotonic()
        for name in [*found, *self.models.keys() - found.keys()]:
            model = self.models.get(name) or self.models.setdefault(name, Model(name))
            if (new := found.get(name, Found({}, None))) is None:
                model.trouble = "its folder cannot be read"
                continue
            if model.on_disk and not new.versions and not model.is_missed:  # it may be in the midst of a move
                model.is_missed = True
                continue
            model.is_missed, model.trouble, model.policy = False, new.trouble, new.policy or model.policy
            model.changed = {
                number: model.changed[number] if files == model.on_disk.get(number) else now - self._age(files)
                for number, files in new.versions.items()
            }
            model.on_disk = new.versions
            model.settled = {number for number, moment in model.changed.items() if now - moment >= self._settings.poll}
            model.failures = {number: each for number, each in model.failures.items() if number in model.on_disk}
            if name not in found:
                self._route(model)
                del self.models[name]
                for family in (self._metrics.failed, self._metrics.default):
                    family.remove(name)
        self._has_looked = True

    def _age(self, files: Files) -> float:
        """A share's clock may differ from ours, so its times are believed only at the start."""
        return 0 if self._has_looked else max(time.time() - files.changed_at, 0)

    def _troubles(self) -> set[tuple[str | None, int | None, str]]:
        troubles: set[tuple[str | None, int | None, str]] = set()
        for name, model in self.models.items():
            failed = {(name, each.number, each.reason) for each in model.statuses() if each.reason}
            self._metrics.failed.labels(name).set(len(failed))
            troubles |= failed | ({(name, None, model.trouble)} if model.trouble else set())
        return troubles

    def _route(self, model: Model) -> None:
        wanted, before = model.wanted(), (model.default, model.labels)
        if not model.on_disk or model.policy is None:
            model.default, model.labels, wanted = None, {}, []
        else:
            if wanted and wanted[0] in model.loaded:
                model.default = wanted[0]
            labels = {k: n if n in model.loaded else model.labels.get(k) for k, n in model.policy.labels.items()}
            model.labels = {label: number for label, number in labels.items() if number is not None}
        if (model.default, model.labels) != before:
            logs.tell("routed", model=model.name, default=model.default, labels=model.labels)
        self._metrics.default.labels(model.name).set(math.nan if model.default is None else model.default)
        for number in model.loaded.keys() - {*wanted, model.default, *model.labels.values()}:
            del model.sources[number]
            self._retire(model.loaded.pop(number))

    def _retire(self, version: Version) -> None:
        async def close() -> None:
            await version.close()
            await asyncio.to_thread(return_memory)
            model = self.models.get(version.model)
            if model is None or version.number not in model.loaded:
                self._metrics.forget(version.model, version.name)
                logs.tell("unloaded", model=version.model, version=version.number)

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)

    def _load_next(self) -> None:
        if self._loading is not None:
            if not self._loading.done():
                return
            self._loading.result()
        waiting = [
            (model.is_ready(model.default), place, name, number)
            for name, model in self.models.items()
            for place, number in enumerate(model.wanted())
            if model.needs_loading(number)
        ]
        if waiting:
            *_, name, number = min(waiting)  # a model with nothing to serve goes first
            self._loading = asyncio.create_task(self._load(self.models[name], number, self.models[name].source(number)))
            self._loading.add_done_callback(lambda _: self._woken.set())
        elif not self.has_started and all(
            m.default is not None or m.settled == {*m.on_disk} for m in self.models.values()
        ):
            self.has_started = True
            if self._repository.is_one_version and not self.is_serving:
                raise InputError(next(iter(self.models.values())).statuses()[0].reason)
            logs.tell("started", models=[name for name, model in self.models.items() if model.default is not None])

    async def _load(self, model: Model, number: int, source: _Source) -> None:
        about: dict[str, Any] = {"model": model.name, "version": number}
        logs.tell("loading", **about, path=str(source.files.path))
        start, is_polite = time.monotonic(), self.is_serving and self._settings.load_priority == "low"
        try:
            engine = await asyncio.to_thread(self._loader.load, source.files.path, source.recipe, is_polite)
        except Exception as error:  # no version may take the others down
            is_final = isinstance(error, LoadError) and not error.may_pass
            until = math.inf if is_final else time.monotonic() + _RETRY_SECONDS
            model.failures[number] = _Failure(source, str(error) or repr(error), until)
            self._metrics.loads.labels(model.name, "failed").inc()
            return
        try:
            is_current = await asyncio.to_thread(files_of, source.files.path, source.recipe.weights) == source.files
        except OSError:
            is_current = False
        if not is_current or self.models.get(model.name) is not model:
            logs.warn("changed while it was loading", **about)
            await asyncio.to_thread(engine.close)
            return
        if replaced := model.loaded.get(number):
            self._retire(replaced)
        if isinstance(chosen := source.recipe.options.get("signature"), str):  # a SavedModel's clients name it
            engine.signatures[chosen] = engine.signatures[DEFAULT]
        max_batch = source.recipe.max_batch
        model.loaded[number] = Version(model.name, number, engine, max_batch, self._settings, self._metrics)
        model.sources[number] = source
        self._metrics.loads.labels(model.name, "loaded").inc()
        unbatched = engine.signatures[DEFAULT].unbatched
        notes = [*engine.notes, *([f"it is not batched, since {unbatched}"] if unbatched else [])]
        logs.tell("loaded", **about, engine=engine.kind, seconds=round(time.monotonic() - start, 2), notes=notes)
        self._route(model)

    async def close(self) -> None:
        self._loader.stop()
        if self._loading is not None:
            await asyncio.wait([self._loading])
        for model in self.models.values():
            for version in model.loaded.values():
                version.engine.interrupt()
            model.on_disk = {}
            self._route(model)
        if self._closing:
            await asyncio.wait(self._closing)
