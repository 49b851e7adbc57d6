"""Keras's layers. Each takes its inputs, its weights in the order of `weights.slots`, and its config."""

from . import attention, images, plain, recurrent
from .table import OPERATORS
