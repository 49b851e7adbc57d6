"""Convolution, pooling, padding and resizing, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ....nn import functional as F
from ... import windows
from ...plain import floats
from ...table import Ints, only
from ...tensorflow.operators import images
from ...tensorflow.operators.networks import as_grouped, filters_of, spread, taps
from .table import OPERATORS, activate, listed, unknown_activation

add = OPERATORS.add
PADDINGS = {"same": "same_upper", "valid": "valid"}
_KERNELS = {
    "bilinear": "triangle",
    "bicubic": "keyscubic",
    "gaussian": "gaussian",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}
_INTERPOLATIONS = only(interpolation=(*_KERNELS, "nearest", "area"))
# They change images only while Keras trains, and we leave that to the input pipeline.
_AUGMENTATIONS = (
    "Flip Rotation Zoom Translation Contrast Brightness Hue Saturation Shear Sharpness Grayscale Invert Erasing "
    "Perspective ColorJitter ColorDegeneration Posterization GaussianBlur ElasticTransform Height Width"
)


def _ranks(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


def first(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "channels_first" else x.movedim(-1, 1)


def back(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "channels_first" else x.movedim(1, -1)


def _each(setting: Any, x: Tensor) -> list[Any]:
    return [setting] * (x.ndim - 2) if isinstance(setting, int) else list(setting)


def convolve(
    x: Tensor, kernel: Tensor, bias: Tensor | None, strides: Any = 1, padding: str = "valid", rate: Any = 1
) -> Tensor:
    """Of channels-first `x`."""
    dilation = _each(rate, x)
    edges: Any = [(dilation[0] * (kernel.shape[0] - 1), 0)] if padding == "causal" else PADDINGS[padding]
    groups = max(x.shape[1] // kernel.shape[-2], 1)
    return windows.convolve(floats(x), filters_of(kernel), bias, _each(strides, x), edges, dilation, groups)


def _convolution(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def layer(
        x: Tensor,
        *weights: Tensor,
        strides: Any = 1,
        padding: str = "valid",
        dilation_rate: Any = 1,
        data_format: str = "",
        activation: Any = None,
        version: int,
    ) -> Tensor:
        y = function(first(x, data_format), *weights, strides, padding, dilation_rate)
        return activate(back(y, data_format), activation, version)

    return layer


def _depthwise(x: Tensor, kernel: Tensor, *others: Any) -> Tensor:
    return convolve(x, as_grouped(kernel), *others)


def _separable(x: Tensor, depthwise: Tensor, pointwise: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    return convolve(_depthwise(x, depthwise, None, *geometry), pointwise, bias)


add(*_ranks("Conv{}D"), check=unknown_activation)(_convolution(convolve))
add("DepthwiseConv1D", "DepthwiseConv2D", check=unknown_activation)(_convolution(_depthwise))
add("SeparableConv1D", "SeparableConv2D", check=unknown_activation)(_convolution(_separable))


@add(*_ranks("Conv{}DTranspose"), check=unknown_activation)
def _transposed(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    *,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    dilation_rate: Any = 1,
    data_format: str = "",
    activation: Any = None,
    version: int,
) -> Tensor:
    x, sizes = first(x, data_format), []
    stride, dilation = _each(strides, x), _each(dilation_rate, x)
    for dim, (size, step) in enumerate(zip(x.shape[2:], stride)):
        span = (kernel.shape[dim] - 1) * dilation[dim] + 1
        if output_padding is None:
            sizes.append(size * step + (max(span - step, 0) if padding == "valid" else 0))
        else:
            sizes.append((size - 1) * step + (span if padding == "valid" else span % 2) + _each(output_padding, x)[dim])
    y = spread(x, filters_of(kernel), bias, sizes, stride, PADDINGS[padding], dilation)
    return activate(back(y, data_format), activation, version)


@add("LocallyConnected1D", "LocallyConnected2D", check=only(implementation=(1,), data_format=("channels_last",)))
def _locally_connected(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    *,
    kernel_size: Ints,
    strides: Ints,
    padding: str = "valid",
    implementation: int = 1,
    data_format: str = "",
    activation: Any = None,
    version: int,
) -> Tensor:
    window, stride = [1, *kernel_size][-2:], [1, *strides][-2:]
    seen = taps(x if x.ndim == 4 else x[:, None], window, stride, [1, 1], padding.upper()).flatten(3)
    y = (seen.flatten(1, 2).transpose(0, 1) @ kernel).transpose(0, 1).unflatten(1, seen.shape[5 - x.ndim : 3])
    return activate(y if bias is None else y + bias, activation, version)


def _pool(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool(
        x: Tensor, *, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str = ""
    ) -> Tensor:
        window, stride = _each(pool_size, x), _each(strides or pool_size, x)
        return back(function(first(x, data_format), window, stride, PADDINGS[padding]), data_format)

    return pool


def _adaptive_pool(kind: str) -> Callable[..., Tensor]:
    def pool(x: Tensor, *, output_size: Any, data_format: str = "") -> Tensor:
        function = getattr(F, f"adaptive_{kind}_pool{x.ndim - 2}d")
        return back(function(first(x, data_format), output_size), data_format)

    return pool


add(*_ranks("MaxPooling{}D"))(_pool(windows.max_pool))
add(*_ranks("AveragePooling{}D"))(_pool(windows.average_pool))
add(*_ranks("AdaptiveMaxPooling{}D"))(_adaptive_pool("max"))
add(*_ranks("AdaptiveAveragePooling{}D"))(_adaptive_pool("avg"))


def _space(x: Tensor, data_format: str) -> list[int]:
    return list(range(2, x.ndim) if data_format == "channels_first" else range(1, x.ndim - 1))


@add(*_ranks("GlobalMaxPooling{}D"))
def _global_max(x: Tensor, *, data_format: str = "", keepdims: bool = False) -> Tensor:
    return x.amax(_space(x, data_format), keepdims)


@add(*_ranks("GlobalAveragePooling{}D"))
def _global_mean(x: Tensor, mask: Tensor | None = None, *, data_format: str = "", keepdims: bool = False) -> Tensor:
    dims = _space(x, data_format)
    if mask is None:
        return x.mean(dims, keepdims)
    shares = mask.to(x.dtype).unsqueeze(3 - dims[0])
    return (x * shares).sum(dims, keepdims) / shares.sum(dims, keepdims)


def _edged(x: Tensor, amounts: Any, sign: int, data_format: str) -> Tensor:
    sides = [amounts] if x.ndim == 3 else _each(amounts, x)
    pairs = [(sign * listed(side)[0], sign * listed(side)[-1]) for side in sides]
    return windows.pad(x, pairs if data_format == "channels_first" else [*pairs, (0, 0)])


add(*_ranks("ZeroPadding{}D"))(lambda x, *, padding, data_format="": _edged(x, padding, 1, data_format))
add(*_ranks("Cropping{}D"))(lambda x, *, cropping, data_format="": _edged(x, cropping, -1, data_format))


def _resized(x: Tensor, size: Ints, interpolation: str, antialias: bool = False) -> Tensor:
    """Of channels-last `x`, as `tf.image.resize` does."""
    if interpolation == "area":
        return images.resize_area(x, size)
    if interpolation == "nearest" or (interpolation in ("bilinear", "bicubic") and not antialias):
        return getattr(images, f"resize_{interpolation}")(x, size, half_pixel_centers=True)
    scale = np.array([new / old for new, old in zip(size, x.shape[1:3])])
    return images.resample(x, size, scale, np.zeros(2), kernel_type=_KERNELS[interpolation], antialias=antialias)


@add(*_ranks("UpSampling{}D"), check=_INTERPOLATIONS)
def _upsample(x: Tensor, *, size: Any, interpolation: str = "nearest", data_format: str = "") -> Tensor:
    x = first(x, data_format)
    sizes = [old * factor for old, factor in zip(x.shape[2:], _each(size, x))]
    y = (
        F.interpolate(x, sizes)
        if interpolation == "nearest"
        else first(_resized(back(x, ""), sizes, interpolation), "")
    )
    return back(y, data_format)


def _middle(x: Tensor, height: int, width: int) -> Tensor:
    return x.narrow(1, (x.shape[1] - height) // 2, height).narrow(2, (x.shape[2] - width) // 2, width)


@add("Resizing", check=_INTERPOLATIONS)
def _resize(
    x: Tensor,
    size: Ints | None = None,
    *,
    height: int = 0,
    width: int = 0,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    data_format: str = "",
) -> Tensor:
    x, (height, width) = back(first(floats(x), data_format), ""), size or (height, width)
    if crop_to_aspect_ratio:
        rows, columns = x.shape[1:3]
        x = _middle(x, max(min(rows, columns * height // width), 1), max(min(columns, rows * width // height), 1))
    return back(first(_resized(x, [height, width], interpolation, antialias), ""), data_format)


@add("CenterCrop")
def _crop(x: Tensor, *, height: int, width: int, data_format: str = "") -> Tensor:
    image = back(first(floats(x), data_format), "")
    if height > image.shape[1] or width > image.shape[2]:
        return _resize(x, [height, width], crop_to_aspect_ratio=True, data_format=data_format)
    return back(first(_middle(image, height, width), ""), data_format)


add(*(f"Random{name}" for name in _AUGMENTATIONS.split()))(lambda x, **settings: floats(x))
