"""LiteRT's operators. Most are TensorFlow's under another name."""

from . import builtin, custom, recurrent
from .builtin import OPERATORS
