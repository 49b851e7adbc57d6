"""The photos that a style network practises on."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.images import pictures_under, read_image
from ..._ops.creation import tensor
from ..pictures.examples import in_parallel
from ..task import Array, Examples, Request

SIDE, MOST_PHOTOS = 256, 1000  # a photo is held as a square; more of them than this teach a style nothing more
_CROP, _SHIFT = 128, 8
_CROPS_IN_EPOCH = 800


def read_photos(place: Path, request: Request) -> list[Image.Image]:
    def read(file: Path) -> Image.Image | InputError:
        try:
            return ImageOps.fit(read_image(file, at_least=SIDE), (SIDE, SIDE))
        except InputError as error:
            return error

    if not place.exists():
        raise InputError(f"{place} does not exist")
    files = pictures_under(place) if place.is_dir() else [place]
    if len(files) > MOST_PHOTOS:
        request.say(f"Using {MOST_PHOTOS:,} of the {len(files):,} photos, which is plenty.")
        files = [files[number * len(files) // MOST_PHOTOS] for number in range(MOST_PHOTOS)]
    photos = []
    for photo in in_parallel(read, files):
        if isinstance(photo, InputError):
            request.skip(str(photo))
        else:
            photos.append(photo)
    if not photos:
        raise InputError(f"{place} has no pictures that can be read")
    return photos


def made_up_photo(chance: np.random.Generator) -> Image.Image:
    """Shapes of all sizes that hide each other, unevenly lit: the "dead leaves" model of photographs."""
    picture = Image.new("RGB", (SIDE, SIDE))
    palette = chance.uniform(0, 255, (5, 1)) + chance.normal(0, 45, (5, 3))
    for count, blur in ((30, chance.uniform(0, 8)), (int(chance.integers(10, 150)), 0.6)):
        draw = ImageDraw.Draw(picture)
        for radius in np.sort(chance.uniform(0.06, 1, count) ** -1.3 * (24 if count == 30 else 3))[::-1]:
            colour = palette[chance.integers(5)] * chance.uniform(0.6, 1.2) + chance.normal(0, 10, 3)
            angles = np.linspace(0, 2 * np.pi, chance.choice([3, 4, 24]), endpoint=False)
            outline = np.stack([np.cos(angles), np.sin(angles)], 1) @ chance.normal(0, radius, (2, 2))
            corners = outline + chance.uniform(0, SIDE, 2)
            draw.polygon(corners.ravel().tolist(), tuple(colour.clip(0, 255).astype(int).tolist()))
        picture = picture.filter(ImageFilter.GaussianBlur(blur))
    light = np.ones((SIDE, SIDE), np.float32)
    for cells, strength in ((4, 0.2), (16, 0.1), (100, 0.06)):
        noise = chance.normal(0, strength * chance.random(), (cells, cells)).astype(np.float32)
        light += np.asarray(Image.fromarray(noise).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    return Image.fromarray((np.asarray(picture) * light[..., None]).clip(0, 255).astype(np.uint8))


class Photos(Examples):
    def __init__(self, photos: Sequence[Image.Image]) -> None:
        self.photos = photos

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        return (tensor(np.stack([self.photos[index] for index in indices])),)

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(hashlib.sha256(photo.tobytes()).digest() for photo in self.photos)).digest()


class Crops(Photos):
    """An epoch has a fixed number, since the time that a style takes to learn does not depend on the photos.

    A batch also has the rows and columns that are judged. They shift, or the network would learn where the strides of
    the judge fall, and paint a grid.
    """

    def __len__(self) -> int:
        return _CROPS_IN_EPOCH

    def batch(self, indices: Array, chance: np.random.Generator | None) -> tuple[Tensor, ...]:
        chance, crops = chance or np.random.default_rng(indices), []
        for _ in indices:
            side = chance.uniform(0.8 * _CROP, 0.8 * SIDE)
            left, top = chance.uniform(0, SIDE - side, 2)
            photo, box = self.photos[int(chance.integers(len(self.photos)))], (left, top, left + side, top + side)
            crop = np.asarray(photo.resize((_CROP, _CROP), Image.Resampling.BILINEAR, box))
            crops.append(crop[:, :: chance.choice([-1, 1])])
        rows, columns = chance.integers(_SHIFT + 1, size=(2, 1)) + np.arange(_CROP - _SHIFT)
        return tensor(np.stack(crops)), tensor(rows), tensor(columns)
