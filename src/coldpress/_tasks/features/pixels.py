"""The form in which a network takes pictures: what it or its file says, unless the caller says otherwise."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ... import nn
from ..._formats.errors import InputError
from ..._readers.module import LoadedModel
from ..pictures.customs import form_of_file
from ..pictures.preprocessing import Preprocessing

_USUAL_SIDE, _MAX_SIDE = 224, 4096
_MOST_OF_FRACTIONS = 4  # a larger mean or deviation can only be of pixels from 0 to 255


def usual_form(model: nn.Module, name: str) -> Preprocessing:
    if isinstance(own := getattr(getattr(vars(model).get("run"), "_task", None), "preprocessing", None), Preprocessing):
        return own
    if "run" in vars(model) or "mean" not in getattr(model, "pretrained_config", {"mean": None}):
        raise InputError(f"{name} is not a classifier of pictures")
    if isinstance(model, LoadedModel):
        return form_of_file(model, name, _USUAL_SIDE)
    if config := getattr(model, "pretrained_config", None):
        mean, std = ([255 * value for value in config[key]] for key in ("mean", "std"))
        return Preprocessing((3, config["size"], config["size"]), mean, std, crop=min(config["crop"], 1))
    channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
    return Preprocessing((1 if channels == 1 else 3, _USUAL_SIDE, _USUAL_SIDE), 0.0, 255.0, crop=1.0)


def _numbers(name: str, given: Any, channels: int) -> list[float]:
    values = np.ravel(given).tolist()
    if len(values) not in (1, channels) or not all(isinstance(x, int | float) and math.isfinite(x) for x in values):
        raise InputError(f"{name} needs one number{', or one for each colour' * (channels > 1)}, not {given}")
    return values * (channels // len(values))


def form_for(model: nn.Module, name: str, given: dict[str, Any]) -> Preprocessing:
    return adjusted(usual_form(model, name), given)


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
