"""MXNet's operators."""

from . import arrays, detection, layers
from .arrays import OPERATORS
