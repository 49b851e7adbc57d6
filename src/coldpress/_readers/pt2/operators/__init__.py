"""ATen's operators. Most are our public ops of the same names."""

from . import layers, renamed, same
from .table import OPERATORS
