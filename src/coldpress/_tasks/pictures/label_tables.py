"""Pictures whose classes are in a table, beside their files' names."""

from __future__ import annotations

import collections
import dataclasses
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..._formats.cells import label, unified
from ..._formats.errors import InputError
from ..._formats.headers import TARGET_NAMES
from ..._formats.images import PICTURE_SUFFIXES
from ..._formats.tables import Table, listed, read_table, suffix_of
from ..column_roles import is_label
from ..run_folders import data_files
from ..task import Request
from .collection import TRAIN, Collection, part_named

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".xls", ".ods")
_MOST_TABLES, _PEEKED = 10, 1 << 14


class _Names:
    """Finds a picture by as much of the end of its path as a cell has, with its suffix or without."""

    def __init__(self, root: Path, pictures: Sequence[Path]) -> None:
        self._files = collections.defaultdict[str, list[Path]](list)
        for file in pictures:
            parts = file.relative_to(root).parts
            for tail in ("/".join(parts[start:]) for start in range(len(parts))):
                for spelling in (tail, os.path.splitext(tail)[0]):
                    self._files[unicodedata.normalize("NFC", spelling)].append(file)

    def matches(self, cell: str) -> list[Path]:
        parts = unicodedata.normalize("NFC", cell).replace("\\", "/").split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((self._files[tail] for tail in tails if tail in self._files), [])

    def column_in(self, table: Table) -> int | None:
        def found(column: int) -> float:
            sample = table.sample(column)
            return len({file for cell in sample for file in self.matches(cell)[:1]}) / max(len(sample), 1)

        best = max(range(len(table.columns)), key=found, default=None)
        return best if best is not None and found(best) > 0.5 else None


def _class_column(table: Table, files: int, target: str | None) -> int:
    if target is not None:
        return table.column(target)
    named = [n for name in TARGET_NAMES if (n := table.position(name)) is not None and n != files]
    others = named[:1] or [n for n in range(len(table.columns)) if n != files and is_label(table, n)]
    if len(others) != 1:
        raise InputError(
            f"{table.name} names pictures, but it is unclear which of {listed(table.columns)} holds their classes; "
            "give --target"
        )
    return others[0]


def _collected(request: Request, tables: Sequence[Path], root: Path, pictures: Sequence[Path]) -> Collection | None:
    names, rows, kinds = _Names(root, pictures), list[tuple[Path, str, int]](), []
    for path in tables:
        faults: list[str] = []
        try:
            table = read_table(path, faults.append, expected=["file", "filename", "image", request.target or ""])
        except InputError:
            continue
        if len(table.columns) < 2 or (column := names.column_in(table)) is None:
            continue
        target, part = _class_column(table, column, request.target), part_named(path.stem) or TRAIN
        kinds.append(f"the column {table.columns[target]!r} of {path.name}")
        for cell, name, origin in zip(table.cells[column], map(label, table.cells[target]), table.origins):
            if len(found := names.matches(cell)) > 1:  # such as train/1.jpg and test/1.jpg
                found = [file for file in found if part in map(part_named, file.relative_to(root).parts[:-1])] or found
            if len(found) != 1:
                faults.append(f"{origin}: {len(found) or 'no'} pictures under {root} are named {cell!r}")
            elif name is None:
                faults.append(f"{origin} has no class")
            else:
                rows.append((found[0], name, part))
        for fault in faults:
            request.skip(fault)
    if not rows:
        return None
    files, spelled, parts = map(list, zip(*rows))
    if unlisted := len(pictures) - len(set(files)):
        request.say(
            f"Passing over {unlisted:,} pictures that have no class in {listed([each.name for each in tables])}."
        )
    classes, labels = np.unique(np.array(unified(spelled), object), return_inverse=True)
    return Collection(" and ".join(kinds), classes.tolist(), labels, np.array(parts), files=files)


def labelled_by_tables(request: Request, files: Sequence[Path], pictures: Sequence[Path]) -> Collection | None:
    """From the tables among a folder's `files`. None if none of them names its pictures."""
    tables = [file for file in files if suffix_of(file) in _SUFFIXES and "submission" not in file.name.lower()]
    nearest = min((len(file.parts) for file in tables), default=0)
    tables = [file for file in tables if len(file.parts) == nearest]
    return _collected(request, tables, request.data, pictures) if 0 < len(tables) <= _MOST_TABLES else None


def labelled_by_table(request: Request) -> Collection | None:
    """From the table that is the data. Its folder is searched only if it seems to name pictures, or must."""
    path = request.data
    if suffix_of(path) not in _SUFFIXES or not path.is_file():
        return None
    with open(path, "rb") as file:
        start = file.read(_PEEKED).replace(b"\0", b"").lower()
    mentions = max(start.count(suffix.encode()) for suffix in PICTURE_SUFFIXES)
    if request.task is None and 2 * mentions <= start.count(b"\n"):
        return None
    pictures = [file for file in data_files(path.parent) if file.suffix.lower() in PICTURE_SUFFIXES]
    found = _collected(request, [path], path.parent, pictures)
    return found and dataclasses.replace(found, parts=np.full_like(found.parts, TRAIN))
