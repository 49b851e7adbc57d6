"""Ready-made networks."""

from . import _vision, _weights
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
    "CRF", "VGG", "AlexNet", "BertConfig", "BertForMaskedLM", "BertForSequenceClassification",
    "BertForTokenClassification", "BertModel", "BiLSTMCRF", "CNNClassifier", "ConvNet", "GPT2Config", "GPT2LMHeadModel",
    "GPT2Model", "GRUClassifier", "Inception3", "InceptionOutputs", "LSTMClassifier", "LanguageModel", "LeNet",
    "MobileNetV2", "MobileNetV3", "RecurrentLanguageModel", "ResNet", "Seq2Seq", "StyleNetwork", "TextClassifier",
    "Tree", "TreeLSTM", "from_pretrained", "load_tokenizer",
]  # fmt: skip
__all__ += _vision.__all__
__all__ += _weights.__all__
