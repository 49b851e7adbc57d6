"""A folder of IDX files as a training set and a test set."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..._formats.idx import read_idx
from ..._formats.text import numbered_lines, read_text
from ..classifying import MAX_CLASSES
from .collection import TEST, TRAIN, Collection

_CLASS_NAMES_FILE = "classes.txt"
# As in train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte and emnist-digits-test-images-idx3-ubyte.
_NAME = re.compile(
    r"(?:.*[-_. ])?(train|t10k|test)[-_. ](images|labels)(?:[-_. ]idx\d?(?:[-_. ]\w+)?)?(?: ?\(\d+\))?(?:\.gz)?", re.I
)
_SEARCHED = ("*", "*/*", "*/raw/*")  # the folder itself; as Kaggle unpacks; as torchvision downloads


@dataclass(frozen=True)
class Split:
    images: np.ndarray[Any, Any]  # (N, height, width, channels), of bytes
    labels: np.ndarray[Any, Any]  # (N,), of int64

    def __len__(self) -> int:
        return len(self.labels)


def _find_files(folder: Path) -> dict[tuple[str, str], Path]:
    found: dict[tuple[str, str], list[Path]] = {}
    for pattern in _SEARCHED:
        earlier = set(found)
        for path in sorted(folder.glob(pattern)):
            match = _NAME.fullmatch(path.name)
            if match and path.is_file() and not path.name.startswith("."):
                role = ("train" if match[1].lower() == "train" else "test", match[2].lower())
                if role not in earlier:
                    found.setdefault(role, []).append(path)
    files: dict[tuple[str, str], Path] = {}
    for role in ((split, part) for split in ("train", "test") for part in ("images", "labels") if found):
        if role not in found:
            example = (
                f"{'train' if role[0] == 'train' else 't10k'}-{role[1]}-idx{3 if role[1] == 'images' else 1}-ubyte"
            )
            raise InputError(f"{folder} has no IDX file of {' '.join(role)}, such as {example} or {example}.gz")
        files[role], *copies = found[role]
        for other in copies:  # a file is often kept both zipped and not
            if not np.array_equal(read_idx(files[role]), read_idx(other)):
                raise InputError(
                    f"{files[role]} and {other} could both be the {' '.join(role)}, and they differ; keep one"
                )
    return files


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim not in (3, 4) or images.dtype != np.uint8 or images.shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            f"{images_path} does not hold pictures: it has {images.dtype} values of shape {images.shape}, "
            "not bytes of (count, height, width) or (count, height, width, 3)"
        )
    if labels.size != len(labels) or labels.dtype.kind == "f":
        raise InputError(f"{labels_path} does not hold labels: it has {labels.dtype} values of shape {labels.shape}")
    if len(images) != len(labels):
        raise InputError(f"{images_path} has {len(images):,} pictures, but {labels_path} has {len(labels):,} labels")
    if not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
        raise InputError(
            f"{labels_path} has labels from {labels.min()} to {labels.max()}, not within 0 to {MAX_CLASSES - 1:,}"
        )
    return Split(images.reshape(*images.shape[:3], -1), labels.reshape(-1).astype(np.int64))


def _class_names(folder: Path, count: int) -> list[str]:
    path = next((path for path in folder.iterdir() if path.name.lower() == _CLASS_NAMES_FILE), None)
    if path is None:
        return [str(label) for label in range(count)]
    names = [" ".join(line.split()) for _, line in numbered_lines(read_text(path))]
    if len(names) != count:
        raise InputError(
            f"{path} names {len(names)} classes, but the labels run from 0 to {count - 1}; give one name a line"
        )
    if not all(map(str.isprintable, names)):
        raise InputError(f"{path} has control characters in a name; save it as plain UTF-8 text")
    return names


def find_idx(folder: Path) -> Collection | None:
    if folder.is_file() and _NAME.fullmatch(folder.name):
        raise InputError(f"{folder} is one of a set of IDX files; give their folder")
    if not folder.is_dir() or not (files := _find_files(folder)):
        return None
    train, test = (_read_split(files[split, "images"], files[split, "labels"]) for split in ("train", "test"))
    if train.images.shape[1:] != test.images.shape[1:]:
        raise InputError(
            f"the pictures of {files['train', 'images']} are {train.images.shape[1:]}, "
            f"but those of {files['test', 'images']} are {test.images.shape[1:]}"
        )
    if train.labels.min() == train.labels.max():
        raise InputError(
            f"every label in {files['train', 'labels']} is {train.labels[0]}; training needs two classes or more"
        )
    if test.labels.max() > train.labels.max():
        raise InputError(
            f"{files['test', 'labels']} has the label {test.labels.max()}, "
            f"but those of {files['train', 'labels']} stop at {train.labels.max()}"
        )
    classes, parts = (
        _class_names(folder, int(train.labels.max()) + 1),
        np.repeat([TRAIN, TEST], [len(train), len(test)]),
    )
    labels, pixels = np.concatenate((train.labels, test.labels)), np.concatenate((train.images, test.images))
    return Collection("IDX files", classes, labels, parts, pixels)
