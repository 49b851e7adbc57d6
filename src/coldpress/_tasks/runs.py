"""A run: the folder that training leaves, with all that using it needs. `docs/commands.md` gives the format."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .. import nn, safetensors
from .._base.version import __version__
from .._core.random import default_generator
from .._core.state import no_grad
from .._formats.errors import InputError
from . import networks
from .kinds import task_class
from .run_folders import CHECKPOINT, CONFIG, FORMAT, METRICS, NETWORK, REPORT, SKIPPED, WEIGHTS, is_run, located
from .task import Item, Record, Task
from .weights import load_weights

__all__ = ["CHECKPOINT", "CONFIG", "METRICS", "NETWORK", "REPORT", "SKIPPED", "WEIGHTS", "Run", "is_run"]  # fmt: skip

FORMAT_VERSION = 2


def as_json(content: Record) -> bytes:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    return f"{text}\n".encode("utf-8", "backslashreplace")


def config_of(task: Task, training: Record) -> Record:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "coldpress_version": __version__}
    return header | {"task": task.name, "model": task.network} | task.settings() | {"training": training}


def holds_run(folder: Path) -> bool:
    """Whether training there would replace something."""
    return any(located(folder, name).exists() for name in (CONFIG, WEIGHTS, METRICS, CHECKPOINT, NETWORK, REPORT))


def read_json(folder: Path, name: str) -> Any:
    path = located(folder, name)
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run: it has no {name}" if folder.exists() else f"the run {folder} does not exist"
        )
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / name} is not valid JSON: {error}") from None


def read_config(folder: Path) -> Record:
    config, path = read_json(folder, CONFIG), folder / CONFIG
    if not isinstance(config, dict) or config.get("format") != FORMAT:
        raise InputError(f"{path} is not the configuration of a Coldpress run")
    version = config.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged: its format_version is not a whole number from 1")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this Coldpress reads up to {FORMAT_VERSION}; upgrade Coldpress"
        )
    return {"task": "pictures"} | config if version == 1 else config


def held_out_result(folder: Path) -> tuple[dict[str, float], int | None]:
    """The metrics that training found on its test split, and the number of examples in that."""
    stored = read_json(folder, METRICS)
    if not isinstance(stored, dict) or stored.get("test_loss") is None:
        raise InputError(f"{folder} has not finished training, so it has no test result; give DATA")
    metrics = {name[5:]: value for name, value in stored.items() if name[:5] == "test_" and value is not None}
    counts = stored.get("examples", {})
    if not isinstance(counts, dict) or not all(isinstance(value, int | float) for value in metrics.values()):
        raise InputError(f"{folder / METRICS} is damaged: its test results are not numbers")
    return metrics, counts.get("test")


def _restored_task(folder: Path, config: Record) -> Task:
    def read(name: str) -> bytes:
        if not located(folder, name).is_file():
            raise InputError(f"{folder} is damaged: it has no {name}")
        return located(folder, name).read_bytes()

    try:
        task = task_class(str(config["task"])).restore(config, read)
        task.network = str(config["model"])
        return task
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{folder / CONFIG} is damaged: it has no {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{folder / CONFIG} is damaged: {error}") from None


def _restored_model(folder: Path, task: Task, network: str | None) -> nn.Module:
    if network is not None and task.network != networks.OWN:
        raise InputError(f"{folder} was trained with the built-in model {task.network!r}, so it takes no --model")
    if network is None and task.network == networks.OWN:
        if not located(folder, NETWORK).is_file():
            raise InputError(f"{folder} holds the weights of a network of your own, but not the network; give --model")
        return networks.stored_network(located(folder, NETWORK))
    if not located(folder, WEIGHTS).is_file():
        raise InputError(f"{folder} is not a run: it has no {WEIGHTS}")
    try:
        weights = safetensors.load_file(located(folder, WEIGHTS))
    except ValueError as error:
        raise InputError(str(error)) from None
    try:
        model = task.build_model() if network is None else networks.own_network(network, task)
        load_weights(model, weights)
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, KeyError) as error:
        raise InputError(f"{folder / WEIGHTS} does not fit {network or folder / CONFIG}: {error}") from None
    return model


class Run:
    """A trained model, with the preprocessing that it was trained with."""

    def __init__(self, folder: str | os.PathLike[str], network: str | None = None) -> None:
        self.folder = Path(folder)
        self.config = read_config(self.folder)
        self._task = _restored_task(self.folder, self.config)
        position = default_generator._position()  # the first weights are thrown away, and should not use up chance
        try:
            self.model = _restored_model(self.folder, self._task, network).eval()
        finally:
            default_generator._move_to(position)
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError(f"{self.folder / WEIGHTS} holds NaN or infinite weights; train again with a smaller --lr")

    @property
    def metrics(self) -> Record:
        return read_json(self.folder, METRICS)

    def predict(self, inputs: Iterable[Any]) -> list[Record]:
        """The answers that `coldpress predict` gives, for a list of paths, Pillow pictures, texts or rows as dicts."""
        given = self._task.several(inputs)
        items = (
            self._task.items(os.fspath(each)) if self._task.is_location(each) else [Item({}, each)] for each in given
        )
        records = []
        for record in self._answers(itertools.chain.from_iterable(items)):
            if isinstance(record, InputError):
                raise record
            records.append(record)
        return records

    def _answers(self, items: Iterable[Item | InputError]) -> Iterator[Record | InputError]:
        """In the order of the items, with each fault in its place."""
        supply = iter(items)
        while chunk := list(itertools.islice(supply, self._task.scoring_batch)):
            raws = [item.raw for item in chunk if isinstance(item, Item)]
            with no_grad():
                answers = iter(self._task.answer(self.model, raws) if raws else ())
            yield from (item.origin | next(answers) if isinstance(item, Item) else item for item in chunk)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, task={self._task.name!r})"
