"""Naming the class of pictures with a run."""

from __future__ import annotations

from pathlib import Path

from .._core.state import no_grad
from .._formats.errors import InputError
from .._ops.creation import tensor
from .pictures import read_picture
from .runs import WEIGHTS, load_run


class Classifier:
    def __init__(self, run: Path) -> None:
        self.config, self.model = load_run(run)
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError(f"{run / WEIGHTS} holds NaN or infinite weights; train again with a smaller --lr")

    @no_grad()
    def classify(self, picture: Path) -> tuple[str, float]:
        """The likeliest class, and its probability."""
        pixels = tensor(read_picture(picture, self.config.preprocessing)[None])
        probability, label = self.model(self.config.preprocessing(pixels))[0].softmax(0).max(0)
        return self.config.classes[label.item()], probability.item()
