"""Affine and perspective warps. A warp's numbers map each place in the result to a place in the picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..._core.tensor import Tensor
from ..._ops.creation import arange
from ..._ops.joining import cat, stack
from ...nn import functional as F
from ._images import (
    InterpolationMode,
    Picture,
    as_float_batch,
    channel_values,
    colour,
    get_image_size,
    interpolation_mode,
    is_pil,
    pair,
    pillows,
)


def _sampled(batch: Tensor, warp: Sequence[float], size: Sequence[int], mode: str, fill: Any) -> Tensor:
    a, b, c, d, e, f, g, h = (*warp, 0.0, 0.0)[:8]
    x, y = (
        arange(size[0], dtype=batch.dtype, device=batch.device) + 0.5,
        arange(size[1], dtype=batch.dtype, device=batch.device)[:, None] + 0.5,
    )
    depth, (height, width) = g * x + h * y + 1, batch.shape[-2:]
    grid = stack([(a * x + b * y + c) / depth * (2 / width), (d * x + e * y + f) / depth * (2 / height)], -1) - 1
    source = batch if fill is None else cat([batch, batch.new_ones(len(batch), 1, height, width)], 1)
    result = F.grid_sample(source, grid.expand(len(batch), -1, -1, -1), mode, "zeros", False)
    if fill is None:
        return result
    cover = result[:, -1:]
    return result[:, :-1] * cover + (1 - cover) * batch.new_tensor(channel_values(batch, fill)).view(-1, 1, 1)


def _warped(op: str, img: Picture, warp: Sequence[float], size: Any, interpolation: Any, fill: Any) -> Picture:
    if is_pil(op, img):
        method = Image.Transform.AFFINE if len(warp) == 6 else Image.Transform.PERSPECTIVE
        return img.transform(tuple(size), method, warp, pillows(interpolation), fillcolor=colour(img, fill))
    mode = interpolation_mode(interpolation).value
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"{op}: a tensor's interpolation must be nearest or bilinear, not {mode}")
    return as_float_batch(img, lambda batch: _sampled(batch, warp, size, mode, fill))


def _inverse(center: Any, angle: float, shift: Any, scale: float, shear: Any) -> list[float]:
    """Undoes: shear along x, shear along y, turn and scale, all about `center`, and then shift."""
    turn, along_x, along_y = map(math.radians, (angle, *shear))
    a, c = math.cos(turn - along_y) / math.cos(along_y), math.sin(turn - along_y) / math.cos(along_y)
    b, d = -a * math.tan(along_x) - math.sin(turn), -c * math.tan(along_x) + math.cos(turn)
    x, y = center[0] + shift[0], center[1] + shift[1]
    rows = ((d / scale, -b / scale, center[0]), (-c / scale, a / scale, center[1]))
    return [number for p, q, origin in rows for number in (p, q, origin - (p * x + q * y))]


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = InterpolationMode.NEAREST,
    fill: Any = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear, turn clockwise and scale about `center`, and then move by `translate`. Angles are in degrees."""
    if not scale > 0 or len(translate) != 2:
        raise ValueError(f"affine: expected a positive scale and two translations, not {scale} and {translate}")
    width, height = size = get_image_size(img)
    shears = pair("affine: shear", shear) if isinstance(shear, Sequence) else (shear, 0.0)
    warp = _inverse((width / 2, height / 2) if center is None else center, angle, translate, scale, shears)
    return _warped("affine", img, warp, size, interpolation, fill)


def rotate(
    img: Picture,
    angle: float,
    interpolation: Any = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = None,
) -> Picture:
    """Turn anticlockwise by `angle` degrees. With `expand`, the result is large enough to hold it all."""
    if is_pil("rotate", img):
        return img.rotate(angle, pillows(interpolation), expand, center, fillcolor=colour(img, fill))
    width, height = size = get_image_size(img)
    warp = _inverse((width / 2, height / 2) if center is None else center, -angle, (0, 0), 1.0, (0, 0))
    if expand:
        corners = [[p * x + q * y + r for x in (0, width) for y in (0, height)] for p, q, r in (warp[:3], warp[3:])]
        size = [math.ceil(max(ends) - 1e-4) - math.floor(min(ends) + 1e-4) for ends in corners]
        for row in (0, 3):
            warp[row + 2] -= (warp[row] * (size[0] - width) + warp[row + 1] * (size[1] - height)) / 2
    return _warped("rotate", img, warp, size, interpolation, fill)


def perspective(
    img: Picture, startpoints: Any, endpoints: Any, interpolation: Any = InterpolationMode.BILINEAR, fill: Any = None
) -> Picture:
    """The warp that takes four points (x, y) to four others."""
    if len(startpoints) != 4 or len(endpoints) != 4:
        raise ValueError(f"perspective: expected four points and four, not {len(startpoints)} and {len(endpoints)}")
    equations = []
    for start, end in zip(startpoints, endpoints):
        u, v, x, y = map(float, (*start, *end))
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y, u], [0, 0, 0, x, y, 1, -v * x, -v * y, v]]
    matrix, goals = np.hsplit(np.array(equations), [8])
    # Scaled, since the columns range from 1 to the square of the picture's size.
    if np.linalg.matrix_rank(matrix / np.abs(matrix).max(0).clip(min=1)) < 8:
        raise ValueError("perspective: three of the four corners lie on one line")
    warp = np.linalg.solve(matrix, goals).ravel().tolist()
    return _warped("perspective", img, warp, get_image_size(img), interpolation, fill)
