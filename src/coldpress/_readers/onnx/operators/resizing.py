"""Resizing images, and sampling them at given places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import coldpress as cp

from ...._core.tensor import Tensor
from ....nn import functional as F
from ...limits import MAX_FILLED_BYTES, within
from ...regions import aligned_maxima, aligned_means
from ...table import Array, Ints, as_tensor, only
from ._table import operator

_MODES = ("nearest", "linear", "cubic")
_COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)  # fmt: skip
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5), "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor, "ceil": np.ceil,
}  # fmt: skip
_MAX_TAPS = MAX_FILLED_BYTES // 64  # of one axis, over all its results


class _Axis(NamedTuple):
    dim: int
    before: int
    after: int
    scale: float
    region: Sequence[float]

    def sources(self, coordinates: str) -> Array:
        """Where each result lies in the input."""
        places, exact = np.arange(self.after, dtype=np.float64), self.before * self.scale
        centred = (places + 0.5) / self.scale - 0.5
        if coordinates == "tf_crop_and_resize":
            start, end = self.region
            shares = places / (self.after - 1) if self.after > 1 else places + 0.5
            return (start + (end - start) * shares) * (self.before - 1)
        if coordinates == "align_corners":
            return places * (self.before - 1) / (self.after - 1) if self.after > 1 else places
        return {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + self.before / 2 * (1 - self.after / exact),
            "pytorch_half_pixel": centred if self.after > 1 else places,
            "asymmetric": places / self.scale,
            "tf_half_pixel_for_nn": centred + 0.5,
        }[coordinates]


def _filter(distance: Array, mode: str, a: float) -> Array:
    if mode == "linear":
        return (1 - distance).clip(0)
    near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _blend(x: Tensor, axis: _Axis, sources: Array, mode: str, a: float, antialias: int, exclude: int) -> Tensor:
    stretch = min(axis.scale, 1) if antialias else 1
    reach = math.ceil((1 if mode == "linear" else 2) / stretch)
    within(2 * reach * axis.after, _MAX_TAPS, "the size of the filter")
    taps = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
    weights = _filter(np.abs(taps - sources[:, None]) * stretch, mode, a)
    weights *= (taps >= 0) & (taps < axis.before) if exclude else 1
    weights /= np.where(weights.any(1), weights.sum(1), 1)[:, None]
    gathered = x[(slice(None),) * axis.dim + (as_tensor(taps.clip(0, axis.before - 1).astype(np.int64)),)]
    factors = as_tensor(weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis.dim)))
    return (gathered * factors.to(x.dtype if x.is_floating_point() else cp.float32)).sum(axis.dim + 1)


def _usual(x: Tensor, axes: list[_Axis], mode: str, coordinates: str, rounding: str) -> Tensor | None:
    """The result, where `interpolate` gives it."""
    if not 3 <= x.ndim <= 5 or any(axis.dim < 2 or axis.before * axis.scale != axis.after for axis in axes):
        return None
    sizes = [next((axis.after for axis in axes if axis.dim == index), x.shape[index]) for index in range(2, x.ndim)]
    is_centred = "half_pixel" in coordinates and coordinates[:2] != "tf" and min(sizes) > 1
    if mode == "nearest":
        is_floor = coordinates == "asymmetric" and rounding == "floor"
        repeats = is_centred and rounding.startswith("round")
        is_whole = all(axis.after % axis.before == 0 for axis in axes)
        return F.interpolate(x, sizes) if is_whole and (is_floor or repeats) else None
    if mode == "linear" and (is_centred or coordinates == "align_corners"):
        return F.interpolate(x, sizes, mode=("", "bi", "tri")[x.ndim - 3] + mode, align_corners=not is_centred)
    return None


@operator(
    "Resize",
    check=only(
        mode=_MODES,
        coordinate_transformation_mode=_COORDINATES,
        nearest_mode=_ROUNDINGS,
        keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"],
    ),
)
def _resize(
    x: Tensor,
    region: Array | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    if opset < 11:
        scales, coordinates = region, "asymmetric"
        nearest_mode = "ceil" if scales is not None and scales.min() < 1 else "floor"
    chosen, crops = [range(x.ndim)[axis] for axis in axes or range(x.ndim)], coordinates == "tf_crop_and_resize"
    before = [x.shape[axis] for axis in chosen]
    regions = region.reshape(2, -1).T.tolist() if crops and region is not None else [(0, 1)] * len(chosen)
    if sizes:
        factors = [after / size for after, size in zip(sizes, before, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factors = [(min if keep_aspect_ratio_policy == "not_larger" else max)(factors)] * len(factors)
            sizes = [math.floor(size * factor + 0.5) for size, factor in zip(before, factors)]
    else:
        factors = [] if scales is None else scales.tolist()
        sizes = [int(np.float32(size) * np.float32(factor)) for size, factor in zip(before, factors, strict=True)]
    every = [_Axis(*each) for each in zip(chosen, before, sizes, factors, regions, strict=True)]
    changed = [axis for axis in every if axis.scale != 1 or tuple(axis.region) != (0, 1)]
    if (
        x.is_floating_point()
        and not antialias
        and (result := _usual(x, changed, mode, coordinates, nearest_mode)) is not None
    ):
        return result
    dtype, outside = x.dtype, []
    for axis in changed:
        within(axis.after, _MAX_TAPS, "the new size")
        sources = axis.sources(coordinates)
        outside.append(((sources < 0) | (sources > axis.before - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis.dim)))
        if mode == "nearest":
            picks = _ROUNDINGS[nearest_mode](sources.round(5)).clip(0, axis.before - 1)
            x = x.index_select(axis.dim, as_tensor(picks.astype(np.int64)))
        else:
            x = _blend(x, axis, sources, mode, cubic_coeff_a, antialias, exclude_outside)
    for mask in outside if crops else ():
        x = x.masked_fill(as_tensor(mask), extrapolation_value)
    return x if x.dtype is dtype else x.round().clamp(cp.iinfo(dtype).min, cp.iinfo(dtype).max).to(dtype)


@operator("Upsample", check=only(mode=["nearest", "linear", "bilinear"]))
def _upsample(x: Tensor, given: Array | None = None, *, scales: Any = None, mode: str = "nearest") -> Tensor:
    return _resize(x, np.asarray(scales) if given is None else given, opset=10, mode=mode.removeprefix("bi"))


@operator("GridSample", check=only(mode=[*_MODES, "bilinear", "bicubic"]))
def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = mode if mode == "nearest" else f"bi{mode.removeprefix('bi')}"
    return F.grid_sample(x, grid.to(x.dtype), mode, padding_mode, bool(align_corners))


@operator("AffineGrid")
def _affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    return F.affine_grid(theta, size, bool(align_corners))


@operator("RoiAlign", check=only(mode=["avg", "max"]))
def _roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    is_centred = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    pool = aligned_maxima if mode == "max" else aligned_means
    return pool(x, images, regions, (output_height, output_width), spatial_scale, sampling_ratio, is_centred)
