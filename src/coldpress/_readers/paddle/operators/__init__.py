"""PaddlePaddle's operators, by their names in version 3. A few more stand for operators of the older versions."""

from . import arithmetic, detection, layers, quantised, shapes
from .values import OPERATORS
