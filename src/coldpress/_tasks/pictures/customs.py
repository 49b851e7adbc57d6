"""How another framework's network takes pictures. Its file tells a shape; the rest is that framework's custom."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ..._conversion.examples import input_shapes
from ..._formats.errors import InputError
from ..._readers.module import LoadedModel
from .preprocessing import Preprocessing

_IMAGENET = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
_CAFFE = [104.0, 117.0, 123.0], 1.0
_SCALERS = ("Transform", "Rescaling", "Normalization")  # Caffe's data layer, and Keras's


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
