"""The task of naming a picture's class."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from ... import nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.images import pictures_under
from ..._ops.creation import tensor, zeros
from .. import networks
from ..classifying import Classification
from ..task import Item, Job, Record, Request, stored_strings
from . import choosing
from .collection import TEST
from .examples import Picture, Pictures, decoded
from .finding import find_pictures
from .preprocessing import Preprocessing, as_image, is_one_picture
from .reading import readable


class PictureTask(Classification):
    name, options = "pictures", ("size", "augment", *choosing.PIXEL_OPTIONS)

    def __init__(self, network: str, classes: list[str], preprocessing: Preprocessing) -> None:
        self.network, self.classes, self.preprocessing = network, classes, preprocessing
        self.scoring_batch = 250 if max(preprocessing.size) <= 64 else 32
        self.head: nn.Module | None = None  # of a pretrained network that is being fine-tuned

    @classmethod
    def prepare(cls, request: Request, found: Any) -> Job:
        from .preparing import prepare

        return prepare(cls, request, found)

    def settings(self) -> Record:
        return {"classes": self.classes, "preprocessing": dataclasses.asdict(self.preprocessing)}

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        return cls(config["model"], stored_strings(config, "classes"), Preprocessing.restore(config["preprocessing"]))

    def build_model(self) -> nn.Module:
        return choosing.built_in(self.network, len(self.classes), self.preprocessing)

    def network_offers(self) -> dict[str, Any]:
        return choosing.offers(len(self.classes), self.preprocessing)

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        channels, *sides = self.preprocessing.shape
        return (self.preprocessing(zeros(2, *sides, channels)).contiguous(),), {"images": {0: "batch"}}

    def set_training(self, model: nn.Module) -> None:
        """Fine-tuning keeps the statistics of batch norm, which a few small batches would only spoil."""
        model.train(self.head is None)

    def logits(self, model: nn.Module, *inputs: Tensor) -> Tensor:
        pictures = self.preprocessing(inputs[0])
        return model(pictures.contiguous() if self.network == networks.OWN else pictures)

    def inputs(self, raws: Sequence[Any]) -> tuple[Tensor, ...]:
        preprocessing = self.preprocessing

        def image(raw: Any) -> Image.Image:
            if is_one_picture(raw) and raw.dtype == np.uint8:
                return as_image(np.atleast_3d(raw))
            if not isinstance(raw, (bytes, Image.Image)):
                raise InputError(f"expected a path, a picture, its file's bytes or an array of bytes, not {raw!r:.60}")
            return preprocessing.read(io.BytesIO(raw)) if isinstance(raw, bytes) else raw

        return (tensor(np.stack([preprocessing.with_usual_ground(preprocessing.cut(image(raw))) for raw in raws])),)

    def several(self, given: Any) -> Iterable[Any]:
        return [given] if is_one_picture(given) else super().several(given)

    def items(self, argument: str) -> Iterator[Item | InputError]:
        path = Path(argument)
        files = pictures_under(path) if path.is_dir() else [path]
        if not files:
            yield InputError(f"{path} is a directory with no pictures in it")
        for picture in decoded(files, self.preprocessing, holds_all=True):
            yield Item({"file": str(picture.source)}, picture.held) if isinstance(picture, Picture) else picture

    def labelled(self, request: Request) -> Pictures:
        found = find_pictures(dataclasses.replace(request, task=self.name))
        assert found is not None
        numbers = {name: number for number, name in enumerate(self.classes)}
        if found.classes == [str(n) for n in range(len(found.classes))] and not numbers.keys() & found.classes:
            numbers = {str(number): number for number in numbers.values()}  # labels that came without their names
        chosen = np.flatnonzero(found.parts == TEST) if (found.parts == TEST).any() else np.arange(len(found.labels))
        if unknown := {found.classes[label] for label in found.labels[chosen]} - numbers.keys():
            raise InputError(f"{request.data} has the class {min(unknown)!r}, which the run was not trained on")
        pictures, kept = readable(found, chosen, self.preprocessing, request)
        labels = np.array([numbers[found.classes[label]] for label in found.labels[kept]], np.int64)
        return Pictures(pictures, labels, self.preprocessing)
