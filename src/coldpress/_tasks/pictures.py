"""A picture file, made to look like the pictures that a run was trained on."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .._formats.errors import InputError
from .._formats.images import open_image
from .runs import Preprocessing

_DARK, _LIGHT = 64, 144  # mean brightness of a border; paper in a photograph is seldom white


def border_brightness(images: np.ndarray[Any, Any]) -> float:
    """The mean of the outermost pixels of (..., height, width)."""
    return float((images[..., [0, -1], :].mean() + images[..., [0, -1]].mean()) / 2)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep pictures instead of scaling them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = (
        65535
        if image.mode.startswith("I;16")
        else next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
    )
    return Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """A drawing on a transparent background goes on whichever of black and white shows it."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    grey, alpha = (np.asarray(band, np.float32) for band in image.convert("LA").split())
    ink = (grey * alpha).sum() / max(alpha.sum(), 1)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white" if ink < 64 else "black"), image)


def read_picture(path: Path, preprocessing: Preprocessing) -> np.ndarray[Any, Any]:
    """Bytes of (channels, height, width)."""
    channels, height, width = preprocessing.shape
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            open_image(path) as file,
        ):
            image = _opaque(_eight_bit(ImageOps.exif_transpose(file))).convert("L" if channels == 1 else "RGB")
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{path} is not a picture in a format that can be read (PNG, JPEG, BMP, GIF, TIFF, WebP, ...)"
        ) from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        Image.DecompressionBombError,
        Image.DecompressionBombWarning,
    ) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, channels)
    pixels = pixels.transpose(2, 0, 1)
    # MNIST is light ink on black, and people draw dark on white.
    border, usual = border_brightness(pixels), preprocessing.border
    opposite = (usual < _DARK and border > _LIGHT) or (usual > 255 - _DARK and border < 255 - _LIGHT)
    return 255 - pixels if opposite and channels == 1 else pixels
