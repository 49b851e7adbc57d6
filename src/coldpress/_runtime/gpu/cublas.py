"""cuBLAS's batched product."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, NamedTuple

from ..._base.dtypes import DType, bfloat16, float16, float32, float64
from .nvidia import Library, created

if TYPE_CHECKING:
    from .cuda import CudaGpu

PROTOTYPES = {
    "cublasCreate_v2": "p",
    "cublasSetStream_v2": "pp",
    "cublasSetWorkspace_v2": "ppz",
    "cublasSetMathMode": "pi",
    "cublasGemmStridedBatchedEx": "piiiii" + "p" + "piil" + "piil" + "p" + "piil" + "iii",
}
CONSTANTS = {
    "CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_R_16BF": 14,
    "CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_64F": 70, "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1, "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16, "CUBLAS_STATUS_ALLOC_FAILED": 3,
}  # fmt: skip
TYPES = {float32: "CUDA_R_32F", float64: "CUDA_R_64F", float16: "CUDA_R_16F", bfloat16: "CUDA_R_16BF"}
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper


class Matrices(NamedTuple):
    """A batch of matrices, stored by columns unless `transposed`."""

    transposed: bool
    pitch: int
    gap: int  # from one matrix to the next


class Product(NamedTuple):
    """`c = a @ b`, where `c` is stored by columns."""

    dtype: DType
    sizes: tuple[int, int, int, int]  # rows, columns, depth and matrices
    operands: tuple[Matrices, Matrices, Matrices]
    tf32: bool


@functools.cache
def library() -> Library:
    return Library("cublas", PROTOTYPES, "cublasGetStatusString", CONSTANTS["CUBLAS_STATUS_ALLOC_FAILED"])


class Cublas:
    """A device's handle. Its workspace is ours, since cuBLAS may not allocate while a graph is captured."""

    def __init__(self, gpu: CudaGpu) -> None:
        self.gpu, self.library, self.stream = gpu, library(), None
        self.handle, self.workspace = created(self.library.cublasCreate_v2), gpu.set_aside(_WORKSPACE_BYTES)
        self.library.cublasSetMathMode(self.handle, CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"])

    def multiply(self, product: Product, *addresses: int) -> None:
        if self.stream is not self.gpu.stream:
            self.stream = self.gpu.stream
            self.library.cublasSetStream_v2(self.handle, int(self.stream))  # which forgets the workspace
            self.library.cublasSetWorkspace_v2(self.handle, self.workspace, _WORKSPACE_BYTES)
        dtype, (*sizes, count), operands, tf32 = product
        number = ctypes.c_double if dtype is float64 else ctypes.c_float
        arithmetic = "64F" if dtype is float64 else "32F_FAST_TF32" if tf32 and dtype is float32 else "32F"
        a, b, c = ((at, CONSTANTS[TYPES[dtype]], x.pitch, x.gap) for at, x in zip(addresses, operands))
        self.library.cublasGemmStridedBatchedEx(
            self.handle,
            *(CONSTANTS["CUBLAS_OP_T" if x.transposed else "CUBLAS_OP_N"] for x in operands[:2]),
            *sizes,
            *(ctypes.byref(number(1)), *a, *b),
            *(ctypes.byref(number(0)), *c),
            count,
            CONSTANTS[f"CUBLAS_COMPUTE_{arithmetic}"],
            CONSTANTS["CUBLAS_GEMM_DEFAULT"],
        )
