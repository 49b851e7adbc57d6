"""Memory for handing bytes to a kernel."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from .._core.interop import from_numpy
from .._core.tensor import Tensor

_own = threading.local()


def shared_bytes(size: int) -> tuple[np.ndarray[Any, Any], Tensor]:
    """This thread's buffer of at least `size` bytes, as an array and as a tensor.

    Each shape of tensor costs a kernel a program, which is kept. Here there are only a few, whatever the data.
    """
    if len(getattr(_own, "array", ())) < size:
        _own.array = np.zeros(1 << max(size - 1, 1 << 19).bit_length(), np.uint8)
        _own.tensor = from_numpy(_own.array)
    return _own.array, _own.tensor
