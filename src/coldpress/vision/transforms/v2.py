"""The names of torchvision's second API, for plain pictures. Boxes, masks and tuples of inputs are not supported."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._base.dtypes import DType
from ..._core.tensor import Tensor
from . import functional, transforms
from ._basic import Transform as _Transform
from ._images import channels_first, is_pil
from .transforms import *  # noqa: F403

__all__ = ["Identity", "ToDtype", "ToImage", "ToPureTensor"]  # fmt: skip
__all__ += transforms.__all__


class Identity(_Transform):
    """Changes nothing."""

    def _changed(self, img: Any) -> Any:
        return img


class ToPureTensor(Identity):
    """Changes nothing, since pictures are always plain tensors."""


class ToImage(_Transform):
    """A PIL image or an array as a tensor of (channels, height, width), with the values as they are."""

    def _changed(self, img: Any) -> Tensor:
        if isinstance(img, np.ndarray):
            return channels_first(img)
        return functional.pil_to_tensor(img) if is_pil("ToImage", img) else img[(None,) * (img.ndim == 2)]


class ToDtype(_Transform):
    """A tensor in another dtype. With `scale`, white stays white. A PIL image is left alone."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        if not isinstance(dtype, DType):
            raise NotImplementedError(f"ToDtype: only one dtype is supported, not {dtype!r}")
        super().__init__(dtype=dtype, scale=scale)

    def _changed(self, img: Any) -> Any:
        if not isinstance(img, Tensor) and is_pil("ToDtype", img):
            return img
        return functional.convert_image_dtype(img, self.dtype) if self.scale else img.to(self.dtype)
