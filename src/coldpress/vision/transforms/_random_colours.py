"""Transforms that change values at random."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.creation import tensor
from ..._ops.sampling import randn
from . import functional as F
from ._basic import Sometimes, Transform
from ._chance import below, shuffled, sides, symmetric, uniform
from ._images import Picture, pair

_ADJUSTMENTS = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)


def _jitter(name: str, value: Any) -> tuple[float, float] | None:
    neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    low, high = symmetric(f"ColorJitter: {name}", value)
    if not isinstance(value, Sequence):
        low, high = max(1 + low, 0.0) if neutral else low, neutral + high
    if not least <= low <= high <= most:
        raise ValueError(f"ColorJitter: {name} must be a range within [{least}, {most}], not {(low, high)}")
    return None if low == high == neutral else (low, high)


class ColorJitter(Transform):
    """Adjusts four things in a random order. Each has a range of factors, or the most that its factor may stray."""

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue}
        super().__init__(**{name: _jitter(name, value) for name, value in given.items()})

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        """The order, and then the four factors."""
        factors = [None if ends is None else uniform(*ends) for ends in (brightness, contrast, saturation, hue)]
        return tensor(shuffled(range(4))), *factors

    def _changed(self, img: Picture) -> Picture:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for number in order.tolist():
            img = img if factors[number] is None else _ADJUSTMENTS[number](img, factors[number])
        return img


class GaussianBlur(Transform):
    """Blurs, with a deviation in the range `sigma`."""

    def __init__(self, kernel_size: Any, sigma: Any = (0.1, 2.0)) -> None:
        sizes, (least, most) = pair("kernel_size", kernel_size), pair("sigma", sigma)
        if not all(size > 0 and size % 2 for size in sizes) or not 0 < least <= most:
            raise ValueError(f"GaussianBlur: expected odd sizes and a positive range, not {kernel_size} and {sigma}")
        super().__init__(kernel_size=sizes, sigma=(least, most))

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return uniform(sigma_min, sigma_max)

    def _changed(self, img: Picture) -> Picture:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))


class RandomErasing(Sometimes):
    """Overwrites a rectangle of a tensor with `value`: a number, one for each channel, or "random" for noise."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        if (isinstance(value, str) and value != "random") or not 0 <= min(scale) <= max(scale) <= 1:
            raise ValueError(
                f"RandomErasing: expected numbers or 'random', and a scale in [0, 1]; not {value!r}, {scale}"
            )
        super().__init__(p, scale=scale, ratio=ratio, value=value, inplace=inplace)

    @staticmethod
    def get_params(img: Tensor, scale: Any, ratio: Any, value: Sequence[float] | None = None) -> tuple[Any, ...]:
        """Top, left, height, width and the new values. If ten draws do not fit, nothing changes."""
        channels, rows, columns = F.get_dimensions(img)
        if value is not None and len(value) not in (1, channels):
            raise ValueError(f"RandomErasing: value has {len(value)} numbers, but the picture has {channels} channels")
        for _ in range(10):
            height, width = sides(rows * columns, scale, ratio)
            if height < rows and width < columns:
                new = randn(channels, height, width) if value is None else tensor(value).view(-1, 1, 1)
                return below(rows - height + 1), below(columns - width + 1), height, width, new
        return 0, 0, rows, columns, img

    def _changed(self, img: Tensor) -> Tensor:
        value = self.value if isinstance(self.value, Sequence) else [self.value]
        top, left, height, width, new = self.get_params(
            img, self.scale, self.ratio, None if value == "random" else value
        )
        return F.erase(img, top, left, height, width, new, self.inplace)


class RandomGrayscale(Sometimes):
    """Takes the colour out, with the probability `p`. The number of channels stays."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _changed(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img))


class RandomInvert(Sometimes):
    """The negative, with the probability `p`."""

    _function = F.invert


class RandomAutocontrast(Sometimes):
    """Stretches each channel from black to white, with the probability `p`."""

    _function = F.autocontrast


class RandomEqualize(Sometimes):
    """Flattens each channel's histogram, with the probability `p`."""

    _function = F.equalize


class RandomPosterize(Sometimes):
    """Keeps the highest `bits` of each byte, with the probability `p`."""

    _function = F.posterize

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p, bits=bits)


class RandomSolarize(Sometimes):
    """Inverts the values at or above `threshold`, with the probability `p`."""

    _function = F.solarize

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p, threshold=threshold)


class RandomAdjustSharpness(Sometimes):
    """Blurs (below 1) or sharpens (above 1), with the probability `p`."""

    _function = F.adjust_sharpness

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p, sharpness_factor=sharpness_factor)
