"""How another framework's network takes pictures. Its file tells a shape; the rest is that framework's custom.

The user may know better, and `adjusted` applies what they say.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from ..._conversion.examples import input_shapes
from ..._formats.errors import InputError
from ..._readers.module import LoadedModel
from .preprocessing import Preprocessing

_IMAGENET = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
_CAFFE = [104.0, 117.0, 123.0], 1.0
_SCALERS = ("Transform", "Rescaling", "Normalization")  # Caffe's data layer, and Keras's
_MAX_SIDE = 4096
_MOST_OF_FRACTIONS = 4  # a larger mean or deviation can only be of pixels from 0 to 255


def _input_type(model: LoadedModel) -> np.dtype[Any]:
    return np.dtype(model._graph.inputs[0].dtype or "f4") if model._graph.inputs else np.dtype("f4")


def takes_bytes(model: LoadedModel) -> bool:
    return _input_type(model).kind in "iu" and len(model._graph.inputs[0].shape or ()) == 4


def _scale(model: LoadedModel, channels: int, is_caffe: bool, is_last: bool) -> tuple[Any, Any]:
    """The mean and the deviation."""
    if _input_type(model).kind in "iu" or any(node.operator in _SCALERS for node in model._graph.nodes[:8]):
        return 128.0 if _input_type(model) == np.int8 else 0.0, 1.0
    if channels == 1:
        return 0.0, 255.0
    return _CAFFE if is_caffe else (127.5, 127.5) if is_last else _IMAGENET


def form_of_file(model: LoadedModel, name: str, liked_side: int, side: int | None = None) -> Preprocessing:
    """Unless a `side` is asked for, it is the file's; or if that leaves it free, `liked_side`."""
    shapes = input_shapes(model, {})
    if len(shapes) != 1 or len(shapes[0]) != 4 or not {shapes[0][1], shapes[0][3]} & {1, 3}:
        raise InputError(f"{name} takes {' and '.join(map(str, shapes))}, which is not a batch of grey or RGB pictures")
    (shape,), declared = shapes, model._graph.inputs[0].shape
    is_last = shape[1] not in (1, 3)
    channels, (height, width) = (shape[3], shape[1:3]) if is_last else (shape[1], shape[2:])
    if side is None and not (declared and isinstance(declared[2], int)):
        larger = max(height, width, liked_side)
        with contextlib.suppress(InputError):  # a size that is not declared may be fixed by the layers all the same
            input_shapes(model, {0: (1, larger, larger, channels) if is_last else (1, channels, larger, larger)})
            side = larger
    is_caffe = channels == 3 and model._format.startswith("caffe")
    mean, std = _scale(model, channels, is_caffe, is_last)
    shape = channels, side or height, side or width
    return Preprocessing(shape, mean, std, crop=1.0, bgr=is_caffe, channels_last=is_last)


def _numbers(name: str, given: Any, channels: int) -> list[float]:
    values = np.ravel(given).tolist()
    if len(values) not in (1, channels) or not all(isinstance(x, int | float) and math.isfinite(x) for x in values):
        raise InputError(f"{name} needs one number{', or one for each colour' * (channels > 1)}, not {given}")
    return values * (channels // len(values))


def adjusted(form: Preprocessing, given: dict[str, Any]) -> Preprocessing:
    channels = form.shape[0]
    changes: dict[str, Any] = {key: given[key] for key in ("crop", "bgr", "channels_last") if key in given}
    sides = np.ravel(given.get("size", form.shape[1:])).tolist()
    if len(sides) not in (1, 2) or not all(type(side) is int and 0 < side <= _MAX_SIDE for side in sides):
        raise InputError(f"size needs one whole number or two, from 1 to {_MAX_SIDE:,}, not {given.get('size', sides)}")
    if not 0.1 <= given.get("crop", 1) <= 1:
        raise InputError(f"crop must be from 0.1 to 1, not {given['crop']}")
    if given.keys() & {"scale", "mean", "std"}:
        mean, std = _numbers("mean", given.get("mean", 0), channels), _numbers("std", given.get("std", 1), channels)
        (scale,) = _numbers("scale", given.get("scale", 255 if max(mean + std) > _MOST_OF_FRACTIONS else 1), 1)
        if min(scale, *std) <= 0:
            raise InputError(f"scale and std must be above 0, not {scale} and {std}")
        changes |= {"mean": [x * 255 / scale for x in mean], "std": [x * 255 / scale for x in std]}
    return dataclasses.replace(form, shape=(channels, sides[0], sides[-1]), **changes)
