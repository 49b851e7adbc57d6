"""Telling whether some data is labelled pictures, and finding them."""

from __future__ import annotations

import collections
import unicodedata
from pathlib import Path

import numpy as np

from ..._formats.errors import InputError
from ..._formats.images import PICTURE_SUFFIXES
from ..run_folders import data_files
from ..task import Request
from .cifar import find_cifar
from .collection import TRAIN, Collection, part_named
from .idx_folders import find_idx

_LAYOUT = "put each class's pictures in a folder named after it, or add a CSV file of their names and classes"


def _unwrapped(places: dict[Path, tuple[str, ...]]) -> dict[Path, tuple[str, ...]]:
    """Without the folders that hold everything, as unpacking an archive makes."""
    while all(len(names) > 1 for names in places.values()) and len({names[0] for names in places.values()}) == 1:
        places = {file: names[1:] for file, names in places.items()}
    return places


def _in_folders(request: Request, pictures: list[Path]) -> Collection:
    places = {file: file.relative_to(request.data).parts[:-1] for file in pictures}
    if not any(places.values()):
        raise InputError(f"the pictures in {request.data} have no classes; {_LAYOUT}")
    loose = [file for file, names in places.items() if not names]
    places = _unwrapped({file: names for file, names in places.items() if names})
    tops = {names[0]: part_named(names[0]) for names in places.values()}
    has_parts = any(tops[names[0]] == TRAIN and len(names) > 1 for names in places.values())
    by_part: dict[int | None, dict[Path, tuple[str, ...]]] = collections.defaultdict(dict)
    for file, names in places.items():
        by_part[tops[names[0]] if has_parts else TRAIN][file] = names[has_parts:]
    for file in by_part.pop(None, {}):
        request.skip(f"{file} is in none of the folders for training, validation and test")
    found = {}
    for part, own in by_part.items():
        loose += [file for file, names in own.items() if not names]
        for file, names in _unwrapped({file: names for file, names in own.items() if names}).items():
            found[file] = unicodedata.normalize("NFC", names[0]), part
    for file in loose:
        request.skip(f"{file} is in no class's folder")
    if not found:
        raise InputError(f"the pictures in {request.data} have no classes; {_LAYOUT}")
    classes = {name: number for number, name in enumerate(sorted({name for name, _ in found.values()}))}
    labels, parts = np.array([(classes[name], part) for name, part in found.values()]).T
    return Collection("a folder for each class", list(classes), labels, parts, files=list(found))


def find_pictures(request: Request) -> Collection | None:
    """None if the data is something else, unless pictures were asked for."""
    path = request.data
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if found := find_idx(path) or find_cifar(path):
        return found
    if path.suffix.lower() in PICTURE_SUFFIXES and path.is_file():
        raise InputError(f"{path} is one picture; give a folder, and in that, {_LAYOUT}")
    from .label_tables import labelled_by_table, labelled_by_tables

    if found := labelled_by_table(request):
        return found
    files = data_files(path) if path.is_dir() else []
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    has_classes = len({file.parent.name for file in pictures if part_named(file.parent.name) is None}) > 1
    needs_table = request.target is not None or not has_classes
    if pictures and needs_table and (found := labelled_by_tables(request, files, pictures)):
        return found
    in_folders = sum(file.parent != path for file in pictures)
    # A chart or two may lie among tables or texts, and a note or a label file beside every picture.
    is_mostly_pictures = 3 * len(pictures) > len(files) and (
        in_folders > 1 or len(pictures) > 3 * (len(files) - len(pictures))
    )
    if not pictures or (request.task is None and (request.target is not None or not is_mostly_pictures)):
        if request.task is not None:
            raise InputError(f"{path} has no IDX file of train images, no CIFAR files and no pictures")
        return None
    others = [file for file in files if file.suffix.lower() not in PICTURE_SUFFIXES and file.parent != path]
    if others:
        request.say(f"Passing over {len(others):,} files that are not named as pictures, such as {others[0]}.")
    return _in_folders(request, pictures)
