"""A folder whose files change together or not at all, whenever the process dies or the disk fills.

New files are first written in full to `.staged`. Renaming that to `.committed` is the moment of change. They are then
moved into place, and until all are, a reader takes those still in `.committed` in preference.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._base.files import write_atomically
from .._formats.errors import InputError
from .._formats.images import files_under
from .._runtime import host

FORMAT = "coldpress-run"
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
NETWORK, CHECKPOINT, REPORT, SKIPPED = "network.onnx", "checkpoint.safetensors", "report.html", "skipped.txt"
VOCABULARY, TOKENIZER, STYLE = "vocabulary.json", "tokenizer.json", "style.png"
LOGS = "logs"
MODEL_FILES = CONFIG, WEIGHTS, NETWORK, VOCABULARY, TOKENIZER, STYLE  # all that using a run reads
_OWN_NAMES = *MODEL_FILES, METRICS, CHECKPOINT, REPORT, SKIPPED, LOGS
_STAGED, _COMMITTED = ".staged", ".committed"


def located(folder: Path, name: str) -> Path:
    waiting = folder / _COMMITTED / name
    return waiting if waiting.is_file() else folder / name


def is_run(path: Any) -> bool:
    """Other frameworks' folders have a config.json too."""
    try:
        with open(located(Path(path), CONFIG), "rb") as file:
            return f'"{FORMAT}"'.encode() in file.read(4096)
    except (OSError, TypeError, ValueError):
        return False


def data_files(folder: Path) -> list[Path]:
    """The files under a folder, without those of runs that were written into it."""
    files = files_under(folder)
    for run in {file.parent for file in files if file.name in _OWN_NAMES}:
        if is_run(run):
            own = [run / name for name in _OWN_NAMES] if run == folder else [run]
            files = [file for file in files if not any(map(file.is_relative_to, own))]
    return files


def _finish(folder: Path) -> None:
    if (folder / _COMMITTED).is_dir():
        for path in list((folder / _COMMITTED).iterdir()):
            path.replace(folder / path.name)
        (folder / _COMMITTED).rmdir()
    shutil.rmtree(folder / _STAGED, ignore_errors=True)


def commit(folder: Path, files: Mapping[str, bytes], remove: Iterable[str] = ()) -> None:
    _finish(folder)
    (folder / _STAGED).mkdir(parents=True)
    try:
        for name, content in files.items():
            try:
                write_atomically(folder / _STAGED / name, content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(folder / name)) from None
        (folder / _STAGED).rename(folder / _COMMITTED)
    finally:
        _finish(folder)
    for name in remove:
        (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other writers out. If nothing gets written, no new folder is left."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write the run to {folder}: {existing} is not a folder that can be written to")
    made = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with host.locked(folder) as is_ours:
            if not is_ours:
                made = []
                raise InputError(f"another process is training into {folder}; choose another --out")
            yield
    finally:
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()
