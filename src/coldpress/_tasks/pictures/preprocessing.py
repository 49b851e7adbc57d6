"""Making a picture look like those that a run was trained on."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from PIL import Image

from ..._core.tensor import Tensor
from ..._formats.images import MAX_PIXELS, flattened, read_image
from ..._ops.creation import tensor
from ..task import Array, Record

_DARK, _LIGHT = 64, 144  # mean brightness of a border; paper in a photograph is seldom white
NO_USUAL_BORDER = 128.0


def border_brightness(pixels: Array) -> Array:
    """The mean of the outermost pixels of each of (..., height, width, channels)."""
    return (pixels[..., [0, -1], :, :].mean((-3, -2, -1)) + pixels[..., [0, -1], :].mean((-3, -2, -1))) / 2


def usual_border(pixels: Array) -> float:
    """Their mean brightness, if nearly all the borders are on one side."""
    borders = border_brightness(pixels)
    return (
        float(borders.mean())
        if min((borders > _LIGHT).mean(), (borders < 255 - _LIGHT).mean()) < 0.01
        else NO_USUAL_BORDER
    )


def is_one_picture(given: Any) -> bool:
    """Whether it is an array of one, as against a batch."""
    return isinstance(given, np.ndarray) and (given.ndim == 2 or (given.ndim == 3 and given.shape[2] in (1, 3, 4)))


def as_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    shape: tuple[int, int, int]  # channels, height, width
    mean: float | list[float]  # from 0 to 255; for all channels, or for each in the model's order
    std: float | list[float]
    border: float = NO_USUAL_BORDER
    crop: float | None = None  # the share of the shorter side that the model sees; None stretches the whole to fit
    bgr: bool = False
    channels_last: bool = False

    @classmethod
    def restore(cls, settings: Record) -> Preprocessing:
        shape, mean, std, crop = tuple(settings["shape"]), settings["mean"], settings["std"], settings.get("crop")
        if len(shape) != 3 or shape[0] not in (1, 3) or not all(type(size) is int and size > 0 for size in shape):
            raise ValueError(f"the picture shape is {list(shape)}")
        if math.prod(shape[1:]) > MAX_PIXELS or not (crop is None or 0.1 <= crop <= 1):
            raise ValueError(f"the picture shape is {list(shape)}, and the crop is {crop}")
        numbers = np.array([np.broadcast_to(each, shape[0]) for each in (mean, std, settings["border"])], float)
        if not np.isfinite(numbers).all() or numbers[1].min() <= 0:
            raise ValueError(f"the pixels' mean, std and border are {mean}, {std} and {settings['border']}")
        flags = (bool(settings.get(name)) for name in ("bgr", "channels_last"))
        return cls(shape, mean, std, float(settings["border"]), crop, *flags)

    @classmethod
    def of_pretrained(cls, config: Record) -> Preprocessing:
        mean, std = ([255 * value for value in config[key]] for key in ("mean", "std"))
        return cls((3, config["size"], config["size"]), mean, std, crop=min(config["crop"], 1))

    @property
    def mode(self) -> str:
        return "L" if self.shape[0] == 1 else "RGB"

    @property
    def size(self) -> tuple[int, int]:
        """As Pillow has it."""
        return self.shape[2], self.shape[1]

    def described(self) -> str:
        def listed(values: Any) -> str:
            numbers = [f"{value:g}" for value in np.ravel(values)]
            return numbers[0] if len(set(numbers)) == 1 else f"({', '.join(numbers)})"

        colours = "grey" if self.mode == "L" else "BGR" if self.bgr else "RGB"
        return (
            f"{self.size[0]}x{self.size[1]}, {colours}{', channels last' * self.channels_last}; "
            f"bytes less {listed(self.mean)}, over {listed(self.std)}"
        )

    def read(self, file: Any) -> Image.Image:
        """Shrunk, if it is larger than any crop needs. Training and prediction both go this way, and so agree."""
        if self.crop is None:
            return read_image(file, self.mode).resize(self.size, Image.Resampling.BILINEAR)
        side = math.ceil(max(self.size) / min(self.crop, 0.875))
        image = read_image(file, self.mode, at_least=side)
        return self._shrunk(image, side)

    @staticmethod
    def _shrunk(image: Image.Image, side: int) -> Image.Image:
        if (scale := side / min(image.size)) >= 1:
            return image
        return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BILINEAR)

    def cut(self, image: Image.Image, box: Any = None) -> Array:
        """Bytes of (height, width, channels), from `box` or else from the middle."""
        if box is None and self.crop is not None:
            scale = self.crop * min(image.width / self.size[0], image.height / self.size[1])
            left, top = (max(whole - scale * part, 0) / 2 for whole, part in zip(image.size, self.size))
            box = left, top, image.width - left, image.height - top
        resized = flattened(image, self.mode).resize(self.size, Image.Resampling.BILINEAR, box)
        return np.asarray(resized).reshape(*self.shape[1:], self.shape[0])

    def with_usual_ground(self, pixels: Array) -> Array:
        """MNIST is light ink on black, and people draw dark on white."""
        border, usual = border_brightness(pixels), self.border
        opposite = (usual < _DARK and border > _LIGHT) or (usual > 255 - _DARK and border < 255 - _LIGHT)
        return 255 - pixels if opposite and self.shape[0] == 1 else pixels

    def __call__(self, pixels: Tensor) -> Tensor:
        """What the model takes, from bytes of (count, height, width, channels)."""
        mean, std = (tensor(x, device=pixels.device) if isinstance(x, list) else x for x in (self.mean, self.std))
        values = ((pixels.flip(3) if self.bgr else pixels).float() - mean) / std
        return values if self.channels_last else values.permute(0, 3, 1, 2)
