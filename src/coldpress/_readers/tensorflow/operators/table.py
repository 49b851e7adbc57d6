"""The table, and what its entries share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._base import dtypes
from ...table import Operators

OPERATORS = Operators(
    ignored=[
        *("N", "use_cudnn_on_gpu", "parallel_iterations", "is_stateless", "validate_indices", "bad_indices_policy"),
        *("grad_a", "grad_b", "grad_x", "grad_y", "transpose_grad", "seed", "seed2", "message", "summarize", "first_n"),
        *("incompatible_shape_error", "num_args", "sorted", "output_shapes", "num_split"),
    ]
)


def dtype_of(kind: Any) -> dtypes.DType:
    return dtypes.from_numpy(np.dtype(kind))
