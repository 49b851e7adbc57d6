"""cuBLAS and cuDNN, for the tensor cores that our own kernels do not use. Each leaves what it declines to those."""

from . import attention, convolution, products
