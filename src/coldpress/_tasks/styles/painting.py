"""Applying a style network to photos of any size."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ... import nn
from ..._base.files import replacing
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.images import PICTURE_SUFFIXES, pictures_under, read_image
from ..._ops.creation import tensor
from ...models import StyleNetwork
from ..task import Array
from .judging import as_tensor

_TILE, _SAMPLE, _SAMPLES_ACROSS = 896, 256, 4
_LEAST_SIDE = 16  # instance norm needs several positions at the innermost size
_WRITTEN = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}


def as_bytes(pictures: Tensor) -> Array:
    return (pictures * 255).round().byte().permute(0, 2, 3, 1).numpy()


def _with_fixed_norms(network: StyleNetwork, pixels: Array) -> StyleNetwork:
    """Each tile's own statistics would give it its own colours. These are of samples from all over the photo."""
    fixed = StyleNetwork(network.widths, network.blocks, lambda channels: nn.BatchNorm2d(channels, momentum=1))
    fixed.load_state_dict(network.state_dict(), strict=False)
    tops, lefts = (np.linspace(0, max(side - _SAMPLE, 0), _SAMPLES_ACROSS, dtype=int) for side in pixels.shape[:2])
    samples = [pixels[top : top + _SAMPLE, left : left + _SAMPLE] for top in tops for left in lefts]
    fixed(as_tensor(tensor(np.stack(samples))))
    return fixed.eval()


def _spans(size: int, tile: int, margin: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along one side: what a tile reads, the part of that which it keeps, and where that goes."""
    for start in range(0, size, tile):
        first = max(start - margin, 0)
        yield (
            slice(first, start + tile + margin),
            slice(start - first, start - first + tile),
            slice(start, start + tile),
        )


@no_grad()
def painted(network: StyleNetwork, photo: Image.Image, tile: int = _TILE) -> Image.Image:
    """A large photo goes by tiles, which overlap by all that the network can see, and so leave no seams."""
    pixels = np.asarray(photo)
    if min(photo.size) < _LEAST_SIDE:
        pixels = np.pad(pixels, [*((0, max(_LEAST_SIDE - side, 0)) for side in pixels.shape[:2]), (0, 0)], "edge")
    margin = (2 * network.blocks + 6) << (len(network.widths) - 1)
    if pixels.shape[0] * pixels.shape[1] <= (tile + 2 * margin) ** 2:
        tile = max(pixels.shape)
    else:
        network = _with_fixed_norms(network, pixels)
    result = np.empty_like(pixels)
    for rows, columns in itertools.product(*(_spans(side, tile, margin) for side in pixels.shape[:2])):
        read, kept, place = zip(rows, columns)
        result[place] = as_bytes(network(as_tensor(tensor(pixels[read][None]))))[0][kept]
    return Image.fromarray(result[: photo.height, : photo.width])


def _identity(path: Path) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if os.path.exists(path) and (status := path.stat()) else None


def destinations(places: Sequence[Path], out: Path, overwrite: bool) -> dict[Path, Path]:
    """Each photo, by the file that its painting goes to. `out` is that file, or a folder for them."""
    found: list[tuple[Path, Path]] = []
    for place in dict.fromkeys(places):
        if not place.exists():
            raise InputError(f"{place} does not exist")
        if not place.is_dir():
            found.append((place, Path(place.name)))
            continue
        is_inside = place.resolve() in out.resolve().parents  # then earlier paintings lie among the photos
        photos = [x for x in pictures_under(place) if not (is_inside and out.resolve() in x.resolve().parents)]
        if not photos:
            raise InputError(f"{place} has no pictures in it")
        found += [(photo, photo.relative_to(place)) for photo in photos]
    names_file = out.suffix.lower() in PICTURE_SUFFIXES and not out.is_dir()
    if names_file and (len(found) > 1 or out.suffix.lower() not in _WRITTEN):
        raise InputError(f"-o must be a folder, or for one photo a file that ends in {', '.join(_WRITTEN)}; not {out}")
    inputs, sources = {_identity(photo) for photo, _ in found} - {None}, dict[Path, Path]()
    for photo, name in found:
        target = out if names_file else out / (name if name.suffix.lower() in _WRITTEN else f"{name}.png")
        if _identity(target) in inputs:
            raise InputError(f"{target} is one of the photos, and would be lost; choose another -o")
        if os.path.lexists(target) and not overwrite:
            raise InputError(f"{target} exists already; choose another -o, or pass --overwrite to replace it")
        if sources.setdefault(target, photo) != photo:
            raise InputError(f"{sources[target]} and {photo} would both go to {target}; paint them separately")
    return sources


def paint_file(network: StyleNetwork, source: Path, target: Path, longest_side: int | None) -> None:
    photo = read_image(source)
    if longest_side is not None:
        photo.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    picture, kind = painted(network, photo), _WRITTEN[target.suffix.lower()]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with replacing(target) as file:
            picture.save(file, kind, **{"quality": 92} if kind in ("JPEG", "WEBP") else {})
    except ValueError as error:  # each format has a largest size
        raise InputError(f"{target} cannot be written: {error}") from None
