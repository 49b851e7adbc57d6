"""The networks for pictures in `coldpress.models`, at torchvision's paths."""

from .._base.paths import add_module_path as _add_module_path
from ..models import _inception, _mobilenet, _resnet, _vgg
from ..models._inception import Inception3, InceptionOutputs
from ..models._mobilenet import MobileNetV2, MobileNetV3
from ..models._resnet import ResNet
from ..models._vgg import VGG, AlexNet
from ..models._vision import *
from ..models._weights import *

__all__ = [
    "VGG",
    "AlexNet",
    "AlexNet_Weights",
    "Inception3",
    "InceptionOutputs",
    "Inception_V3_Weights",
    "MobileNetV2",
    "MobileNetV3",
    "MobileNet_V2_Weights",
    "MobileNet_V3_Large_Weights",
    "MobileNet_V3_Small_Weights",
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights",
    "ResNet",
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


def _add_family(path: str, word: str, **members: object) -> None:
    named = {name: globals()[name] for name in __all__ if word in name.lower()}
    _add_module_path(__name__, path, **named, **members)


__path__: list[str] = []
_add_family(
    "resnet",
    "resne",
    BasicBlock=_resnet.BasicBlock,
    Bottleneck=_resnet.Bottleneck,
    conv1x1=_resnet.conv1x1,
    conv3x3=_resnet.conv3x3,
)
_add_family("vgg", "vgg", cfgs=_vgg.PLANS, make_layers=_vgg.make_layers)
_add_family("inception", "inception", BasicConv2d=_inception.BasicConv2d)
_add_family("mobilenet", "mobilenet")
_add_family("mobilenetv2", "mobilenet", InvertedResidual=_mobilenet.InvertedResidual)
_add_family("mobilenetv3", "mobilenet", InvertedResidualConfig=_mobilenet.InvertedResidualConfig)
