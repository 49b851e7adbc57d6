"""A run: the folder that training leaves, with all that prediction needs. `docs/commands.md` gives the format."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

from .. import models, nn, safetensors
from .._base.files import write_atomically
from .._base.version import __version__
from .._core.tensor import Tensor
from .._formats.errors import InputError

FORMAT, FORMAT_VERSION = "coldpress-run", 1
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
MODELS = {"lenet": models.LeNet}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    shape: tuple[int, int, int]  # channels, height, width
    mean: float  # of the training pixels, from 0 to 255
    std: float
    border: float  # the mean of their outermost pixels

    def __call__(self, pixels: Tensor) -> Tensor:
        return (pixels.float() - self.mean) / self.std


@dataclasses.dataclass(frozen=True)
class Config:
    model: str
    classes: list[str]
    preprocessing: Preprocessing
    training: dict[str, Any]  # for the record; nothing reads it back

    def build_model(self) -> nn.Module:
        if self.model not in MODELS:
            raise InputError(f"there is no model named {self.model!r}; the choices are: {', '.join(MODELS)}")
        channels, height, width = self.preprocessing.shape
        try:
            return MODELS[self.model](len(self.classes), channels, (height, width))
        except ValueError as error:
            raise InputError(str(error)) from None


def check_destination(folder: Path, overwrite: bool) -> None:
    """Fail now, not after the training, if the run could not be written or would replace one unasked."""
    if not overwrite and any((folder / name).exists() for name in (CONFIG, WEIGHTS, METRICS)):
        raise InputError(f"{folder} already holds a run; choose another --out, or pass --overwrite to replace it")
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write the run to {folder}: {existing} is not a folder that can be written to")


def _json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode(
        "utf-8", "backslashreplace"
    )


def save_run(folder: Path, config: Config, model: nn.Module, metrics: dict[str, Any]) -> None:
    """Every file is written in full before any is replaced, so a full disk leaves the earlier run whole."""
    folder.mkdir(parents=True, exist_ok=True)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "coldpress_version": __version__}
    staged = {name: folder / f".{name}.new" for name in (WEIGHTS, CONFIG, METRICS)}
    try:
        safetensors.save_file(model.state_dict(), staged[WEIGHTS])
        write_atomically(staged[CONFIG], _json(header | dataclasses.asdict(config)))
        write_atomically(staged[METRICS], _json(metrics))
        for name, path in staged.items():
            path.replace(folder / name)
    finally:
        for path in staged.values():
            path.unlink(missing_ok=True)


def _parse_config(path: Path) -> Config:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not the configuration of a Coldpress run")
    if type(content.get("format_version")) is not int:
        raise InputError(f"{path} is damaged: its format_version is not a whole number")
    if content["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, "
            f"and this Coldpress reads version {FORMAT_VERSION}; upgrade Coldpress"
        )
    try:
        settings, classes = content["preprocessing"], content["classes"]
        shape, numbers = tuple(settings["shape"]), [float(settings[name]) for name in ("mean", "std", "border")]
        if len(shape) != 3 or shape[0] not in (1, 3) or not all(type(size) is int for size in shape):
            raise ValueError(f"the picture shape is {list(shape)}")
        if not all(map(math.isfinite, numbers)) or numbers[1] <= 0:
            raise ValueError(f"the pixels' mean, std and border are {numbers}")
        if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
            raise ValueError("the classes are not a list of names")
        return Config(str(content["model"]), classes, Preprocessing(shape, *numbers), content.get("training", {}))
    except KeyError as error:
        raise InputError(f"{path} is damaged: it has no {error}") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def load_run(folder: Path) -> tuple[Config, nn.Module]:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a run: it has no {name}" if folder.exists() else f"the run {folder} does not exist"
            )
    config = _parse_config(folder / CONFIG)
    try:
        model = config.build_model()
        model.load_state_dict(safetensors.load_file(folder / WEIGHTS))
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS} does not fit {folder / CONFIG}: {error}") from None
    except ValueError as error:
        raise InputError(str(error)) from None
    return config, model.eval()
