"""Finding models and their versions on disk, and telling whether a version's files have changed."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from .._formats.errors import InputError
from .._formats.images import files_under, is_hidden
from .._tasks import run_folders
from . import policy
from .policy import Policy, read_policy
from .settings import Settings

_NUMBER = re.compile(r"[0-9]{1,18}")
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".download", ".filepart", ".gstmp", ".incomplete")
_NOTES = (".md", ".txt", ".rst", ".log")


class Files(NamedTuple):
    """One version's."""

    path: Path
    stamps: tuple[tuple[str, int, int, int], ...]  # each file's name, size, and times of writing and of change

    @property
    def changed_at(self) -> float:
        return max((stamp[3] for stamp in self.stamps), default=0) / 1e9

    @property
    def unfinished(self) -> str | None:
        """How it shows that a copy has not ended."""
        if not self.stamps:
            return f"{self.path} has no files yet"
        names = (name for name, *_ in self.stamps if self.path.name != os.path.basename(name))
        return next((f"{name} is still being copied" for name in names if name.lower().endswith(_UNFINISHED)), None)


class Found(NamedTuple):
    """One model."""

    versions: dict[int, Files]
    policy: Policy | None  # if it can be read
    trouble: str | None = None


def files_of(path: Path, weights: Path | None = None) -> Files:
    if run_folders.is_run(path):  # training may still be writing logs and checkpoints there
        paths = [file for name in run_folders.MODEL_FILES if (file := run_folders.located(path, name)).exists()]
    else:
        paths = files_under(path) if path.is_dir() else [path]
    stamps = []
    for file in paths if weights is None else [*paths, weights]:
        try:
            status = file.stat()
        except FileNotFoundError:
            continue
        stamps.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return Files(path, tuple(stamps))


def _folders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(
            folder / e.name for e in entries if e.is_dir() and not is_hidden(e.name) and e.name != "lost+found"
        )


def versions_in(folder: Path) -> dict[int, Path]:
    return {int(each.name): each for each in _folders(folder) if _NUMBER.fullmatch(each.name)}


def _is_one_model(path: Path) -> bool:
    if not path.is_dir() or run_folders.is_run(path):
        return True
    if versions_in(path) or (path / policy.FILE).exists():
        return False
    if any(os.access(folder, os.R_OK) and versions_in(folder) for folder in _folders(path)):
        return False
    return any(e.is_file() and not is_hidden(e.name) and e.suffix.lower() not in _NOTES for e in path.iterdir())


class Repository:
    def __init__(self, settings: Settings) -> None:
        self._path, self._recipe = settings.path, settings.recipe
        if not self._path.exists():
            raise InputError(f"{self._path}: there is no such file or folder")
        self.is_one_version = _is_one_model(self._path)
        whole = Path(os.path.abspath(self._path))
        self._name = settings.name or (whole.name if whole.is_dir() else whole.stem)
        self._is_named = settings.name is not None
        if self._recipe.weights is not None and not self.is_one_version:
            raise InputError("--weights goes with one model's file; in a repository, put them in the version's folder")
        if self._is_named and not self.is_one_version and _folders(self._path) and not self._has_own_versions():
            raise InputError(f"--name goes with one model, and {self._path} is a repository, whose folders name them")

    def _has_own_versions(self) -> bool:
        """As against models whose names are numbers."""
        numbered = versions_in(self._path).values()
        return any(not versions_in(each) for each in numbered) or (self._path / policy.FILE).exists()

    def scan(self) -> dict[str, Found | None]:
        """None stands for a model that cannot be looked at just now. It raises OSError if none can."""
        if self.is_one_version:
            return {self._name: Found({1: files_of(self._path, self._recipe.weights)}, Policy(self._recipe))}
        if self._is_named or self._has_own_versions():
            return {self._name: self._model(self._path)}
        return {
            os.fsencode(folder.name).decode(errors="replace"): self._model(folder) for folder in _folders(self._path)
        }

    def _model(self, folder: Path) -> Found | None:
        try:
            versions = {number: files_of(path) for number, path in versions_in(folder).items()}
        except OSError:
            return None
        try:
            trouble = None if versions else f"{folder} has no versions; put the model's files in {folder / '1'}"
            return Found(versions, read_policy(folder, self._recipe), trouble)
        except (InputError, OSError) as error:
            return Found(versions, None, str(error))
