"""Transforms that convert, that combine others, or that always do the same."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ... import nn
from ..._base.dtypes import DType
from ..._core.tensor import Tensor
from . import _chance
from . import functional as F
from ._images import InterpolationMode, Picture, interpolation_mode, pair


class Transform(nn.Module):
    """Keeps its settings as attributes. By default it calls `_function(img, *settings)`."""

    _function: ClassVar[Any]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        if "interpolation" in settings:
            settings["interpolation"] = interpolation_mode(settings["interpolation"])
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _changed(self, img: Picture) -> Any:
        return type(self)._function(img, *(getattr(self, name) for name in self._settings if name != "p"))

    def forward(self, img: Picture) -> Any:
        return self._changed(img)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._settings if name not in self._modules)


class Sometimes(Transform):
    """Changes a picture with the probability `p`."""

    def __init__(self, p: float = 0.5, **settings: Any) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be between 0 and 1, not {p}")
        super().__init__(**settings, p=p)

    def forward(self, img: Picture) -> Any:
        return self._changed(img) if _chance.uniform() < self.p else img


def _through(transforms: Any, img: Any) -> Any:
    for transform in transforms:
        img = transform(img)
    return img


class Compose:
    """Applies each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        return _through(self.transforms, img)

    def __repr__(self) -> str:
        return "".join([f"{type(self).__name__}(", *(f"\n    {transform}" for transform in self.transforms), "\n)"])


class RandomOrder(Compose):
    """Applies all of `transforms`, in a random order."""

    def __call__(self, img: Any) -> Any:
        return _through(_chance.shuffled(self.transforms), img)


class RandomChoice(Compose):
    """Applies one of `transforms`, chosen with the weights `p`."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None) -> None:
        if p is not None and (len(p) != len(transforms) or min(p) < 0 or not sum(p) > 0):
            raise ValueError(f"RandomChoice: p must be a weight for each of the {len(transforms)} transforms, not {p}")
        self.transforms, self.p = transforms, p

    def __call__(self, *args: Any) -> Any:
        totals = list(itertools.accumulate(self.p or [1.0] * len(self.transforms)))
        return self.transforms[bisect.bisect(totals, _chance.uniform(0, totals[-1]), hi=len(totals) - 1)](*args)


class RandomApply(Sometimes):
    """Applies all of `transforms` with the probability `p`, and otherwise none."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__(p, transforms=transforms)

    def _changed(self, img: Picture) -> Any:
        return _through(self.transforms, img)


class Lambda(Transform):
    """Any function, as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a function, not {type(lambd).__name__}")
        super().__init__(lambd=lambd)

    def _changed(self, img: Picture) -> Any:
        return self.lambd(img)


class ToTensor:
    """A PIL image or an array of (height, width, channels) as (channels, height, width). Bytes become 0 to 1."""

    def __call__(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class PILToTensor:
    """A PIL image as (channels, height, width), with the values as they are."""

    def __call__(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)

    __repr__ = ToTensor.__repr__


class ToPILImage(Transform):
    """A tensor of (channels, height, width), or an array of (height, width, channels), as a PIL image."""

    _function = F.to_pil_image

    def __init__(self, mode: str | None = None) -> None:
        super().__init__(mode=mode)


class ConvertImageDtype(Transform):
    """A tensor in another dtype, scaled so that white stays white."""

    _function = F.convert_image_dtype

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype=dtype)


class Normalize(Transform):
    """`(tensor - mean) / std`, for each channel."""

    _function = F.normalize

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__(mean=mean, std=std, inplace=inplace)


class Resize(Transform):
    """To (height, width); or if `size` is one number, so that the shorter side has it."""

    _function = F.resize

    def __init__(
        self,
        size: Any,
        interpolation: Any = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size=size, interpolation=interpolation, max_size=max_size, antialias=antialias)


class CenterCrop(Transform):
    """The middle of the picture, padded with zeros if it is too small."""

    _function = F.center_crop

    def __init__(self, size: Any) -> None:
        super().__init__(size=pair("size", size))


class FiveCrop(Transform):
    """A tuple of the four corners and the centre."""

    _function = F.five_crop

    def __init__(self, size: Any) -> None:
        super().__init__(size=pair("size", size))


class TenCrop(Transform):
    """`FiveCrop` of the picture and of its mirror image."""

    _function = F.ten_crop

    def __init__(self, size: Any, vertical_flip: bool = False) -> None:
        super().__init__(size=pair("size", size), vertical_flip=vertical_flip)


class Pad(Transform):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    _function = F.pad

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__(padding=padding, fill=fill, padding_mode=padding_mode)


class Grayscale(Transform):
    """The brightness, in 1 channel or 3 equal ones."""

    _function = F.rgb_to_grayscale

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(num_output_channels=num_output_channels)
