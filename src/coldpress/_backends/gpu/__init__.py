"""Kernels for any GPU. They load when the first one is opened."""

from . import attention, convolution, pooling, products, rows
