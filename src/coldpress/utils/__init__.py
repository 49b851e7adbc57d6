"""Utilities, under PyTorch's module paths."""

from . import checkpoint, data, dlpack, hooks
