"""Augmentation that draws from fourteen changes. Pictures are PIL images or tensors of bytes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from . import functional as F
from ._basic import Transform
from ._chance import below
from ._images import InterpolationMode, Picture


class _Limits(NamedTuple):
    """Each change at full strength."""

    shear: float
    shift_x: float
    shift_y: float
    angle: float
    factor: float
    bits: int


def _changed_once(img: Picture, limits: _Limits, strength: float, interpolation: Any, fill: Any) -> Picture:
    """`strength` is from 0 to 1. Changes that have a direction go either way."""
    signed = strength * (-1, 1)[below(2)]
    slant, factor = math.degrees(math.atan(signed * limits.shear)), 1 + signed * limits.factor

    def warped(shift: Any = (0, 0), shear: Any = (0, 0), center: Any = None) -> Picture:
        return F.affine(img, 0.0, shift, 1.0, shear, interpolation, fill, center)

    changes = (
        lambda: img,
        lambda: warped(shear=(slant, 0), center=(0, 0)),
        lambda: warped(shear=(0, slant), center=(0, 0)),
        lambda: warped((int(signed * limits.shift_x), 0)),
        lambda: warped((0, int(signed * limits.shift_y))),
        lambda: F.rotate(img, signed * limits.angle, interpolation, fill=fill),
        lambda: F.adjust_brightness(img, factor),
        lambda: F.adjust_saturation(img, factor),
        lambda: F.adjust_contrast(img, factor),
        lambda: F.adjust_sharpness(img, factor),
        lambda: F.posterize(img, 8 - round(strength * limits.bits)),
        lambda: F.solarize(img, 255 * (1 - strength)),
        lambda: F.autocontrast(img),
        lambda: F.equalize(img),
    )
    return changes[below(len(changes))]()


class RandAugment(Transform):
    """`num_ops` random changes, each of strength `magnitude` (Cubuk and others, 2020)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Any = None,
    ) -> None:
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"RandAugment: magnitude must be at least 0 and below {num_magnitude_bins}, not {magnitude}"
            )
        strength = {"magnitude": magnitude, "num_magnitude_bins": num_magnitude_bins}
        super().__init__(num_ops=num_ops, **strength, interpolation=interpolation, fill=fill)

    def _changed(self, img: Picture) -> Picture:
        width, height = F.get_image_size(img)
        limits = _Limits(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)
        strength = self.magnitude / max(self.num_magnitude_bins - 1, 1)
        for _ in range(self.num_ops):
            img = _changed_once(img, limits, strength, self.interpolation, self.fill)
        return img


class TrivialAugmentWide(Transform):
    """One random change, of a random strength (Müller and Hutter, 2021)."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = InterpolationMode.NEAREST, fill: Any = None
    ) -> None:
        super().__init__(num_magnitude_bins=num_magnitude_bins, interpolation=interpolation, fill=fill)

    def _changed(self, img: Picture) -> Picture:
        strength = below(self.num_magnitude_bins) / max(self.num_magnitude_bins - 1, 1)
        return _changed_once(img, _Limits(0.99, 32, 32, 135, 0.99, 6), strength, self.interpolation, self.fill)
