"""Picture files to and from tensors of (channels, height, width)."""

from __future__ import annotations

import enum
import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .._base.dtypes import uint8
from .._base.files import replacing
from .._core.interop import copy_of_array, peek
from .._core.tensor import Tensor
from .._formats.images import open_image
from .transforms.functional import pil_to_tensor, to_pil_image

__all__ = ["ImageReadMode", "decode_image", "read_file", "read_image", "write_jpeg", "write_png"]  # fmt: skip


class ImageReadMode(enum.Enum):
    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


def read_file(path: Any) -> Tensor:
    """A file's bytes."""
    return copy_of_array(np.fromfile(path, np.uint8))


def _decoded(file: Any, mode: ImageReadMode, upright: bool) -> Tensor:
    with open_image(file) as opened:
        image = ImageOps.exif_transpose(opened) if upright else opened
        if image.mode.startswith("I;16"):  # Pillow's conversions would clip it
            grey = np.asarray(image, np.uint16)
            alpha = [np.full_like(grey, 65535)] * (mode.value in (2, 4))
            return copy_of_array(np.stack([grey] * (3 if mode.value > 2 else 1) + alpha))
        unchanged = {"1": "L", "P": "RGB" if opened.format == "GIF" else "P"}.get(image.mode, image.mode)
        return pil_to_tensor(image.convert((unchanged, "L", "LA", "RGB", "RGBA")[mode.value]))


def decode_image(input: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """The picture at a path, or in a tensor of a file's bytes. `mode` is an `ImageReadMode` or its name."""
    if isinstance(mode, str) and mode.upper() not in ImageReadMode.__members__:
        raise ValueError(f"decode_image: mode must be one of {', '.join(ImageReadMode.__members__)}, not {mode!r}")
    mode = ImageReadMode[mode.upper()] if isinstance(mode, str) else ImageReadMode(mode)
    is_path = isinstance(input, (str, os.PathLike))
    if not (is_path or (isinstance(input, Tensor) and (input.dtype, input.ndim) == (uint8, 1))):
        raise RuntimeError(f"decode_image: expected a path or a 1-d tensor of uint8, not {type(input).__name__}")
    try:
        return _decoded(input if is_path else io.BytesIO(peek(input).tobytes()), mode, apply_exif_orientation)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise RuntimeError(f"decode_image: {input if is_path else 'the data'} cannot be read: {error}") from None


def read_image(path: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    return decode_image(path, mode, apply_exif_orientation)


def _write(input: Tensor, filename: Any, format: str, **options: Any) -> None:
    if not (isinstance(input, Tensor) and (input.dtype, input.ndim) == (uint8, 3) and len(input) in (1, 3)):
        raise RuntimeError(f"write_{format.lower()}: expected a uint8 tensor of (1 or 3 channels, height, width)")
    with replacing(filename, durable=False) as file:
        to_pil_image(input).save(file, format, **options)


def write_png(input: Tensor, filename: Any, compression_level: int = 6) -> None:
    _write(input, filename, "PNG", compress_level=compression_level)


def write_jpeg(input: Tensor, filename: Any, quality: int = 75) -> None:
    _write(input, filename, "JPEG", quality=quality)
