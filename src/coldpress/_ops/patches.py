"""Moving values between an image's channels and its pixels."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import arithmetic_type
from .._base.sizes import Shape, integer, per_dimension
from .._core.tensor import Tensor
from .creation import arange
from .expose import on_tensor
from .images import image_layout
from .padding import pad

__all__ = ["channel_shuffle", "native_channel_shuffle", "pixel_shuffle", "pixel_unshuffle"]


def _rearranged(input: Tensor, split: Shape, order: Shape, merged: Shape) -> Tensor:
    """A copy in which the last three dimensions are split, reordered and merged again."""
    leading = input.shape[:-3]
    parts = input.reshape(math.prod(leading), *split).permute(0, *(dim + 1 for dim in order))
    result = parts._laid_out_like(parts._layout.packed()).view(*leading, *merged)
    goal = image_layout(result.shape, input._layout)
    return result if goal.contiguous else result._laid_out_like(goal)


def _factor(op: str, input: Tensor, factor: int) -> int:
    if input.ndim < 3 or integer(op, "the factor", factor) < 1:
        raise RuntimeError(f"{op}: expected (*, C, H, W) and a positive factor, not {tuple(input.shape)} and {factor}")
    return int(factor)


@on_tensor
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(*, C * r * r, H, W) as (*, C, H * r, W * r)."""
    r = _factor("pixel_shuffle", input, upscale_factor)
    (channels, spare), (height, width) = divmod(input.shape[-3], r * r), input.shape[-2:]
    if spare:
        raise RuntimeError(f"pixel_shuffle: {input.shape[-3]} channels do not divide by {r} squared")
    return _rearranged(input, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


@on_tensor
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(*, C, H * r, W * r) as (*, C * r * r, H, W)."""
    r = _factor("pixel_unshuffle", input, downscale_factor)
    if input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: an image of {tuple(input.shape[-2:])} does not divide by {r}")
    channels, height, width = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    return _rearranged(input, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))


@on_tensor
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """(N, C, *) with its `groups` groups of channels interleaved."""
    if input.ndim < 3 or integer("channel_shuffle", "groups", groups) < 1 or input.shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: input {tuple(input.shape)} does not have {groups} groups of channels")
    parts = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return parts._laid_out_like(parts._layout.packed()).view(input.shape)


native_channel_shuffle = channel_shuffle


def _taps(
    op: str, input: Tensor, sizes: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Tensor, Shape]:
    """Where each tap of each window lies in a flat, padded plane, as (taps, windows); and the padding."""
    kernel, dilation = (
        per_dimension(op, "kernel_size", kernel_size, 2, 1),
        per_dimension(op, "dilation", dilation, 2, 1),
    )
    padding, stride = per_dimension(op, "padding", padding, 2), per_dimension(op, "stride", stride, 2, 1)
    lines = []
    for size, k, d, p, s in zip(sizes, kernel, dilation, padding, stride):
        room = size + 2 * p - d * (k - 1)
        if room < 1:
            raise RuntimeError(f"{op}: a kernel of {kernel} with dilation {dilation} does not fit {tuple(sizes)}")
        lines.append(arange(0, k * d, d, device=input.device).unsqueeze(1) + arange(0, room, s, device=input.device))
    places = lines[0][:, None, :, None] * (sizes[1] + 2 * padding[1]) + lines[1][None, :, None, :]
    return places.reshape(math.prod(kernel), -1), (padding[1], padding[1], padding[0], padding[0])


@on_tensor
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """Every window of (N, C, H, W) as a column of (N, C * taps, windows)."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold: expected (N, C, H, W) or (C, H, W), not shape {tuple(input.shape)}")
    places, margins = _taps("unfold", input, input.shape[-2:], kernel_size, dilation, padding, stride)
    planes = (pad(input, margins) if any(margins) else input).flatten(-2)
    columns = planes.index_select(-1, places.flatten())
    return columns.view(*input.shape[:-3], input.shape[-3] * len(places), places.shape[1])


@on_tensor
def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """The transpose of `unfold`: columns laid back into an image, adding up where they overlap."""
    sizes = per_dimension("fold", "output_size", output_size, 2)
    places, margins = _taps("fold", input, sizes, kernel_size, dilation, padding, stride)
    taps, windows = places.shape
    if input.ndim not in (2, 3) or input.shape[-2] % taps or input.shape[-1] != windows:
        raise RuntimeError(f"fold: expected an input of (N, C * {taps}, {windows}), not shape {tuple(input.shape)}")
    leading = (*input.shape[:-2], input.shape[-2] // taps)
    columns = input.to(arithmetic_type(input.dtype)).reshape(*leading, places.numel())
    padded = (sizes[0] + 2 * margins[2], sizes[1] + 2 * margins[0])
    planes = columns.new_zeros(*leading, math.prod(padded)).index_add_(-1, places.flatten(), columns)
    return pad(planes.view(*leading, *padded), [-margin for margin in margins]).to(input.dtype)
