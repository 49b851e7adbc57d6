"""How far paintings are from a style, and from their photos, as a pretrained network sees it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image

from ... import models, nn
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._ops.creation import tensor
from ..._ops.joining import stack
from ..features.taps import ModuleTaps
from ..task import Array

_PATCH, _PATCHES = 120, 32  # the style is measured on patches as large as those of training, whose borders count alike
_CONTENT_LAYER = 2
_SHRINKAGE = 0.1  # of the mean variance, added to each, so that features which the style barely has do not dominate
_COLOUR_AXES, _COLOUR_STEP = 12, 4
_GRAM_WEIGHT = 4


def as_tensor(pixels: Tensor) -> Tensor:
    """What the networks take, from bytes of (count, height, width, 3)."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def _layers(network: nn.Module, name: str) -> list[str]:
    """A ResNet's are inside its blocks, since what the blocks add up to has a few large values and paints badly."""
    if isinstance(network, models.ResNet):
        relu = "relu_1" if hasattr(network.layer1[0], "conv3") else "relu"
        return ["relu", *(f"layer{stage}.{block}.{relu}" for stage in (1, 2) for block in (0, 1))]
    if isinstance(network, models.VGG):
        pools = [int(key) for key, layer in network.features.named_children() if isinstance(layer, nn.MaxPool2d)]
        return [f"features.{place - 1}" for place in pools[:4]]
    raise InputError(f"{name} is a {type(network).__name__}, but judging a style needs a ResNet or a VGG")


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each picture's mean and covariance of channels."""
    rows = features.flatten(2)
    mean = rows.mean(2, keepdim=True)
    centred = rows - mean
    return mean, centred @ centred.mT / rows.shape[2]


class _Texture(NamedTuple):
    """One layer's view of the style. Plain Gram matrices would match little but their strongest direction."""

    mean: Tensor
    covariance: Tensor
    whitening: Tensor

    @classmethod
    def of(cls, features: Tensor) -> _Texture:
        mean, overall = _moments(features.transpose(0, 1).flatten(1)[None])
        variances, axes = np.linalg.eigh(overall[0].double().numpy())
        whitening = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-12)
        return cls(mean, _moments(features)[1].mean(0), tensor(whitening.T.astype(np.float32)))

    def distance(self, features: Tensor) -> Tensor:
        (mean, covariance), whitening = _moments(features), self.whitening
        spread = (whitening @ (covariance - self.covariance) @ whitening.T).square().mean() * len(whitening)
        return spread + 2 * (whitening @ (mean - self.mean)).square().mean()


def _gram(features: Tensor) -> Tensor:
    rows = features.flatten(2)
    return rows @ rows.mT / rows.shape[2]


def _tones(pictures: Tensor) -> Tensor:
    """Where each picture is light and where dark, whatever its contrast."""
    red, green, blue = nn.functional.avg_pool2d(pictures, 4).flatten(2).unbind(1)
    grey = 0.3 * red + 0.59 * green + 0.11 * blue
    return (grey - grey.mean(1, keepdim=True)) * (grey.var(1, keepdim=True) + 0.002).rsqrt()


class Judge:
    @no_grad()
    def __init__(self, pretrained: str, style: Image.Image) -> None:
        self._network = models.from_pretrained(pretrained).requires_grad_(False)
        self._names = _layers(self._network, pretrained)
        # Whitening plays down the strongest directions, so the stages' own Gram matrices are matched as well.
        stages = ["layer1", "layer2"] if isinstance(self._network, models.ResNet) else []
        self._names, count = self._names + stages, len(self._names)
        self._mean, self._std = (tensor(self._network.pretrained_config[key]).view(3, 1, 1) for key in ("mean", "std"))
        chance, pixels = np.random.default_rng(0), np.asarray(style)
        corners = chance.integers(0, np.subtract(pixels.shape[:2], _PATCH - 1), (_PATCHES, 2))
        patches = np.stack([pixels[top : top + _PATCH, left : left + _PATCH] for top, left in corners])
        self._textures = [_Texture.of(each) for each in self._features(as_tensor(tensor(patches)), count)]
        self._grams = [_gram(each) for each in self._features(as_tensor(tensor(pixels[None])))[-2:]]
        axes = chance.normal(size=(_COLOUR_AXES, 3))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        self._palette: Array = np.sort(axes @ pixels[::2, ::2].reshape(-1, 3).T / 255).astype(np.float32)
        self._axes, self._colour_variance = tensor(axes.astype(np.float32)), float(self._palette.var(1).mean())

    def _features(self, pictures: Tensor, count: int | None = None) -> list[Tensor]:
        return ModuleTaps(self._network, self._names[:count])(self._network, [(pictures - self._mean) / self._std], {})

    def _colour_distance(self, pictures: Tensor) -> Tensor:
        """The sliced Wasserstein distance from the whole batch's colours to the style's."""
        colours = self._axes @ pictures[:, :, ::_COLOUR_STEP, ::_COLOUR_STEP].transpose(0, 1).flatten(1)
        ranks = ((np.arange(colours.shape[1]) + 0.5) * (self._palette.shape[1] / colours.shape[1])).astype(int)
        return (colours.sort(1)[0] - tensor(self._palette[:, ranks])).square().mean() / self._colour_variance

    def style_loss(self, pictures: Tensor, features: list[Tensor] | None = None) -> Tensor:
        features = features or self._features(pictures)
        textures = stack(list(map(_Texture.distance, self._textures, features))).mean()
        gaps = ((_gram(x) - gram).square().mean() / gram.square().mean() for x, gram in zip(features[-2:], self._grams))
        return textures + _GRAM_WEIGHT * sum(gaps) + self._colour_distance(pictures)

    def losses(self, painted: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
        """Of style, and of content."""
        features = self._features(painted)
        with no_grad():
            wanted = self._features(photos, _CONTENT_LAYER + 1)[-1]
            variance = wanted.var((0, 2, 3)) + self._textures[_CONTENT_LAYER].covariance.diagonal()
        detail = (
            (features[_CONTENT_LAYER] - wanted).square().mean((0, 2, 3)) / (variance + 0.1 * variance.mean())
        ).mean()
        return self.style_loss(painted, features), 1.2 * detail + 1.8 * (
            _tones(painted) - _tones(photos)
        ).square().mean()
