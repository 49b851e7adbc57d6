"""Small experiments on the training pictures, made before training."""

from __future__ import annotations

import dataclasses

import numpy as np

from ... import nn, optim
from ..._compiler.compiled import compile
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._ops.creation import tensor, zeros
from ..._ops.joining import cat
from .examples import Pictures
from .preprocessing import Preprocessing, usual_border

_PIXELS = 1 << 22  # that the mean is taken over
_NEIGHBOURS, _THUMBNAIL = 1500, 16
_PROBED, _PROBED_PER_CLASS, _PROBE_STEPS = 1000, 10, 150


def with_statistics(preprocessing: Preprocessing, pictures: Pictures, scales: bool) -> Preprocessing:
    pixels = pictures.pixels(pictures.sample(max(_PIXELS // int(np.prod(preprocessing.shape)), 16)))
    scale = {"mean": float(pixels.mean()), "std": float(pixels.std()) or 1.0} if scales else {}
    return dataclasses.replace(preprocessing, border=usual_border(pixels), **scale)  # type: ignore[arg-type]


def mirroring_keeps_classes(pictures: Pictures) -> bool:
    """Whether a mirrored picture's nearest neighbour has its class about as often as the picture's own does.

    That holds for photos, but not for digits, letters or arrows.
    """
    tiny = Preprocessing((pictures.preprocessing.shape[0], _THUMBNAIL, _THUMBNAIL), 0, 1)
    indices = pictures.sample(_NEIGHBOURS)
    pixels = tensor(np.stack([tiny.cut(pictures.show(index)) for index in indices])).float()
    labels, known = tensor(pictures.labels[indices]), pixels.flatten(1)

    def share_right(asked: Tensor) -> float:
        distances = known.square().sum(1) - 2 * asked.flatten(1) @ known.T
        return (labels[distances.fill_diagonal_(np.inf).argmin(1)] == labels).float().mean().item()

    plain = share_right(pixels)
    return share_right(pixels.flip(2)) >= 0.9 * plain - 2 * (plain * (1 - plain) / len(indices)) ** 0.5


def fit_head(model: nn.Module, head: nn.Linear, pictures: Pictures) -> None:
    """Fit the new last layer alone, since a random one's first gradients would damage the features under it."""
    indices, seen = pictures.sample(max(_PROBED, _PROBED_PER_CLASS * head.out_features)), []
    with no_grad(), head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        run = compile(lambda pixels: model.eval()(pictures.preprocessing(pixels)))
        for chunk in np.split(indices, range(32, len(indices), 32)):
            run(pictures.batch(chunk, None)[0])
    features, labels = cat(seen), tensor(pictures.labels[indices])
    mean = features.mean(0)
    scale = (features - mean).square().mean().sqrt() + 1e-12
    features = (features - mean) / scale
    weight, bias = zeros(*head.weight.shape, requires_grad=True), zeros(head.out_features, requires_grad=True)
    optimizer = optim.Adam([weight, bias], 0.1 / head.in_features**0.5)

    @compile
    def step() -> None:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(features @ weight.T + bias, labels, label_smoothing=0.1)
        (loss + 20 / len(labels) * weight.square().sum()).backward()
        optimizer.step()

    for _ in range(_PROBE_STEPS):
        step()
    with no_grad():
        head.weight.copy_(weight / scale)
        head.bias.copy_(bias - head.weight @ mean)
