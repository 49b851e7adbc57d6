"""The networks for pictures by name, and their pretrained weights as torchvision, timm and transformers save them."""

from __future__ import annotations

import fnmatch
import functools
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from .. import nn
from .._formats.errors import InputError
from . import _weights
from ._checkpoints import Checkpoint, State, load_weights, open_checkpoint
from ._inception import Inception3
from ._mobilenet import MobileNetV2, mobilenet_v3
from ._resnet import BasicBlock, Bottleneck, ResNet
from ._vgg import PLANS, VGG, AlexNet, make_layers
from ._weights import IMAGENET_MEAN, IMAGENET_STD, WeightsEnum

__all__ = [
    "alexnet",
    "get_model",
    "get_model_builder",
    "get_model_weights",
    "get_weight",
    "inception_v3",
    "list_models",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext101_32x8d",
    "resnext101_64x4d",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
    "wide_resnet50_2",
    "wide_resnet101_2",
]  # fmt: skip
Model = TypeVar("Model", bound=nn.Module)

_PUBLISHED = {name.removesuffix("_Weights").lower(): getattr(_weights, name) for name in _weights.__all__}
_BUILDERS: dict[str, _Builder[Any]] = {}
_RESNETS: dict[tuple[Any, ...], str] = {}  # by kind of block, depths, groups and width


