"""Batches of pictures, and their augmentation."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._ops.creation import tensor
from ..._runtime.native import get_num_threads
from ..task import Array, Examples
from .preprocessing import Preprocessing, as_image

_HELD_BYTES = 1 << 30  # of decoded pictures; the rest are read again at each use
_CHUNK = 256
_LEAST_AREA, _MOST_SQUEEZE = 0.35, 4 / 3  # of a random crop


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """In order. Pillow decodes and resizes without the GIL."""
    with ThreadPoolExecutor(get_num_threads()) as pool:
        for start in range(0, len(items), _CHUNK):
            yield from pool.map(function, items[start : start + _CHUNK])


@dataclasses.dataclass
class Picture:
    source: Path | Array
    digest: bytes  # of its pixels
    held: Image.Image | None = None


def decoded(
    files: Sequence[Path], preprocessing: Preprocessing, holds_all: bool = False
) -> Iterator[Picture | InputError]:
    def decode(file: Path) -> Picture | InputError:
        try:
            image = preprocessing.read(file)
        except InputError as error:
            return error
        image.info.clear()
        return Picture(file, hashlib.sha256(image.tobytes()).digest(), image)

    held = 0
    for picture in in_parallel(decode, files):
        if isinstance(picture, Picture) and picture.held is not None:
            held += picture.held.width * picture.held.height * (1 if picture.held.mode == "L" else 4)
            picture.held = picture.held if holds_all or held <= _HELD_BYTES else None
        yield picture


def of_pixels(pixels: Iterable[Array]) -> list[Picture]:
    return [Picture(each, hashlib.sha256(each.tobytes()).digest()) for each in pixels]


def _random_box(size: tuple[int, int], shape: tuple[int, int], draws: Array) -> tuple[float, ...]:
    area, squeeze = _LEAST_AREA + (1 - _LEAST_AREA) * draws[0], _MOST_SQUEEZE ** (2 * draws[1] - 1)
    scale = min(size[0] / shape[0], size[1] / shape[1])
    width = min(scale * shape[0] * math.sqrt(area * squeeze), size[0])
    height = min(scale * shape[1] * math.sqrt(area / squeeze), size[1])
    left, top = draws[2] * (size[0] - width), draws[3] * (size[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def _shifted(pixels: Array, chance: np.random.Generator) -> Array:
    """By up to a sixteenth of each side, with the edge repeated."""
    count, *sides, _ = pixels.shape
    rows, columns = (
        np.clip(np.arange(side) + chance.integers(-(side // 16), side // 16 + 1, (count, 1)), 0, side - 1)
        for side in sides
    )
    return pixels[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


class Pictures(Examples):
    def __init__(self, pictures: Sequence[Picture], labels: Array, preprocessing: Preprocessing) -> None:
        self.pictures, self.labels, self.preprocessing = pictures, labels, preprocessing
        self.moves = self.mirrors = False

    def __len__(self) -> int:
        return len(self.labels)

    def show(self, index: int) -> Image.Image:
        picture = self.pictures[index]
        if isinstance(picture.source, Path):
            return picture.held or self.preprocessing.read(picture.source)
        return as_image(picture.source)

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(each.digest for each in self.pictures) + self.labels.tobytes()).digest()

    def pixels(self, indices: Array, chance: np.random.Generator | None = None) -> Array:
        preprocessing, sources = self.preprocessing, [self.pictures[index].source for index in indices]
        channels, *sides = preprocessing.shape
        draws = chance.random((len(indices), 4)) if chance and self.moves and preprocessing.crop else None

        def cut(place: int) -> Array:
            image = self.show(indices[place])
            box = None if draws is None else _random_box(image.size, preprocessing.size, draws[place])
            return preprocessing.cut(image, box)

        if getattr(sources[0], "shape", None) == (*sides, channels) and preprocessing.crop is None:
            pixels = np.stack(sources)
        else:
            pixels = np.stack(list((in_parallel if max(sides) > 64 else map)(cut, range(len(indices)))))
        if chance and self.moves and draws is None:
            pixels = _shifted(pixels, chance)
        if chance and self.mirrors:
            turned = chance.random(len(pixels)) < 0.5
            pixels[turned] = pixels[turned, :, ::-1]
        return pixels

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        return tensor(self.pixels(indices, chance)), tensor(self.labels[indices])

    def sample(self, most: int) -> Array:
        """Indices from all over."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:most])
