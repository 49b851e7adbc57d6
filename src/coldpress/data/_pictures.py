"""Decoding a picture, cutting out a part and making a tensor of it, nearly all without Python's lock."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from .._base.dtypes import float32, int64
from .._core.dispatch import apply
from .._core.tensor import Tensor
from .._formats.images import PICTURE_SUFFIXES, flattened, read_image
from .._kernel import language as kl
from .._ops.custom import Spec, op
from ..vision.transforms import _chance
from ._buffers import shared_bytes

_LONGEST = 4096  # a side that the kernel takes, in or out
_MOST_DIRECT = 1 << 20  # pixels of a JPEG that is decoded whole
_PIXEL = 4  # bytes, as Pillow keeps RGB


def _taps(place: Any, ratio: Any, size: Any) -> tuple[Any, Any, Any]:
    """The first and last inputs under an output's triangle, which widens when shrinking, and each one's weight."""
    reach, centre = kl.maximum(ratio, 1.0), (place.to(float32) + 0.5) * ratio
    first = kl.maximum(kl.floor(centre - reach + 0.5).to(int64), 0)
    stop = kl.minimum(kl.floor(centre + reach + 0.5).to(int64), size)
    return first, stop, lambda n: kl.maximum(1.0 - abs(n.to(float32) + 0.5 - centre) / reach, 0.0)


@op(outputs=lambda pixels, start, stride, height, width, flip, *, size, scales, shifts: Spec((3, *size), float32))
def _resized(
    pixels: Any,
    start: Any,
    stride: Any,
    height: Any,
    width: Any,
    flip: Any,
    out: Any,
    *,
    size: Any,
    scales: Any,
    shifts: Any,
) -> None:
    """Pillow's bilinear resize. For each output row, input rows are mixed into one, and then that row's pixels."""
    lanes, (rows, columns) = kl.target().lanes(float32), size
    row = kl.scratch(float32, _PIXEL * (2 * _LONGEST + 8) + lanes)
    firsts, weights = kl.scratch(int64, columns), kl.scratch(float32, 2 * _LONGEST + 4 * columns)
    across, down = width.to(float32) / columns, height.to(float32) / rows
    count = kl.minimum(kl.ceil(2.0 * kl.maximum(across, 1.0)).to(int64), width)
    for x in kl.range(columns):
        first, stop, weight = _taps(kl.where(flip != 0, columns - 1 - x, x), across, width)
        first = kl.minimum(first, width - count)
        firsts[x], total = first * _PIXEL, kl.Variable(0, float32)
        for n in kl.range(count):
            total.value += weight(first + n)
        for n in kl.range(count):
            weights[x * count + n] = weight(first + n) / total.value
    scale, shift = (kl.constant((*each, 0), float32, _PIXEL) for each in (scales, shifts))
    for y in kl.range(rows):
        first, stop, weight = _taps(y, down, height)
        total = kl.Variable(0, float32)
        for n in kl.range(first, stop):
            total.value += weight(n)
        for place in kl.range(0, width * _PIXEL, lanes):
            (row + place).store(kl.constant(0, float32, lanes))
        for n in kl.range(first, stop):
            share, line = weight(n) / total.value, pixels.at(start + n * stride)
            for place in kl.range(0, width * _PIXEL, lanes):
                (row + place).store(kl.fma((line + place).load(lanes).to(float32), share, (row + place).load(lanes)))

        def pixel_group(x: Any, group: int) -> None:
            sums = [kl.Variable(0, float32, _PIXEL) for _ in range(group)]
            sources = [row + firsts[x + k] for k in range(group)]
            for n in kl.range(count):
                for k, each in enumerate(sums):
                    each.value = kl.fma(
                        (sources[k] + n * _PIXEL).load(_PIXEL), weights[(x + k) * count + n], each.value
                    )
            values = [kl.fma(each.value, scale, shift) for each in sums]
            planes = kl.transpose(values) if group > 1 else [kl.extract(values[0], n) for n in range(3)]
            for channel in range(3):
                out.at(channel, y, x).store(planes[channel])

        for x in kl.range(0, columns - columns % _PIXEL, _PIXEL):
            pixel_group(x, _PIXEL)
        for x in range(columns - columns % _PIXEL, columns):
            pixel_group(x, 1)


def _room(width: int, height: int) -> tuple[Any, Tensor]:
    return shared_bytes(width * height * _PIXEL + 64)  # a row's last vector reads past its end


def _decoded_directly(content: bytes) -> tuple[int, int] | None:
    """Decodes an ordinary JPEG straight into this thread's buffer. Returns its size, or None for any other picture."""
    try:
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        is_upright = "exif" not in header.info or header.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if header.mode != "RGB" or not is_upright or header.width * header.height > _MOST_DIRECT:
            return None
        canvas = Image.frombuffer("RGBX", header.size, _room(*header.size)[0], "raw", "RGBX", 0, 1)
        canvas.frombytes(content, "jpeg", "RGB", "")
    except (SyntaxError, OSError, ValueError):  # the general reader names the fault
        return None
    return header.size if canvas.readonly and max(header.size) <= _LONGEST else None  # else Pillow wrote to a copy


