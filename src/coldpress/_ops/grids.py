"""Sampling an image at any points. A point's coordinates run from -1 to 1, and list the last dimension's first."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import arithmetic_type
from .._base.sizes import integers, with_item
from .._core.tensor import Tensor
from .comparison import where
from .creation import linspace
from .expose import on_tensor, require_float, require_same_dtype, require_tensor
from .images import cubic_weight
from .joining import stack

MODES, PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _brought_inside(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return position
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span:
        distance = abs(position - low)
        laps = (distance.detach() / span).floor()
        position = where(laps % 2 == 0, distance - laps * span, (laps + 1) * span - distance) + low
    return where(position >= size - 1, size - 1, where(position > 0, position, 0))


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Any, Any]]:
    """Along one dimension: each tap's pixel, whether that is in the image, and its weight."""
    position = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    pixels: list[Tensor]
    weights: list[Any]
    if mode == "bicubic":
        corner = position.detach().floor()
        pixels = [_brought_inside(corner + step, size, padding_mode, align_corners) for step in range(-1, 3)]
        part = position - corner
        weights = [cubic_weight(distance, -0.75, where) for distance in (part + 1, part, 1 - part, 2 - part)]
    else:
        position = _brought_inside(position, size, padding_mode, align_corners)
        if mode == "nearest":  # the grid gets a gradient, of zero
            pixels, weights = [position.detach().round()], [where(position.new_ones((), dtype=bool), 1, position)]
        else:
            corner = position.detach().floor()
            pixels, weights = [corner, corner + 1], [corner + 1 - position, position - corner]
    inside = [(pixel >= 0) & (pixel <= size - 1) for pixel in pixels]
    return [(where(valid, pixel, 0).long(), valid, weight) for pixel, valid, weight in zip(pixels, inside, weights)]


@on_tensor
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of (N, C, *spatial) at the points of `grid`, which is (N, *places, 2 or 3).

    `mode` is "bilinear", "nearest" or "bicubic". `padding_mode` is "zeros", "border" or "reflection".
    """
    op, rank = "grid_sample", input.ndim - 2
    for name, value, choices in (("mode", mode, MODES), ("padding_mode", padding_mode, PADDING_MODES)):
        if value not in choices:
            raise ValueError(f"{op}: {name} must be one of {choices}, not {value!r}")
    require_float(op, input.dtype)
    require_same_dtype(op, input=input, grid=require_tensor(op, "grid", grid))
    if (
        rank not in (2, 3)
        or grid.ndim != input.ndim
        or (len(grid), grid.shape[-1]) != (len(input), rank)
        or 0 in input.shape[2:]
    ):
        raise RuntimeError(f"{op}: input {tuple(input.shape)} cannot be sampled by a grid of {tuple(grid.shape)}")
    if mode == "bicubic" and rank == 3:
        raise RuntimeError(f"{op}: mode 'bicubic' is only for an input of 4 dimensions")
    dtype, sizes, count = arithmetic_type(input.dtype), input.shape[2:], math.prod(grid.shape[1:-1])
    planes, coordinates = input.to(dtype).flatten(2), grid.to(dtype).reshape(len(grid), 1, count, rank).unbind(-1)
    lines = [
        _taps(along, size, mode, padding_mode, bool(align_corners)) for along, size in zip(coordinates[::-1], sizes)
    ]
    total: Any = None
    for taps in itertools.product(*lines):
        pixels, inside, weights = zip(*taps)
        place = pixels[0]
        for pixel, size in zip(pixels[1:], sizes[1:]):
            place = place * size + pixel
        values = planes.gather(2, place.expand(*input.shape[:2], count))
        term = where(functools.reduce(operator.and_, inside), values, 0) * functools.reduce(operator.mul, weights)
        total = term if total is None else total + term
    return total.view(*input.shape[:2], *grid.shape[1:-1]).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid that maps an image of `size` (N, C, *spatial) by the matrices `theta`: (N, 2, 3) or (N, 3, 4)."""
    shape = integers("affine_grid", "size", size)
    rank = len(shape) - 2
    if not require_tensor("affine_grid", "theta", theta).is_floating_point():
        raise ValueError(f"affine_grid: theta must be of a floating-point type, not {theta.dtype}")
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: the size must have 4 or 5 dimensions, not {shape}")
    if theta.shape != (shape[0], rank, rank + 1) or min(shape) < 1:
        raise ValueError(f"affine_grid: theta {tuple(theta.shape)} does not go with an image of {shape}")
    sizes, axes = shape[2:], [theta.new_ones(shape[2:])]
    for dim, count in enumerate(sizes):
        end = float(count > 1) if align_corners else 1 - 1 / count
        axes.append(
            linspace(-end, end, count, dtype=theta.dtype, device=theta.device)
            .view(with_item([1] * rank, dim, count))
            .expand(sizes)
        )
    return (stack(axes[::-1], -1).view(-1, rank + 1) @ theta.mT).view(shape[0], *sizes, rank)
