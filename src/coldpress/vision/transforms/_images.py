"""The two kinds of picture, and conversions between them."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..._base import dtypes
from ..._base.dtypes import DType, float32, float64, uint8
from ..._core.interop import copy_of_array, peek
from ..._core.tensor import Tensor

Picture = Any  # a PIL image or a tensor
_MODES = {1: ("L",), 2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_WIDE_MODES = {"int16": "I;16", "uint16": "I;16", "int32": "I", "float32": "F"}


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def interpolation_mode(given: Any) -> InterpolationMode:
    """Pillow's constants are accepted too."""
    if isinstance(given, int):
        return InterpolationMode[Image.Resampling(given).name]
    if not isinstance(given, InterpolationMode):
        raise TypeError(f"interpolation must be an InterpolationMode or one of Pillow's constants, not {given!r}")
    return given


def pillows(interpolation: Any) -> Image.Resampling:
    return Image.Resampling[interpolation_mode(interpolation).name.removesuffix("_EXACT")]


def is_pil(op: str, img: Picture) -> bool:
    """Anything but a picture is refused."""
    if isinstance(img, Image.Image):
        return True
    if not isinstance(img, Tensor) or img.ndim < 2:
        what = f"shape {tuple(img.shape)}" if isinstance(img, Tensor) else type(img).__name__
        raise TypeError(f"{op}: expected a PIL image or a tensor of (..., height, width), not {what}")
    return False


def pair(name: str, value: Any) -> tuple[Any, Any]:
    """One number stands for both."""
    values = [value] if isinstance(value, numbers.Number) else list(value)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one number or two, not {value!r}")
    return values[0], values[-1]


def get_dimensions(img: Picture) -> list[int]:
    """Channels, height and width."""
    if is_pil("get_dimensions", img):
        return [len(img.getbands()), img.height, img.width]
    return [1, *img.shape][-3:]


def get_image_size(img: Picture) -> list[int]:
    """Width and height, in that order."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Picture) -> int:
    return get_dimensions(img)[0]


def channel_values(img: Picture, fill: Any) -> list[Any]:
    channels = get_image_num_channels(img)
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(values) not in (1, channels):
        raise ValueError(f"fill has {len(values)} values, but the picture has {channels} channels")
    return values * (channels // len(values))


def colour(img: Image.Image, fill: Any) -> Any:
    values = tuple(map(float if img.mode == "F" else int, channel_values(img, fill)))
    return values if len(values) > 1 else values[0]


def white(dtype: DType) -> Any:
    return 1.0 if dtype.is_floating_point else dtypes.value_range(dtype)[1]


def as_float_batch(img: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of floats of (N, C, H, W). Integers are rounded afterwards."""
    batch = img.reshape(-1, *get_dimensions(img)).to(float64 if img.dtype is float64 else float32)
    result = function(batch)
    if not img.is_floating_point():
        result = result.round().clamp(*map(float, dtypes.value_range(img.dtype)))
    return result.to(img.dtype).reshape(*img.shape[:-2], *result.shape[-2:])


def channels_first(array: np.ndarray[Any, Any]) -> Tensor:
    if array.ndim not in (2, 3):
        raise ValueError(f"a picture must be (height, width) or (height, width, channels), not {array.shape}")
    return copy_of_array(np.atleast_3d(array).transpose(2, 0, 1))


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """(channels, height, width), with the values as they are."""
    if not isinstance(pic, Image.Image):
        raise TypeError(f"pil_to_tensor: expected a PIL image, not {type(pic).__name__}")
    return channels_first(np.asarray(pic.convert("L")) > 0 if pic.mode == "1" else np.asarray(pic))


def to_tensor(pic: Any) -> Tensor:
    """A PIL image or an array of (height, width, channels) as (channels, height, width). Bytes become 0 to 1."""
    if not isinstance(pic, (Image.Image, np.ndarray)):
        raise TypeError(f"to_tensor: expected a PIL image or an array, not {type(pic).__name__}")
    if isinstance(pic, Image.Image):
        pic = np.asarray(pic.convert("L") if pic.mode == "1" else pic)
    result = channels_first(pic)
    return result / 255 if result.dtype is uint8 else result


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """A tensor of (channels, height, width) or an array of (height, width, channels). Floats run from 0 to 1."""
    if not isinstance(pic, (Tensor, np.ndarray)):
        raise TypeError(f"to_pil_image: expected a tensor or an array, not {type(pic).__name__}")
    img = pic.detach() if isinstance(pic, Tensor) else channels_first(pic)
    channels, height, width = get_dimensions(img) if img.ndim in (2, 3) else (0, 0, 0)
    if channels not in _MODES:
        raise ValueError(f"to_pil_image: expected one picture of 1 to 4 channels, not shape {tuple(pic.shape)}")
    if img.is_floating_point():
        img = img.float() if mode == "F" else (img * 255).clamp(0, 255).to(uint8)
    if img.dtype is not uint8 and (channels > 1 or img.dtype._name not in _WIDE_MODES):
        raise TypeError(f"to_pil_image: Pillow has no mode for {channels} channels of {img.dtype}")
    modes = _MODES[channels] if img.dtype is uint8 else (_WIDE_MODES[img.dtype._name],)
    if mode not in (None, *modes):
        raise ValueError(f"to_pil_image: {channels} channels of {img.dtype} can be {' or '.join(modes)}, not {mode!r}")
    pixels = peek(img).reshape(channels, height, width).transpose(1, 2, 0)
    return Image.frombytes(mode or modes[0], (width, height), pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: DType = float32) -> Tensor:
    """The picture in another dtype, scaled so that white stays white."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: expected a tensor, not {type(image).__name__}")
    before, after = white(image.dtype), white(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) if image.is_floating_point() else image.to(dtype) / before
    if image.is_floating_point():
        wide = image.to(float64 if image.dtype is float64 or dtype.itemsize > 1 else float32)
        if dtype.itemsize >= max(image.itemsize, 4):
            raise RuntimeError(f"convert_image_dtype: {image.dtype} is too coarse to be scaled to {dtype}")
        return (wide * (after + 0.999)).to(dtype)
    if before > after:
        return (image // ((before + 1) // (after + 1))).to(dtype)
    return image if dtype is image.dtype else image.to(dtype) * ((after + 1) // (before + 1))
