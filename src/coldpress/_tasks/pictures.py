"""A picture file, made to look like the pictures that a run was trained on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._formats.images import read_image
from .runs import Preprocessing

_DARK, _LIGHT = 64, 144  # mean brightness of a border; paper in a photograph is seldom white


def border_brightness(images: np.ndarray[Any, Any]) -> float:
    """The mean of the outermost pixels of (..., height, width)."""
    return float((images[..., [0, -1], :].mean() + images[..., [0, -1]].mean()) / 2)


def read_picture(path: Path, preprocessing: Preprocessing) -> np.ndarray[Any, Any]:
    """Bytes of (channels, height, width)."""
    channels, height, width = preprocessing.shape
    image = read_image(path, "L" if channels == 1 else "RGB")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, channels)
    pixels = pixels.transpose(2, 0, 1)
    # MNIST is light ink on black, and people draw dark on white.
    border, usual = border_brightness(pixels), preprocessing.border
    opposite = (usual < _DARK and border > _LIGHT) or (usual > 255 - _DARK and border < 255 - _LIGHT)
    return 255 - pixels if opposite and channels == 1 else pixels
