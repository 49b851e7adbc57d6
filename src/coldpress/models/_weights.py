"""The weights that torchvision publishes, under its names for them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NoReturn

from .._core.tensor import Tensor
from .._formats.errors import InputError

__all__ = [
    "AlexNet_Weights",
    "Inception_V3_Weights",
    "MobileNet_V2_Weights",
    "MobileNet_V3_Large_Weights",
    "MobileNet_V3_Small_Weights",
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "ResNet152_Weights",
    "VGG11_BN_Weights",
    "VGG11_Weights",
    "VGG13_BN_Weights",
    "VGG13_Weights",
    "VGG16_BN_Weights",
    "VGG16_Weights",
    "VGG19_BN_Weights",
    "VGG19_Weights",
    "WeightsEnum",
    "Wide_ResNet50_2_Weights",
    "Wide_ResNet101_2_Weights",
]  # fmt: skip
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Weights:
    file: str
    resize: int = 256
    crop: int = 224


class WeightsEnum(enum.Enum):
    """One architecture's published weights. `DEFAULT` is the most accurate of them."""

    @property
    def url(self) -> str:
        return f"https://download.pytorch.org/models/{self.value.file}.pth"

    @property
    def meta(self) -> NoReturn:
        raise NotImplementedError(f"{self}.meta is not supported: Coldpress ships no list of ImageNet's classes")

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> dict[str, Tensor]:
        from ..hub import load_state_dict_from_url

        try:
            return load_state_dict_from_url(self.url, progress=progress, check_hash=check_hash, weights_only=True)
        except OSError as error:
            raise InputError(f"{self.url} could not be downloaded: {getattr(error, 'reason', error)}") from None

    def transforms(self, antialias: bool | None = True) -> Callable[[Any], Tensor]:
        """What turns a picture, Pillow's or a tensor, into the input that these weights were measured on."""
        from ..vision.transforms import functional

        def prepare(image: Any) -> Tensor:
            image = functional.resize(image, [self.value.resize], antialias=antialias)
            image = functional.center_crop(image, [self.value.crop])
            pixels = image if isinstance(image, Tensor) else functional.pil_to_tensor(image)
            return functional.normalize(functional.convert_image_dtype(pixels), IMAGENET_MEAN, IMAGENET_STD)

        return prepare


class AlexNet_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("alexnet-owt-7be5be79")


class VGG11_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg11-8a719046")


class VGG11_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg11_bn-6002323d")


class VGG13_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg13-19584684")


class VGG13_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg13_bn-abd245e5")


class VGG16_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg16-397923af")


class VGG16_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg16_bn-6c64b313")


class VGG19_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg19-dcbb9e9d")


class VGG19_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("vgg19_bn-c79401a0")


class Inception_V3_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("inception_v3_google-0cc3c7bd", 342, 299)


class ResNet18_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("resnet18-f37072fd")


class ResNet34_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("resnet34-b627a593")


class ResNet50_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet50-0676ba61")
    IMAGENET1K_V2 = DEFAULT = Weights("resnet50-11ad3fa6", 232)


class ResNet101_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet101-63fe2227")
    IMAGENET1K_V2 = DEFAULT = Weights("resnet101-cd907fc2", 232)


class ResNet152_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet152-394f9c45")
    IMAGENET1K_V2 = DEFAULT = Weights("resnet152-f82ba261", 232)


class ResNeXt50_32X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnext50_32x4d-7cdf4587")
    IMAGENET1K_V2 = DEFAULT = Weights("resnext50_32x4d-1a0047aa", 232)


class ResNeXt101_32X8D_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnext101_32x8d-8ba56ff5")
    IMAGENET1K_V2 = DEFAULT = Weights("resnext101_32x8d-110c445d", 232)


class ResNeXt101_64X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("resnext101_64x4d-173b62eb", 232)


class Wide_ResNet50_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("wide_resnet50_2-95faca4d")
    IMAGENET1K_V2 = DEFAULT = Weights("wide_resnet50_2-9ba9bcbe", 232)


class Wide_ResNet101_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("wide_resnet101_2-32ee1156")
    IMAGENET1K_V2 = DEFAULT = Weights("wide_resnet101_2-d733dc28", 232)


class MobileNet_V2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("mobilenet_v2-b0353104")
    IMAGENET1K_V2 = DEFAULT = Weights("mobilenet_v2-7ebf99e0", 232)


class MobileNet_V3_Large_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("mobilenet_v3_large-8738ca79")
    IMAGENET1K_V2 = DEFAULT = Weights("mobilenet_v3_large-5c1a4163", 232)


class MobileNet_V3_Small_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("mobilenet_v3_small-047dcff4")
