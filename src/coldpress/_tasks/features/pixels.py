"""The form in which a network takes pictures, as it or its file says."""

from __future__ import annotations

from ... import nn
from ..._formats.errors import InputError
from ..._readers.module import LoadedModel
from ..pictures.customs import form_of_file
from ..pictures.preprocessing import Preprocessing

_USUAL_SIDE = 224


def usual_form(model: nn.Module, name: str) -> Preprocessing:
    if isinstance(own := getattr(getattr(vars(model).get("run"), "_task", None), "preprocessing", None), Preprocessing):
        return own
    if "run" in vars(model) or "mean" not in getattr(model, "pretrained_config", {"mean": None}):
        raise InputError(f"{name} is not a classifier of pictures")
    if isinstance(model, LoadedModel):
        return form_of_file(model, name, _USUAL_SIDE)
    if config := getattr(model, "pretrained_config", None):
        return Preprocessing.of_pretrained(config)
    channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
    return Preprocessing((1 if channels == 1 else 3, _USUAL_SIDE, _USUAL_SIDE), 0.0, 255.0, crop=1.0)
