"""Caffe's layers. A function takes a layer's bottoms and then its weights."""

from . import forks, layers, losses
from .layers import OPERATORS
