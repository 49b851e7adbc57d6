"""Changes to a picture's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageEnhance, ImageOps

from ..._base.dtypes import float32, int64, uint8
from ..._core.tensor import Tensor
from ..._ops.creation import as_tensor
from ..._ops.joining import stack
from ...nn import functional as F
from ._images import (
    Picture,
    as_float_batch,
    convert_image_dtype,
    get_dimensions,
    is_pil,
    pair,
    pil_to_tensor,
    to_pil_image,
    white,
)


def _is_pil_in_colour(op: str, img: Picture) -> bool:
    """Like `is_pil`, but a tensor must have 1 or 3 channels."""
    if not is_pil(op, img) and get_dimensions(img)[0] not in (1, 3):
        raise TypeError(f"{op}: expected (..., 1 or 3 channels, height, width), not shape {tuple(img.shape)}")
    return is_pil(op, img)


def _require_bytes(op: str, img: Tensor) -> None:
    if img.dtype is not uint8:
        raise TypeError(f"{op}: a tensor must be of uint8, not {img.dtype}")


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with a mean and a deviation for each channel."""
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
        what = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"normalize: expected a tensor of floats, not {what}; apply ToTensor first")
    if tensor.ndim < 3:
        raise ValueError(f"normalize: expected (..., channels, height, width), not shape {tuple(tensor.shape)}")
    shift, scale = (as_tensor(values, tensor.dtype, device=tensor.device) for values in (mean, std))
    if 0 in (std if isinstance(std, (list, tuple)) else scale.flatten().tolist()):
        raise ValueError(f"normalize: std must not be zero, but is {std}")
    shift, scale = (values.view(-1, 1, 1) if values.ndim == 1 else values for values in (shift, scale))
    channels = tensor.shape[-3]
    if any(values.ndim == 3 and len(values) not in (1, channels) for values in (shift, scale)):
        raise RuntimeError(f"normalize: the picture has {channels} channels, but mean is {mean} and std is {std}")
    return tensor.sub_(shift).div_(scale) if inplace else (tensor - shift) / scale


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Put `v` in the rectangle of `h` by `w` whose top left is row `i`, column `j`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"erase: expected a tensor, not {type(img).__name__}; apply ToTensor first")
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels must be 1 or 3, not {num_output_channels}")
    if _is_pil_in_colour("rgb_to_grayscale", img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if get_dimensions(img)[0] == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.repeat(*[1] * (img.ndim - 3), num_output_channels, 1, 1)


to_grayscale = rgb_to_grayscale


def _enhanced(op: str, img: Picture, factor: float, enhancer: Any, dull: Any) -> Picture:
    """A factor of 0 gives `dull(img)`, 1 gives the picture, and more goes beyond it."""
    if factor < 0:
        raise ValueError(f"{op}: the factor must not be negative, but is {factor}")
    if _is_pil_in_colour(op, img):
        return enhancer(img).enhance(factor)
    return (float(factor) * img + (1.0 - factor) * dull(img)).clamp(0, white(img.dtype)).to(img.dtype)


def _mean_grey(img: Tensor) -> Tensor:
    grey = rgb_to_grayscale(img)
    return (grey if grey.is_floating_point() else grey.float()).mean((-2, -1), keepdim=True)


def _filtered(batch: Tensor, weights: Tensor) -> Tensor:
    planes = F.conv2d(batch.flatten(0, 1).unsqueeze(1), weights[None, None])
    return planes.reshape(*batch.shape[:2], *planes.shape[2:])


def _smoothed(img: Tensor) -> Tensor:
    """Pillow's SMOOTH filter, which leaves the border alone."""
    weights, result = [[1, 1, 1], [1, 5, 1], [1, 1, 1]], img.clone()
    if min(img.shape[-2:]) > 2:
        result[..., 1:-1, 1:-1] = as_float_batch(img, lambda batch: _filtered(batch, batch.new_tensor(weights) / 13))
    return result


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    return _enhanced("adjust_brightness", img, brightness_factor, ImageEnhance.Brightness, lambda _: 0.0)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    return _enhanced("adjust_contrast", img, contrast_factor, ImageEnhance.Contrast, _mean_grey)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    if not is_pil("adjust_saturation", img) and get_dimensions(img)[0] == 1:
        return img
    return _enhanced("adjust_saturation", img, saturation_factor, ImageEnhance.Color, rgb_to_grayscale)


def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    return _enhanced("adjust_sharpness", img, sharpness_factor, ImageEnhance.Sharpness, _smoothed)


def _floats(img: Tensor) -> Tensor:
    return img if img.is_floating_point() else convert_image_dtype(img, float32)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the colour wheel by `hue_factor` of a circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: the factor must be between -0.5 and 0.5, not {hue_factor}")
    pillow = _is_pil_in_colour("adjust_hue", img)
    if get_dimensions(img)[0] == 1 and not (pillow and img.mode == "P"):
        return img
    if pillow:
        hues, *others = img.convert("HSV").split()
        turned = hues.point([(value + int(hue_factor * 255)) % 256 for value in range(256)])
        return Image.merge("HSV", (turned, *others)).convert(img.mode)
    red, green, blue = _floats(img).unbind(-3)
    top = red.maximum(green).maximum(blue)
    chroma = top - red.minimum(green).minimum(blue)
    unless_red = (blue - red + 2 * chroma).where(top == green, red - green + 4 * chroma)
    sixths = (green - blue).where(top == red, unless_red) / chroma.where(chroma > 0, 1.0) + 6 * hue_factor
    places = [(sixths + start) % 6 for start in (5, 3, 1)]
    result = stack([top - chroma * place.minimum(4 - place).clamp(0, 1) for place in places], -3)
    return convert_image_dtype(result, img.dtype)


def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """`gain * value ** gamma`, on a scale of 0 to 1."""
    if gamma < 0:
        raise ValueError(f"adjust_gamma: gamma must not be negative, but is {gamma}")
    if _is_pil_in_colour("adjust_gamma", img):
        table = [min(int(255.999 * gain * (value / 255) ** gamma), 255) for value in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    return convert_image_dtype((gain * _floats(img) ** gamma).clamp(0, 1), img.dtype)


def invert(img: Picture) -> Picture:
    return ImageOps.invert(img) if _is_pil_in_colour("invert", img) else white(img.dtype) - img


def posterize(img: Picture, bits: int) -> Picture:
    """Keep the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise ValueError(f"posterize: bits must be between 0 and 8, not {bits}")
    if _is_pil_in_colour("posterize", img):
        return ImageOps.posterize(img, bits)
    _require_bytes("posterize", img)
    return img & (256 - (1 << 8 - bits))


def solarize(img: Picture, threshold: float) -> Picture:
    """Invert the values at or above `threshold`."""
    if _is_pil_in_colour("solarize", img):
        return ImageOps.solarize(img, math.ceil(threshold))
    if threshold > white(img.dtype):
        raise TypeError(f"solarize: the threshold {threshold} is above white, which is {white(img.dtype)}")
    return invert(img).where(img >= threshold, img)


def autocontrast(img: Picture) -> Picture:
    """Stretch each channel from black to white."""
    if _is_pil_in_colour("autocontrast", img):
        return ImageOps.autocontrast(img)
    values, most = img if img.is_floating_point() else img.float(), white(img.dtype)
    low, high = values.amin((-2, -1), keepdim=True), values.amax((-2, -1), keepdim=True)
    return ((values - low) * (most / (high - low))).where(high > low, values).clamp(0, most).to(img.dtype)


def equalize(img: Picture) -> Picture:
    """Flatten each channel's histogram."""
    if _is_pil_in_colour("equalize", img):
        return ImageOps.equalize(img)
    _require_bytes("equalize", img)
    planes = img.reshape(-1, img.shape[-2] * img.shape[-1]).to(int64)
    counts = planes.new_zeros(len(planes), 256).scatter_add(1, planes, planes.new_ones(planes.shape))
    step = (planes.shape[1] - counts.gather(1, planes.amax(1, keepdim=True))) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return table.gather(1, planes).where(step > 0, planes).to(uint8).reshape(img.shape)


def _bell(size: int, sigma: float) -> list[float]:
    heights = [math.exp(-0.5 * ((place - size // 2) / sigma) ** 2) for place in range(size)]
    total = sum(heights)
    return [height / total for height in heights]


def gaussian_blur(img: Picture, kernel_size: int | Sequence[int], sigma: Any = None) -> Picture:
    """Sizes and deviations are one number, or (along x, along y). The edges are reflected."""
    sizes = pair("gaussian_blur: kernel_size", kernel_size)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else pair("gaussian_blur: sigma", sigma)
    if not all(size > 0 and size % 2 for size in sizes) or min(sigmas) <= 0:
        raise ValueError(f"gaussian_blur: expected odd sizes and positive deviations, not {kernel_size} and {sigma}")
    if is_pil("gaussian_blur", img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), sizes, sigmas), img.mode)

    def blurred(batch: Tensor) -> Tensor:
        across, down = (batch.new_tensor(_bell(size, each)) for size, each in zip(sizes, sigmas))
        padded = F.pad(batch, [sizes[0] // 2] * 2 + [sizes[1] // 2] * 2, "reflect")
        return _filtered(_filtered(padded, across[None]), down[:, None])

    return as_float_batch(img, blurred)
