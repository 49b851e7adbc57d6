"""Finding a pretrained model's files: on the Hugging Face Hub, in a folder, or as one file of weights."""

from __future__ import annotations

import functools
import json
import os
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from .. import nn
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._formats.extras import required
from ..serialization import load

State = dict[str, Tensor]

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_STATE_KEYS = ("state_dict", "model_state_dict", "model", "net")  # where training scripts put the weights
_WRAPPERS = ("module.", "_orig_mod.")  # what DataParallel and compile put before every key


class Checkpoint:
    """A model's files. Each is fetched when it is first asked for."""

    def __init__(self, name: str, find: Callable[[str], Path | None], weights: Path | None = None) -> None:
        self.name, self._weights = name, weights
        self.file = functools.cache(find)  # a file's path, or None if the model has none of that name

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """config.json, or nothing if there is none."""
        return self.json("config.json")

    def json(self, name: str) -> dict[str, Any]:
        if (path := self.file(name)) is None:
            return {}
        try:
            found = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{name} of {self.name} cannot be read: {error}") from None
        if not isinstance(found, dict):
            raise InputError(f"{name} of {self.name} does not hold settings by name")
        return found

    def state_dict(self) -> State:
        """Every tensor by its name in the files, read anew at each call."""
        if self._weights is not None:
            return _read(self._weights)
        name = next((name for name in _WEIGHTS if self.file(name)), None)
        if name is None:
            raise InputError(f"{self.name} has no weights that could be had: neither {_WEIGHTS[0]} nor {_WEIGHTS[2]}")
        state: State = {}
        for shard in self._shards(name) if name.endswith(".json") else [name]:
            if (path := self.file(shard)) is None:
                raise InputError(f"{self.name} lacks {shard}, which {name} names")
            state |= _read(path)
        return state

    def _shards(self, index: str) -> list[str]:
        places = self.json(index).get("weight_map")
        if not isinstance(places, dict) or not all(
            isinstance(shard, str) and PurePosixPath(shard).name == shard for shard in places.values()
        ):
            raise InputError(f"{index} of {self.name} is damaged: its weight_map should name files beside it")
        return sorted(set(places.values()))


def _read(path: Path) -> State:
    try:
        found = load(path, "cpu", weights_only=True)
    except (OSError, ValueError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"the weights in {path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if isinstance(found, Mapping):
        found = next((found[key] for key in _STATE_KEYS if isinstance(found.get(key), Mapping)), found)
    entries = found.items() if isinstance(found, Mapping) else ()
    state = {key: value for key, value in entries if isinstance(key, str) and isinstance(value, Tensor)}
    if not state:
        raise InputError(f"{path} holds no state dict")
    while wrapper := next((each for each in _WRAPPERS if all(key.startswith(each) for key in state)), None):
        state = {key.removeprefix(wrapper): value for key, value in state.items()}
    return state


def _in_folder(folder: Path) -> Callable[[str], Path | None]:
    return lambda name: folder / name if (folder / name).is_file() else None


def _on_hub(name: str) -> Checkpoint:
    hub, errors = required("huggingface_hub", "hub"), required("huggingface_hub.errors", "hub")

    def fetch(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except errors.EntryNotFoundError:  # or the Hub cannot be reached, and the file is not in the cache
            return None
        except errors.GatedRepoError:
            raise InputError(f"{name} is gated: accept its terms on the Hub, then run `hf auth login`") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(f"{name} is not a file or a folder here, nor a model on the Hugging Face Hub") from None
        except Exception as error:  # the HTTP library's errors share no base with the Hub's
            raise InputError(f"{file} of {name} could not be downloaded: {error}") from None

    checkpoint = Checkpoint(name, fetch)
    if checkpoint.file("config.json") is None:
        raise InputError(
            f"{name} is not a file or a folder here, and the Hugging Face Hub gave no config.json for it. "
            "Check the name, and the connection"
        )
    return checkpoint


def open_checkpoint(name_or_path: str | os.PathLike[str]) -> Checkpoint:
    """What is on disk comes before a Hub name that is spelt the same."""
    name = os.fspath(name_or_path)
    path = Path(os.path.expanduser(name))
    if name and os.path.isdir(path):
        if any((path / usual).is_file() for usual in _WEIGHTS):
            return Checkpoint(name, _in_folder(path))
        others = sorted(each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and each.is_file())
        if len(others) > 1:
            raise InputError(f"{name} holds several files of weights; name one of them, such as {others[0]}")
        return Checkpoint(name, _in_folder(path), *others)
    if os.path.isfile(path):
        if path.name in _WEIGHTS or path.name == "config.json":
            return Checkpoint(name, _in_folder(path.parent), None if path.suffix == ".json" else path)
        return Checkpoint(name, lambda _: None, path)  # a config.json beside it may be another model's
    if not isinstance(name_or_path, str) or not _HUB_NAME.fullmatch(name) or name.lower().endswith(_SUFFIXES):
        raise InputError(f"there is no file or folder {name!r}")
    return _on_hub(name)


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3:,} more" if len(keys) > 3 else "")


def load_weights(model: nn.Module, state: State, source: str, fresh: tuple[str, ...] = ()) -> None:
    """Copy `state` in, which must match the model. Keys that start with one of `fresh` keep the values they have."""
    own = model.state_dict()
    given = {key: value for key, value in state.items() if not key.startswith(fresh)}
    missing = [key for key in own if key not in given and not key.startswith(fresh)]
    problems = {
        "it lacks": [key for key in missing if not key.endswith("num_batches_tracked")],  # old files have none
        "the model has no": [key for key in given if key not in own],
        "shapes differ at": [
            f"{key} ({tuple(value.shape)} in the file, {tuple(own[key].shape)} in the model)"
            for key, value in given.items()
            if key in own and value.shape != own[key].shape
        ],
    }
    if found := [f"{problem} {_some(keys)}" for problem, keys in problems.items() if keys]:
        raise InputError(f"{source} does not fit {type(model).__name__}: {'; '.join(found)}")
    model.load_state_dict(given, strict=False)
