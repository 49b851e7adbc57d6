"""Opening picture files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from .errors import InputError

# Those that Pillow decodes itself. For EPS it would run the file, through Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "ICO", "TGA", "AVIF", "JPEG2000")
# With HEIC and the like, which cannot be read, so that such a picture is reported and not passed over.
_SUFFIXES = "png jpg jpeg jpe jfif bmp gif tif tiff webp ppm pgm pbm pnm ico tga avif jp2 heic heif jxl"
PICTURE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
MAX_PIXELS = 89_478_485  # Pillow's own limit


def open_image(file: Any) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def is_hidden(name: str) -> bool:
    """Whether a file or a folder is one that a system leaves beside the user's own."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def files_under(folder: Path) -> list[Path]:
    """Sorted, through links to folders but never round a loop of them, and without hidden ones."""
    found: list[Path] = []

    def visit(path: Path, above: frozenset[str]) -> None:
        if (real := os.path.realpath(path)) not in above:
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                if not is_hidden(entry.name):
                    if entry.is_dir():
                        visit(path / entry.name, above | {real})
                    elif entry.is_file() or not os.path.exists(entry):  # a broken link is reported, a pipe is not read
                        found.append(path / entry.name)

    visit(folder, frozenset())
    return found


def pictures_under(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if path.suffix.lower() in PICTURE_SUFFIXES]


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


def _opaque(image: Image.Image, is_drawing: bool) -> Image.Image:
    """What is transparent turns white. A drawing goes on whichever of black and white shows it."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    grey, alpha = (np.asarray(band, np.float32) for band in image.convert("LA").split())
    ink = (grey * alpha).sum() / max(alpha.sum(), 1)
    ground = "white" if ink < (64 if is_drawing else 224) else "black"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def flattened(image: Image.Image, mode: str) -> Image.Image:
    """Opaque and of 8 bits, in mode RGB or L."""
    image = _opaque(_eight_bit(image), is_drawing=mode == "L")
    return image if image.mode == mode else image.convert(mode)


def read_image(
    file: str | os.PathLike[str] | IO[bytes], mode: str = "RGB", at_least: int | None = None, name: object = None
) -> Image.Image:
    """The picture as a viewer shows it: upright, opaque and of 8 bits, in mode RGB or L. Safe on any thread.

    With `at_least`, a large JPEG is decoded at a fraction of its size, with no side shorter than that.
    """
    name = file if name is None else name
    try:
        with open_image(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"its size, {image.size}, exceeds limit of {MAX_PIXELS:,} pixels")
            if at_least is not None:
                image.draft(None, (at_least, at_least))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return flattened(image, mode).copy()
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{name} is not a picture in a format that can be read (PNG, JPEG, BMP, GIF, TIFF, WebP, ...)"
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, Warning) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
