"""The networks for pictures in `coldpress.models`, at torchvision's paths."""

from .._base.paths import add_module_path as _add_module_path
from ..models import _inception, _mobilenet, _resnet, _vgg, _vision, _weights
from ..models._inception import Inception3, InceptionOutputs
from ..models._mobilenet import MobileNetV2, MobileNetV3
from ..models._resnet import ResNet
from ..models._vgg import VGG, AlexNet
from ..models._vision import *
from ..models._weights import *

__all__ = ["VGG", "AlexNet", "Inception3", "InceptionOutputs", "MobileNetV2", "MobileNetV3", "ResNet"]
__all__ += _vision.__all__
__all__ += _weights.__all__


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
