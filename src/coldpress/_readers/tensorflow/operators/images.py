"""Resizing and cropping. TensorFlow has three ways to place the new pixels, and its oldest is none of PyTorch's."""

from __future__ import annotations

from typing import Any

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ...._ops.images import cubic_weight
from ....nn import functional as F
from ...plain import floats
from ...table import Array, Ints, only
from ...windows import as_given, channels_first
from .networks import convolution
from .shapes import mirror_pad
from .table import OPERATORS

add = OPERATORS.add


def _positions(old: int, new: int, align_corners: bool, centred: bool) -> Tensor:
    """Where each new pixel lies among the old ones, if the first of those spans 0 to 1."""
    step = (old - 1) / (new - 1) if align_corners and new > 1 else old / new
    return (arange(new, dtype=dtypes.float32) + 0.5 * centred) * step


def _along(x: Tensor, dim: int, places: Tensor, weights: Tensor | None = None) -> Tensor:
    chosen = x.index_select(dim, places.long().clamp(0, x.shape[dim] - 1))
    return chosen if weights is None else chosen * weights.to(x.dtype).reshape(-1, *[1] * (x.ndim - dim - 1))


@add("ResizeNearestNeighbor")
def resize_nearest(x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    if x.is_floating_point() and not align_corners:
        return as_given(
            F.interpolate(channels_first(x), size, mode="nearest-exact" if half_pixel_centers else "nearest")
        )
    for dim, new in enumerate(size, 1):
        x = _along(
            x, dim, (_positions(x.shape[dim], new, align_corners, half_pixel_centers) + 0.5 * align_corners).floor()
        )
    return x


@add("ResizeBilinear")
def resize_bilinear(x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    x = floats(x)
    if align_corners or half_pixel_centers:
        return as_given(F.interpolate(channels_first(x), size, mode="bilinear", align_corners=bool(align_corners)))
    for dim, new in enumerate(size, 1):
        places = _positions(x.shape[dim], new, False, False)
        first = places.floor()
        x = _along(x, dim, first, 1 - (places - first)) + _along(x, dim, first + 1, places - first)
    return x


@add("FusedPadConv2D")
def _pad_and_convolve(x: Tensor, amounts: Ints, kernel: Tensor, *, mode: str, strides: Ints, padding: str) -> Tensor:
    return convolution(mirror_pad(x, amounts, mode=mode), kernel, strides=strides, padding=padding)


@add("FusedResizeAndPadConv2D")
def _resize_and_convolve(
    x: Tensor, size: Ints, amounts: Ints, kernel: Tensor, *, resize_align_corners: bool = False, **others: Any
) -> Tensor:
    return _pad_and_convolve(resize_bilinear(x, size, align_corners=resize_align_corners), amounts, kernel, **others)


@add("ResizeBicubic")
def resize_bicubic(x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    """Centred pixels use another cubic, and leave out the taps beyond the edge. Both are tabulated in 1,024 steps."""
    x = floats(x)
    for dim, new in enumerate(size, 1):
        places = _positions(x.shape[dim], new, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
        first = places.floor()
        reached = first + arange(-1, 3)[:, None]
        distances = (first + ((places - first) * 1024).round() / 1024 - reached).abs()
        weights = cubic_weight(distances, -0.5 if half_pixel_centers else -0.75, lambda near, a, b: a.where(near, b))
        if half_pixel_centers:
            weights = weights * ((reached >= 0) & (reached < x.shape[dim]))
            weights = weights / weights.sum(0)
        terms = [_along(x, dim, reached[tap], weights[tap]) for tap in range(4)]
        x = terms[0] + terms[1] + terms[2] + terms[3]
    return x


def _mixed(x: Tensor, dim: int, weights: Tensor) -> Tensor:
    """`weights` is (new pixels, old pixels), and each row is scaled to add up to 1."""
    totals = weights.sum(1, keepdim=True)
    return (x.movedim(dim, -1) @ (weights / totals.where(totals != 0, 1.0)).to(x.dtype).mT).movedim(-1, dim)


@add("ResizeArea", check=only(align_corners=(False,)))
def resize_area(x: Tensor, size: Ints, *, align_corners: bool = False) -> Tensor:
    x = floats(x)
    for dim, new in enumerate(size, 1):
        pixels, starts = (
            arange(x.shape[dim], dtype=dtypes.float32),
            _positions(x.shape[dim], new, False, False)[:, None],
        )
        x = _mixed(x, dim, ((starts + x.shape[dim] / new).minimum(pixels + 1) - starts.maximum(pixels)).clamp(min=0))
    return x


_KERNELS: dict[str, Any] = {
    "triangle": lambda d: (1 - d).clamp(min=0),
    "box": lambda d: ((d < 0.5).float() + (d <= 0.5).float()) / 2,
    "gaussian": lambda d: (-2 * d * d).exp() * (d < 1.5),
    "keyscubic": lambda d: cubic_weight(d, -0.5, lambda near, a, b: a.where(near, b)) * (d < 2),
    **{f"lanczos{reach}": lambda d, reach=reach: d.sinc() * (d / reach).sinc() * (d <= reach) for reach in (1, 3, 5)},
}


@add("ScaleAndTranslate", check=only(kernel_type=tuple(_KERNELS)))
def resample(
    x: Tensor, size: Ints, scale: Array, shift: Array, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Tensor:
    x = floats(x)
    for dim, new, factor, offset in zip((1, 2), size, scale.tolist(), shift.tolist()):
        places = ((arange(new, dtype=dtypes.float32) + 0.5 - offset) / factor)[:, None]
        distances = (arange(x.shape[dim]) + 0.5 - places).abs() / (max(1 / factor, 1.0) if antialias else 1.0)
        x = _mixed(x, dim, _KERNELS[kernel_type](distances) * ((places >= 0) & (places <= x.shape[dim])))
    return x


@add("CropAndResize")
def _crop_and_resize(
    x: Tensor, boxes: Tensor, owners: Tensor, size: Ints, *, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Tensor:
    def samples(axis: int) -> tuple[list[tuple[Tensor, Any]], Tensor]:
        last, count, start, end = x.shape[axis + 1] - 1, size[axis], boxes[:, axis, None], boxes[:, axis + 2, None]
        places = (
            start * last + arange(count) * ((end - start) * last / (count - 1))
            if count > 1
            else (start + end) * last / 2
        )
        places = places[:, None, :] if axis else places[:, :, None]
        first = (places + {"bilinear": 0.0, "nearest": 0.5}[method]).floor()
        shares = (
            [(first, 1 - (places - first)), (first + 1, places - first)] if method == "bilinear" else [(first, 1.0)]
        )
        return [(place.long().clamp(0, last), share) for place, share in shares], (places >= 0) & (places <= last)

    (rows, rows_inside), (columns, columns_inside) = samples(0), samples(1)
    images, x = owners.long()[:, None, None], floats(x)
    result: Any = sum(x[images, i, j].movedim(-1, 0) * (a * b) for i, a in rows for j, b in columns)
    return result.where(rows_inside & columns_inside, extrapolation_value).movedim(0, -1)
