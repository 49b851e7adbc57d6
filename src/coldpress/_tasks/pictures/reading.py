"""Reading every picture once, to learn which can be used."""

from __future__ import annotations

from ..._formats.errors import InputError
from ..task import Array, Request
from .collection import Collection
from .examples import Picture, decoded, of_pixels
from .preprocessing import Preprocessing


def readable(
    found: Collection, chosen: Array, preprocessing: Preprocessing, request: Request
) -> tuple[list[Picture], Array]:
    """Those of the `chosen` that can be read, and their indices. The others are named."""
    if found.pixels is not None:
        return of_pixels(found.pixels[index] for index in chosen), chosen
    pictures, kept = [], []
    for place, picture in enumerate(decoded([found.files[index] for index in chosen], preprocessing)):
        if isinstance(picture, InputError):
            request.skip(str(picture))
        else:
            pictures.append(picture)
            kept.append(place)
    if not pictures:
        raise InputError(f"none of the pictures in {request.data} can be read")
    return pictures, chosen[kept]