def _triple(name: str, value: float | Sequence[float]) -> tuple[float, ...]:
    values = np.asarray(value, float).ravel().tolist()
    if len(values) not in (1, 3):
        raise ValueError(f"DecodePicture: {name} must be one number or three, not {value!r}")
    return tuple(values * (3 // len(values)))


@dataclasses.dataclass
class DecodePicture:
    """For `Pipeline.map`: from a picture to a float32 tensor of shape (3, height, width).

    A picture is a path, a file's bytes or a Pillow image. In a tuple the first part is replaced, and in a dict the
    value at `key`, which by default is the one named like a picture ("image", "jpg", ...). Values go from 0 to 1,
    less `mean` and over `std`.

    The largest middle part of the right shape is taken. With `augment`, it is a random part instead, as torchvision's
    `RandomResizedCrop` draws from `scale` and `ratio`, mirrored half of the time if `flip`.
    """

    size: int | tuple[int, int] = 224
    _: dataclasses.KW_ONLY
    augment: bool = False
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = True
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    key: str | None = None

    def __post_init__(self) -> None:
        sides = (self.size, self.size) if isinstance(self.size, int) else tuple(self.size)
        if len(sides) != 2 or not all(isinstance(side, int) and 0 < side <= _LONGEST for side in sides):
            raise ValueError(f"DecodePicture: size must be one or two integers from 1 to {_LONGEST}, not {self.size!r}")
        if not (0 < self.scale[0] <= self.scale[1] <= 1 and 0 < self.ratio[0] <= self.ratio[1]):
            raise ValueError("DecodePicture: scale and ratio must each be (least, most), above 0; scale at most 1")
        means, deviations = _triple("mean", self.mean), _triple("std", self.std)
        if not all(deviations):
            raise ValueError("DecodePicture: std must not be zero")
        self._sides, self._scales = sides, tuple(1 / (255 * each) for each in deviations)
        self._shifts = tuple(-mean / deviation for mean, deviation in zip(means, deviations))

    def __call__(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return (self(item[0]), *item[1:])
        if not isinstance(item, Mapping):
            return self._tensor(item, None)
        key = self.key or next(filter(_names_a_picture, item), None)
        if key not in item:
            raise KeyError(f"DecodePicture: the item has {list(item)}; say with `key` which is the picture")
        return {**item, key: self._tensor(item[key], item.get("__key__"))}

    def _box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height."""
        for _ in range(10 if self.augment else 0):
            wide, high = _chance.sides(width * height, self.scale, self.ratio)
            if 0 < wide <= width and 0 < high <= height:
                return _chance.below(width - wide + 1), _chance.below(height - high + 1), wide, high
        ratio = (
            min(max(width / height, self.ratio[0]), self.ratio[1]) if self.augment else self._sides[1] / self._sides[0]
        )
        wide, high = max(min(width, round(height * ratio)), 1), max(min(height, round(width / ratio)), 1)
        return (width - wide) // 2, (height - high) // 2, wide, high

    def _decoded(self, picture: Any, name: object) -> tuple[int, int]:
        """Into this thread's buffer. Returns the size."""
        if isinstance(picture, list) and len(picture) == 1:  # as a TFRecord holds it
            picture = picture[0]
        if isinstance(picture, (str, os.PathLike)):
            with open(picture, "rb") as file:
                name, picture = os.fspath(picture), file.read()
        if isinstance(picture, bytes):
            if size := _decoded_directly(picture):
                return size
            smallest_part = self.scale[0] ** 0.5 if self.augment else 1
            picture = read_image(
                io.BytesIO(picture), "RGB", round(max(self._sides) / smallest_part), name or "a record"
            )
        elif not isinstance(picture, Image.Image):
            raise TypeError(f"DecodePicture: expected a path, bytes or a Pillow image, not {type(picture).__name__}")
        picture = picture if picture.mode == "RGB" else flattened(picture, "RGB")
        if max(picture.size) > _LONGEST:
            picture = picture.reduce(-(-max(picture.size) // _LONGEST))
        content = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint8)
        _room(*picture.size)[0][: len(content)] = content
        return picture.size

    def _tensor(self, picture: Any, name: object) -> Tensor:
        width, height = self._decoded(picture, name)
        left, top, wide, high = self._box(width, height)
        flip = _chance.below(2) if self.augment and self.flip else 0
        place = _room(width, height)[1], (top * width + left) * _PIXEL, width * _PIXEL
        return apply(
            _resized._primitive,
            (*place, high, wide, flip),
            (("size", self._sides), ("scales", self._scales), ("shifts", self._shifts)),
        )


def _names_a_picture(key: object) -> bool:
    name = str(key).lower()
    return (
        name in ("image", "img", "picture", "image_raw", "image/encoded")
        or f".{name.rpartition('.')[2]}" in PICTURE_SUFFIXES
    )
