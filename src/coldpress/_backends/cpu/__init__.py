"""Kernels tuned for processors with vector registers and caches."""

from . import convolution, matmul, narrow, pooling, recurrence, rows, tiled_attention
