"""The task of learning one picture's style."""

from __future__ import annotations

import collections
import functools
import hashlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from ... import nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.images import read_image
from ..._ops.creation import zeros
from ...models import StyleNetwork
from ..run_folders import STYLE
from ..splitting import split
from ..task import Examples, Item, Job, Recipe, Record, Request, Score, Task
from .judging import Judge, as_tensor
from .painting import as_bytes
from .photos import Crops, Photos, made_up_photo, read_photos

_NETWORKS: dict[str, Callable[[], StyleNetwork]] = {"usual": StyleNetwork, "small": StyleNetwork.small}
_JUDGE, _STYLE_SIZE = "timm/resnet18.a1_in1k", 512
_LEAST_STYLE_SIDE, _LONGEST_STYLE = 128, 4  # in pixels, and in shorter sides
_FEWEST_PHOTOS, _MADE_UP = 20, 200
_MOST_VALIDATION, _MOST_TEST, _SAMPLES = 16, 80, 8
_NO_ANSWERS = "this run paints photos; use `coldpress stylize RUN PHOTO... -o FOLDER`, or call its network"


def _style_picture(path: Path, size: int) -> Image.Image:
    picture = read_image(path, at_least=size)
    sides = [round(size * min(side / min(picture.size), _LONGEST_STYLE)) for side in picture.size]
    picture = ImageOps.fit(picture, (sides[0], sides[1]), Image.Resampling.LANCZOS)
    if np.asarray(picture).std((0, 1)).max() < 2:
        raise InputError(f"{path} is of one plain colour, so it has no style to learn")
    return picture


def _splits(request: Request) -> list[list[Image.Image]]:
    place = request.options.get("photos")
    photos = [] if place is None else read_photos(Path(place), request)
    if len({photo.tobytes() for photo in photos}) < _FEWEST_PHOTOS:
        beside = f"beside the {len(photos)} given" if photos else "since no --photos were given"
        request.say(f"Practising on {_MADE_UP} made-up pictures, {beside}.")
        chance = np.random.default_rng([request.seed, 4])
        photos += [made_up_photo(chance) for _ in range(_MADE_UP)]
    keys = [hashlib.sha256(photo.tobytes()).digest() for photo in photos]
    parts = zip(split(len(photos), request.seed, keys=keys), (len(photos), _MOST_VALIDATION, _MOST_TEST))
    return [[photos[index] for index in indices[:: -(-len(indices) // most)]] for indices, most in parts]


class StyleTask(Task):
    """The request's data is the style picture."""

    name, options, scoring_batch = "style", ("photos", "strength", "style_size"), 8

    def __init__(self, network: str, style: Image.Image, judged_by: str, strength: float) -> None:
        if network not in _NETWORKS:
            raise InputError(f"there is no style network named {network!r}; the choices are: {', '.join(_NETWORKS)}")
        if not 0 < strength < math.inf or min(style.size) < _LEAST_STYLE_SIDE:
            raise ValueError(f"the strength is {strength}, and the style's size is {style.size}")
        self.network, self.style, self.judged_by, self.strength = network, style, judged_by, strength

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self.judged_by, self.style)

    @classmethod
    def prepare(cls, request: Request, found: Any) -> Job:
        if request.device != "cpu":
            raise InputError(f"a style is learned only on the CPU, so leave out --device {request.device}")
        style = _style_picture(request.data, request.options.get("style_size", _STYLE_SIZE))
        task = cls(request.model or "usual", style, request.pretrained or _JUDGE, request.options.get("strength", 1.0))
        request.say(f"Task: learning the style of {request.data}, as {task.judged_by} sees it.")
        model, _ = task.build_model(), task._judge
        train, validation, test = _splits(request)
        request.say(f"Model: the {task.network} style network, on random crops of {len(train):,} pictures.")
        recipe = Recipe(10, 4, 0.01, weight_decay=0, patience=0)
        return Job(task, model, Crops(train), Photos(validation), Photos(test), recipe)

    def settings(self) -> Record:
        digest = hashlib.sha256(self.style.tobytes()).hexdigest()
        return {"judged_by": self.judged_by, "strength": self.strength, "style_digest": digest}

    def files(self) -> dict[str, bytes]:
        with io.BytesIO() as file:
            self.style.save(file, "PNG")
            return {STYLE: file.getvalue()}

    @classmethod
    def restore(cls, config: Record, read: Callable[[str], bytes]) -> Self:
        style = read_image(io.BytesIO(read(STYLE)), name=f"the run's {STYLE}")
        return cls(config["model"], style, str(config["judged_by"]), float(config["strength"]))

    def build_model(self) -> nn.Module:
        return _NETWORKS[self.network]()

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        return (zeros(2, 3, 64, 48),), {"images": {0: "batch", 2: "height", 3: "width"}}

    def loss(self, model: nn.Module, *batch: Tensor) -> Tensor:
        photos, rows, columns = as_tensor(batch[0]), *batch[1:]
        judged = (each.index_select(2, rows).index_select(3, columns) for each in (model(photos), photos))
        style, content = self._judge.losses(*judged)
        return self.strength * style + content

    def score(self, model: nn.Module, examples: Examples, thorough: bool) -> Score:
        sums: dict[str, float] = collections.defaultdict(float)
        samples: list[Image.Image] = []
        for indices, (pixels,) in examples.in_order(self.scoring_batch):
            painted = model(photos := as_tensor(pixels))
            style, content = self._judge.losses(painted, photos)
            found = {"loss": self.strength * style + content, "style_loss": style, "content_loss": content}
            if thorough:
                found["unstyled_style_loss"] = self._judge.style_loss(photos)
                pairs = np.concatenate([pixels.numpy(), as_bytes(painted)], 2)
                samples += map(Image.fromarray, pairs[: _SAMPLES - len(samples)])
            for name, value in found.items():
                sums[name] += value.item() * len(indices) / len(examples)
        return Score(dict(sums), samples=samples)

    def labelled(self, request: Request) -> Examples:
        return Photos(read_photos(request.data, request))

    def items(self, argument: str) -> Iterator[Item | InputError]:
        raise InputError(_NO_ANSWERS)

    def answer(self, model: nn.Module, raws: Sequence[Any]) -> list[Record]:
        raise InputError(_NO_ANSWERS)
