"""Choosing a network for some pictures, and the form in which it takes them."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from ... import models, nn
from ..._core.state import no_grad
from ..._formats.errors import InputError
from ..._formats.images import open_image
from ..._ops.creation import zeros
from .. import networks
from ..task import Request
from .collection import Collection
from .preprocessing import Preprocessing

SMALL_NETWORKS = {"convnet": models.ConvNet, "lenet": models.LeNet}
PIXEL_OPTIONS = "scale", "mean", "std", "bgr"  # of `train`, for a model file
_SMALL_SIDE, _SCRATCH_SIDE, _LEAST_ZOO_SIDE = 64, 96, 64
_LEAST_SIDES = {"inception_v3": 96}
_USUAL_SIDES = (28, 32, 64, 96, 128, 224, 227, 256, 299, 48, 112, 150)
_LOOKED_AT = 200


class Look(NamedTuple):
    """What the pictures are like."""

    channels: int
    sides: tuple[int, int]  # the usual height and width
    is_uniform: bool

    @property
    def is_framed(self) -> bool:
        """Small pictures of one size are framed already, so they are never cropped."""
        return self.is_uniform and max(self.sides) <= _SMALL_SIDE


def look_at(found: Collection) -> Look:
    if found.pixels is not None:
        _, height, width, channels = found.pixels.shape
        return Look(channels, (height, width), True)
    sizes, is_grey = [], True
    for file in found.files[:: -(-len(found.files) // _LOOKED_AT)]:
        try:
            with open_image(file) as image:
                sizes.append(image.size[::-1] if image.getexif().get(0x0112, 1) < 5 else image.size)
                is_grey &= image.mode[0] in "1LIF"
        except Exception:  # it is reported when it is read
            continue
    if not sizes:
        return Look(3, (_SMALL_SIDE, _SMALL_SIDE), False)
    usual, count = collections.Counter(sizes).most_common(1)[0]
    side = statistics.median_low(map(min, sizes))
    is_uniform = count >= 0.9 * len(sizes)
    return Look(1 if is_grey else 3, usual if is_uniform else (side, side), is_uniform)


def _form(look: Look, channels: int, sides: tuple[int, int], crop: float = 1.0) -> Preprocessing:
    return Preprocessing((channels, *sides), 0.0, 1.0, crop=None if look.is_framed else crop)


def _sides(request: Request, look: Look, least: int = 1) -> tuple[int, int]:
    side = request.options.get("size")
    if side is None and look.is_uniform and least <= min(look.sides) <= max(look.sides) <= _SMALL_SIDE:
        return look.sides
    return (side or max(min(*look.sides, _SCRATCH_SIDE), least),) * 2


def built_in(name: str, classes: int, preprocessing: Preprocessing) -> nn.Module:
    channels, height, width = preprocessing.shape
    try:
        if name in SMALL_NETWORKS:
            return SMALL_NETWORKS[name](classes, channels, (height, width))
    except ValueError as error:
        raise InputError(str(error)) from None
    if name not in models.list_models():
        choices = ", ".join([*SMALL_NETWORKS, *models.list_models(), "FILE.py:NAME"])
        raise InputError(f"there is no model named {name!r}; the choices are: {choices}, or a model file")
    return models.get_model(name, num_classes=classes, **{"aux_logits": False} if name == "inception_v3" else {})


def for_built_in(name: str, request: Request, look: Look) -> Preprocessing:
    if name in SMALL_NETWORKS:
        return _form(look, look.channels, _sides(request, look))
    return _form(look, 3, _sides(request, look, _LEAST_SIDES.get(name, _LEAST_ZOO_SIDE)))


def for_pretrained(settings: dict[str, Any], request: Request, look: Look) -> Preprocessing:
    """Enlarging a picture more than twice would cost time and add nothing."""
    least = _LEAST_SIDES.get(settings["architecture"], _LEAST_ZOO_SIDE)
    side = request.options.get("size") or min(max(-(-2 * min(look.sides) // 32) * 32, least), settings["size"])
    usual = Preprocessing.of_pretrained(settings)
    return dataclasses.replace(usual, shape=(3, side, side), crop=None if look.is_framed else usual.crop)


def _python_forms(request: Request, look: Look) -> Iterator[Preprocessing]:
    others = () if "size" in request.options else ((side, side) for side in _USUAL_SIDES)
    for sides, channels in itertools.product((_sides(request, look), *others), (look.channels, 4 - look.channels)):
        yield _form(look, channels, sides)


@no_grad()
def for_python(spec: str, classes: int, request: Request, look: Look) -> tuple[Preprocessing, nn.Module]:
    """Nothing says what such a network takes, so the pictures' own form is tried, and then the usual ones."""
    first = next(_python_forms(request, look))
    network = networks.python_network(spec, offers(classes, first)).eval()
    for form in _python_forms(request, look):
        try:
            if len(network(zeros(2, *form.shape))) == 2:
                return form, network
        except Exception:  # checking it against the first form tells the cause
            continue
    return first, network


def offers(classes: int, preprocessing: Preprocessing) -> dict[str, Any]:
    return {"outputs": classes, "in_channels": preprocessing.shape[0], "image_size": preprocessing.shape[1:]}
