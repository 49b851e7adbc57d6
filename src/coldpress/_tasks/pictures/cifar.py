"""CIFAR-10 and CIFAR-100, as pickles or as binary files, unpacked or in their archive."""

from __future__ import annotations

import io
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..._formats.unpickler import Unpickler
from ..task import Array
from .collection import TEST, TRAIN, Collection

_PICTURE = 3 * 32 * 32
_BATCH = re.compile(r"(data_batch_\d+|train|test_batch|test)(\.bin)?")
_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_MAX_BYTES = 1 << 30  # CIFAR has a fifth of that


def _is_wanted(name: str) -> bool:
    return name in _NAMES or _BATCH.fullmatch(name) is not None


def _in_archive(path: Path) -> dict[str, bytes]:
    files, size = {}, 0
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                if (size := size + member.size + 512) > _MAX_BYTES:
                    raise InputError(f"{path} is too large to be CIFAR; unpack it, and give the folder")
                if member.isfile() and _is_wanted(name := PurePosixPath(member.name).name.lower()):
                    files[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    if not files:
        raise InputError(f"{path} is an archive, but not of CIFAR; unpack it, and give the folder")
    return files


def _files(path: Path) -> tuple[Path, dict[str, bytes]]:
    if path.is_file():
        return path, _in_archive(path) if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")) else {}
    for folder in (path, *sorted(each for each in path.iterdir() if each.is_dir() and "cifar" in each.name.lower())):
        files = {
            each.name.lower(): each for each in folder.iterdir() if _is_wanted(each.name.lower()) and each.is_file()
        }
        if files.keys() & _NAMES or any("batch" in name for name in files):
            return folder, {name: file.read_bytes() for name, file in files.items()}
    return path, {}


def _field(content: bytes, *names: str) -> Any:
    fields = Unpickler("latin1").load(io.BytesIO(content))
    fields = {key.decode() if isinstance(key, bytes) else key: value for key, value in fields.items()}
    return [next(fields[each] for each in name.split() if each in fields) for name in names]


def _batch(name: str, content: bytes) -> tuple[Array, Array]:
    if name.endswith(".bin"):
        rows = np.frombuffer(content, np.uint8).reshape(-1, _PICTURE + (1 if "batch" in name else 2))
        pixels, labels = rows[:, -_PICTURE:], rows[:, -_PICTURE - 1]
    else:
        pixels, labels = _field(content, "data", "labels fine_labels")
    if (pixels.dtype, pixels.shape) != ("uint8", (len(labels), _PICTURE)) or np.min(labels) < 0:
        raise ValueError("it should hold 3,072 bytes for each label")
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.asarray(labels, np.int64)


def _classes(name: str, content: bytes) -> list[str]:
    names = content.split() if name.endswith(".txt") else _field(content, "label_names fine_label_names")[0]
    return [each.decode() if isinstance(each, bytes) else str(each) for each in names]


def find_cifar(path: Path) -> Collection | None:
    place, files = _files(path)
    batches, classes = {}, []
    for name in sorted(files):
        try:
            if name in _NAMES:
                classes = _classes(name, files[name])
            else:
                batches[name] = _batch(name, files.pop(name))
        except Exception as error:
            raise InputError(
                f"{place / name} is truncated or damaged ({type(error).__name__}: {error!s:.200})"
            ) from None
    if not batches:
        return None
    pixels, labels = (np.concatenate(column) for column in zip(*batches.values()))
    parts = np.concatenate([np.full(len(own), TEST if "test" in name else TRAIN) for name, (_, own) in batches.items()])
    if labels.max() >= (len(classes) or 100):
        raise InputError(f"{place} has the label {labels.max()}, but only {len(classes) or 100} classes")
    return Collection("CIFAR files", classes or [str(n) for n in range(labels.max() + 1)], labels, parts, pixels)
