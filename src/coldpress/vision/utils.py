"""Looking at batches of pictures."""

from __future__ import annotations

import os
from typing import Any

from PIL import Image

from .._base.dtypes import uint8
from .._base.files import replacing
from .._base.sizes import ceil_div
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.joining import stack
from ..nn import functional as F
from .transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]  # fmt: skip


def _stretched(images: Tensor, value_range: Any, each: bool) -> Tensor:
    if value_range is not None:
        low, high = value_range
        return (images.clamp(low, high) - low) / max(high - low, 1e-5)
    dims = (1, 2, 3) if each else (0, 1, 2, 3)
    low, high = images.amin(dims, keepdim=True), images.amax(dims, keepdim=True)
    return (images - low) / (high - low).clamp(min=1e-5)


@no_grad()
def make_grid(
    tensor: Any,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One picture of a batch or list of them, `nrow` to a row. `normalize` stretches the values to [0, 1]."""
    images = stack(tensor) if isinstance(tensor, list) else tensor
    if not isinstance(images, Tensor):
        raise TypeError(f"make_grid: expected a tensor or a list of tensors, not {type(tensor).__name__}")
    if not 2 <= images.ndim <= 4 or not images.numel() or nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: cannot lay out shape {tuple(images.shape)} with nrow={nrow}, padding={padding}")
    images = images.detach()[(None,) * (4 - images.ndim)]
    images = images.repeat(1, 3, 1, 1) if images.shape[1] == 1 else images
    images = _stretched(images, value_range, scale_each) if normalize else images
    if len(images) == 1:
        return images[0]
    columns = min(nrow, len(images))
    rows = ceil_div(len(images), columns)
    cells = F.pad(images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - len(images)), value=pad_value)
    _, channels, height, width = cells.shape
    grid = cells.reshape(rows, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    return F.pad(grid.reshape(channels, rows * height, columns * width), (0, padding, 0, padding), value=pad_value)


def save_image(tensor: Any, fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Write `make_grid(tensor, **kwargs)`, whose values are from 0 to 1, to a path or a binary file."""
    picture = to_pil_image((make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255).to(uint8))
    if not isinstance(fp, (str, os.PathLike)):
        picture.save(fp, format)
        return
    format = format or Image.registered_extensions().get(os.path.splitext(fp)[1].lower())
    if format is None:
        raise ValueError(f"save_image: the ending of {os.fspath(fp)!r} is not that of a picture format, such as .png")
    with replacing(fp, durable=False) as file:
        picture.save(file, format)
