"""Ready-made networks."""

from ._bert import BertConfig, BertForMaskedLM, BertForSequenceClassification, BertForTokenClassification, BertModel
from ._convnet import ConvNet
from ._gpt2 import GPT2Config, GPT2LMHeadModel, GPT2Model
from ._inception import Inception3, InceptionOutputs
from ._language_models import LanguageModel, RecurrentLanguageModel
from ._lenet import LeNet
from ._mobilenet import MobileNetV2, MobileNetV3
from ._pretrained import from_pretrained
from ._resnet import ResNet
from ._seq2seq import Seq2Seq
from ._style import StyleNetwork
from ._tagger import CRF, BiLSTMCRF
from ._text_classifiers import CNNClassifier, GRUClassifier, LSTMClassifier, TextClassifier
from ._tokenizers import load_tokenizer
from ._tree_lstm import Tree, TreeLSTM
from ._vgg import VGG, AlexNet
from ._vision import *
from ._weights import *

__all__ = [
    "CRF",
    "VGG",
    "AlexNet",
    "AlexNet_Weights",
    "BertConfig",
    "BertForMaskedLM",
    "BertForSequenceClassification",
    "BertForTokenClassification",
    "BertModel",
    "BiLSTMCRF",
    "CNNClassifier",
    "ConvNet",
    "GPT2Config",
    "GPT2LMHeadModel",
    "GPT2Model",
    "GRUClassifier",
    "Inception3",
    "InceptionOutputs",
    "Inception_V3_Weights",
    "LSTMClassifier",
    "LanguageModel",
    "LeNet",
    "MobileNetV2",
    "MobileNetV3",
    "MobileNet_V2_Weights",
    "MobileNet_V3_Large_Weights",
    "MobileNet_V3_Small_Weights",
    "RecurrentLanguageModel",
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights",
    "ResNet",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "ResNet152_Weights",
    "Seq2Seq",
    "StyleNetwork",
    "TextClassifier",
    "Tree",
    "TreeLSTM",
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
    "from_pretrained",
    "get_model",
    "get_model_builder",
    "get_model_weights",
    "get_weight",
    "inception_v3",
    "list_models",
    "load_tokenizer",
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
