"""What a page does with a model: it classifies pictures or paints them, in the form that the model takes."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ... import nn
from ..._base import trees
from ..._base.dtypes import float32, float64, int8, uint8
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.text import numbered_lines, read_text
from ..._readers.module import LoadedModel
from ..._writers.arguments import Arguments
from ..._writers.subjects import left_as_it_was
from ..features.pixels import usual_form
from ..pictures.customs import adjusted
from ..pictures.preprocessing import Preprocessing

FORM_OPTIONS = ("crop", "scale", "mean", "std", "bgr")
_LARGEST_PAD, _DIGIT_SHAPE = 64, (1, 28, 28)
_OTHERWISE = "export it as .wasm, and call that from a page of your own"


class Purpose(NamedTuple):
    kind: str  # classifier or painter
    form: Preprocessing
    classes: list[str] | None = None
    gives_probabilities: bool = False
    notes: Sequence[str] = ()

    @property
    def axes(self) -> tuple[int, int]:
        """Of the input's width and height."""
        return (2, 1) if self.form.channels_last else (3, 2)

    def settings(self, description: Mapping[str, Any]) -> dict[str, Any]:
        """For the page's scripts. `sides` are the ranges of the width and the height, if a painter's are free."""
        sizes, shape = description["sizes"], description["inputs"][0]["shape"]
        sides = [sizes.get(shape[a], {"least": shape[a], "most": shape[a], "step": 1}) for a in self.axes]
        channels, *size = self.form.shape
        return {
            "kind": self.kind,
            "form": dataclasses.asdict(self.form),
            "classes": self.classes,
            "gives_probabilities": self.gives_probabilities,
            "has_pad": self.kind == "classifier" and channels == 1 and max(size) <= _LARGEST_PAD,
            "sides": sides if self.kind == "painter" and sizes else None,
        }


def _listed(tensors: Sequence[Tensor]) -> str:
    return " and ".join(f"{each.dtype._name} {tuple(each.shape)}" for each in tensors) or "no tensor"


def check_input(tensors: Sequence[Tensor]) -> None:
    is_batch = len(tensors) == 1 and tensors[0].ndim == 4 and tensors[0].numel()
    if not (is_batch and {*tensors[0].shape[1::2]} & {1, 3} and tensors[0].dtype in (float32, float64, uint8, int8)):
        raise InputError(
            f"a web page needs a model of grey or RGB pictures, but this one takes {_listed(tensors)}; {_OTHERWISE}"
        )


def _class_names(classes: Any, count: int) -> list[str]:
    is_file = isinstance(classes, str | os.PathLike)
    names = [line for _, line in numbered_lines(read_text(classes))] if is_file else list(map(str, classes))
    if len(names) != count:
        source = f"{classes} has {len(names)} lines" if is_file else f"{len(names)} names were given"
        raise InputError(f"the model has {count} classes, but {source}; give one name for each, in order")
    return names


def _guessed_form(model: Any, image: Tensor, kind: str) -> Preprocessing:
    """What the model or its framework says, with the example's size; or else values from 0 to 1."""
    is_last = image.shape[1] not in (1, 3)
    shape = (image.shape[3], image.shape[1], image.shape[2]) if is_last else (image.shape[1], *image.shape[2:])
    if kind == "classifier" and (isinstance(model, LoadedModel) or hasattr(model, "pretrained_config")):
        form = usual_form(model, "the model")
    else:
        scale = (0.0, 255.0) if image.is_floating_point() else (128.0 * (image.dtype is int8), 1.0)
        form = Preprocessing((3, 1, 1), *scale, crop=1.0)
    if shape == _DIGIT_SHAPE and kind == "classifier":  # as MNIST is: framed already, and light on black
        form = dataclasses.replace(form, border=0.0, crop=None)
    return dataclasses.replace(form, shape=(shape[0], shape[1], shape[2]), channels_last=is_last)


def purpose_of(model: Any, arguments: Arguments, classes: Any, given: Mapping[str, Any]) -> Purpose:
    """`arguments` have one picture. `given` overrides the form."""
    if unknown := given.keys() - {*FORM_OPTIONS}:
        raise InputError(f"preprocessing has no {min(map(str, unknown))!r}; the choices are: {', '.join(FORM_OPTIONS)}")
    image = arguments.tensors[0]
    with left_as_it_was(model), no_grad():
        results = [each for each in trees.leaves(arguments.call(image.clone())) if isinstance(each, Tensor)]
    shape = results[0].shape if len(results) == 1 and results[0].dtype in (float32, float64) else ()
    if sum(size > 1 for size in shape) == 1 and results[0].numel():
        kind = "classifier"
    elif len(shape) == 4 and shape[0] == 1 and shape[1 if image.shape[1] in (1, 3) else 3] in (1, 3) and max(shape) > 1:
        kind = "painter"
    else:
        raise InputError(
            f"a web page shows floats for classes or a picture, but this model gives {_listed(results)}; {_OTHERWISE}"
        )
    task = getattr(vars(model).get("run"), "_task", None) if isinstance(model, nn.Module) else None
    form = getattr(task, "preprocessing", None) or _guessed_form(model, image, kind)
    if form.shape[0] == 1:
        form = dataclasses.replace(form, bgr=False)
    sides = image.shape[1:3] if form.channels_last else image.shape[2:]
    form = adjusted(dataclasses.replace(form, shape=(form.shape[0], sides[0], sides[1])), dict(given))
    notes = [] if task and not given else [f"the page gives it pictures of {form.described()}"]
    if kind == "painter":
        if classes is not None:
            raise InputError("this model gives a picture, so it has no classes to name")
        return Purpose(kind, form, notes=notes)
    scores, classes = results[0], getattr(task, "classes", None) if classes is None else classes
    names = None if classes is None else _class_names(classes, scores.numel())
    return Purpose(kind, form, names, bool(scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3), notes)
