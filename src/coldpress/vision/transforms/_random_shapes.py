"""Transforms that move pixels at random. Each has `get_params`, so that a mask can be given the same change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import functional as F
from ._basic import Sometimes, Transform
from ._chance import below, sides, symmetric, uniform
from ._images import InterpolationMode, Picture, pair


class RandomHorizontalFlip(Sometimes):
    """Mirrors left and right, with the probability `p`."""

    _function = F.hflip


class RandomVerticalFlip(Sometimes):
    """Turns upside down, with the probability `p`."""

    _function = F.vflip


class RandomCrop(Transform):
    """A rectangle of `size` from anywhere in the picture, which may first be padded."""

    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0, padding_mode: str = "constant"
    ) -> None:
        super().__init__(
            size=pair("size", size), padding=padding, pad_if_needed=pad_if_needed, fill=fill, padding_mode=padding_mode
        )

    @staticmethod
    def get_params(img: Picture, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """Top, left, height and width."""
        (_, rows, columns), (height, width) = F.get_dimensions(img), output_size
        if height > rows or width > columns:
            raise ValueError(f"RandomCrop: {(height, width)} is larger than the picture, which is {(rows, columns)}")
        return below(rows - height + 1), below(columns - width + 1), height, width

    def _changed(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = [max(goal - size, 0) for goal, size in zip(self.size[::-1], F.get_image_size(img))]
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A rectangle with a share of the area in `scale` and a width over height in `ratio`, resized to `size`."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        size = pair("size", size)
        super().__init__(size=size, scale=scale, ratio=ratio, interpolation=interpolation, antialias=antialias)

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Top, left, height and width. If ten draws do not fit, it is the largest that does, in the middle."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            width, height = sides(rows * columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return RandomCrop.get_params(img, (height, width))
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _changed(self, img: Picture) -> Picture:
        place = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *place, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Turns by an angle in the range `degrees`."""

    def __init__(
        self,
        degrees: Any,
        interpolation: Any = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
    ) -> None:
        degrees = symmetric("degrees", degrees)
        super().__init__(degrees=degrees, interpolation=interpolation, expand=expand, center=center, fill=fill)

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return uniform(*degrees)

    def _changed(self, img: Picture) -> Picture:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turns, moves, scales and shears, each within a range. `translate` is the most, as a share of each side."""

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Any = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        if translate is not None and not (len(translate) == 2 and all(0 <= share <= 1 for share in translate)):
            raise ValueError(f"RandomAffine: translate must be two numbers between 0 and 1, not {translate}")
        if scale is not None and not (len(scale) == 2 and min(scale) > 0):
            raise ValueError(f"RandomAffine: scale must be two positive numbers, not {scale}")
        ranges = {"degrees": symmetric("degrees", degrees), "translate": translate, "scale": scale}
        shear = None if shear is None else symmetric("shear", shear, (2, 4))
        super().__init__(**ranges, shear=shear, interpolation=interpolation, fill=fill, center=center)

    @staticmethod
    def get_params(degrees: Any, translate: Any, scale_ranges: Any, shears: Any, img_size: Any) -> tuple[Any, ...]:
        """The angle, the translation, the scale and the shears."""
        shift = tuple(round(uniform(-1, 1) * share * size) for share, size in zip(translate or (0, 0), img_size))
        bounds = [*(shears or (0, 0)), 0, 0]
        return uniform(*degrees), shift, uniform(*scale_ranges or (1, 1)), (uniform(*bounds[:2]), uniform(*bounds[2:4]))

    def _changed(self, img: Picture) -> Picture:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        angle, shift, scale, shears = drawn
        return F.affine(img, angle, shift, scale, shears, self.interpolation, self.fill, self.center)


class RandomPerspective(Sometimes):
    """Moves each corner inwards, by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Any = InterpolationMode.BILINEAR,
        fill: Any = 0,
    ) -> None:
        super().__init__(p, distortion_scale=distortion_scale, interpolation=interpolation, fill=fill)

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and where they go."""

        def inwards(place: int, size: int) -> int:
            return abs(place - below(int(distortion_scale * (size // 2)) + 1))

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[inwards(x, width), inwards(y, height)] for x, y in corners]

    def _changed(self, img: Picture) -> Picture:
        width, height = F.get_image_size(img)
        start, end = self.get_params(width, height, self.distortion_scale)
        return F.perspective(img, start, end, self.interpolation, self.fill)
