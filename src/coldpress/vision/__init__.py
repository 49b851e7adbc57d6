"""Data sets, transforms and tools for pictures, with torchvision's API.

from coldpress.vision import datasets, transforms
"""

from . import datasets, io, ops, transforms, utils

__all__ = ["datasets", "io", "ops", "transforms", "utils"]  # fmt: skip