class _Builder(Generic[Model]):
    """Makes one architecture.

    `weights` is None for random ones, a member of torchvision's enum or its name (such as "DEFAULT"), a Hugging Face
    name, a folder or a file. Other keywords go to the class; with another `num_classes`, the last layer starts afresh.
    """

    def __init__(self, name: str, make: Callable[..., Model], *arguments: Any, **options: Any) -> None:
        self.__name__, self.make = name, functools.partial(make, *arguments, **options)
        self.published: type[WeightsEnum] = _PUBLISHED[name]
        _BUILDERS[name] = self

    def __repr__(self) -> str:
        return f"coldpress.models.{self.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_model_builder, (self.__name__,)

    def __call__(
        self, pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> Model:
        if weights is True or (pretrained and weights is None):
            weights = "IMAGENET1K_V1"
        if weights is None or weights is False:
            return self.make(**options)
        if isinstance(weights, str) and re.fullmatch(r"(\w+_Weights\.)?(DEFAULT|IMAGENET1K_\w+)", weights):
            weights = get_weight(weights if "." in weights else f"{self.published.__name__}.{weights}")
        if isinstance(weights, self.published):
            if self.__name__ == "inception_v3":
                options.setdefault("transform_input", True)
            sizes = weights.value.crop, weights.value.crop / weights.value.resize
            return self.loaded(weights.get_state_dict(progress), str(weights), _preprocessing(*sizes), options)
        if not isinstance(weights, str | os.PathLike):
            raise TypeError(f"{self.__name__}: weights must be a {self.published.__name__} or a name, not {weights!r}")
        checkpoint = open_checkpoint(weights)
        is_transformers = checkpoint.config.get("model_type") == "resnet"
        return _load(checkpoint, *(_read_transformers if is_transformers else _read)(checkpoint, self), options)

    def loaded(self, state: State, source: str, preprocessing: dict[str, Any], options: dict[str, Any]) -> Model:
        head = next((name for name in _HEADS if f"{name}.weight" in state), None)
        classes = len(state[f"{head}.weight"]) if head and state[f"{head}.weight"].ndim == 2 else None
        model = self.make(**{"num_classes": classes or 1000, **options})
        fresh: tuple[str, ...] = ()
        if model.get_submodule(head_name(model)).out_features != classes:
            fresh = (f"{head_name(model)}.", "AuxLogits.fc.")
        if isinstance(model, Inception3):
            if model.AuxLogits is None or "AuxLogits.fc.weight" not in state:
                fresh += ("AuxLogits.",)
            if not model.transform_input:
                preprocessing = {**preprocessing, "mean": [0.5] * 3, "std": [0.5] * 3}
        load_weights(model, state, source, fresh)
        model.pretrained_config = {"architecture": self.__name__, **preprocessing}
        return model


def _resnet(name: str, block: Any, *depths: int, groups: int = 1, width: int = 64) -> _Builder[ResNet]:
    _RESNETS[block is Bottleneck, depths, groups, width] = name
    return _Builder(name, ResNet, block, depths, groups=groups, width_per_group=width)


def _vgg(plan: str, batch_norm: bool, **options: Any) -> VGG:
    return VGG(make_layers(PLANS[plan], batch_norm), **options)


_HEADS = ("fc", "classifier.6", "classifier.3", "classifier.1")
alexnet = _Builder("alexnet", AlexNet)
vgg11, vgg11_bn = _Builder("vgg11", _vgg, "A", False), _Builder("vgg11_bn", _vgg, "A", True)
vgg13, vgg13_bn = _Builder("vgg13", _vgg, "B", False), _Builder("vgg13_bn", _vgg, "B", True)
vgg16, vgg16_bn = _Builder("vgg16", _vgg, "D", False), _Builder("vgg16_bn", _vgg, "D", True)
vgg19, vgg19_bn = _Builder("vgg19", _vgg, "E", False), _Builder("vgg19_bn", _vgg, "E", True)
inception_v3 = _Builder("inception_v3", Inception3)
resnet18 = _resnet("resnet18", BasicBlock, 2, 2, 2, 2)
resnet34 = _resnet("resnet34", BasicBlock, 3, 4, 6, 3)
resnet50 = _resnet("resnet50", Bottleneck, 3, 4, 6, 3)
resnet101 = _resnet("resnet101", Bottleneck, 3, 4, 23, 3)
resnet152 = _resnet("resnet152", Bottleneck, 3, 8, 36, 3)
resnext50_32x4d = _resnet("resnext50_32x4d", Bottleneck, 3, 4, 6, 3, groups=32, width=4)
resnext101_32x8d = _resnet("resnext101_32x8d", Bottleneck, 3, 4, 23, 3, groups=32, width=8)
resnext101_64x4d = _resnet("resnext101_64x4d", Bottleneck, 3, 4, 23, 3, groups=64, width=4)
wide_resnet50_2 = _resnet("wide_resnet50_2", Bottleneck, 3, 4, 6, 3, width=128)
wide_resnet101_2 = _resnet("wide_resnet101_2", Bottleneck, 3, 4, 23, 3, width=128)
mobilenet_v2 = _Builder("mobilenet_v2", MobileNetV2)
mobilenet_v3_large = _Builder("mobilenet_v3_large", mobilenet_v3, True)
mobilenet_v3_small = _Builder("mobilenet_v3_small", mobilenet_v3, False)


def list_models(
    module: Any = None, include: Iterable[str] | str | None = None, exclude: Iterable[str] | str | None = None
) -> list[str]:
    """The names that `get_model` takes. `include` and `exclude` are patterns, such as "resnet*"."""

    def matches(name: str, patterns: Iterable[str] | str) -> bool:
        return any(fnmatch.fnmatch(name, each) for each in ([patterns] if isinstance(patterns, str) else patterns))

    names = [name for name in sorted(_BUILDERS) if module is None or hasattr(module, name)]
    return [name for name in names if matches(name, include or "*") and not matches(name, exclude or ())]


def get_model_builder(name: str) -> _Builder[Any]:
    if name.lower() not in _BUILDERS:
        raise InputError(f"there is no model {name!r}; the choices are {', '.join(list_models())}")
    return _BUILDERS[name.lower()]


def get_model(name: str, **config: Any) -> nn.Module:
    """`get_model("resnet18", num_classes=5)` is `resnet18(num_classes=5)`."""
    return get_model_builder(name)(**config)


def get_model_weights(name: str | _Builder[Any]) -> type[WeightsEnum]:
    return (get_model_builder(name) if isinstance(name, str) else name).published


def get_weight(name: str) -> WeightsEnum:
    """A member of an enum of weights, by a name such as "ResNet50_Weights.DEFAULT"."""
    family, _, member = name.partition(".")
    members = get_model_weights(family.removesuffix("_Weights")).__members__
    if member not in members:
        raise InputError(f"{family} has no {member!r}; the choices are {', '.join(members)}")
    return members[member]


def head_name(model: nn.Module) -> str:
    """The name of the last linear layer."""
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not names:
        raise InputError(f"{type(model).__name__} has no linear layer")
    return names[-1]


def _preprocessing(size: Any, crop: Any, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD) -> dict[str, Any]:
    """For pixels from 0 to 1. `crop` is the part of the shorter side that is kept."""
    size, crop, mean, std = int(size), float(crop), [*map(float, mean)], [*map(float, std)]
    usable = len(mean) == len(std) == 3 and all(map(math.isfinite, mean + std)) and min(std) > 0
    if not (usable and 0 < size <= 4096 and 0.1 <= crop <= 2):
        raise ValueError(f"a size of {size}, a crop of {crop}, a mean of {mean} and a deviation of {std}")
    return {"mean": mean, "std": std, "size": size, "crop": crop}


def _resnet_name(state: State) -> str | None:
    blocks = {found.groups() for key in state if (found := re.match(r"layer([1-4])\.(\d+)\.", key))}
    depths = tuple(sum(stage == str(number) for stage, _ in blocks) for number in range(1, 5))
    inner, width, *_ = state["layer1.0.conv2.weight"].shape
    return _RESNETS.get(("layer1.0.conv3.weight" in state, depths, inner // max(width, 1), width))


def _recognised(state: State, source: str) -> _Builder[Any]:
    convolutions = sum(tensor.ndim == 4 for key, tensor in state.items() if re.fullmatch(r"features\.\d+\.weight", key))
    if "layer1.0.conv2.weight" in state and state["layer1.0.conv2.weight"].ndim == 4:
        name = _resnet_name(state)
    elif "Mixed_5b.branch1x1.conv.weight" in state:
        name = "inception_v3"
    elif "features.1.conv.0.0.weight" in state:
        name = "mobilenet_v2"
    elif "features.1.block.0.0.weight" in state:
        name = "mobilenet_v3_large" if "features.16.0.weight" in state else "mobilenet_v3_small"
    else:
        name = "alexnet" if convolutions == 5 else f"vgg{convolutions + 3}" + "_bn" * ("features.1.bias" in state)
    if name not in _BUILDERS:
        raise InputError(
            f"the weights in {source}, whose first is {next(iter(state))!r}, are not those of a model that is built "
            f"in: {', '.join(list_models())}. A text model needs the folder with its config.json"
        )
    return _BUILDERS[name]


# The builder, the weights under torchvision's keys, and the arguments of `_preprocessing`.
_Found = tuple[_Builder[Any], State, Callable[[], tuple[Any, ...]]]
_TIMM_VGG = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}
_TRANSFORMERS_RESNET: list[tuple[str, Any]] = [
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d)\.layers\.", lambda found: f"layer{int(found[1]) + 1}."),
    (r"layer\.(\d)\.(c|n)[a-z]+", lambda found: f"{'conv' if found[2] == 'c' else 'bn'}{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1", "fc"),
]


def _read(checkpoint: Checkpoint, builder: _Builder[Any] | None = None) -> _Found:
    """Weights as timm or torchvision saved them."""
    config, state = checkpoint.config, {}
    # timm has variants whose keys and shapes are the same, so its word counts for more than those.
    named = config.get("architecture")
    if named is not None and (named not in list_models() or config.get("global_pool", "avg") != "avg"):
        raise InputError(f"{checkpoint.name} is a {named}, which is not among {', '.join(list_models())}")
    if named is not None and set(config.get("model_args") or ()) - {"num_classes"}:
        raise InputError(f"{checkpoint.name} sets model_args, which are not supported")
    for key, tensor in checkpoint.state_dict().items():
        layer, _, part = key.rpartition(".")
        if layer in _TIMM_VGG:
            key, tensor = f"{_TIMM_VGG[layer]}.{part}", tensor.flatten(1) if tensor.ndim > 2 else tensor
        state[key] = tensor
    builder = builder or _recognised(state, checkpoint.name)

    def preprocessing() -> tuple[Any, ...]:
        given = config.get("pretrained_cfg", config)
        size = given.get("input_size", [builder.published["DEFAULT"].value.crop])[-1]
        return size, given.get("crop_pct", 0.875), given.get("mean", IMAGENET_MEAN), given.get("std", IMAGENET_STD)

    return builder, state, preprocessing


def _read_transformers(checkpoint: Checkpoint, builder: _Builder[Any] | None = None) -> _Found:
    usual = {"hidden_act": "relu", "downsample_in_first_stage": False, "downsample_in_bottleneck": False}
    for setting, value in usual.items():
        if checkpoint.config.get(setting, value) != value:
            raise InputError(f"{checkpoint.name} has {setting}={checkpoint.config[setting]!r}, which is not supported")
    state, given = {}, checkpoint.json("preprocessor_config.json")
    for key, tensor in checkpoint.state_dict().items():
        for pattern, replacement in _TRANSFORMERS_RESNET:
            key = re.sub(pattern, replacement, key)
        state[key] = tensor

    def preprocessing() -> tuple[Any, ...]:
        size = given.get("size", 224)
        scaling = given.get("image_mean", IMAGENET_MEAN), given.get("image_std", IMAGENET_STD)
        size = min(size.values()) if isinstance(size, dict) else size
        return size, given.get("crop_pct", 0.875), *(scaling if given.get("do_normalize", True) else ([0] * 3, [1] * 3))

    return builder or _recognised(state, checkpoint.name), state, preprocessing


def _load(
    checkpoint: Checkpoint, builder: _Builder[Model], state: State, settings: Callable[[], Any], options: dict[str, Any]
) -> Model:
    try:
        preprocessing = _preprocessing(*settings())
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{checkpoint.name} has settings for its pictures that cannot be used: {error}") from None
    return builder.loaded(state, checkpoint.name, preprocessing, options)


def from_checkpoint(checkpoint: Checkpoint, **options: Any) -> nn.Module:
    return _load(checkpoint, *_read(checkpoint), options)


def from_transformers_resnet(checkpoint: Checkpoint, **options: Any) -> nn.Module:
    return _load(checkpoint, *_read_transformers(checkpoint), options)


def from_torchvision(name: str, **options: Any) -> nn.Module:
    """Inception is left to take Google's range, so that its builder alone makes the same model."""
    return get_model(
        name, weights="DEFAULT", **({"transform_input": False} if name == "inception_v3" else {}) | options
    )
