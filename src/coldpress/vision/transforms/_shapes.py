"""Resizing, cropping, padding and flipping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..._core.tensor import Tensor
from ..._ops.creation import tensor
from ...nn import functional as F
from ._images import (
    InterpolationMode,
    Picture,
    as_float_batch,
    channel_values,
    colour,
    get_dimensions,
    interpolation_mode,
    is_pil,
    pair,
    pillows,
)


def _resized_shape(height: int, width: int, size: Any, max_size: int | None) -> tuple[int, int]:
    if not isinstance(size, (int, np.integer, Sequence)):
        raise TypeError(f"resize: size must be an integer or a pair, not {size!r}")
    short, _ = goal = pair("resize: size", size)
    if min(goal) < 1:
        raise ValueError(f"resize: size must be positive, not {size}")
    exact = isinstance(size, Sequence) and len(size) == 2
    if max_size is not None and (exact or max_size <= short):
        raise ValueError(f"resize: max_size ({max_size}) needs a size that is one smaller number, not {size}")
    if exact:
        return goal
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def resize(
    img: Picture,
    size: Any,
    interpolation: Any = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """To (height, width); or if `size` is one number, so that the shorter side has it. Pillow always antialiases."""
    mode, before = interpolation_mode(interpolation).value, tuple(get_dimensions(img)[1:])
    height, width = _resized_shape(before[0], before[1], size, max_size)
    if (height, width) == before:
        return img
    if is_pil("resize", img):
        return img.resize((width, height), pillows(interpolation))
    options: Any = {"align_corners": False, "antialias": bool(antialias)} if mode in ("bilinear", "bicubic") else {}
    return as_float_batch(img, lambda batch: F.interpolate(batch, (height, width), mode=mode, **options))


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """What lies outside the picture is zero."""
    if is_pil("crop", img):
        return img.crop((left, top, left + width, top + height))
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    rows, columns = inside.shape[-2:]
    if (rows, columns) == (height, width):
        return inside
    above, before = min(max(-top, 0), height), min(max(-left, 0), width)
    return F.pad(inside, (before, width - columns - before, above, height - rows - above))


def center_crop(img: Picture, output_size: Any) -> Picture:
    height, width = map(int, pair("center_crop: the size", output_size))
    spares = [whole - part for whole, part in zip(get_dimensions(img)[1:], (height, width))]
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
    return crop(img, top, left, height, width)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def five_crop(img: Picture, size: Any) -> tuple[Picture, ...]:
    """The top two corners, the bottom two, and the centre."""
    (height, width), (_, rows, columns) = map(int, pair("five_crop: size", size)), get_dimensions(img)
    if height > rows or width > columns:
        raise ValueError(f"five_crop: {(height, width)} is larger than the picture, which is {(rows, columns)}")
    corners = [crop(img, top, left, height, width) for top in (0, rows - height) for left in (0, columns - width)]
    return *corners, center_crop(img, size)


def ten_crop(img: Picture, size: Any, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the picture, and of its mirror image."""
    return five_crop(img, size) + five_crop((vflip if vertical_flip else hflip)(img), size)


def hflip(img: Picture) -> Picture:
    return ImageOps.mirror(img) if is_pil("hflip", img) else img.flip(-1)


def vflip(img: Picture) -> Picture:
    return ImageOps.flip(img) if is_pil("vflip", img) else img.flip(-2)


def _sources(size: int, before: int, after: int, mode: Any) -> np.ndarray[Any, Any]:
    """Where each row or column comes from."""
    return np.pad(np.arange(max(-before, 0), size + min(after, 0)), (max(before, 0), max(after, 0)), mode)


def _filled(img: Tensor, sides: tuple[int, ...], fill: Any) -> Tensor:
    if not isinstance(fill, Sequence):
        return F.pad(img, sides, value=fill)
    is_inside = F.pad(img.new_ones(img.shape[-2:]), sides) > 0
    return F.pad(img, sides).where(is_inside, img.new_tensor(channel_values(img, fill)).view(-1, 1, 1))


def pad(img: Picture, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Picture:
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4) or padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            "pad: expected 1, 2 or 4 amounts, and 'constant', 'edge', 'reflect' or 'symmetric', "
            f"not {padding!r} and {padding_mode!r}"
        )
    (left, top, right, bottom), (_, height, width) = sides * (4 // len(sides)), get_dimensions(img)
    if padding_mode == "constant":
        if is_pil("pad", img):
            return ImageOps.expand(img, (left, top, right, bottom), colour(img, fill))
        return _filled(img, (left, right, top, bottom), fill)
    rows, columns = _sources(height, top, bottom, padding_mode), _sources(width, left, right, padding_mode)
    if not is_pil("pad", img):
        return img.index_select(-2, tensor(rows, device=img.device)).index_select(
            -1, tensor(columns, device=img.device)
        )
    pixels, result = np.asarray(img)[rows][:, columns], img.resize((len(columns), len(rows)), Image.Resampling.NEAREST)
    result.frombytes((np.packbits(pixels, 1) if img.mode == "1" else pixels).tobytes())  # it keeps the mode and palette
    return result
