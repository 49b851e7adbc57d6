"""Many pictures' features, as a NumPy file."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..._base.files import replacing
from ..._core.interop import peek
from ..._formats.errors import InputError
from ..._formats.images import pictures_under
from ..task import Array
from .extracting import FeatureExtractor

FORMAT_VERSION = 1


def files_in(places: Sequence[Path]) -> tuple[list[Path], list[str] | None]:
    """The pictures; and if each lies in a folder below the one given, that folder's name as its class."""
    files: list[Path] = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist")
        if not (found := pictures_under(place) if place.is_dir() else [place]):
            raise InputError(f"{place} has no pictures in it")
        files += found
    given = set(places)
    if any(file in given or (file.parent in given and len(places) == 1) for file in files):
        return files, None
    return files, [unicodedata.normalize("NFC", file.parent.name) for file in files]


def save_features(
    extractor: FeatureExtractor,
    files: Sequence[Path],
    classes: Sequence[str] | None,
    out: Path,
    skip: Callable[[str], None],
    advance: Callable[[int], object],
) -> dict[str, Array]:
    """Returns the features by their names in the file."""
    names = [f"features/{name}" for name in extractor.layers] if len(extractor.layers) > 1 else ["features"]
    features: dict[str, Array] = {}
    is_kept, done = [], 0
    with replacing(out) as file:  # opened first, so that a place that cannot be written fails before the work
        for faults, results in extractor._batches(files):
            for fault in filter(None, faults):
                skip(str(fault))
            for name, result in zip(names, results):
                if name not in features:
                    features[name] = np.empty((len(files), *result.shape[1:]), np.float32)
                if result.shape[1:] != features[name].shape[1:]:
                    raise InputError("the layer's shape differs from picture to picture; choose an earlier layer")
                features[name][done : done + len(result)] = peek(result)
            is_kept += [fault is None for fault in faults]
            done += faults.count(None)
            advance(len(faults))
        if not done:
            raise InputError(f"none of the {len(files):,} pictures could be read")
        features = {name: rows[:done] for name, rows in features.items()}
        paths, kept = np.array([str(each) for each in files]), np.array(is_kept)
        rest = {"files": paths[kept], "skipped": paths[~kept], "format_version": np.array(FORMAT_VERSION)}
        if classes is not None:
            rest["classes"], rest["labels"] = np.unique(np.array(classes)[kept], return_inverse=True)
        np.savez(file, **features, **rest)  # type: ignore[arg-type]
    return features
