"""Labelled pictures as they were found, before any preprocessing."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from ..task import Array

TRAIN, VALIDATION, TEST = range(3)


@dataclasses.dataclass
class Collection:
    kind: str  # how it was stored, in words
    classes: list[str]
    labels: Array
    parts: Array  # TRAIN for whatever the data does not itself hold out
    pixels: Array | None = None  # bytes of (count, height, width, channels), or else
    files: list[Path] = dataclasses.field(default_factory=list)
