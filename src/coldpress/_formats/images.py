"""Opening picture files."""

from __future__ import annotations

from typing import Any

from PIL import Image

# Those that Pillow decodes itself. For EPS it would run the file, through Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "ICO", "TGA", "AVIF", "JPEG2000")


def open_image(file: Any) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
