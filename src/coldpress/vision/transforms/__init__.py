"""Transforms of pictures: PIL images, or tensors of (..., channels, height, width).

Random ones draw from the default generator, so `manual_seed` repeats them.
"""

from . import functional, transforms, v2
from .transforms import *
from .transforms import __all__
