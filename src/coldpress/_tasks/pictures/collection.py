"""Labelled pictures as they were found, before any preprocessing."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from ..task import Array

TRAIN, VALIDATION, TEST = range(3)
PART_NAMES = "train", "validation", "test"
_PARTS = {"train(ing)?": TRAIN, "val|valid|validation|dev": VALIDATION, "test(ing)?": TEST}


def part_named(name: str) -> int | None:
    """As in train, Validation, seg_test and training_set."""
    words = re.split(r"[-_ .]+", name.lower())
    found = [part for pattern, part in _PARTS.items() if any(re.fullmatch(pattern, word) for word in words)]
    return found[0] if len(found) == 1 and len(words) <= 2 else None


@dataclasses.dataclass
class Collection:
    kind: str  # how it was stored, in words
    classes: list[str]
    labels: Array
    parts: Array  # TRAIN for whatever the data does not itself hold out
    pixels: Array | None = None  # bytes of (count, height, width, channels), or else
    files: list[Path] = dataclasses.field(default_factory=list)
