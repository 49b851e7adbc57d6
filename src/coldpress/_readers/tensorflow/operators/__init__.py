"""TensorFlow's operators. LiteRT's and Keras's tables build on them."""

from . import arithmetic, boxes, control, images, indexing, networks, shapes
from .table import OPERATORS
